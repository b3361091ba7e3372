"""`sufficio console`."""

import asyncio
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli import options
from sufficio.log.database import DEFAULT_LOG
from sufficio.server.settings import Address, ServerSettings
from sufficio.server.telemetry import set_up_logging

DEFAULT_ADDRESS = "127.0.0.1:8080"


def console(
    log: options.LogOption = DEFAULT_LOG,
    http: Annotated[
        str, typer.Option(envvar="SUFFICIO_CONSOLE_HTTP", metavar="HOST:PORT", help="Where to listen.")
    ] = DEFAULT_ADDRESS,
    token: Annotated[
        str | None, typer.Option(envvar="SUFFICIO_TOKEN", help="Demand this token. Prefer the variable to the flag.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(envvar="SUFFICIO_TOKEN_FILE", help="Demand one of this file's tokens.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="SUFFICIO_TLS_CERT", help="Serve HTTPS with this certificate chain, in PEM.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="SUFFICIO_TLS_KEY", help="The private key of --tls-cert, in PEM.")
    ] = None,
) -> None:
    """Serve web pages over the audit log: incidents, requests, labelling, and a candidate's comparison."""
    settings = ServerSettings.of(
        log=log, token=token, token_file=token_file, tls_cert=tls_cert, tls_key=tls_key, log_format="text"
    )
    set_up_logging(settings)
    run_console(settings, Address.parse(http), lambda url: print(f"The console is at {url}", flush=True))


def run_console(settings: ServerSettings, address: Address, announce: Callable[[str], None]) -> None:
    """Serves until Ctrl-C or SIGTERM. `announce` is given the URL, once pages can be asked for."""
    # Imported late, so that other commands, and above all a server, do not load the pages' libraries.
    from sufficio.console.app import listening

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(settings, address) as url:
            announce(url)
            await stop.wait()

    asyncio.run(serve())
