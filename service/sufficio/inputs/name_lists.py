"""Reads a list of class or region names: text, a table, JSON, or a list or dict that Python printed."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sufficio.audit.regions import FACE_NAMES
from sufficio.bundle.names import fold, parse_index
from sufficio.errors import InvalidInputError
from sufficio.inputs.csv_records import lines_of
from sufficio.inputs.datasets import TABLE_SUFFIXES
from sufficio.inputs.literals import is_literal, parse_literal
from sufficio.inputs.name_tables import INDEX_COLUMNS, NAME_COLUMNS, Entry, find_entries, unquoted
from sufficio.inputs.text_files import read_text

_KEYS_OF_A_LIST = ("id2label", "names", "class_names", "label_names", "labels", "classes", "categories", "label2id")
# Names such as "(0, 2)" start as a literal does. A literal has one line, a string, or a line that ends in a comma.
_NO_LINES_OF_NAMES = re.compile(r"""(?m)\A.*\Z|[\[({,:\s]['"].|., *$""")
_YAML_LIST = re.compile(rf"(?m)^(?:{'|'.join(_KEYS_OF_A_LIST)}) *[:=] *(\[[^\[\]]*\]) *(?:#.*)?$")
_BARE_LIST = re.compile(r"\[([^\[\],]*+,[^\[\]]*+)\]")
_LINE_BREAKS = re.compile(r" *[\t\n\r]\s*")
_UNSEEN = " \xa0\u200b\ufeff"
# Control characters, and half of a surrogate pair, which JSON can spell.
_UNSTORABLE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def read_names(path: Path, count: int | None = None) -> tuple[str, ...]:
    """Reads a file's class or region names, in order of index.

    `count` is how many are expected. It only chooses between the readings of an ambiguous file, so the caller must
    still check the length.
    """
    return _parse(read_text(path), str(path), count, path.suffix.lower())


def names_from_text(text: str, origin: str, count: int | None = None) -> tuple[str, ...]:
    """As `read_names`, from text such as a model's metadata. `origin` names it in errors."""
    return _parse(text, origin, count, "")


def read_region_names(scheme: str) -> tuple[str, ...] | None:
    """The names of a built-in scheme, or those in a file. The grid needs none."""
    if scheme in ("grid", "face"):
        return FACE_NAMES if scheme == "face" else None
    return read_names(Path(scheme))


def clean_names(names: Iterable[str], origin: str) -> tuple[str, ...]:
    """The names on one line each, with no space around them. Refuses a blank one, or one with a control character."""
    cleaned = tuple(_LINE_BREAKS.sub(" ", name).strip(_UNSEEN).strip() for name in names)
    if not cleaned or not all(cleaned):
        raise InvalidInputError(f"{origin} has no names, or a blank one; give one name for each index")
    for name in cleaned:
        if found := _UNSTORABLE.search(name):
            raise InvalidInputError(
                f"{origin}: the name {name[:60]!r} holds the control character U+{ord(found[0]):04X}; delete that"
            )
    return cleaned


def _parse(text: str, origin: str, count: int | None, suffix: str) -> tuple[str, ...]:
    text = "\n".join(lines_of(text))
    if found := _YAML_LIST.search(text):
        text = found[1]
    if suffix == ".json" or (is_literal(text) and _NO_LINES_OF_NAMES.search(text.strip())):
        entries = _from_literal(parse_literal(text, origin), origin)
    elif count != 1 and (found := _BARE_LIST.fullmatch(text.strip())):
        entries = [(None, unquoted(name.strip())) for name in found[1].strip().removesuffix(",").split(",")]
    else:
        entries = find_entries(text, origin, count, is_csv=suffix in TABLE_SUFFIXES)
    return clean_names(_in_order(entries, origin, count), origin)


def _from_literal(content: object, origin: str) -> list[Entry]:
    match content:
        case dict() if keys := [key for key in _KEYS_OF_A_LIST if isinstance(content.get(key), dict | list)]:
            return _from_literal(content[keys[0]], origin)
        case dict() if all(isinstance(index, int) for index in content.values()):
            # Classes may be named by numbers. Keys that count from 0 are then the indices, as in `{0: 20, 1: 10}`.
            if set(content) == set(range(len(content))):
                return [(str(index), str(name)) for index, name in content.items()]
            return [(str(index), str(name)) for name, index in content.items()]
        case dict():
            return [(str(index), _entry(value, origin)[1]) for index, value in content.items()]
        case list() | tuple():
            return [_entry(value, origin) for value in content]
    raise _not_names(origin)


def _entry(value: object, origin: str) -> Entry:
    match value:
        case str(name) | [str(name)]:
            return None, name
        case [int(index), str(name)] | [str(name), int(index)]:
            return str(index), name
        # Keras's class index has each name after its WordNet id.
        case [str(code), str(name)] if re.search(r"\d", code):
            return None, name
        case dict():
            fields = {fold(str(key)): each for key, each in value.items()}
            indices = [str(fields[key]) for key in INDEX_COLUMNS if isinstance(fields.get(key), int)]
            if names := [fields[key] for key in NAME_COLUMNS if isinstance(fields.get(key), str)]:
                return next(iter(indices), None), names[0]
    raise _not_names(origin)


def _not_names(origin: str) -> InvalidInputError:
    return InvalidInputError(f'{origin} should be like ["cat", "dog"], {{"0": "cat"}} or {{"cat": 0}}')


def _in_order(entries: Sequence[Entry], origin: str, count: int | None) -> list[str]:
    if all(index is None for index, _ in entries):
        return [name for _, name in entries]
    numbers = [parse_index((index or "").strip()) for index, _ in entries]
    # Counting from 1 may mean that a background class was left out, unless the model has no more classes.
    first = int(len(entries) == count and set(numbers) == set(range(1, count + 1)))
    names: dict[int, str] = {}
    for number, (index, name) in zip(numbers, entries, strict=True):
        if number is None or number in names or number - first >= len(entries):
            raise InvalidInputError(
                f"{origin}: {name!r} has the index {index!r}; use each of 0 to {len(entries) - 1} once"
            )
        names[number] = name
    return [names[number] for number in sorted(names)]
