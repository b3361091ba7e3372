"""Turns images into vectors, in batches, through the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from sufficio.audit.probes import Floats, MaskableImage, Probe
from sufficio.bundle.reading import Bundle
from sufficio.errors import BundleError, InvalidInputError, ModelError
from sufficio.inputs.decoding import open_image, read_image_file
from sufficio.inputs.tensors import decode_for, to_picture
from sufficio.offline.cache import CacheRecord, MeasurementCache, key_of
from sufficio.offline.runs import SkippedImages
from sufficio.progress import track
from sufficio.repair.head import read_head
from sufficio.runtime.backends import BackendChoice, open_backend

_BATCH = 32
# How far logits may differ, as a share of their size. fp16 needs the room.
_TOLERANCE = 0.02


def logits_differ(given: Floats, expected: Floats) -> bool:
    return bool(np.abs(given - expected).max() > _TOLERANCE * (1 + np.abs(expected).max()))


class Encoder(Protocol):
    """A model that turns images into vectors: `prepare` takes one image, and `encode` a batch of its results."""

    @property
    def identity(self) -> bytes:
        """A cache key that covers all that a vector depends on, but for the image."""

    def prepare(self, image: bytes) -> Any: ...

    def encode(self, prepared: Sequence[Any]) -> Floats: ...


class BundleEncoder:
    """Embeds images with a bundle's own model. The embedding is the input of its last linear layer, `head`."""

    def __init__(self, bundle: Bundle, choice: BackendChoice) -> None:
        self.bundle, (self.head, trunk) = bundle, read_head(bundle)
        self.identity = key_of(trunk, bundle.manifest.preprocessing, bundle.manifest.regions.parser, choice.name)
        self.choice, self._backend = choice, open_backend(bundle, choice)

    def prepare(self, image: bytes) -> Floats:
        manifest = self.bundle.manifest
        decoded = decode_for(open_image(image), manifest.preprocessing, manifest.regions.parser)
        return decoded.tensor(manifest.preprocessing)

    def encode(self, prepared: Sequence[Floats]) -> Floats:
        outcomes = self._backend.run([(MaskableImage(tensor, tensor), Probe(embedding=True)) for tensor in prepared])
        embeddings = np.array([outcome.embedding for outcome in outcomes], np.float32)
        logits = np.array([outcome.logits for outcome in outcomes])
        if logits_differ(self.head.logits(embeddings), logits):
            raise BundleError(f"{self.bundle.name}'s logits are not those of the head in its manifest; export it again")
        return embeddings

    def view(self, file: Path) -> Image.Image:
        """The image as the model sees it."""
        return to_picture(self.prepare(read_image_file(file)), self.bundle.manifest.preprocessing).convert("RGB")


class _Vector(CacheRecord):
    values: bytes


@dataclass(frozen=True, eq=False)
class ImageVectors:
    """The vectors of the files that could be read, each with its place among those asked for and its file's hash."""

    places: list[int]
    hashes: list[bytes]
    vectors: Floats


@dataclass
class Workspace:
    """A repair's working folder, its cache of embeddings, and its count of unreadable images."""

    folder: Path
    cache: MeasurementCache
    skipped: SkippedImages = field(default_factory=SkippedImages)

    def encode(self, files: Sequence[Path], encoder: Encoder, description: str) -> ImageVectors:
        hashes: dict[int, bytes] = {}
        pending: dict[bytes, Any] = {}
        for place, file in enumerate(track(files, description)):
            try:
                image = read_image_file(file)
                digest = hashlib.sha256(image).digest()
                if (key := key_of(encoder.identity, digest)) not in pending and not self.cache.holds(key):
                    pending[key] = encoder.prepare(image)
            except InvalidInputError as error:
                self.skipped.add(file, error)
                continue
            hashes[place] = digest
            if len(pending) == _BATCH:
                self._flush(pending, encoder)
        self._flush(pending, encoder)
        if not hashes:
            raise InvalidInputError(f"none of the {len(files):,} images could be read. {self.skipped.first[0]}")
        records = (self.cache.read(key_of(encoder.identity, digest), _Vector) for digest in hashes.values())
        vectors = np.array([np.frombuffer(record.values, np.float32) for record in records])
        return ImageVectors(list(hashes), list(hashes.values()), vectors)

    def encode_all(self, files: Sequence[Path], encoder: Encoder, description: str) -> ImageVectors:
        """Encodes files that have been read before, and so must all be readable."""
        encoded = self.encode(files, encoder, description)
        if len(encoded.places) < len(files):
            lost = files[min(set(range(len(files))) - set(encoded.places))]
            raise InvalidInputError(f"{lost} could be read a moment ago, and now cannot; repeat the command")
        return encoded

    def _flush(self, pending: dict[bytes, Any], encoder: Encoder) -> None:
        if pending:
            vectors = encoder.encode(list(pending.values()))
            if not np.isfinite(vectors).all():
                raise ModelError("the model gave NaN or infinite values; check its precision and preprocessing")
            self.cache.add({key: _Vector(values=row.tobytes()) for key, row in zip(pending, vectors, strict=True)})
            pending.clear()
