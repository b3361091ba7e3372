"""What the source signals read of one request. All of it comes with the prediction's own pass."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.image_properties import PROPERTY_NAMES, ImageProperties
from sufficio.audit.probes import Floats

Vector = NDArray[np.float64]

# The spaces in which inputs are compared. `KNOWN_FAULTS` reads all the features, along a few chosen directions.
PROPERTIES, EARLY_LAYERS, EMBEDDING, KNOWN_FAULTS = "properties", "early_layers", "embedding", "known_faults"

_EMBEDDING_WIDTH = 256
_LARGEST = float(np.finfo(np.float16).max)
# These are compared by ratio, once this much is added.
_LOGGED = {"brightness": 4, "contrast": 0.01, "sharpness": 0, "noise": 0.2, "compression": 0, "size": 0, "grain": 0}
_LOGGED_PLACES, _LOG_OFFSETS = np.array([PROPERTY_NAMES.index(name) for name in _LOGGED]), np.array([*_LOGGED.values()])
_COLOUR_PLACES = np.array([PROPERTY_NAMES.index(name) for name in ("warmth", "tint", "saturation")])
_values_of = attrgetter(*PROPERTY_NAMES)


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """The model's features are packed as the log holds them. They are empty where a model does not give them."""

    properties: ImageProperties
    early_layers: bytes = field(default=b"", repr=False)
    embedding: bytes = field(default=b"", repr=False)

    @classmethod
    def of(cls, properties: ImageProperties, early_layers: Floats | None, embedding: Floats | None) -> "InputFeatures":
        if early_layers is None:
            return cls(properties)
        return cls(
            properties, pack(early_layers), b"" if embedding is None else pack(fold(embedding, _EMBEDDING_WIDTH))
        )

    @cached_property
    def vectors(self) -> dict[str, Vector]:
        """By the name of their space. Properties are put so that more light changes only the brightness."""
        values = np.array(_values_of(self.properties))
        values[_COLOUR_PLACES] /= self.properties.brightness + _LOGGED["brightness"]
        values[_LOGGED_PLACES] = np.log(values[_LOGGED_PLACES] + _LOG_OFFSETS)
        packed = {EARLY_LAYERS: self.early_layers, EMBEDDING: self.embedding}
        vectors = {PROPERTIES: values} | {name: unpack(content) for name, content in packed.items() if content}
        return vectors | {KNOWN_FAULTS: np.concatenate(list(vectors.values()))}


def fold(values: Floats, width: int) -> Floats:
    """Shortens a long vector by adding up its stretches of `width`, which keeps most of its distances."""
    if len(values) <= width:
        return values
    folded: Floats = np.add.reduce(
        np.concatenate([values, np.zeros(-len(values) % width, np.float32)]).reshape(-1, width)
    )
    return folded


def pack(values: NDArray[np.floating]) -> bytes:
    """As little-endian halves. A NaN would stay in a running mean for ever, and `fmax` drops it."""
    return bytes(np.fmin(np.fmax(values, -_LARGEST), _LARGEST).astype("<f2"))


def unpack(content: bytes) -> Vector:
    return np.frombuffer(content, "<f2").astype(np.float64)
