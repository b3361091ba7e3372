"""A model's classes, and the true answers that people write for them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sufficio.audit.multi_label import NO_LABEL, LabelSet, Truth, class_names
from sufficio.bundle.names import ClassLookup, fold, lookup_for
from sufficio.errors import InvalidInputError

_NO_LABELS = ("none", NO_LABEL, "[]")
# Tried in turn, since a label's own name may hold a comma or a space.
_SEPARATORS = (r"[;|\n]", r"[;|\n,]", r"[;|,\s]")


@dataclass(frozen=True)
class Classes:
    """A model's labels, by index, and whether several can be on at once."""

    labels: tuple[str, ...] = ()
    multi_label: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every class that an audit can give or explain."""
        return class_names(self.labels) if self.multi_label else self.labels

    @cached_property
    def _lookup(self) -> ClassLookup:
        return lookup_for(tuple(self.labels))

    def parse(self, text: str) -> Truth:
        """Reads a class's name or index or, for a multi-label model, every label that is on, as in `cat; dog`."""
        if not self.multi_label:
            return self._lookup.index(text)
        with suppress(InvalidInputError):
            return LabelSet(frozenset([self._lookup.index(text)]))
        if fold(text) in _NO_LABELS:
            return LabelSet(frozenset())
        refusals = []
        for separator in _SEPARATORS:
            parts = filter(None, (part.strip(" '\"") for part in re.split(separator, text.strip("[] "))))
            try:
                return LabelSet(frozenset(map(self._lookup.index, parts)))
            except InvalidInputError as error:
                refusals.append(error)
        raise InvalidInputError(f"{refusals[0]}. Separate labels by `;`, and write `none` if no label is on")

    def truth(self, text: str | None) -> Truth | None:
        """As `parse`, but None if there is no text or it does not fit this model."""
        try:
            return None if text is None else self.parse(text)
        except InvalidInputError:
            return None
