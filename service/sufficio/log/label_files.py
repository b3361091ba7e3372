"""Reads labels from a file: a table, or Label Studio's export as JSON, JSON-MIN or CSV."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.text_files import stream_table
from sufficio.log.database import LogDatabase
from sufficio.log.label_import import Imported, LabelRow, import_rows
from sufficio.log.labels import Chosen

_ID_COLUMNS = ("request id", "requestid", "request-id")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
_WAYS_OF_CHOOSING = {each.value: each for each in Chosen}
_EXPORT_AGAIN = "export it from Label Studio as JSON"


@dataclass(frozen=True)
class LabelFile:
    """A file's text and its name. `model` and `chosen` go for every row, whatever the file says."""

    text: str
    name: str
    model: str | None = None
    label_column: str = "label"
    chosen: Chosen | None = None

    def row(self, place: str, request_id: str, label: str, cells: Mapping[str, Any]) -> LabelRow:
        model, chosen = (str(cells.get(name) or "").strip() for name in ("model", "chosen"))
        return LabelRow(
            place, request_id, label, self.model or model, self.chosen or _WAYS_OF_CHOOSING.get(fold(chosen))
        )


def import_labels(database: LogDatabase, file: LabelFile) -> Imported:
    """Checks the whole file before it stores any label."""
    rows, is_annotations = (_json_rows(file), True) if _STARTS_AS_JSON.match(file.text) else _table_rows(file)
    agreed, conflicting = _agreed(rows) if is_annotations else (rows, 0)
    imported = replace(import_rows(database, agreed, file.name), conflicting=conflicting)
    if not imported.labels:
        advice = f"; annotators disagree on {conflicting:,} tasks, so settle those" if conflicting else ""
        raise InvalidInputError(f"{file.name} has no {'task' if is_annotations else 'row'} with a label{advice}")
    return imported


def _table_rows(file: LabelFile) -> tuple[Iterator[LabelRow], bool]:
    """The rows, and whether they are Label Studio's annotations."""
    table, label_column = stream_table(file.text, file.name, _ID_COLUMNS), fold(file.label_column)
    if table is None or label_column not in table[0]:
        raise InvalidInputError(
            f"{file.name} needs a header row with the columns request_id and {file.label_column}, "
            "or to be Label Studio's export as it was saved"
        )
    columns, rows = table
    id_column, is_annotations = next(each for each in columns if each in _ID_COLUMNS), "annotation id" in columns

    def read(line: int, cells: dict[str, str]) -> LabelRow:
        label = cells[label_column].strip()
        if is_annotations and label.startswith("{"):
            with suppress(ValueError):
                label = _as_label(json.loads(label))
        return file.row(f"line {line}", cells[id_column], label, cells)

    return (read(*each) for each in rows), is_annotations


def _json_rows(file: LabelFile) -> Iterator[LabelRow]:
    try:
        content = json.loads(file.text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{file.name} is not valid JSON ({error}); {_EXPORT_AGAIN}") from error
    for number, task in enumerate(content if isinstance(content, list) else [content], 1):
        try:
            # JSON-MIN has a flat record for each annotation.
            is_flat = not isinstance(task.get("data"), dict)
            data = task if is_flat else task["data"]
            labels = [_as_label(task.get(file.label_column))] if is_flat else _annotated(task, file.label_column)
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidInputError(
                f"{file.name}, task {number}: it holds no choice of classes that can be read; {_EXPORT_AGAIN}"
            ) from error
        if data.get("request_id") is None:
            raise InvalidInputError(
                f"{file.name}, task {number}: it has no request_id; make the tasks with `sufficio log queue`"
            )
        yield from (file.row(f"task {number}", str(data["request_id"]), label, data) for label in labels or [""])


def _annotated(task: Mapping[str, Any], control: str) -> list[str]:
    """Each annotator's label. One who skipped the task gives none, and a ground truth overrules the others."""
    given = [each for each in task.get("annotations") or [] if not each.get("was_cancelled")]
    labels = []
    for annotation in [each for each in given if each.get("ground_truth")] or given:
        choices = [each for each in annotation.get("result") or [] if each.get("type") == "choices"]
        # A project may have renamed our control, or added others.
        named = [each for each in choices if each.get("from_name") == control]
        if named or len(choices) == 1:
            labels.append(_as_label((named or choices)[0].get("value")))
        elif choices:
            raise ValueError(control)
    return labels


def _as_label(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("choices")
    parts = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(part, str | int) for part in parts):
        raise ValueError(value)
    return "; ".join(sorted(str(part).strip() for part in parts))


def _agreed(annotations: Iterable[LabelRow]) -> tuple[list[LabelRow], int]:
    """One row for each task whose annotators agree, and the number of the other tasks."""
    tasks: dict[tuple[str, str], dict[str, LabelRow]] = {}
    for row in annotations:
        tasks.setdefault((row.request_id, row.model), {})[row.label] = row
    answers = [[row for row in rows.values() if row.label] or [rows[""]] for rows in tasks.values()]
    agreed = [rows[0] for rows in answers if len(rows) == 1]
    return agreed, len(answers) - len(agreed)
