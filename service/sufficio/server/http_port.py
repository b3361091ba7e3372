"""Opens a port for an aiohttp application, on which no caller can keep a connection by stalling."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from sufficio.server.settings import Address, binding

# For a TLS handshake, and for the rest of a body that was refused unread.
_STALL_SECONDS = 10
# Until a request's headers are whole. Load balancers keep an idle connection for a minute, and should close it first.
_IDLE_SECONDS = 75
# asyncio keeps 256 KB for each TLS connection, by default until 30 s after we closed it.
_TLS_CLOSING_SECONDS = 1
_CUTTING_OFF_SECONDS = 0.5
_BACKLOG = 1024


class _RequestsUnderWay:
    """Lets a port's requests finish as it closes. aiohttp's own shutdown stops reading their bodies."""

    def __init__(self) -> None:
        self._count, self._is_draining = 0, False
        self._drained = asyncio.Event()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._is_draining:
            refusal = {"error": "this server is stopping; try again"}
            return web.json_response(refusal, status=HTTPStatus.SERVICE_UNAVAILABLE, headers={"Connection": "close"})
        self._count += 1
        try:
            return await handler(request)
        finally:
            self._count -= 1
            if self._is_draining and not self._count:
                self._drained.set()

    async def drain(self, seconds: float) -> None:
        self._is_draining = True
        if self._count:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), seconds)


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
    wanted, requests = Address.parse(address), _RequestsUnderWay()
    application.middlewares.insert(0, requests.middleware)
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=_CUTTING_OFF_SECONDS,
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
                runner.server, backlog=_BACKLOG, **_where(wanted), **secure
            )
        try:
            yield replace(wanted, port=port.sockets[0].getsockname()[1])
        finally:
            port.close()
            await requests.drain(drain_seconds)
    finally:
        await runner.cleanup()


def _where(address: Address) -> dict[str, Any]:
    host = address.host.strip("[]")
    if host == "::":
        # As for gRPC, this means IPv4 too.
        return {"sock": socket.create_server((host, address.port), family=socket.AF_INET6, dualstack_ipv6=True)}
    return {"host": host, "port": address.port}
