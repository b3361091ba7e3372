import asyncio
import threading

from sufficio.engine.decoding_pool import DecodingPool


async def test_large_images_take_turns_and_small_ones_pass():
    pool, gate, started = DecodingPool(threads=4, pixel_limit=25 * 10**6), threading.Event(), []

    def submit(name, megapixels):
        return asyncio.create_task(pool.run(lambda: (started.append(name), gate.wait(30)), megapixels * 10**6))

    calls = [submit("a", 12), submit("b", 12), submit("huge", 90), submit("c", 12)]
    await asyncio.sleep(0.2)
    # Its thread is still decoding, so its pixels must stay counted.
    calls[0].cancel()
    calls[1].cancel()
    assert await pool.run(lambda: "small", 10**5) == "small"
    await asyncio.sleep(0.2)
    assert sorted(started) == ["a", "b"]
    gate.set()
    await asyncio.gather(*calls[2:])
    assert started[2:] == ["huge", "c"]
    pool.close()
