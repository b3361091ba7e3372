"""`sufficio serve`. Its flags are made from `ServerSettings`, so that the two cannot differ."""

import asyncio
import gc
import inspect
import logging
import os
import signal
import threading
from typing import Annotated, Any

import typer
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from sufficio.cli.flag_groups import taking
from sufficio.server.serving import serving
from sufficio.server.settings import ServerSettings, flag_of, variable_of
from sufficio.server.telemetry import set_up_logging
from sufficio.urls import split_locations

_SECONDS_AFTER_DRAINING = 10
_VARIABLE = "SUFFICIO_BUNDLES"


def _whole_locations(context: typer.Context, bundles: list[str]) -> list[str]:
    """Splits the variable again, since typer would do so at spaces."""
    source = context.get_parameter_source("bundles")
    locations = split_locations(os.environ[_VARIABLE]) if source and source.name == "ENVIRONMENT" else bundles
    if not locations:
        raise typer.BadParameter(f"{_VARIABLE} names no bundle")
    return locations


_HELP = "Bundles, or folders of bundles: paths, or s3://, gs:// and https:// URLs."
_BUNDLES = Annotated[list[str], typer.Argument(envvar=_VARIABLE, callback=_whole_locations, help=_HELP)]


def serve(bundles: list[str], **flags: Any) -> None:
    """Serve bundles over gRPC, with Prometheus metrics."""
    settings = ServerSettings.of(**{name: value for name, value in flags.items() if value is not None})
    set_up_logging(settings)
    # Garbage collections then pass over all that has been imported.
    gc.freeze()
    asyncio.run(_serve_until_signalled(bundles, settings))


async def _serve_until_signalled(bundles: list[str], settings: ServerSettings) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with serving(bundles, settings) as running:
        loop.add_signal_handler(signal.SIGHUP, running.engine.repository.reload_now)
        print(running.announcement, flush=True)
        await stop.wait()
        watchdog = threading.Timer(settings.drain_seconds + _SECONDS_AFTER_DRAINING, _give_up)
        watchdog.daemon = True
        watchdog.start()


def _give_up() -> None:
    """Ends the process at once: Python would wait for ever on a thread that a hung database or remote model holds."""
    logging.getLogger(__name__).warning("stopping without waiting for a database or remote model that does not answer")
    os._exit(0)


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    kind: Any = str if field.annotation == SecretStr | None else field.annotation
    has_plain_default = field.default is not None and field.default_factory is None
    text = f"{field.description} Default: {field.default}." if has_plain_default else field.description
    option = typer.Option(flag_of(name), envvar=variable_of(name), help=text, show_default=False)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


_PARAMETERS = [
    inspect.Parameter("bundles", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=_BUNDLES),
    *(_flag(name, field) for name, field in ServerSettings.model_fields.items()),
]
taking(_PARAMETERS, serve)
