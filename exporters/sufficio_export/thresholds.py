"""A model's operating points: one probability, or a file with one for each label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sufficio.bundle.names import class_index, fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.csv_records import declared_delimiter, lines_of, read_records
from sufficio.inputs.literals import is_literal, parse_literal
from sufficio.inputs.text_files import parse_table, read_text

DEFAULT_THRESHOLD = 0.5

_THRESHOLD_COLUMNS = ("threshold", "thresholds", "cutoff")
_LABEL_COLUMNS = ("label", "name", "class", "tag", "index", "id")
_FORMS = 'write a CSV with the columns label and threshold, JSON such as {"cat": 0.3}, or one number to a line'


@dataclass(frozen=True)
class Thresholds:
    """Thresholds as `origin` gave them: each with its label, or all in the model's order with no label."""

    origin: str
    entries: tuple[tuple[str | None, float], ...]

    def for_labels(self, labels: Sequence[str]) -> tuple[float, ...]:
        """One for each label. A label that is not named keeps the default."""
        if all(label is None for label, _ in self.entries):
            if len(self.entries) != len(labels):
                raise InvalidInputError(
                    f"{self.origin} has {len(self.entries)} thresholds, and the model has {len(labels)} labels; give "
                    "one for each, or name their labels"
                )
            return tuple(value for _, value in self.entries)
        found: dict[int, float] = {}
        for label, value in self.entries:
            try:
                index = class_index(label or "", labels)
            except InvalidInputError as error:
                raise InvalidInputError(f"{self.origin}: {error}") from error
            if found.setdefault(index, value) != value:
                raise InvalidInputError(f"{self.origin} gives {labels[index]!r} two thresholds; delete one")
        return tuple(found.get(index, DEFAULT_THRESHOLD) for index in range(len(labels)))


def read_threshold(given: object) -> float | Thresholds | None:
    """Reads `--threshold`: a probability, or a file. From Python, also a list, or a mapping from labels."""
    if given is None:
        return None
    if isinstance(given, Mapping | list | tuple):
        return _from_values("--threshold", given)
    text = str(given)
    if Path(text).is_file():
        return _from_file(Path(text))
    if _number(text) is None:
        raise InvalidInputError(f"--threshold is {text!r}, which is neither a probability nor a file")
    return _probability("--threshold", text)


def _from_file(path: Path) -> Thresholds:
    text = read_text(path)
    if path.suffix.lower() == ".json" or is_literal(text):
        return _from_values(str(path), parse_literal(text, str(path)))
    if table := parse_table(text, str(path), _THRESHOLD_COLUMNS):
        column = next(name for name in _THRESHOLD_COLUMNS if name in table.columns)
        label = next((name for name in _LABEL_COLUMNS if name in table.columns), None)
        if label is None and len(others := [name for name in table.columns if name and name != column]) == 1:
            (label,) = others
        rows = [(line, cells[label] if label else None, cells[column]) for line, cells in table.rows]
    else:
        rows = _without_header(text, path)
    if not rows:
        raise InvalidInputError(f"{path} has no thresholds; {_FORMS}")
    return Thresholds(
        str(path),
        tuple((label, _probability(f"{path}, line {line}: the threshold", cell)) for line, label, cell in rows),
    )


def _without_header(text: str, path: Path) -> list[tuple[int, str | None, str]]:
    """Each line's number, label and threshold. Comments, and titles above a blank line, are passed over."""
    rows: list[tuple[int, str | None, str]] = []
    for number, line in enumerate(lines_of(text), 1):
        if not line.strip(" \t\xa0,;"):
            if all(_number(cell) is None for _, _, cell in rows):
                rows.clear()
        elif not declared_delimiter(line) and not line.startswith("# "):
            rows.append((number, *_split(line, number, path)))
    return rows


def _split(line: str, number: int, path: Path) -> tuple[str | None, str]:
    """A line of a file with no header: a number, alone or after its label."""
    if _number(line) is None:
        for delimiter in (each for each in ";\t:=, " if each in line):
            _, cells = next(read_records([line], str(path), delimiter, number))
            filled = [cell.strip() for cell in cells if cell.strip()]
            if filled and _number(filled[-1]) is not None:
                return delimiter.join(filled[:-1]) or None, filled[-1]
    return None, line.strip()


def _from_values(origin: str, values: object) -> Thresholds:
    if not values or not isinstance(values, Mapping | list | tuple):
        raise InvalidInputError(f"{origin} has no thresholds; {_FORMS}")
    pairs = [(str(key), values[key]) for key in values] if isinstance(values, Mapping) else [(None, v) for v in values]
    return Thresholds(origin, tuple((key, _probability(f"{origin}: a threshold", str(value))) for key, value in pairs))


def _probability(what: str, text: str) -> float:
    if (value := _number(text)) is None or not 0 < value < 1:
        raise InvalidInputError(f"{what} is {text[:50] or 'blank'}; give a probability between 0 and 1")
    return value


def _number(text: str) -> float | None:
    text = fold(text).strip('"').replace(",", ".")
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
