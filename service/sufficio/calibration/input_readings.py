"""Runs the model on the reference's images, on degraded copies of them and on their crops, for the source signals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np
from PIL import Image

from sufficio.audit.evidence_crops import KnownEvidence, describe_crop
from sufficio.audit.image_properties import ImageProperties
from sufficio.audit.input_features import InputFeatures, pack, unpack
from sufficio.audit.observation import Observation
from sufficio.audit.probes import Mask, Probe
from sufficio.auditing.model import LoadedModel, PreparedImage
from sufficio.auditing.request import AuditRequest
from sufficio.calibration.degradations import DEGRADATIONS, TOLERATED, Degradation
from sufficio.calibration.examples import Example
from sufficio.errors import ModelError
from sufficio.inputs.tensors import InputTensor, normalise
from sufficio.log.entries import unpack_mask
from sufficio.offline.cache import CacheRecord, MeasurementCache, key_of
from sufficio.progress import track

Item = TypeVar("Item")

# For an estimate of the cost: its own, its share of the copies, and its crops.
MOST_PASSES_FOR_AN_IMAGE = 20

_MOST_COPIES, _LEAST_COPIES, _IMAGES_FOR_A_COPY = 48, 8, 4
# Copies are made of at most so many images, which are then decoded once.
_IMAGES_COPIED = 384
_MOST_CROPS, _LEAST_CROPS = 1000, 400
_CHUNK = 32


@dataclass(frozen=True)
class Reading:
    seen: Observation
    inputs: InputFeatures


@dataclass(frozen=True)
class DegradedCopies:
    """What the model made of one degradation of the examples at `places`."""

    degradation: Degradation
    places: list[int]
    readings: list[Reading]


@dataclass(frozen=True)
class InputReadings:
    """`examples` have their input features. There is no `evidence` without searches."""

    examples: list[Example]
    copies: list[DegradedCopies]
    tolerated: list[DegradedCopies]
    evidence: tuple[KnownEvidence, ...]


class _KeptReading(CacheRecord):
    seen: Observation
    properties: ImageProperties
    early_layers: bytes
    embedding: bytes


class _KeptReadings(CacheRecord):
    readings: list[_KeptReading | None]


class _KeptCrops(CacheRecord):
    descriptions: list[list[bytes]]


def read_inputs(model: LoadedModel, examples: Sequence[Example], cache: MeasurementCache) -> InputReadings:
    """The examples must have their files. It takes a pass for each, and at most 4,000 for copies and crops."""
    reader = _Reader(model, examples, cache)
    chunks = _chunks(range(len(examples)))
    plain = [reading for chunk in track(chunks, "Reading inputs") for reading in reader.read(None, chunk)]
    rng, copies = np.random.default_rng(0), []
    copied = rng.permutation(len(examples))[:_IMAGES_COPIED]
    count = min(max(len(examples) // _IMAGES_FOR_A_COPY, _LEAST_COPIES), _MOST_COPIES)
    for degradation in track([*TOLERATED, *DEGRADATIONS], "Degrading copies"):
        places = rng.permutation(copied)[: count * degradation.copies].tolist()
        found = {at: reading for at, reading in zip(places, reader.read(degradation, places), strict=True) if reading}
        if len(found) >= _LEAST_COPIES:
            copies.append(DegradedCopies(degradation, list(found), list(found.values())))
    return InputReadings(
        [
            replace(each, inputs=reading.inputs if reading else None)
            for each, reading in zip(examples, plain, strict=True)
        ],
        [each for each in copies if each.degradation in DEGRADATIONS],
        [each for each in copies if each.degradation in TOLERATED],
        reader.known_evidence(),
    )


class _Reader:
    def __init__(self, model: LoadedModel, examples: Sequence[Example], cache: MeasurementCache) -> None:
        self._model, self._examples, self._cache = model, examples, cache
        self._settings = key_of("readings", model.version, model.options.backend_choice.name, model.has_early_layers)
        self._picture: Callable[[int], Image.Image] = lru_cache(_IMAGES_COPIED)(lambda at: self._prepare(at).picture())

    def read(self, degradation: Degradation | None, places: Sequence[int]) -> list[Reading | None]:
        """None stands for a picture on which the model fails, as one in half precision may on a ruined one."""
        key = key_of(self._settings, degradation and degradation.name, [self._examples[at].image_key for at in places])
        kept = self._cache.fill(
            key, _KeptReadings, lambda: _KeptReadings(readings=[self._read_one(degradation, at) for at in places])
        )
        return [
            Reading(each.seen, InputFeatures(each.properties, each.early_layers, each.embedding)) if each else None
            for each in kept.readings
        ]

    def known_evidence(self) -> tuple[KnownEvidence, ...]:
        descriptions = []
        for chunk in track(_chunks(list(self._crops())), "Describing evidence"):
            crops = [(self._examples[at].image_key, key_of(mask.tobytes())) for at, mask in chunk]
            key = key_of(self._settings, "crops", crops)
            descriptions += self._cache.fill(key, _KeptCrops, partial(self._describe, chunk)).descriptions
        return tuple(KnownEvidence.of(list(map(unpack, view))) for view in zip(*descriptions, strict=True))

    def _prepare(self, place: int) -> PreparedImage:
        file = self._examples[place].file
        assert file is not None
        return self._model.prepare(AuditRequest(file))

    def _read_one(self, degradation: Degradation | None, place: int) -> _KeptReading | None:
        if degradation:
            picture = self._picture(place)
            pixels = np.asarray(degradation.apply(picture, seed=place).convert(picture.mode))
            # As a tensor, which is not resized and cropped a second time.
            tensor = InputTensor(normalise(pixels, self._model.manifest.preprocessing))
            prepared = self._model.prepare(AuditRequest(tensor))
        else:
            prepared = self._prepare(place)
        try:
            (outcome,) = self._model.backend.run([(prepared.maskable, Probe(embedding=True))])
            seen = Observation.of_logits(self._model.classifier.rule, outcome.logits)
        except ModelError:
            return None
        inputs = InputFeatures.of(prepared.properties, outcome.early_layers, outcome.embedding)
        return _KeptReading(seen=seen, **vars(inputs))

    def _crops(self) -> Iterator[tuple[int, Mask]]:
        """The smallest masks, and for a small reference the same masks in other places, to show more of its content."""
        shape, rng = self._model.manifest.preprocessing.size, np.random.default_rng(0)
        searched = [(each.seen.area, at, each.mask) for at, each in enumerate(self._examples) if each.seen.area]
        masks = [(at, unpack_mask(mask, shape)) for _, at, mask in sorted(searched)[:_MOST_CROPS] if mask]
        yield from masks
        for at, mask in (3 * masks)[: max(_LEAST_CROPS - len(masks), 0)]:
            yield at, np.roll(mask, rng.integers(shape), (0, 1))

    def _describe(self, crops: Sequence[tuple[int, Mask]]) -> _KeptCrops:
        descriptions, has_embedding = [], self._model.has_embedding
        for place, mask in crops:
            prepared = self._prepare(place)
            steps = describe_crop(prepared.maskable.image, mask, has_embedding=has_embedding)
            descriptions.append(list(map(pack, prepared.run(steps))))
        return _KeptCrops(descriptions=descriptions)


def _chunks(items: Sequence[Item]) -> list[Sequence[Item]]:
    return [items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)]
