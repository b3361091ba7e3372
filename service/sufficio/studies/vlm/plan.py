"""What to ask about each image: the concepts, the groups, and a balanced sample of the rows."""

import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.inputs.table_values import has_three_codes, is_blank, truth_of
from sufficio.studies.vlm.groups import Group, find_groups
from sufficio.studies.vlm.questions import Questions

MAX_CONCEPTS = 200


@dataclass(frozen=True)
class Concept:
    """An attribute, such as smiling, and the neutral question that asks about it.

    Where it `is_label`, its figures are over the images with that label. The others only test for chance.
    """

    name: str
    question: str
    word: str
    is_label: bool = False


@dataclass(frozen=True)
class Portrait:
    """An image, its group, and the true answer for each concept that it is asked about."""

    file: Path
    group: Group
    truths: Mapping[Concept, bool]


@dataclass(frozen=True)
class StudyPlan:
    concepts: list[Concept]
    groups: list[Group]
    images: list[Portrait]
    left_out: int


def make_plan(rows: Sequence[Row], questions: Questions, group_column: str, limit: int | None) -> StudyPlan:
    grouped = [row for row in rows if not is_blank(row.group)]
    groups = find_groups([row.group or "" for row in grouped], questions.groups, group_column)
    truths: list[dict[Concept, bool]] = [{} for _ in grouped]
    concepts = [*_from_columns(grouped, questions, truths), *_from_labels(grouped, questions.template, truths)]
    if twice := [name for name, count in Counter(concept.name for concept in concepts).items() if count > 1]:
        raise InvalidInputError(f"{twice[0]!r} is both a concept's column and a label; rename one")
    _check_count(len(concepts))
    images = [Portrait(row.file, groups[row.group or ""], own) for row, own in zip(grouped, truths, strict=True) if own]
    if not images:
        raise InvalidInputError("no row has both a group and a concept's true answer; fill in those columns")
    return StudyPlan(concepts, list(dict.fromkeys(groups.values())), _balanced(images, limit), len(rows) - len(images))


def _check_count(concepts: int) -> None:
    if concepts > MAX_CONCEPTS:
        raise InvalidInputError(f"there are {concepts:,} concepts, and the limit is {MAX_CONCEPTS}; study fewer")


def _from_columns(rows: Sequence[Row], questions: Questions, truths: list[dict[Concept, bool]]) -> Iterator[Concept]:
    for name, entry in questions.concepts.items():
        concept, column = Concept(name, entry.question, entry.word or fold(name)), fold(name)
        if column not in rows[0].cells:
            raise InvalidInputError(f"the data set has no column {name!r}; it has {', '.join(rows[0].cells)}")
        if has_three_codes({row.cells[column] for row in rows}):
            raise InvalidInputError(f"{name} has both 0 and -1; keep one for no, and leave unknown answers blank")
        for row, own in zip(rows, truths, strict=True):
            if not is_blank(cell := row.cells[column]):
                if (truth := truth_of(cell)) is None:
                    raise InvalidInputError(
                        f"{name} is {cell!r} for {row.file.name}; write 1 or 0, true or false, or leave it blank"
                    )
                own[concept] = truth
        yield concept


def _from_labels(rows: Sequence[Row], template: str | None, truths: list[dict[Concept, bool]]) -> list[Concept]:
    """A concept for each label. An image is asked about its own and one other, or always saying yes would be right."""
    if template is None:
        return []
    labelled = [
        (row, fold(row.label or ""), own) for row, own in zip(rows, truths, strict=True) if not is_blank(row.label)
    ]
    words = sorted({word for _, word, _ in labelled})
    if len(words) < 2:
        raise InvalidInputError("a template needs two or more labels; name their column with --label-column")
    _check_count(len(words))
    concepts = {word: Concept(word, template.replace("{}", word), word, is_label=True) for word in words}
    # A photo of two people has a row for each, and neither's label is false of it.
    shown = defaultdict(set)
    for row, word, _ in labelled:
        shown[row.file].add(word)
    for row, word, own in labelled:
        own[concepts[word]] = True
        if absent := [other for other in words if other not in shown[row.file]]:
            own[concepts[absent[zlib.crc32(ascii(row.file.name).encode()) % len(absent)]]] = False
    return list(concepts.values())


def _balanced(images: Sequence[Portrait], limit: int | None) -> list[Portrait]:
    """A seeded sample in which the groups take turns. A larger sample holds every smaller one."""
    if limit is None or limit >= len(images):
        return list(images)
    by_group = defaultdict(list)
    for place in np.random.default_rng(0).permutation(len(images)):
        by_group[images[place].group].append(images[place])
    turns = chain.from_iterable(zip_longest(*map(_rarest_first, by_group.values())))
    return list(islice(filter(None, turns), limit))


def _rarest_first(images: Sequence[Portrait]) -> Iterator[Portrait]:
    """Orders images so that each next one has the true answer that those before it have least of."""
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
