"""What a table's cells mean, however a person or a spreadsheet wrote them."""

from collections.abc import Iterable
from contextlib import suppress

from sufficio.bundle.names import fold

_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown")
_TRUTHS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "-1", "false", "no", "n"), False)


def is_blank(cell: str | None) -> bool:
    return fold(cell or "") in _BLANKS


def value_of(cell: str) -> str:
    """The form in which cells are compared: folded, and with 1, 1.0 and 1,0 alike."""
    text = fold(cell)
    with suppress(ValueError):
        # Only small whole numbers, or long ids would be rounded together.
        if (number := float(text.replace("−", "-").replace(",", "."))).is_integer() and abs(number) < 1000:
            return str(int(number))
    return text


def truth_of(cell: str) -> bool | None:
    return _TRUTHS.get(value_of(cell))


def has_three_codes(cells: Iterable[str]) -> bool:
    """Alone, -1 means no. Beside 0 it means something else, such as unsure."""
    return {"0", "-1"} <= set(map(value_of, cells))


def is_yes_or_no(cells: Iterable[str]) -> bool:
    distinct = set(cells)
    return all(truth_of(cell) is not None for cell in distinct) and not has_three_codes(distinct)
