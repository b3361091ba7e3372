"""Watches one model's traffic on one replica: its alarms, and counters that add up across a fleet."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from random import Random

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.metrics.classes import ClassMetrics
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.signals import SIGNALS

# A signal's name, and a direction.
Alarm = tuple[str, str]

_SEARCHED = (MpsStatus.FOUND, MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)


class SignalSet(MetricSet):
    """Every registered signal for one reference, with their metrics and a gauge for each alarm."""

    def __init__(self, reference: Reference, seed: int | None = None, **labels: str) -> None:
        super().__init__(**labels)
        random = Random(seed)
        self.signals = [make(reference, self, random) for make in SIGNALS]
        self.by_alarm = {
            (each.name, direction): sums for each in self.signals for direction, sums in each.detectors.items()
        }
        alarms = self.gauge("drift_alarm", "1 while this replica's detector fires.", "signal", "direction")
        for alarm in self.by_alarm:
            alarms.labels(*alarm).set_function(partial(self._is_firing, alarm))

    @property
    def firing(self) -> list[Alarm]:
        return list(filter(self._is_firing, self.by_alarm))

    def observe(self, seen: Observation) -> None:
        for signal in self.signals:
            signal.observe(seen)

    def _is_firing(self, alarm: Alarm) -> bool:
        return any(detector.firing for detector in self.by_alarm[alarm])


class DriftMonitor(MetricSet):
    """Feeds a model's signals, if it has a reference. Give it only audits with the model's default search settings."""

    def __init__(
        self,
        model: str,
        version: str,
        search_id: str,
        reference: Reference | None,
        repeat_window: int,
        class_names: Sequence[str] = (),
    ) -> None:
        super().__init__(model=model, version=version)
        self._window, self._recent_hashes = repeat_window, OrderedDict[str, None]()
        self._signals = SignalSet(reference, model=model, version=version) if reference else None
        self._classes = ClassMetrics(reference, class_names, model=model, version=version) if reference else None
        self.sample_rate = self.gauge("sample_rate", "The share of requests that should get a search by default.")
        self.expected_searches = self.counter("expected_searches", "The sum of the requests' chances of a search.")
        self._repeats = self.counter("repeats", "Audits kept out of the drift statistics as repeats of an image.")
        searches = self.counter("monitored_searches", "Searches that count towards drift, by outcome.", "status")
        self._searches = {status: searches.labels(status) for status in _SEARCHED}
        self.gauge("model_info", "1 for each model being served.", "search_id").labels(search_id).set(1)
        images = self.gauge("reference_images", "Images in the model's reference; 0 if it has none.")
        images.set(reference.images if reference else 0)
        self._risk = None
        if reference and reference.estimated_accuracy is not None:
            self._risk = self.summary("error_risk", "Each monitored prediction's chance of being wrong.")
            estimate = self.gauge("reference_estimated_accuracy", "One minus the reference's mean error risk.")
            estimate.set(reference.estimated_accuracy)

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [each for each in (self, self._signals, self._classes) if each]

    @property
    def firing(self) -> list[Alarm]:
        return self._signals.firing if self._signals else []

    def is_new_image(self, image_hash: str) -> bool:
        """False for an image that came lately, as from a retry or a frozen camera. It is no new evidence."""
        is_repeat = image_hash in self._recent_hashes
        self._recent_hashes[image_hash] = None
        self._recent_hashes.move_to_end(image_hash)
        if len(self._recent_hashes) > self._window:
            self._recent_hashes.popitem(last=False)
        self._repeats.inc(is_repeat)
        return not is_repeat

    def add(self, seen: Observation, error_risk: float | None, *, oversampled: bool = False) -> None:
        """The area of an `oversampled` search is left out, so that each source weighs as much as its traffic."""
        if seen.status in self._searches:
            self._searches[seen.status].inc()
        seen = seen.without_search() if oversampled else seen
        if self._signals and self._classes:
            self._signals.observe(seen)
            self._classes.observe(seen)
        if self._risk and error_risk is not None:
            self._risk.observe(error_risk)
