"""Text and tables, as editors and spreadsheets save them."""

import csv
import operator
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LONGEST_CELL = 2**24
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_FORMULA = re.compile(r"'*\s*[=+\-@]")


@dataclass(frozen=True)
class Table:
    """A CSV's contents: its folded column names, and each row with its line number."""

    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from error
    return decode_text(data, str(path))


def decode_text(data: bytes, name: str) -> str:
    # A guess would take a few signs, such as ≥, for cp1252.
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig").lstrip("\ufeff")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise InvalidInputError(f"{name} is not a text file; save it as UTF-8 text or CSV")
    return str(text).lstrip("\ufeff")


def read_table(path: Path, key_columns: Collection[str]) -> Table | None:
    """The table under the first row that names a key column. Title rows and blank rows are passed over."""
    if (table := stream_table(read_text(path), str(path), key_columns)) is None:
        return None
    columns, rows = table
    return Table(columns, [(line, {key: cell.strip() for key, cell in cells.items()}) for line, cells in rows])


def stream_table(
    text: str, name: str, key_columns: Collection[str]
) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]] | None:
    """As `read_table`, but the rows are read one by one, and a cell keeps the spaces after it."""
    # A cell may hold a picture.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = (f"{line[1]}\n" for line in _LINE.finditer(text))
    with _as_csv(name):
        for start, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                columns = [fold(cell) for cell in header]
                if any(column in key_columns for column in columns):
                    return columns, _read_rows(name, lines, start, delimiter, columns)
    return None


def _read_rows(
    name: str, lines: Iterator[str], start: int, delimiter: str, columns: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise InvalidInputError(f"{name} has two columns named {repeated[0]!r}; rename one")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with _as_csv(name):
        for raw in reader:
            cells, line = [_unguard(cell) if cell.strip() else "" for cell in raw], start + reader.line_num
            if any(cells[len(columns) :]):
                raise InvalidInputError(
                    f"{name}, line {line}: more cells than the header has; quote any cell with a {delimiter!r}"
                )
            if any(cells) and not _is_header(cells, columns):
                yield line, dict(zip(columns, cells + [""] * len(columns), strict=False))


def _is_header(cells: list[str], columns: list[str]) -> bool:
    # Past the cache, which would otherwise fill with cells that come only once.
    return len(cells) == len(columns) and all(map(operator.eq, map(fold.__wrapped__, cells), columns))


@contextmanager
def _as_csv(name: str) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InvalidInputError(f"{name} is not valid CSV ({error}); check its quotes") from error


def guard(text: str) -> str:
    """Escapes a cell, so that a spreadsheet shows it as text and does not run it. `read_table` undoes that."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unguard(cell: str) -> str:
    return cell.lstrip().removeprefix("'") if _FORMULA.match(cell.lstrip()) else cell
