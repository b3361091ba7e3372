"""Runs the shortcut signal's passes after a search, where no caller waits for them."""

import asyncio
import logging

from sufficio.engine.queues import ModelQueues, finish_or_cancel
from sufficio.engine.recorder import PredictedRequest
from sufficio.engine.worker import Conclusion
from sufficio.errors import SufficioError
from sufficio.monitor.sources.shortcuts import SearchedFrame
from sufficio.runtime.batcher import CpuCost, Urgency

_log = logging.getLogger(__name__)

# Each holds an image. Beyond these, a search goes unexamined.
_MOST_AT_ONCE = 32


class ShortcutChecks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def wants_input(self, predicted: PredictedRequest) -> bool:
        """Whether `submit` will need the model's input with this request's search."""
        return bool(predicted.served.shortcuts and predicted.source and predicted.scene)

    def submit(self, predicted: PredictedRequest, searched: Conclusion, queues: ModelQueues, urgency: Urgency) -> None:
        """`urgency` is the search's own, so that a server with no idle time still examines its searches."""
        detector, source, audit, image = (
            predicted.served.shortcuts,
            predicted.source,
            searched.audit,
            searched.model_input,
        )
        mask, explains_another = audit.mps.mask, audit.explained.index != audit.prediction.index
        if not (detector and source and predicted.scene) or image is None or mask is None or explains_another:
            return
        frame = SearchedFrame(image, mask, audit.prediction.index, predicted.scene)
        source.count_search()
        if not detector.count(frame) or len(self._running) >= _MOST_AT_ONCE:
            return

        async def examine() -> None:
            try:
                served, steps, cost = predicted.served, detector.examine(frame), CpuCost()
                with queues.batcher.live_work():
                    source.hold_shortcut(await predicted.job.run(served.metered, steps, urgency, cost))
                if not predicted.extra_search:
                    served.charge(predicted.request.source, cost.seconds, searches=0)
            except SufficioError as error:
                _log.warning("a check for a shortcut failed: %s", error, extra={"request_id": audit.request_id})

        self._running.add(task := asyncio.create_task(examine()))
        task.add_done_callback(self._running.discard)

    async def close(self) -> None:
        await finish_or_cancel(self._running, 0)
