"""Splits CSV text into records, and refuses a stray quote that would swallow the rows after it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from sufficio.errors import InvalidInputError
from sufficio.inputs.folders import IMAGE_SUFFIXES
from sufficio.progress import warn

DELIMITERS = ",;\t|"
NUMBER = re.compile(r"[-+]?[\d.,]*\d%?")

_LONGEST_CELL = 2**24
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_SEP_LINE = re.compile(r'(?i)\s*"?sep ?=([^\w\s"]|\t)"?[\s,;|]*')
_ID = re.compile(r"(?=\S*\d)\S+")
_LINES_TOLD = 5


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
    lines: Iterable[str], name: str, delimiter: str, first_line: int = 1, key: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the number of the line on which it starts.

    `key` is the column by which a row is known. A quoted cell that may hide rows is refused, or told of in one note.
    """
    taken: list[str] = []
    doubtful: list[str] = []
    number, width = first_line, 0

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield f"{line}\n"
        if taken:
            raise _stray_quote(name, number, "is never closed")

    try:
        for cells in _reader(feed(), delimiter):
            width = max(width, len(cells))
            if len(taken) > 1:
                end, rows = number + len(taken) - 1, _as_if_unquoted(cells, delimiter)
                if not _is_well_quoted("\n".join(taken), delimiter) or _repeats_key(rows, key, width):
                    problem = f"is not closed until line {end}, and would swallow the rows between"
                    raise _stray_quote(name, number, problem)
                below = [cell.partition("\n")[2] for cell in cells]
                if any(below[key : key + 1]) or any(delimiter in each for each in below):
                    doubtful.append(f"{number} to {end}")
            yield number, cells
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise _stray_quote(name, number, f"is not closed within {_LONGEST_CELL:,} characters") from error
    if doubtful:
        spans = ", ".join(doubtful[:_LINES_TOLD]) + ", ..." * (len(doubtful) > _LINES_TOLD)
        warn(
            f'In {name}, quotes (") join lines {spans} into one row. If those are rows of their own, delete the quotes.'
        )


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


def _as_if_unquoted(cells: Sequence[str], delimiter: str) -> list[list[str]]:
    """The rows that a record would be, if the quotes around its line breaks were strays."""
    text = delimiter.join(cell if "\n" in cell else cell.replace(delimiter, " ") for cell in cells)
    return [line.split(delimiter) for line in text.split("\n")]


def _repeats_key(rows: Sequence[Sequence[str]], key: int, width: int) -> bool:
    """Whether a later line has a key like the first's. Two stray quotes can make valid CSV, so only this tells."""
    first, *later = [_kind_of_key(row[key].strip(), len(row), width) if len(row) > key else None for row in rows]
    return first is not None and first in later


def _kind_of_key(cell: str, cells: int, width: int) -> str | None:
    if cell.lower().endswith(IMAGE_SUFFIXES):
        return "image" if cells > 1 or width == 1 else None
    # A line of a note may well start with a number, so these count only in a full row.
    if cells != width or not _ID.fullmatch(cell):
        return None
    return "number" if NUMBER.fullmatch(cell[-200:]) else "id"
