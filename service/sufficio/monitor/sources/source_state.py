"""One source's detectors, and what they add up to: its alarms and their likely cause."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from random import random

import numpy as np

from sufficio.audit.input_features import EMBEDDING, PROPERTIES, InputFeatures
from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.monitor.cusum import RankDetectors
from sufficio.monitor.sources.accuracy import AccuracyEstimator
from sufficio.monitor.sources.causes import Cause, likely_causes, noise_has_moved
from sufficio.monitor.sources.frozen import FrozenDetector
from sufficio.monitor.sources.input_shift import InputShift, Scene

OTHER_SOURCES = "(other)"
SOURCE_SIGNALS = ("input", "harm", "shortcut", "frozen", "mps_area")
WORST_SIGNAL_FIRST = ("frozen", "shortcut", "harm", "input", "mps_area")

# Quicker than the input signal's mean, so that the cause is ready when the alarm is.
_NEWEST_PROPERTIES_WEIGHT = 0.15
# A new source that keeps this near to the pool for so many frames has shown that the pool is its normal.
_LIKE_THE_POOL, _FRAMES_LIKE_THE_POOL = 0.7, 40


@dataclass(frozen=True)
class Frame:
    """One request, at its prediction. Requests with equal `options` and pixels are repeats."""

    seen: Observation
    inputs: InputFeatures
    request_id: str
    options: Hashable = None


@dataclass(frozen=True)
class SourceReading:
    """A source's state at one request, as the log keeps it. `signal` is the worst of its alarms.

    All is None for a source that is not watched by itself, and the figures are for one with no normal.
    """

    source_alarms: list[str] | None = None
    signal: str | None = None
    cause: str | None = None
    input_shift: float | None = None
    source_accuracy: float | None = None
    source_accuracy_low: float | None = None
    source_accuracy_high: float | None = None


class SourceState:
    """Compares a source with its own normal, or else with the pool. Without a reference it only sees it freeze."""

    def __init__(self, name: str, reference: Reference | None, harm_threshold: float) -> None:
        self._name = name
        self._reference, self._normals = reference, reference.inputs if reference else None
        normals = self._normals
        self.normal = normal = normals.sources.get(name, normals.pool) if normals else None
        self.is_known = bool(normals and name in normals.sources)
        self.is_new = bool(name and normals and normals.sources and not self.is_known)
        self.requests, self.last_seen = 0, 0.0
        self.area_count, self.area_rank_sum = 0, 0.0
        self.input = InputShift(normals, normal) if normals and normal else None
        self.accuracy = AccuracyEstimator(normals.harm, normal, harm_threshold) if normals and normal else None
        self._properties = np.array(normal.property_means if normal else ())
        self._frozen = FrozenDetector(normal.blank_share if normal else 0.0)
        self._areas: RankDetectors | None = None
        self._frames_like_the_pool = self._shortcut_searches_left = 0

    @property
    def alarms(self) -> list[str]:
        is_harmed = bool(self.accuracy and self.accuracy.is_harmed)
        is_merely_new = self.is_new and self._frames_like_the_pool < _FRAMES_LIKE_THE_POOL
        raised = (
            is_harmed or (self.input and self.input.has_changed and not is_merely_new),
            is_harmed,
            self._shortcut_searches_left > 0,
            self._frozen.firing,
            self._areas and (self._areas.rising.firing or self._areas.low.firing) and not is_merely_new,
        )
        return [name for name, is_raised in zip(SOURCE_SIGNALS, raised, strict=True) if is_raised]

    def reading(self) -> SourceReading:
        if self._name == OTHER_SOURCES:
            # Its alarms may be due to any of the sources that share it.
            return SourceReading()
        alarms = self.alarms
        named = alarms, min(alarms, key=WORST_SIGNAL_FIRST.index, default=None), self.cause_of(alarms)
        if not (self.input and self.accuracy):
            return SourceReading(*named)
        estimate = self.accuracy.estimate
        return SourceReading(*named, self.input.distance, estimate.value, estimate.low, estimate.high)

    def cause_of(self, alarms: list[str]) -> Cause | None:
        if "frozen" in alarms:
            return Cause.BLANK if self._frozen.is_blank else Cause.FROZEN
        if "shortcut" in alarms:
            return Cause.SHORTCUT
        if "input" in alarms and self.normal:
            return likely_causes(self._properties, self.normal)[0]
        return Cause.CONTENT if alarms else None

    def add_frame(self, frame: Frame) -> Scene | None:
        """Gives no scene for a repeat, or without a reference."""
        self.requests += 1
        seen, properties = frame.seen, frame.inputs.properties
        # Equal properties mean equal pixels, whatever a file's metadata says.
        if not self._frozen.add((properties, frame.options), frame.request_id, is_blank=properties.is_blank):
            return None
        if not (self._reference and self._normals and self.normal and self.input and self.accuracy):
            return None
        points = self._normals.whiten(frame.inputs.vectors, seen.predicted)
        scene = self.input.add(points)
        self._properties += _NEWEST_PROPERTIES_WEIGHT * (frame.inputs.vectors[PROPERTIES] - self._properties)
        if self._frames_like_the_pool < _FRAMES_LIKE_THE_POOL:
            self._frames_like_the_pool = self._frames_like_the_pool + 1 if self.input.distance < _LIKE_THE_POOL else 0
        rank, risk = self._reference.margins.rank(seen.predicted, seen.scores.margin), self._reference.logit_risk(seen)
        self.accuracy.add(seen.predicted, rank, risk, points.get(EMBEDDING), has_changed=self.input.has_changed)
        return replace(scene, source_noise_has_moved=True) if noise_has_moved(self._properties, self.normal) else scene

    def add_area(self, seen: Observation, reference: Reference) -> None:
        """Takes a search that counts towards drift. `reference` is the one for that search."""
        areas = reference.areas
        if areas is None or (rank := areas.drift_rank(seen, random())) is None:
            return
        rows = areas.blended.rows_for(seen.predicted)
        if self.normal and self.normal.area_ranks:
            rank, rows = self.normal.area_ranks.rank(rank, random()), min(rows, self.normal.area_ranks.size)
        self._areas = self._areas or RankDetectors(areas.blended.size)
        self._areas.add(rank, rows)
        self.area_count, self.area_rank_sum = self.area_count + 1, self.area_rank_sum + rank
        if self.accuracy and (risk := reference.risk(seen)) is not None:
            self.accuracy.add_search(risk - reference.logit_risk(seen))

    def count_search(self) -> None:
        self._shortcut_searches_left = max(self._shortcut_searches_left - 1, 0)

    def hold_shortcut(self, searches: int) -> None:
        """Raises the shortcut alarm, until so many of this source's searches have gone by without it."""
        self._shortcut_searches_left = max(self._shortcut_searches_left, searches)
