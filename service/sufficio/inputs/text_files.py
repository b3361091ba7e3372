"""Text and tables, as editors and spreadsheets save them."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.csv_records import DELIMITERS, cells_of, declared_delimiter, lines_of, read_records
from sufficio.text_decoding import decode_text

HEADER_WITHIN_LINES = 50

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


def read_table(path: Path, key_columns: Collection[str]) -> Table | None:
    """The table under the first row that names a key column. Title rows and blank rows are passed over."""
    return parse_table(read_text(path), str(path), key_columns)


def parse_table(text: str, name: str, key_columns: Collection[str]) -> Table | None:
    """As `read_table`, from text that errors call `name`."""
    if (table := stream_table(text, name, key_columns)) is None:
        return None
    columns, rows = table
    return Table(columns, [(line, {key: cell.strip() for key, cell in cells.items()}) for line, cells in rows])


def stream_table(
    text: str, name: str, key_columns: Collection[str]
) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]] | None:
    """As `parse_table`, but the rows are read one by one, and a cell keeps the spaces after it."""
    lines, declared = lines_of(text), None
    for start, line in enumerate(islice(lines, HEADER_WITHIN_LINES), 1):
        declared = declared or declared_delimiter(line)
        for delimiter in sorted((declared or "") + DELIMITERS, key=line.count, reverse=True):
            if keys := [at for at, cell in enumerate(cells_of(line, delimiter)) if fold(cell) in key_columns]:
                records = read_records(chain([line], lines), name, delimiter, start, keys[0])
                columns = [fold(cell) for cell in next(records)[1]]
                return columns, _read_rows(name, records, delimiter, columns)
    return None


def _read_rows(
    name: str, records: Iterator[tuple[int, list[str]]], delimiter: str, columns: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise InvalidInputError(f"{name} has two columns named {repeated[0]!r}; rename one")
    for line, raw in records:
        cells = [unguard(cell) if cell.strip() else "" for cell in raw]
        if any(cells[len(columns) :]):
            raise InvalidInputError(
                f"{name}, line {line}: more cells than the header has; quote any cell with a {delimiter!r}"
            )
        if any(cells) and not _is_header(cells, columns):
            yield line, dict(zip(columns, cells + [""] * len(columns), strict=False))


def _is_header(cells: list[str], columns: list[str]) -> bool:
    # Past the cache, which would otherwise fill with cells that come only once.
    return len(cells) == len(columns) and all(map(operator.eq, map(fold.__wrapped__, cells), columns))


def guard(text: str) -> str:
    """Escapes a cell, so that a spreadsheet shows it as text and does not run it. `read_table` undoes that."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    return cell.lstrip().removeprefix("'") if _FORMULA.match(cell.lstrip()) else cell
