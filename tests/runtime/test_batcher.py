import asyncio
import threading

import numpy as np
import pytest

from sufficio.audit.probes import MaskableImage, Outcome, Probe
from sufficio.runtime.batcher import Batcher, MeteredBackend, Urgency

MASKED = Probe(np.ones((1, 1), bool))


class EchoBackend:
    """Answers each pass with its image's number, once the gate is open. A negative number breaks the batch."""

    max_batch = 4

    def __init__(self):
        self.batches, self.gate, self.entered = [], threading.Event(), threading.Event()
        self.metered = MeteredBackend(self, lambda size, seconds: None)

    def run(self, passes):
        self.entered.set()
        assert self.gate.wait(30)
        numbers = [int(maskable.image[0]) for maskable, _ in passes]
        self.batches.append(numbers)
        if min(numbers) < 0:
            raise RuntimeError("poisoned")
        return [Outcome(maskable.image) for maskable, _ in passes]


@pytest.fixture
async def held():
    """A batcher that is stuck in its first batch, so that what follows queues up."""
    batcher, backend = Batcher(), EchoBackend()

    def submit(number, probes=(MASKED,), to=backend, urgency=Urgency.INLINE_SEARCH):
        maskable = MaskableImage(np.float32([number]), np.float32([0]))
        return asyncio.create_task(batcher.evaluate(to.metered, maskable, probes, urgency))

    first = submit(0)
    await asyncio.to_thread(backend.entered.wait)
    yield batcher, backend, submit
    backend.gate.set()
    await first
    await batcher.close()


async def test_waiting_passes_merge_and_predictions_go_first(held):
    _, backend, submit = held
    calls = [submit(number) for number in range(1, 6)] + [submit(6, [Probe()], urgency=Urgency.PREDICTION)]
    await asyncio.sleep(0)
    backend.gate.set()
    assert [outcomes[0].logits[0] for outcomes in await asyncio.gather(*calls)] == [1, 2, 3, 4, 5, 6]
    assert backend.batches == [[0], [6], [1, 2, 3, 4], [5]]


async def test_background_passes_go_last_and_singly(held):
    _, backend, submit = held
    calls = [submit(number, urgency=Urgency.BACKGROUND_SEARCH) for number in (1, 2)] + [submit(3)]
    await asyncio.sleep(0)
    backend.gate.set()
    await asyncio.gather(*calls)
    assert backend.batches == [[0], [3], [1], [2]]


async def test_with_a_gpu_s_batch_size_background_passes_go_a_few_at_a_time(held):
    _, backend, submit = held
    backend.max_batch = 128
    call = submit(1, [MASKED] * 20, urgency=Urgency.BACKGROUND_SEARCH)
    backend.gate.set()
    await call
    assert list(map(len, backend.batches)) == [1, 16, 4]


async def test_a_round_may_span_batches_and_one_that_fails_runs_no_further(held):
    batcher, backend, submit = held
    calls = [submit(1, [MASKED] * 6), submit(-1, [MASKED] * 9), submit(2, []), submit(3, [MASKED] * 2)]
    await asyncio.sleep(0)
    backend.gate.set()
    first, poisoned, empty, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (len(first), str(poisoned), empty, len(last), batcher.queued) == (6, "poisoned", [], 2, 0)
    assert backend.batches == [[0], [1, 1, 1, 1], [1, 1, -1, -1], [1], [1], [-1], [3, 3]]


async def test_models_never_share_a_batch(held):
    _, backend, submit = held
    other = EchoBackend()
    calls = [submit(1), submit(2, to=other), submit(3), submit(4, to=other)]
    await asyncio.sleep(0)
    backend.gate.set()
    other.gate.set()
    await asyncio.gather(*calls)
    assert (backend.batches, other.batches) == ([[0], [1, 3]], [[2, 4]])


async def test_a_failing_pass_fails_only_its_caller(held):
    _, backend, submit = held
    calls = [submit(1), submit(-1), submit(2)]
    await asyncio.sleep(0)
    backend.gate.set()
    first, poisoned, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first[0].logits[0], str(poisoned), last[0].logits[0]) == (1, "poisoned", 2)


async def test_mass_cancellation_frees_the_work(held):
    batcher, backend, submit = held
    calls = [submit(1, [MASKED] * 3) for _ in range(1000)]
    await asyncio.sleep(0)
    assert batcher.queued == 3000
    for call in calls:
        call.cancel()
    survivor = submit(2)
    await asyncio.gather(*calls, return_exceptions=True)
    backend.gate.set()
    await survivor
    assert (backend.batches, batcher.queued) == ([[0], [2]], 0)


@pytest.mark.parametrize(("mate_arrives", "batches"), [(True, [[1, 2]]), (False, [[1]])])
async def test_a_prediction_waits_a_moment_for_an_image_being_decoded(monkeypatch, mate_arrives, batches):
    monkeypatch.setattr("sufficio.runtime.batcher._MATE_SECONDS", 600 if mate_arrives else 0.001)
    batcher, backend = Batcher(), EchoBackend()
    backend.gate.set()

    def predict(number):
        maskable = MaskableImage(np.float32([number]), np.float32([0]))
        return batcher.evaluate(backend.metered, maskable, [Probe()], Urgency.PREDICTION)

    with batcher.decoding():
        first = asyncio.create_task(predict(1))
        await asyncio.wait([first], timeout=0.02 if mate_arrives else None)
    if mate_arrives:
        await predict(2)
    await first
    await batcher.close()
    assert backend.batches == batches
