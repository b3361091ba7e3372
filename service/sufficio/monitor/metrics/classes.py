"""The metrics of each predicted class."""

from collections import Counter
from collections.abc import Sequence

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.monitor.metrics.sets import MetricSet

_MOST_CLASSES = 20
_OTHER_CLASSES = "(other)"


class ClassMetrics(MetricSet):
    """The reference's commonest classes have series of their own, and the rest share one."""

    def __init__(self, reference: Reference, names: Sequence[str], **labels: str) -> None:
        super().__init__(**labels)
        self._reference = reference
        families = (
            self.counter("class_predictions", "Monitored predictions, by predicted class.", "class"),
            self.counter("class_band_flagged", "Those of them inside the band.", "class"),
            self.summary("class_area_rank", "Each area's rank in the reference, by predicted class.", "class"),
        )
        commonest = [index for index, _ in Counter(reference.classes).most_common(_MOST_CLASSES) if index < len(names)]
        self._names = {
            index: names[index] for index in (range(len(names)) if len(names) <= _MOST_CLASSES else commonest)
        }
        self._predictions, self._flagged, self._ranks = families
        # Series start at zero, so that a rate sees their first events.
        for name in (*self._names.values(), *[_OTHER_CLASSES] * (len(names) > _MOST_CLASSES)):
            for family in families:
                family.labels(name)

    def observe(self, seen: Observation) -> None:
        name, areas = self._names.get(seen.predicted, _OTHER_CLASSES), self._reference.areas
        self._predictions.labels(name).inc()
        if seen.scores.margin < self._reference.band_width:
            self._flagged.labels(name).inc()
        if areas and (rank := areas.drift_rank(seen)) is not None:
            self._ranks.labels(name).observe(rank)
