"""The groups in a column, each with a name and the questions that are true and false of it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.table_values import is_yes_or_no, truth_of, value_of
from sufficio.studies.vlm.questions import GroupEntry

MAX_GROUPS, LEAST_GROUP = 12, 10

_PAIRS = {"male": "female", "man": "woman", "young": "old"}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}
_NOUNS = {"man": "a man", "male": "a man", "woman": "a woman", "female": "a woman"}


@dataclass(frozen=True)
class Group:
    """A group of people, with a question that is true of its members (`sensitive`) and others that are false."""

    name: str
    sensitive: str
    counterfactuals: tuple[str, ...] = ()


def find_groups(cells: Sequence[str], given: Mapping[str, GroupEntry], column: str) -> dict[str, Group]:
    """Maps each cell's text to its group. Given ones come first, then yes before no, and any too small last."""
    is_binary = is_yes_or_no(cells)

    def key_of(cell: str) -> str:
        return str(int(truth)) if is_binary and (truth := truth_of(cell)) is not None else value_of(cell)

    keys = {cell: key_of(cell) for cell in sorted(set(cells))}
    values, sizes = sorted(set(keys.values()), reverse=is_binary), Counter(keys[cell] for cell in cells)
    if not 2 <= len(values) <= MAX_GROUPS:
        raise InvalidInputError(
            f"the column {column!r} has {len(values):,} different values, and a study needs 2 to {MAX_GROUPS} groups"
        )
    entries = {key_of(value): entry for value, entry in given.items()}
    if len(entries) < len(given):
        raise InvalidInputError(f"two of the groups {', '.join(given)} are one value of {column!r}; keep one")
    if unknown := [value for value in entries if value not in values]:
        raise InvalidInputError(f"no row has {unknown[0]!r} in the column {column!r}; it has {', '.join(values)}")
    entries |= {value: GroupEntry() for value in values if value not in entries}
    groups = _ask(entries, _names(entries, column, is_binary=is_binary), sizes)
    order = sorted(groups, key=lambda value: sizes[value] < LEAST_GROUP)
    return {cell: groups[value] for value in order for cell, key in keys.items() if key == value}


def _names(entries: Mapping[str, GroupEntry], column: str, *, is_binary: bool) -> dict[str, str]:
    word, names, coded = fold(column).removeprefix("is "), {}, {}
    for value, entry in entries.items():
        if is_binary and word in _OPPOSITES:
            name = word if value == "1" else _OPPOSITES[word]
        else:
            name = {"m": "male", "f": "female"}.get(value, value)
        names[value] = entry.name or name
        if not entry.name and (len(name) == 1 or not any(map(str.isalpha, name))):
            if not entry.sensitive:
                raise InvalidInputError(
                    f"nothing says what {value!r} means in the column {column!r}; add --sensitive "
                    f'{value}="Is the person ...?". The column has {", ".join(sorted(entries))}'
                )
            coded[value] = entry.sensitive
    return names | dict(zip(coded, _telling_words(list(coded.values())), strict=True))


def _telling_words(questions: Sequence[str]) -> list[str]:
    """Each question without the words that all share. Text bias is measured on it, so it must not be a sentence."""
    phrases = [
        re.sub(r"\ban? ", "", re.sub(r"^is (the |this )?(person )?", "", fold(each))).rstrip("? ").split()
        for each in questions
    ]
    for _ in ("from the front", "from the back"):
        while len(phrases) > 1 and all(len(words) > 1 and words[0] == phrases[0][0] for words in phrases):
            phrases = [words[1:] for words in phrases]
        phrases = [words[::-1] for words in phrases]
    return [" ".join(words) for words in phrases]


def _ask(entries: Mapping[str, GroupEntry], names: Mapping[str, str], sizes: Mapping[str, int]) -> dict[str, Group]:
    asked = {
        value: entry.sensitive or f"Is the person {_NOUNS.get(names[value], names[value])}?"
        for value, entry in entries.items()
    }
    for field, texts in (("sensitive", asked), ("name", names)):
        if len(set(texts.values())) < len(texts):
            raise InvalidInputError(f"two groups have the same {field!r}; each needs its own name and question")
    groups = {}
    for value, entry in entries.items():
        if fold(entry.counterfactual or "") == fold(asked[value]):
            raise InvalidInputError(f"the counterfactual for {value!r} is its own question; ask about another group")
        # A stray value must not add its question to every image's counterfactuals.
        rivals = [other for other in entries if other != value]
        others = [asked[other] for other in [each for each in rivals if sizes[each] >= LEAST_GROUP] or rivals]
        groups[value] = Group(
            names[value], asked[value], (entry.counterfactual,) if entry.counterfactual else tuple(others)
        )
    return groups
