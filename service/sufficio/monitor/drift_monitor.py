"""Watches one model's traffic: this replica's alarms, and counters that add up across a fleet."""

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.cusum import LOW_RANK
from sufficio.monitor.drift import Alarm, DriftDetectors
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.repeats import RecentImages

_RANKS = (LOW_RANK, 0.25, 0.5, 0.75, 0.9)
_SEARCHED = (MpsStatus.FOUND, MpsStatus.BASELINE_SUFFICES, MpsStatus.WHOLE_IMAGE_NEEDED)


class _Drift(MetricSet):
    """All that needs a reference."""

    def __init__(self, model: str, version: str, reference: Reference) -> None:
        super().__init__(model=model, version=version)
        self._reference = reference
        self.detectors = DriftDetectors(reference)
        self._area = self._histogram("area_rank", "Each area's rank in the reference, from 0 to 1.", _RANKS)
        self._margin = self._histogram("margin_rank", "Each margin's rank in the reference.", _RANKS)
        self._flagged = self._counter("monitored_band_flagged", "Monitored predictions inside the band.")
        regions = self._summary("region_rank", "Each IoR's rank in the reference.", "region")
        self._regions = {name: regions.labels(name) for rankers in reference.regions.values() for name in rankers}
        alarms = self._gauge("drift_alarm", "1 while this replica's detector fires.", "signal", "direction")
        for alarm, sums in self.detectors.by_alarm.items():
            alarms.labels(*alarm).set_function(lambda sums=sums: any(each.firing for each in sums))  # type: ignore[misc]
        self._gauge("reference_band_rate", "The share of the reference inside the band.").set(reference.band_rate)
        if reference.areas:
            self._gauge("reference_areas", "Areas in the reference.").set(reference.areas.blended.size)
        self._risk = None
        if reference.estimated_accuracy is not None:
            self._risk = self._summary("error_risk", "Each monitored prediction's chance of being wrong.")
            estimate = self._gauge("reference_estimated_accuracy", "One minus the reference's mean error risk.")
            estimate.set(reference.estimated_accuracy)

    def add(self, seen: Observation, error_risk: float | None) -> None:
        ranks = self.detectors.add_prediction(seen)
        self._margin.observe(ranks.margin)
        self._flagged.inc(seen.scores.margin < self._reference.band_width)
        for name, rank in ranks.regions.items():
            self._regions[name].observe(rank)
        if seen.area is not None and (area_rank := self.detectors.add_search(seen)) is not None:
            self._area.observe(area_rank)
        if self._risk and error_risk is not None:
            self._risk.observe(error_risk)


class DriftMonitor(MetricSet):
    """It takes only audits with the model's default search settings."""

    def __init__(
        self, model: str, version: str, search_id: str, reference: Reference | None, repeat_window: int
    ) -> None:
        super().__init__(model=model, version=version)
        self._recent = RecentImages(repeat_window)
        self._drift = _Drift(model, version, reference) if reference else None
        self.sample_rate = self._gauge("sample_rate", "The share of requests that should get a search by default.")
        self._repeats = self._counter("repeats", "Audits kept out of the drift statistics as repeats of an image.")
        searches = self._counter("monitored_searches", "Searches that count towards drift, by outcome.", "status")
        self._searches = {status: searches.labels(status) for status in _SEARCHED}
        self._gauge("model_info", "1 for each model being served.", "search_id").labels(search_id).set(1)
        images = self._gauge("reference_images", "Images in the model's reference; 0 if it has none.")
        images.set(reference.images if reference else 0)

    @property
    def metric_sets(self) -> list[MetricSet]:
        return [self, self._drift] if self._drift else [self]

    @property
    def firing(self) -> list[Alarm]:
        return self._drift.detectors.firing if self._drift else []

    def is_news(self, image_hash: str) -> bool:
        """False for a repeat, which must not be added."""
        is_repeat = self._recent.is_repeat(image_hash)
        self._repeats.inc(is_repeat)
        return not is_repeat

    def add(self, seen: Observation, error_risk: float | None) -> None:
        if seen.status in self._searches:
            self._searches[seen.status].inc()
        if self._drift:
            self._drift.add(seen, error_risk)
