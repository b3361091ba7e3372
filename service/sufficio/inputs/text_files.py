"""Text and tables, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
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
    # A guess would take a few signs, such as ≥, for cp1252.
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode().lstrip("\ufeff")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise InvalidInputError(f"{path} is not a text file; save it as UTF-8 text or CSV")
    return str(text).lstrip("\ufeff")


def read_table(path: Path, key_columns: Collection[str]) -> Table | None:
    """The table under the first row that names a key column. Title rows and blank rows are passed over."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                columns = [fold(cell) for cell in header]
                if any(column in key_columns for column in columns):
                    return Table(columns, _read_rows(path, lines, start + 1, delimiter, columns))
    except csv.Error as error:
        raise InvalidInputError(f"{path} is not valid CSV ({error}); check its quotes") from error
    return None


def _read_rows(
    path: Path, lines: list[str], start: int, delimiter: str, columns: list[str]
) -> list[tuple[int, dict[str, str]]]:
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InvalidInputError(f"{path} has two columns named {repeated[0]!r}; rename one")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = []
    for raw in reader:
        cells, line = [_unguard(cell.strip()) for cell in raw], start + reader.line_num
        if any(cells[len(columns) :]):
            raise InvalidInputError(
                f"{path}, line {line}: more cells than the header has; quote any cell with a {delimiter!r}"
            )
        if any(cells) and [fold(cell) for cell in cells] != columns:
            rows.append((line, dict(zip(columns, cells + [""] * len(columns), strict=False))))
    return rows


def guard(text: str) -> str:
    """Escapes a cell, so that a spreadsheet shows it as text and does not run it. `read_table` undoes that."""
    return f"'{text}" if _FORMULA.match(text) else text


def _unguard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
