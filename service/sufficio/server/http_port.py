"""Opens a port for an aiohttp application, on which no caller can keep a connection by stalling."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from aiohttp import web

from sufficio.server.settings import Address, binding

# For a TLS handshake, and for the rest of a body that was refused unread.
_STALL_SECONDS = 10
# Until a request's headers are whole. Load balancers keep an idle connection for a minute, and should close it first.
_IDLE_SECONDS = 75
# asyncio keeps 256 KB for each TLS connection, by default until 30 s after we closed it.
_TLS_CLOSING_SECONDS = 1
_BACKLOG = 1024


@asynccontextmanager
async def http_port(
    setting: str,
    address: str,
    application: web.Application,
    tls: ssl.SSLContext | None = None,
    drain_seconds: float = 2,
) -> AsyncIterator[Address]:
    """Serves the application, and yields the address that was bound. `setting` is the one that gave the address.

    On leaving, requests get `drain_seconds` to finish.
    """
    wanted = Address.parse(address)
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        # aiohttp waits this long twice: before it cuts off uploads, and after.
        shutdown_timeout=max(drain_seconds / 2, 0.1),
        keepalive_timeout=_IDLE_SECONDS,
        lingering_time=_STALL_SECONDS,
        max_line_size=2**15,
    )
    secure: dict[str, Any] = {}
    if tls:
        secure = {"ssl": tls, "ssl_handshake_timeout": _STALL_SECONDS, "ssl_shutdown_timeout": _TLS_CLOSING_SECONDS}
    await runner.setup()
    try:
        assert runner.server
        with binding(setting, address):
            port = await asyncio.get_running_loop().create_server(
                runner.server, wanted.host.strip("[]"), wanted.port, backlog=_BACKLOG, **secure
            )
        try:
            yield replace(wanted, port=port.sockets[0].getsockname()[1])
        finally:
            port.close()
    finally:
        await runner.cleanup()
