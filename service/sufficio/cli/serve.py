"""`sufficio serve`."""

import asyncio
import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from sufficio.audit.settings import MAX_BUDGET, Baseline, SearchMethod
from sufficio.cli.terminal import say
from sufficio.errors import InvalidInputError
from sufficio.pipeline.decoding_pool import DEFAULT_MEGAPIXELS
from sufficio.pipeline.engine import DEFAULT_MAX_BUDGET, Engine, EngineSettings
from sufficio.pipeline.jobs import SearchDefaults
from sufficio.runtime.allocator import return_large_buffers_to_the_system
from sufficio.runtime.cpus import available_cpus
from sufficio.runtime.onnx_backend import DEFAULT_MAX_BATCH
from sufficio.server.serving import Address, serving


def serve(
    bundles: Annotated[list[Path], typer.Argument(envvar="SUFFICIO_BUNDLES", help="Bundle folders.")],
    grpc: Annotated[
        str, typer.Option(envvar="SUFFICIO_GRPC", metavar="HOST:PORT", help="Where the API listens.")
    ] = "127.0.0.1:50051",
    metrics: Annotated[
        str, typer.Option(envvar="SUFFICIO_METRICS", metavar="HOST:PORT", help="Where Prometheus scrapes.")
    ] = "127.0.0.1:9464",
    threads: Annotated[
        int | None, typer.Option(envvar="SUFFICIO_THREADS", min=1, help="Default: the CPU quota.")
    ] = None,
    budget: Annotated[
        int | None, typer.Option(envvar="SUFFICIO_BUDGET", min=0, help="Default passes for a search.")
    ] = None,
    max_budget: Annotated[
        int, typer.Option(envvar="SUFFICIO_MAX_BUDGET", min=0, max=MAX_BUDGET, help="Cap on any budget.")
    ] = DEFAULT_MAX_BUDGET,
    baseline: Annotated[Baseline | None, typer.Option(envvar="SUFFICIO_BASELINE", help="Default baseline.")] = None,
    search: Annotated[SearchMethod | None, typer.Option(envvar="SUFFICIO_SEARCH", help="Default search.")] = None,
    max_batch: Annotated[
        int, typer.Option(envvar="SUFFICIO_MAX_BATCH", min=1, max=256, help="Most passes in a batch.")
    ] = DEFAULT_MAX_BATCH,
    decode_megapixels: Annotated[
        int, typer.Option(envvar="SUFFICIO_DECODE_MEGAPIXELS", min=1, help="Most being decoded at once.")
    ] = DEFAULT_MEGAPIXELS,
) -> None:
    """Serve bundles over gRPC, with Prometheus metrics."""
    addresses = Address.parse(grpc), Address.parse(metrics)
    if budget is not None and budget > max_budget:
        raise InvalidInputError(f"--budget {budget} is over the cap of {max_budget}; raise --max-budget too")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    return_large_buffers_to_the_system()
    defaults = SearchDefaults(budget, baseline, search, max_budget)
    engine = Engine(bundles, EngineSettings(defaults, threads or available_cpus(), max_batch, decode_megapixels))
    for model in engine.models.values():
        say(f"Loaded {model.name}: version {model.version}, search {model.search_settings().search_id}")
    asyncio.run(_serve_until_signalled(engine, *addresses))


async def _serve_until_signalled(engine: Engine, grpc: Address, metrics: Address) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(engine, grpc, metrics) as (grpc, metrics):
        print(f"Ready: gRPC on {grpc}, metrics on http://{metrics}/metrics", flush=True)
        await stop.wait()
