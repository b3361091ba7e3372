"""Whether a candidate may replace the model in production."""

import sys
from dataclasses import dataclass

from sufficio.errors import InvalidInputError


@dataclass(frozen=True)
class GateThresholds:
    """The limits that a candidate must keep to. Each is named for its flag."""

    min_accuracy: float | None = None
    max_accuracy_drop: float | None = None
    max_changed: float | None = None
    max_area_shift: float | None = None
    max_skipped: float | None = None

    def __post_init__(self) -> None:
        for rule, limit in vars(self).items():
            if limit is not None and not 0 <= limit <= (sys.float_info.max if rule == "max_area_shift" else 1):
                raise InvalidInputError(f"--{rule.replace('_', '-')} is {limit:g}; give a share, such as 0.05 for 5%")

    @property
    def need_labels(self) -> bool:
        return self.min_accuracy is not None or self.max_accuracy_drop is not None


@dataclass(frozen=True)
class GateCheck:
    """One candidate's result on one of the gate's limits. A value that could not be measured is None, and fails."""

    candidate: str
    rule: str
    limit: float
    value: float | None
    passed: bool


def checks(
    thresholds: GateThresholds,
    candidate: str,
    accuracy: float | None,
    drop: float | None,
    changed: float,
    ratio: float | None,
    skipped: float,
) -> list[GateCheck]:
    # Halving and doubling are the same shift.
    shift = None if ratio is None else max(ratio, 1 / ratio) - 1
    values = {"min_accuracy": accuracy, "max_accuracy_drop": drop, "max_changed": changed, "max_area_shift": shift}
    limits = {rule: limit for rule, limit in vars(thresholds).items() if limit is not None}
    if limits and skipped:
        # Or a candidate would be judged only on the images that it can answer.
        limits.setdefault("max_skipped", 0)
    return [
        GateCheck(candidate, rule, limit, value, value is not None and _is_within(rule, value, limit))
        for rule, value in (values | {"max_skipped": skipped}).items()
        if (limit := limits.get(rule)) is not None
    ]


def _is_within(rule: str, value: float, limit: float) -> bool:
    # A drop from 0.90 to 0.89 must pass a limit of 0.01.
    return round(limit - value if rule.startswith("min") else value - limit, 9) <= 0
