"""The drift signals. The monitor, the metrics, the log's alarms and the report all loop over `SIGNALS`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random
from typing import Protocol

from sufficio.audit.observation import Observation
from sufficio.audit.reference import Reference
from sufficio.audit.results import MpsStatus
from sufficio.monitor.cusum import Cusum
from sufficio.monitor.metrics.sets import MetricSet
from sufficio.monitor.shift_tests import Finding
from sufficio.monitor.signals.margin import MarginSignal
from sufficio.monitor.signals.mps_area import MpsAreaSignal
from sufficio.monitor.signals.rates import BandRateSignal, SearchOutcomeSignal
from sufficio.monitor.signals.region_profile import RegionProfileSignal


class Signal(Protocol):
    """One way in which traffic can differ from a model's reference.

    `name` is its label in metrics and the log, and `description` tells a report's reader what it watches. `detectors`
    are by direction, such as "larger", and a direction's alarm is raised while any of its detectors fires.
    """

    name: str
    description: str
    detectors: dict[str, list[Cusum]]

    def observe(self, seen: Observation) -> None:
        """Takes the next monitored audit. Memory must not grow with their number."""

    def findings(self, window: Sequence[Observation]) -> Iterable[Finding]:
        """Says, for the report, how a window of audits clearly differs from the reference. Usually it does not."""


# Each is given the reference, a set to add its own metrics to, and random numbers that break ties between ranks.
SIGNALS: list[Callable[[Reference, MetricSet, Random], Signal]] = [
    MpsAreaSignal,
    MarginSignal,
    BandRateSignal,
    partial(SearchOutcomeSignal, MpsStatus.BASELINE_SUFFICES),
    partial(SearchOutcomeSignal, MpsStatus.WHOLE_IMAGE_NEEDED),
    RegionProfileSignal,
]
