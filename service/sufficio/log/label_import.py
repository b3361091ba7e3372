"""Imports many labels. They are all checked first, and then stored a few at a time, so that servers go on writing."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError, UnavailableError
from sufficio.log.database import LogDatabase
from sufficio.log.labels import Chosen, Label, models_by_request, models_that_know, store_labels
from sufficio.log.queries import logged_classes

_ROWS_AT_ONCE = 2000
# A spreadsheet's errors in any language, such as #N/A, #NV and #¡REF!.
_SPREADSHEET_ERROR = re.compile(r"(?i)#(n/?[./]?[advb]|н/д|[¡¿]?[^\W\d]+(/0)?[!?])|err:\d+")
# What pandas, R, SQL and people write for a missing value.
_NO_VALUE = re.compile(r"(?i)n/?a|n\.a\.|<na>|nan|null|none|\\n|[-–—?]+")
_AROUND_AN_ID = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$")


class LabelRow(NamedTuple):
    """`place` names it in errors, as in `line 7`. The id is as it was written, spaces and all."""

    place: str
    request_id: str
    label: str
    model: str = ""
    chosen: Chosen | None = None


@dataclass
class Imported:
    """`blank` counts rows or tasks with no label, and `conflicting` the tasks whose annotators disagreed.

    `unmatched` are the ids that no audit has yet. Their labels are stored too.
    """

    labels: int = 0
    blank: int = 0
    unmatched: list[str] = field(default_factory=list)
    conflicting: int = 0


def import_rows(database: LogDatabase, rows: Iterable[LabelRow], name: str) -> Imported:
    """One bad row refuses them all, so that the file, which errors call `name`, can be mended and imported again."""
    # A database with no name is a temporary file, so memory does not grow with the labels.
    with closing(sqlite3.connect("")) as scratch:
        checked, rest = _CheckedLabels(database, scratch), iter(rows)
        while batch := list(islice(rest, _ROWS_AT_ONCE)):
            ids = _logged_ids(database, [row.request_id for row in batch if row.label])
            for row in batch:
                try:
                    checked.add(row, *ids.get(row.request_id, ("", frozenset())))
                except InvalidInputError as error:
                    raise InvalidInputError(f"{name}, {row.place}: {error}. No label was stored") from error
        stored = 0
        for labels in checked.batches():
            try:
                store_labels(database, labels)
            except (UnavailableError, InvalidInputError) as error:
                raise type(error)(f"{error}. {stored:,} labels were stored; it is safe to import again") from error
            stored += len(labels)
        return checked.summary()


def _logged_ids(database: LogDatabase, written: Sequence[str]) -> dict[str, tuple[str, frozenset[str]]]:
    """Each id as the log spells it, with the models that audited it. The stray space may be the file's or the log's."""
    found: dict[str, tuple[str, frozenset[str]]] = {}
    bare = {each: _AROUND_AN_ID.sub("", each) for each in written}
    for spell in (lambda each: each, bare.__getitem__, lambda each: f"{bare[each]} ", lambda each: f" {bare[each]}"):
        spellings = {each: spell(each) for each in bare if each not in found}
        models = models_by_request(database, list(spellings.values())) if spellings else {}
        found |= {each: (spelt, frozenset(models[spelt])) for each, spelt in spellings.items() if spelt in models}
    return {each: (spelt, frozenset()) for each, spelt in bare.items()} | found


class _CheckedLabels:
    def __init__(self, database: LogDatabase, scratch: sqlite3.Connection) -> None:
        self._classes, self._scratch, self._blank = logged_classes(database), scratch, 0
        self._models = sorted({model for model, _ in self._classes})
        self._models_that_know = lru_cache(2**16)(self._find_models_that_know)
        scratch.execute(
            "CREATE TABLE labels (request_id, model, label, chosen, place, is_logged, UNIQUE (request_id, model))"
        )

    def add(self, row: LabelRow, request_id: str, audited_by: frozenset[str]) -> None:
        has_no_request = not audited_by and _SPREADSHEET_ERROR.fullmatch(request_id)
        if not row.label or has_no_request:
            self._blank += 1
            return
        named = self._model_named(row.model)
        models = self._models_that_know(row.label, frozenset([named]) if named else audited_by)
        self._blank += not models
        if models and not request_id:
            raise InvalidInputError("the request id is blank; fill it in or delete the row")
        for model in models:
            values = request_id, model, row.label, row.chosen, row.place, bool(audited_by)
            if not self._scratch.execute("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?, ?)", values).rowcount:
                self._check_repeat(request_id, model, row.label)

    def batches(self) -> Iterator[list[Label]]:
        rows = self._scratch.execute("SELECT request_id, model, label, chosen FROM labels ORDER BY request_id, model")
        while batch := rows.fetchmany(_ROWS_AT_ONCE):
            yield [Label(*row) for row in batch]

    def summary(self) -> Imported:
        (requests,) = self._scratch.execute("SELECT count(DISTINCT request_id) FROM labels").fetchone()
        unmatched = "SELECT request_id FROM labels WHERE NOT is_logged GROUP BY request_id ORDER BY min(rowid)"
        return Imported(requests, self._blank, [each for (each,) in self._scratch.execute(unmatched)])

    def _model_named(self, text: str) -> str | None:
        if text in self._models:
            return text
        alike = [model for model in self._models if fold(model) == fold(text)]
        if len(alike) == 1:
            return alike[0]
        if not text or _means_nothing(text):
            return None
        raise InvalidInputError(f"the log has no model {text!r}; it has {', '.join(self._models) or 'none'}")

    def _find_models_that_know(self, label: str, models: frozenset[str]) -> set[str]:
        """Among these models, or else all. There is none for a mark such as #N/A, unless it is a class's name."""
        known = [(model, classes) for (model, _), classes in self._classes.items() if not models or model in models]
        try:
            return models_that_know(label, known)
        except InvalidInputError:
            if _means_nothing(label):
                return set()
            raise

    def _check_repeat(self, request_id: str, model: str, label: str) -> None:
        earlier = "SELECT label, place FROM labels WHERE request_id = ? AND model = ?"
        first, place = self._scratch.execute(earlier, (request_id, model)).fetchone()
        versions = (classes for (name, _), classes in self._classes.items() if name == model)
        if first != label and any(classes.truth(first) != classes.truth(label) for classes in versions):
            raise InvalidInputError(f"{place} gives this request another label; delete one")


def _means_nothing(text: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(text) or _NO_VALUE.fullmatch(text))
