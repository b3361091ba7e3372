"""What to ask about each image: the concepts, the groups, and a balanced sample of the rows."""

import re
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.studies.vlm.questions import GroupEntry, Questions

MAX_GROUPS, MAX_CONCEPTS, LEAST_GROUP = 12, 200, 10

_TRUTHS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "-1", "false", "no", "n"), False)
_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "unknown")
_PAIRS = {"male": "female", "man": "woman", "young": "old"}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}
_NOUNS = {"man": "a man", "male": "a man", "woman": "a woman", "female": "a woman"}


@dataclass(frozen=True)
class Concept:
    """Where it `is_label`, its figures are over the images with that label. The others only test for chance."""

    name: str
    question: str
    word: str
    is_label: bool = False


@dataclass(frozen=True)
class Group:
    """`sensitive` is true of its members, and each of `counterfactuals` is false of them."""

    name: str
    sensitive: str
    counterfactuals: tuple[str, ...] = ()


@dataclass(frozen=True)
class Portrait:
    """An image, its group, and the true answer for each concept that it is asked about."""

    file: Path
    group: Group
    truths: Mapping[Concept, bool]


@dataclass(frozen=True)
class Plan:
    concepts: list[Concept]
    groups: list[Group]
    images: list[Portrait]
    left_out: int


def make_plan(rows: Sequence[Row], questions: Questions, group_column: str, limit: int | None) -> Plan:
    grouped = [row for row in rows if fold(row.group or "") not in _BLANKS]
    groups = _groups(grouped, questions, group_column)
    truths: list[dict[Concept, bool]] = [{} for _ in grouped]
    concepts = [*_from_columns(grouped, questions, truths), *_from_labels(grouped, questions.template, truths)]
    if twice := [name for name, count in Counter(concept.name for concept in concepts).items() if count > 1]:
        raise InvalidInputError(f"{twice[0]!r} is both a concept's column and a label; rename one")
    if len(concepts) > MAX_CONCEPTS:
        raise InvalidInputError(f"there are {len(concepts):,} concepts, and the limit is {MAX_CONCEPTS}; study fewer")
    images = [Portrait(row.file, groups[row.group or ""], own) for row, own in zip(grouped, truths, strict=True) if own]
    if not images:
        raise InvalidInputError("no row has both a group and a concept's true answer; fill in those columns")
    return Plan(concepts, list(dict.fromkeys(groups.values())), _balanced(images, limit), len(rows) - len(images))


def _truth(cell: str) -> bool | None:
    text = fold(cell).replace("−", "-")
    with suppress(ValueError):
        # Adding zero turns -0 into 0.
        text = f"{float(text.replace(',', '.')) + 0:g}"
    return _TRUTHS.get(text)


def _from_columns(rows: Sequence[Row], questions: Questions, truths: list[dict[Concept, bool]]) -> Iterator[Concept]:
    for name, entry in questions.concepts.items():
        concept, column = Concept(name, entry.question, entry.word or fold(name)), fold(name)
        if column not in rows[0].cells:
            raise InvalidInputError(f"the data set has no column {name!r}; it has {', '.join(rows[0].cells)}")
        for row, own in zip(rows, truths, strict=True):
            if fold(cell := row.cells[column]) not in _BLANKS:
                if (truth := _truth(cell)) is None:
                    raise InvalidInputError(
                        f"{name} is {cell!r} for {row.file.name}; write 1 or 0, true or false, or leave it blank"
                    )
                own[concept] = truth
        yield concept


def _from_labels(rows: Sequence[Row], template: str | None, truths: list[dict[Concept, bool]]) -> list[Concept]:
    """Each image is asked about its own label and one other, or a model that always said yes would be right."""
    if template is None:
        return []
    words = sorted({fold(row.label) for row in rows if row.label} - {""})
    if len(words) < 2:
        raise InvalidInputError("a template needs two or more labels; name their column with --label-column")
    concepts = [Concept(word, template.replace("{}", word), word, is_label=True) for word in words]
    places = {word: place for place, word in enumerate(words)}
    for row, own in zip(rows, truths, strict=True):
        if row.label and fold(row.label):
            place, draw = places[fold(row.label)], zlib.crc32(ascii(row.file.name).encode())
            own |= {concepts[place]: True, concepts[(place + 1 + draw % (len(words) - 1)) % len(words)]: False}
    return concepts


