"""Reads the values in a CSV's cells as their writer meant them: blanks, whole numbers, and yes or no."""

import re
from collections.abc import Iterable
from contextlib import suppress

from sufficio.bundle.names import fold

_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown")
_TRUTHS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "-1", "false", "no", "n"), False)
# As a number of thousands these would be no answer at all, so here the point is a decimal one.
_TRUTHS |= {"1.000": True, "-1.000": False}
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def is_blank(cell: str | None) -> bool:
    return fold(cell or "") in _BLANKS


def value_of(cell: str) -> str:
    """The form in which cells are compared: folded, with 1, 1.0 and 1,0 alike, and 1,000 apart from them."""
    text = fold(cell)
    if _MAY_BE_THOUSANDS.fullmatch(text):
        return text
    with suppress(ValueError):
        # Only small whole numbers, or long ids would be rounded together.
        if (number := float(text.replace("−", "-").replace(",", "."))).is_integer() and abs(number) < 1000:
            return str(int(number))
    return text


def truth_of(cell: str) -> bool | None:
    return _TRUTHS.get(value_of(cell))


def has_three_codes(cells: Iterable[str]) -> bool:
    """Whether a column has both 0 and -1. Alone, -1 means no, but beside 0 it means something else, such as unsure."""
    return {"0", "-1"} <= set(map(value_of, cells))


def is_yes_or_no(cells: Iterable[str]) -> bool:
    distinct = set(cells)
    return all(truth_of(cell) is not None for cell in distinct) and not has_three_codes(distinct)
