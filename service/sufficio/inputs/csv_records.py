"""Splits CSV text into records, and refuses a stray quote that would swallow the rows after it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from sufficio.errors import InvalidInputError

DELIMITERS = ",;\t|"

_LONGEST_CELL = 2**24
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_SEP_LINE = re.compile(r'(?i)\s*"?sep ?=([^\w\s"]|\t)"?[\s,;|]*')
# Values that fill a table's columns, and seldom start a line of prose: a number, a file's name, and an id.
_KINDS_OF_VALUE = re.compile(r"([-+]?[\d.,]*\d%?)|(.*\.[a-zA-Z]\w{1,4})|(?=\S*\d)(\S+)")


def lines_of(text: str) -> Iterator[str]:
    """The lines without their ends. Unlike `str.splitlines`, this counts them as an editor does."""
    return (line[1] for line in _LINE.finditer(text))


def declared_delimiter(line: str) -> str | None:
    """The delimiter that a line such as `sep=;` declares to Excel."""
    return match[1] if (match := _SEP_LINE.fullmatch(line)) else None


def cells_of(line: str, delimiter: str) -> list[str]:
    """One line's cells, with no check of its quotes."""
    return next(_reader([line[:_LONGEST_CELL]], delimiter), [])


def read_records(
    lines: Iterable[str], name: str, delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the number of the line on which it starts."""
    taken: list[str] = []
    number, width, is_spaced = first_line, 0, False

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield f"{line}\n"
        if taken:
            raise _stray_quote(name, number, "is never closed")

    try:
        for cells in _reader(feed(), delimiter):
            if not width:
                is_spaced = f"{delimiter} " in taken[0]
            width = max(width, len(cells))
            if len(taken) > 1 and (
                not _is_well_quoted("\n".join(taken), delimiter) or _holds_rows(cells, delimiter, width, is_spaced)
            ):
                end = number + len(taken) - 1
                raise _stray_quote(name, number, f"is not closed until line {end}, and would swallow the rows between")
            yield number, cells
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise _stray_quote(name, number, f"is not closed within {_LONGEST_CELL:,} characters") from error


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    # A cell may hold a picture.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _stray_quote(name: str, line: int, problem: str) -> InvalidInputError:
    return InvalidInputError(
        f'{name}, line {line}: a quote (") opens a cell and {problem}; close it or delete it. '
        'Inside a quoted cell, write a quote twice, as in "5"" lens"'
    )


def _is_well_quoted(record: str, delimiter: str) -> bool:
    """Whether each quoted cell ends at its closing quote. The csv module's strict mode would refuse a space there."""
    mark = re.escape(delimiter)
    cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{mark}]*+)'
    return bool(re.fullmatch(rf"{cell}(?:{mark}{cell})*+", record))


def _holds_rows(cells: Sequence[str], delimiter: str, width: int, is_spaced: bool) -> bool:
    """Whether a cell of several lines holds rows of the table.

    Two stray quotes can make valid CSV, so only the look of the lines tells them from a note.
    """
    for column, cell in enumerate(cells):
        first, *later = [line.split(delimiter) for line in cell.split("\n")]
        # Prose has a space after its commas.
        rows = [row for row in later if is_spaced or not any(each.startswith(" ") for each in row[1:])]
        if not rows:
            continue
        opening, closing = [*cells[:column], *first], [*later[-1], *cells[column + 1 :]]
        if rows == later and len(opening) == len(closing) == width >= max(map(len, rows)):
            return True
        if any(1 < len(row) <= width and any(map(_are_one_kind, row, opening)) for row in rows):
            return True
    return False


def _are_one_kind(cell: str, other: str) -> bool:
    first, second = (_KINDS_OF_VALUE.fullmatch(each.strip()[-200:]) for each in (cell, other))
    return bool(first and second and first.lastindex == second.lastindex)
