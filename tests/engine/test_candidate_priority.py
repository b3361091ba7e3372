"""A candidate's passes in the batcher that it shares with live work."""

import asyncio
from types import SimpleNamespace

import numpy as np

from sufficio.audit.probes import MaskableImage, Outcome, Probe
from sufficio.runtime.batcher import Batcher, MeteredBackend, Urgency


async def test_no_pass_slips_in_between_the_rounds_of_a_live_search():
    batcher, ran = Batcher(), []

    def run(urgency):
        def rounds():
            for _ in range(3):
                yield [Probe()]

        def answer(passes):
            ran.append(urgency)
            return [Outcome(image.image) for image, _ in passes]

        metered = MeteredBackend(SimpleNamespace(max_batch=4, run=answer), lambda size, seconds: None)
        return batcher.run(metered, MaskableImage(np.float32([0]), np.float32([0])), rounds(), urgency)

    await asyncio.gather(run(Urgency.CANDIDATE), run(Urgency.BACKGROUND_SEARCH))
    await batcher.close()
    assert ran == 3 * [Urgency.BACKGROUND_SEARCH] + 3 * [Urgency.CANDIDATE]
