"""What an ONNX file says of itself: its classes' names, and how its images were prepared."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx

from sufficio.errors import InvalidInputError
from sufficio.inputs.name_lists import names_from_text
from sufficio_export.graph.editor import attribute
from sufficio_export.graph.image_input import ImageInput
from sufficio_export.options import PreprocessingOptions

# In order of preference, and with only their letters and digits. `character` is PaddleOCR's.
_NAME_KEYS = (
    *("names", "classnames", "labelnames", "classlabels", "id2label", "idx2label", "idxtoclass", "labels", "classes"),
    *("categories", "labelmap", "label2id", "classtoidx", "classindices", "modelinfolabels", "character"),
)
# The scale and the mean for each value of ONNX's `Image.NominalPixelRange`.
_PIXEL_RANGES = {"nominalrange0255": (1.0, 0.0), "normalized01": (1 / 255, 0.0), "normalized11": (2 / 255, 1.0)}


@dataclass(frozen=True)
class FoundNames:
    """Class names from a file, and where in it they were. With no `names`, `origin` says why they cannot be used."""

    names: tuple[str, ...] | None
    origin: str


@dataclass(frozen=True)
class FileMetadata:
    """A file's metadata, and the lists of classes in its graph, by the output that each belongs to."""

    properties: Mapping[str, str] = field(default_factory=dict)
    class_lists: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "FileMetadata":
        return cls({entry.key: entry.value for entry in model.metadata_props}, dict(_class_lists(model)))

    def get(self, key: str) -> str:
        return next((value.strip() for name, value in self.properties.items() if _plain(name) == _plain(key)), "")

    def names(self, output: str, width: int) -> FoundNames | None:
        """The first list that has a name for each class. Numbers in the graph give way to words in the metadata."""
        lists = [self.class_lists[output]] if output in self.class_lists else list(self.class_lists.values())
        in_graph = sorted(lists, key=_are_numbers)
        stated = [(f"the file's metadata {key!r}", self.properties[key]) for key in self._name_keys()]
        words, numbers = (
            [("the class list in the graph", json.dumps(each)) for each in in_graph if _are_numbers(each) == wanted]
            for wanted in (False, True)
        )
        found = [_parsed(text, origin, width) for origin, text in (*words, *stated, *numbers)]
        return next((each for each in found if each.names), found[0] if found else None)

    def fill(self, given: PreprocessingOptions, image: ImageInput) -> PreprocessingOptions:
        """Adds what the file states to the flags, which win."""
        sides = [int(side) for side in re.findall(r"\b[1-9]\d{0,3}\b", self.get("imgsz"))]
        if len(sides) in (1, 2):
            size = given.size or (image.height or sides[0], image.width or sides[-1])
            # Ultralytics crops a square input from the centre, and stretches to any other.
            crops = given.resize is None and self.get("task") == "classify" and size[0] == size[1]
            given = replace(given, size=size, resize=size[0] if crops else given.resize)
        if self.get("Image.BitmapPixelFormat").lower() == "bgr8" and image.channels == 3:
            given = replace(given, bgr=True)
        pixel_range = _PIXEL_RANGES.get(_plain(self.get("Image.NominalPixelRange")))
        if pixel_range and image.dtype.kind == "f" and (given.scale, given.mean, given.std) == (None, None, None):
            given = replace(given, scale=pixel_range[0], mean=(pixel_range[1],))
        return given

    def _name_keys(self) -> list[str]:
        # A bare number is a count of the classes.
        keys = [key for key, value in self.properties.items() if not re.fullmatch(r"\s*\d*\s*", value)]
        return [key for wanted in _NAME_KEYS for key in keys if _plain(key) == wanted]


def _parsed(text: str, origin: str, width: int) -> FoundNames:
    fitting = {width, max(width, 2)}
    try:
        names = names_from_text(text, origin, max(width, 2))
    except InvalidInputError as error:
        return FoundNames(None, str(error))
    if len(names) == 1 and not text.lstrip().startswith(("{", "[")):
        for separator in (",", ";", "|", None):
            if len(parts := text.split(separator)) == max(width, 2):
                with suppress(InvalidInputError):
                    names = names_from_text(json.dumps([part.strip() for part in parts]), origin, len(parts))
                    break
    if len(names) in fitting:
        return FoundNames(names, origin)
    return FoundNames(None, f"{origin} has {len(names)} names, and the model has {max(width, 2)} classes")


def _class_lists(model: onnx.ModelProto) -> Iterator[tuple[str, list[str]]]:
    """The keys of each ZipMap or classical classifier, and the strings in which a label output looks up its class."""
    strings = {each.name: each.string_data for each in model.graph.initializer if each.string_data}
    copies = {node.input[0]: node.output[0] for node in model.graph.node if node.op_type == "Identity"}
    for node in model.graph.node:
        keys = [attribute(node, f"classlabels_{kind}") for kind in ("strings", "int64s", "ints")]
        if node.op_type in ("ArrayFeatureExtractor", "Gather"):
            keys.append(strings.get(node.input[0]))
        if found := next(filter(None, keys), None):
            names = [key.decode(errors="replace") if isinstance(key, bytes) else str(key) for key in found]
            yield copies.get(node.output[-1], node.output[-1]), names


def _are_numbers(names: list[str]) -> bool:
    return all(name.lstrip("-").isdigit() for name in names)


def _plain(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.lower())
