import asyncio
import threading
from functools import partial

from sufficio.engine.decoding_pool import DecodingPool, PixelBudget


async def test_large_images_take_turns_and_small_ones_pass():
    budget = PixelBudget(25 * 10**6)
    pool, loop = DecodingPool(4, budget.take), asyncio.get_running_loop()
    started, decoding, gates = asyncio.Queue(), set(), {name: threading.Event() for name in ("a", "b", "huge", "c")}

    def decode(name):
        decoding.add(name)
        loop.call_soon_threadsafe(started.put_nowait, set(decoding))
        gates[name].wait(60)
        decoding.remove(name)

    sizes = {"a": 12, "b": 12, "huge": 90, "c": 12}
    calls = [asyncio.create_task(pool.run(partial(decode, name), size * 10**6)) for name, size in sizes.items()]
    assert await started.get() | await started.get() == {"a", "b"}
    # Their threads are still decoding, so their pixels must stay counted.
    for call in calls[:2]:
        call.cancel()
    await asyncio.wait(calls[:2])
    assert await pool.run(lambda: "small", 10**5) == "small"
    assert budget.taken == 24 * 10**6
    gates["a"].set()
    gates["b"].set()
    for name in ("huge", "c"):
        assert await started.get() == {name}
        gates[name].set()
    await asyncio.gather(*calls[2:])
    pool.close()
