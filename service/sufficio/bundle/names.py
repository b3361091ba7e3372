"""Matches the names and indices that people write to a model's own."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from sufficio.errors import InvalidInputError


@lru_cache(maxsize=2**16)
def fold(text: str) -> str:
    """The form in which names are compared: without regard to case, spacing or Unicode composition."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("_", " ").split()).casefold()


def parse_index(text: str) -> int | None:
    # Spreadsheets may write 3 as 3.0 or 3,00. Three zeros would be a thousands separator.
    number = re.fullmatch(r"(\d{1,9})([.,]00?)?", text)
    return int(number[1]) if number else None


class ClassLookup:
    """Finds a class by its name in one step, however many there are."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        self._synonyms: dict[str, list[int]] = {}
        for index, name in enumerate(labels):
            self._exact.setdefault(name, []).append(index)
            self._folded.setdefault(fold(name), []).append(index)
            # ImageNet's names list their synonyms: "tabby, tabby cat".
            for synonym in set(map(fold, name.split(","))):
                self._synonyms.setdefault(synonym, []).append(index)

    def index(self, label: str) -> int:
        matches = self._exact.get(label) or self._folded.get(fold(label)) or self._synonyms.get(fold(label), [])
        if len(matches) > 1:
            raise InvalidInputError(f"the label {label!r} names classes {matches[:5]}; use the index of one")
        if matches:
            return matches[0]
        index, labels = parse_index(label.removeprefix("+")), self._labels
        if index is not None and index < len(labels):
            return index
        raise InvalidInputError(
            f"the label {label!r} is neither a class name ({', '.join(map(repr, labels[:3]))}, ...) nor an index "
            f"from 0 to {len(labels) - 1}; mend it, or export the model with --labels"
        )


@lru_cache(maxsize=16)
def lookup_for(labels: tuple[str, ...]) -> ClassLookup:
    return ClassLookup(labels)


def class_index(label: str, labels: Sequence[str]) -> int:
    """The index of the class that a label names. A label is a class name, or failing that an index."""
    return lookup_for(tuple(labels)).index(label)


def names_in_words(labels: Sequence[str], reader: str) -> list[str]:
    """Class names as plain words, for a prompt or a question. `reader` names what needs them, in the error."""
    if all(parse_index(label) is not None for label in labels):
        raise InvalidInputError(f"{reader} goes by class name, and the classes are numbers; export with --labels")
    return [short_name(label).replace("_", " ") for label in labels]


def short_name(label: str) -> str:
    """A class's name for display: a long list of synonyms, as ImageNet has, is cut to its first."""
    return label.partition(", ")[0] if len(label) > 20 else label
