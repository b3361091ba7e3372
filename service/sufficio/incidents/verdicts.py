"""What random labels say of a source's accuracy, and whether there are enough of them."""

from enum import Enum, auto

from sufficio.incidents.incident import Accuracy

# Labels rule out a fall of this much, or else pin accuracy to within this much either way.
PRECISION = 0.1


class Verdict(Enum):
    NEEDS_MORE = auto()
    FALLEN = auto()
    HOLDS = auto()
    PRECISE = auto()


def verdict_of(measured: Accuracy | None, normal: float | None) -> Verdict:
    """The range is valid however often it is read, so labelling may stop at the first verdict."""
    if measured is None:
        return Verdict.NEEDS_MORE
    if normal is not None and measured.low >= normal - PRECISION:
        return Verdict.HOLDS
    if normal is not None and measured.high < normal:
        return Verdict.FALLEN
    reach = max(measured.high - measured.value, measured.value - measured.low)
    return Verdict.PRECISE if reach <= PRECISION else Verdict.NEEDS_MORE
