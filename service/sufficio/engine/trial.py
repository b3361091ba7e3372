"""A candidate version's trial on one name's traffic."""

import asyncio

from sufficio.engine.queues import RequestQueue
from sufficio.engine.served_model import ServedModel
from sufficio.monitor.metrics.traffic import CandidateMetrics

MOST_WAITING, _MOST_BYTES = 256, 128 * 2**20


class Trial:
    """A candidate, under the live version's name, and the queue of the requests that it has yet to audit.

    The candidate's own metrics and monitors are never exposed. `earlier` is the trial that this one replaces.
    """

    def __init__(self, candidate: ServedModel, share: float, earlier: "Trial | None") -> None:
        self.candidate, self.share = candidate, share
        self.queue = RequestQueue(MOST_WAITING, _MOST_BYTES)
        self.turn = asyncio.Lock()
        self.is_over = self.has_failed = False
        same_version = earlier if earlier and earlier.candidate.version == candidate.version else None
        self.metrics: CandidateMetrics = (
            same_version.metrics if same_version else CandidateMetrics(candidate.name, candidate.version)
        )
        self.metrics.share.set_function(lambda: self.share)