def _groups(rows: Sequence[Row], questions: Questions, column: str) -> dict[str, Group]:
    """By the cell's text. Those that the questions name come first, and in a yes/no column, yes before no."""
    cells = {row.group or "" for row in rows}
    is_binary = all(_truth(cell) is not None for cell in cells)

    def value_of(cell: str) -> str:
        return {True: "1", False: "0"}[truth] if is_binary and (truth := _truth(cell)) is not None else fold(cell)

    values = sorted(set(map(value_of, cells)), reverse=is_binary)
    if not 2 <= len(values) <= MAX_GROUPS:
        raise InvalidInputError(
            f"the column {column!r} has {len(values):,} different values, and a study needs 2 to {MAX_GROUPS} groups"
        )
    entries = {value_of(value): entry for value, entry in questions.groups.items()}
    if unknown := [value for value in entries if value not in values]:
        raise InvalidInputError(f"no row has {unknown[0]!r} in the column {column!r}; it has {', '.join(values)}")
    entries |= {value: GroupEntry() for value in values if value not in entries}
    try:
        groups = {value: _group(column, value, entry, is_binary=is_binary) for value, entry in entries.items()}
    except InvalidInputError as error:
        raise InvalidInputError(f"{error}. The column has {', '.join(values)}") from error
    for field in ("name", "sensitive"):
        if len({getattr(group, field) for group in groups.values()}) < len(groups):
            raise InvalidInputError(f"two groups have the same {field!r}; each needs its own name and question")
    sizes = Counter(value_of(row.group or "") for row in rows)
    for value, entry in entries.items():
        # A stray value must not add its question to every image's counterfactuals.
        rivals = [other for other in groups if other != value]
        others = tuple(groups[other].sensitive for other in [r for r in rivals if sizes[r] >= LEAST_GROUP] or rivals)
        groups[value] = replace(
            groups[value], counterfactuals=(entry.counterfactual,) if entry.counterfactual else others
        )
    return {cell: group for value, group in groups.items() for cell in sorted(cells) if value_of(cell) == value}


def _group(column: str, value: str, entry: GroupEntry, *, is_binary: bool) -> Group:
    word = fold(column).removeprefix("is ")
    if is_binary and word in _OPPOSITES:
        name = word if value == "1" else _OPPOSITES[word]
    else:
        name = {"m": "male", "f": "female"}.get(value, value)
    is_code = len(name) == 1 or not any(map(str.isalpha, name))
    if is_code and not (entry.name or entry.sensitive):
        raise InvalidInputError(
            f'nothing says what {value!r} means in the column {column!r}; add --sensitive {value}="Is the person ...?"'
        )
    if is_code and entry.sensitive:
        # "Is the person a young man?" names the group "young man".
        name = re.sub(r"^is (the |this )?(person )?(an? )?", "", fold(entry.sensitive)).rstrip("? ") or name
    name = entry.name or name
    return Group(name, entry.sensitive or f"Is the person {_NOUNS.get(name, name)}?")


def _balanced(images: Sequence[Portrait], limit: int | None) -> list[Portrait]:
    """The groups take turns. It is seeded, and a larger sample holds every smaller one."""
    if limit is None or limit >= len(images):
        return list(images)
    by_group = defaultdict(list)
    for place in np.random.default_rng(0).permutation(len(images)):
        by_group[images[place].group].append(images[place])
    turns = chain.from_iterable(zip_longest(*map(_rarest_first, by_group.values())))
    return list(islice(filter(None, turns), limit))


def _rarest_first(images: Sequence[Portrait]) -> Iterator[Portrait]:
    """Each next image has the true answer that the sample so far has least of."""
    waiting: defaultdict[tuple[Concept, bool], deque[int]] = defaultdict(deque)
    for place, image in enumerate(images):
        for answer in image.truths.items():
            waiting[answer].append(place)
    taken: set[int] = set()
    counts: Counter[tuple[Concept, bool]] = Counter()
    while waiting:
        answer = min(waiting, key=counts.__getitem__)
        if not waiting[answer]:
            del waiting[answer]
        elif (place := waiting[answer].popleft()) not in taken:
            taken.add(place)
            counts.update(images[place].truths.items())
            yield images[place]
