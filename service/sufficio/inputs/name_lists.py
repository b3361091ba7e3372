"""Reads a file of class or region names: text, CSV or JSON."""

import ast
import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path

from sufficio.audit.regions import FACE_NAMES
from sufficio.bundle.names import parse_index
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import TABLE_SUFFIXES
from sufficio.inputs.text_files import read_table, read_text

# In order of preference: beside a name column, `label` or `class` is often the number.
_NAME_COLUMNS = ("name", "class name", "label name", "region", "label", "class")
_INDEX_COLUMNS = ("index", "id", "class index", "class id", "label id", "label", "class")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


def read_names(path: Path, count: int | None = None) -> tuple[str, ...]:
    """Reads a file's class or region names, in order of index."""
    if path.suffix.lower() == ".json":
        names = _from_json(path)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        names = _from_table(path)
    else:
        names = _from_lines(path, read_text(path).splitlines())
    if not names or not all(names):
        raise InvalidInputError(f"{path} has no names, or a blank one; give one name for each index")
    return tuple(names)


def names_from_text(text: str, origin: str, count: int | None = None) -> tuple[str, ...]:
    """Reads names from a printed dict or list, JSON, or lines. `origin` names the text in errors."""
    if not text.lstrip().startswith(("{", "[")):
        return tuple(_from_lines(Path(origin), text.splitlines()))
    try:
        content = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError) as error:
        raise InvalidInputError(f"{origin} is not valid JSON or Python: {error}") from error
    if isinstance(content, dict):
        return tuple(_by_index(Path(origin), [(str(index), str(name)) for index, name in content.items()]))
    return tuple(map(str, content))


def read_region_names(scheme: str) -> tuple[str, ...] | None:
    """The names of a built-in scheme, or those in a file. The grid needs none."""
    if scheme in ("grid", "face"):
        return FACE_NAMES if scheme == "face" else None
    return read_names(Path(scheme))


def _from_lines(path: Path, raw_lines: Iterable[str]) -> list[str]:
    lines = [line.strip() for line in raw_lines if line.strip()]
    numbered = [match.groups() for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    # Names such as "1 euro" and "2 euros" start with numbers that are not indices.
    if len(numbered) == len(lines) and sorted(int(index) for index, _ in numbered) == list(range(len(lines))):
        return _by_index(path, numbered)
    return lines


def _from_table(path: Path) -> list[str]:
    table = read_table(path, _NAME_COLUMNS)
    if table is None:
        if read_table(path, _INDEX_COLUMNS):
            raise InvalidInputError(f"{path} has a column of indices but none of names; head the names 'name'")
        return _from_lines(path, (",".join(filter(None, row)) for row in csv.reader(read_text(path).splitlines())))
    name = next(column for column in _NAME_COLUMNS if column in table.columns)
    index = next((column for column in _INDEX_COLUMNS if column in table.columns and column != name), None)
    if index is None:
        return [cells[name] for _, cells in table.rows]
    return _by_index(path, [(cells[index], cells[name]) for _, cells in table.rows])


def _from_json(path: Path) -> list[str]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path} is not valid JSON: {error}") from error
    if isinstance(content, dict):
        content = content.get("id2label", content)
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return [name.strip() for name in content]
    if isinstance(content, dict) and all(isinstance(name, str) for name in content.values()):
        return _by_index(path, content.items())
    if isinstance(content, dict) and all(isinstance(index, int) for index in content.values()):
        return _by_index(path, [(str(index), name) for name, index in content.items()])
    raise InvalidInputError(f'{path} should be like ["cat", "dog"], {{"0": "cat"}} or {{"cat": 0}}')


def _by_index(path: Path, pairs: Iterable[tuple[str, ...]]) -> list[str]:
    entries = list(pairs)
    names: dict[int, str] = {}
    for index, name in entries:
        number = parse_index(index.strip())
        if number is None or number in names or number >= len(entries):
            raise InvalidInputError(
                f"{path}: {name!r} has the index {index!r}; use each of 0 to {len(entries) - 1} once"
            )
        names[number] = name.strip()
    return [names[index] for index in range(len(names))]
