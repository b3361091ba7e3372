"""A ResNet-18 server at its default settings, under five times what it can search, and then what it can predict."""

import asyncio
import tempfile
import time
from collections import Counter

from benchmarks.common import bundle, photos, publish
from benchmarks.serving.load import closed_loop, distinct, megabytes, milliseconds, open_loop
from sufficio_client import AsyncClient
from tests.support.servers import running_server, wait_until

SECONDS, OVERLOAD_SECONDS = 50, 25


def summary(outcomes):
    statuses = Counter(outcome.status for outcome in outcomes)
    return {"statuses": statuses, "median_ms": milliseconds(outcomes, 50), "p99_ms": milliseconds(outcomes, 99)}


async def beyond_the_search(server, client, images, searches, predictions):
    rate, figures = 5 * searches, {}
    for name, options in (("search_off", {"budget": 0}), ("inline", {}), ("background", {"mode": "background"})):
        found, started = server.metric("sufficio_mps_results_total", status="found"), time.perf_counter()
        figures[name] = summary(await open_loop(client, images, rate, SECONDS, **options))
        completed = server.metric("sufficio_mps_results_total", status="found") - found
        allowed = (time.perf_counter() - started) * (1 - rate / predictions) * searches
        if name == "background":
            figures[name] |= {"searches_completed": completed, "share_of_spare_capacity": round(completed / allowed, 2)}
        await asyncio.to_thread(wait_until, lambda: not server.metric("sufficio_queued_searches"))
    figures["background"]["p99_over_search_off"] = round(
        figures["background"]["p99_ms"] / figures["search_off"]["p99_ms"], 2
    )
    return {"requests_a_second": round(rate, 1), **figures}


async def beyond_the_predictions(server, client, images, predictions):
    load = asyncio.create_task(open_loop(client, images, 5 * predictions, OVERLOAD_SECONDS, mode="background"))
    memory = [megabytes(server)]
    for _ in range(5):
        await asyncio.sleep(OVERLOAD_SECONDS / 5)
        memory.append(megabytes(server))
    ended = time.perf_counter()
    while (await open_loop(client, images, 100, 0.01, budget=0))[0].seconds > 0.5 or server.metric(
        "sufficio_queued_predictions"
    ):
        pass
    recovered, outcomes = time.perf_counter() - ended, await load
    refused = [outcome for outcome in outcomes if outcome.status == "RESOURCE_EXHAUSTED"]
    return {
        "requests_a_second": round(5 * predictions),
        "refused": summary(refused),
        "answered": summary([outcome for outcome in outcomes if outcome.status != "RESOURCE_EXHAUSTED"]),
        "megabytes_every_5_seconds": memory,
        "seconds_to_recover": round(recovered, 1),
    }


async def main():
    images = distinct([photo.file.read_bytes() for photo in photos()[:100]])
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_server(bundle("resnet18"), "--log", f"{scratch}/log.db") as server,
    ):
        async with AsyncClient(server.address) as client:
            searches = await closed_loop(lambda: client.audit(next(images)), 4, 15)
            predictions = await closed_loop(lambda: client.audit(next(images), budget=0), 8, 8)
            figures = {
                "capacity": {"audits_a_second": round(searches, 2), "predictions_a_second": round(predictions, 1)},
                "five_times_the_search": await beyond_the_search(server, client, images, searches, predictions),
                "five_times_the_predictions": await beyond_the_predictions(server, client, images, predictions),
            }
    publish("overload", figures)


if __name__ == "__main__":
    asyncio.run(main())
