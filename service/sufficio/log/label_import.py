"""Imports late labels from a table."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sufficio.audit.multi_label import Truth
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.text_files import read_table
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Label, models_by_request, models_that_know, store_labels
from sufficio.log.queries import logged_classes

_ID_COLUMNS = ("request id", "requestid", "request-id")


@dataclass(frozen=True)
class Imported:
    labels: int
    blank: int
    unmatched: list[str]


def import_labels(database: LogDatabase, file: Path, model: str | None, label_column: str) -> Imported:
    """One bad row refuses the whole file, so that it can be mended and imported again."""
    table = read_table(file, _ID_COLUMNS)
    if table is None or fold(label_column) not in table.columns:
        raise InvalidInputError(f"{file} needs a header row with the columns request_id and {label_column}")
    id_column = next(column for column in table.columns if column in _ID_COLUMNS)
    rows = [(line, cells) for line, cells in table.rows if cells[fold(label_column)]]
    if not rows:
        raise InvalidInputError(f"{file} has no row with a label")
    names = logged_classes(database)
    logged = models_by_request(database, [cells[id_column] for _, cells in rows])

    @cache
    def knowing(label: str, candidates: frozenset[str]) -> set[str]:
        known = [(name, classes) for (name, _), classes in names.items() if not candidates or name in candidates]
        if not known:
            models = ", ".join(sorted({name for name, _ in names})) or "none"
            raise InvalidInputError(f"the log has no such model; it has {models}")
        return models_that_know(label, known)

    def meanings(label: str, name: str) -> list[Truth | None]:
        return [classes.truth(label) for (other, _), classes in names.items() if other == name]

    labels: dict[tuple[str, str], tuple[int, str]] = {}
    for line, cells in rows:
        request_id, label, named = cells[id_column], cells[fold(label_column)], model or cells.get("model")
        try:
            if not request_id:
                raise InvalidInputError("the request id is blank; fill it in or delete the row")
            for name in knowing(label, frozenset([named] if named else logged.get(request_id, ()))):
                first_line, first = labels.setdefault((request_id, name), (line, label))
                if first != label and meanings(first, name) != meanings(label, name):
                    raise InvalidInputError(f"line {first_line} gives this request another label; delete one")
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}, line {line}: {error}. No label was stored") from error
    store_labels(database, [Label(*key, label) for key, (_, label) in labels.items()])
    requests = dict.fromkeys(request_id for request_id, _ in labels)
    return Imported(len(requests), len(table.rows) - len(rows), [each for each in requests if each not in logged])
