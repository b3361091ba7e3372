"""How many threads this process can keep busy."""

import math
import os
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def available_cpus(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """The threads that `cpu_quota` can keep busy. More would be throttled."""
    return max(1, math.floor(cpu_quota(cgroups, membership)))


def cpu_quota(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    """The cores that we may run on, lowered to the cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = next((line[3:] for line in _words(membership) if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [_words(cgroups / folder / "cpu.max") for folder in (group, *group.parents)]
    limits.append(_words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us"))
    # No limit reads "max" under cgroup v2 and "-1" under v1.
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return min([cores, *quotas])


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
