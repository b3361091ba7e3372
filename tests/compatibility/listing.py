"""The lists in `surface/`, and what breaks one. Run as a module, it adds what is new and removes nothing.

A line is `NAME | FACT | FACT`, and `OWNER > PART` names a part of something else.
"""

from importlib import import_module
from pathlib import Path

AREAS = ("commands", "settings", "proto", "metrics", "python", "integrations", "figures")


def current(area):
    return {name: list(facts) for name, facts in import_module(f"tests.compatibility.readers.{area}").entries()}


def listed(area):
    rows = (line.split(" | ") for line in _file(area).read_text(encoding="utf-8").splitlines())
    return {name: facts for name, *facts in rows}


def breaks(old, new):
    for name, facts in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for fact in facts:
            if fact != "required" and not _is_limit(fact) and fact not in new[name]:
                yield f"{name} has lost '{fact}'; it now has {new[name]}"
        for fact in filter(_is_limit, new[name]):
            if not any(_is_as_wide(fact, earlier) for earlier in facts):
                yield f"{name} has a narrower range, with '{fact}'"
    for name, facts in new.items():
        if "required" in facts and name not in old and name.partition(" > ")[0] in old:
            yield f"{name} is new and required"


def _is_limit(fact):
    return fact.startswith(("min ", "max "))


def _is_as_wide(limit, earlier):
    if earlier[:4] != limit[:4]:
        return False
    now, before = float(limit[4:]), float(earlier[4:])
    return now <= before if limit.startswith("min") else now >= before


def _file(area):
    return Path(__file__).parent / "surface" / f"{area}.txt"


def _extend():
    surface = {area: current(area) for area in AREAS}
    if problems := [problem for area in AREAS for problem in breaks(listed(area), surface[area])]:
        raise SystemExit("\n".join(["Nothing was written, since these would break a released program:", *problems]))
    for area, entries in surface.items():
        lines = (" | ".join([name, *facts]) + "\n" for name, facts in sorted(entries.items()))
        _file(area).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    _extend()
