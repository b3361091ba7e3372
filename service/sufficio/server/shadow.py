"""Shadow mode: audits what another server has already answered, from its payload logger's events."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import partial

from aiohttp import web

from sufficio.auditing.request import MAX_TAG_LENGTH, Audit, AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.queues import RequestQueue, finish_or_cancel
from sufficio.engine.served_model import ServedModel
from sufficio.engine.statuses import http_status_of, status_of
from sufficio.errors import InvalidInputError, OverloadedError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.server.cloud_events import CloudEvent
from sufficio.server.settings import Address, ServerSettings
from sufficio.server.tensor_images import batch_requests, check_headers
from sufficio.server.tokens import BearerTokens

_log = logging.getLogger(__name__)

_READ_SECONDS = 30


class ShadowReceiver:
    """Takes a payload logger's CloudEvents over HTTP, and starts an audit of each image in them."""

    def __init__(self, engine: Engine, settings: ServerSettings, tokens: BearerTokens) -> None:
        self._engine, self._tokens = engine, tokens
        self._events = RequestQueue(settings.max_queue, settings.max_queue_megabytes * 2**19)
        self._parsing = asyncio.Lock()
        self._audits: set[asyncio.Task[Audit]] = set()
        self._results = {
            name: engine.metrics.shadow_events.labels(name) for name in ("accepted", "ignored", "invalid", "refused")
        }

    @asynccontextmanager
    async def listening(self, address: Address, tls: ssl.SSLContext | None) -> AsyncIterator[Address]:
        application = web.Application(client_max_size=MAX_BYTES)
        application.add_routes([web.post("/", self._receive), web.post("/models/{model}", self._receive)])
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, address.host.strip("[]"), address.port, ssl_context=tls).start()
            yield replace(address, port=runner.addresses[0][1])
        finally:
            await runner.cleanup()

    async def finish(self, seconds: float) -> None:
        await finish_or_cancel(self._audits, seconds)

    async def _receive(self, request: web.Request) -> web.Response:
        headers = {name.lower(): value for name, value in request.headers.items()}
        try:
            self._tokens.check(headers.get("authorization"))
            result = await self._take(request, headers)
        except Exception as error:
            status, message = http_status_of(error)
            self._results["refused" if isinstance(error, OverloadedError) else "invalid"].inc()
            return web.json_response({"error": message}, status=status)
        self._results[result].inc()
        # KServe's logger reports any other success, 202 included, as an error.
        return web.json_response({"result": result})

    async def _take(self, request: web.Request, headers: Mapping[str, str]) -> str:
        with closing(self._events.take_slot(min(request.content_length or MAX_BYTES, MAX_BYTES))):
            body = await _read(request)
            # Parsed JSON takes many times its text's memory.
            async with self._parsing:
                event = await asyncio.to_thread(CloudEvent.read, headers, body)
                if not event.is_request:
                    return "ignored"
                served = self._choose(request.match_info.get("model"), event)
                images = await asyncio.to_thread(event.images, served.model.manifest.preprocessing)
                await asyncio.to_thread(check_headers, images)
        requests = batch_requests(
            images, event.attributes["id"], model=served.name, source=event.source[:MAX_TAG_LENGTH]
        )
        tasks = self._engine.start_audits(requests, CallInfo("shadow", headers, size=len(body), is_shadow=True))
        self._audits.update(tasks)
        for each, task in zip(requests, tasks, strict=True):
            task.add_done_callback(partial(self._note_end, each))
        return "accepted"

    def _choose(self, named: str | None, event: CloudEvent) -> ServedModel:
        repository = self._engine.repository
        # The other server's name for its model need not be ours, as long as there is a default.
        is_unknown = repository.find(event.service) is None and repository.find("") is not None
        return repository.get(named or ("" if is_unknown else event.service))

    def _note_end(self, request: AuditRequest, task: asyncio.Task[Audit]) -> None:
        self._audits.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            details = {"model": request.model, "request_id": request.request_id}
            _log.warning("a shadow audit failed: %s", status_of(error)[1], extra=details)


async def _read(request: web.Request) -> bytes:
    too_large = InvalidInputError(f"the event is over the limit of {MAX_BYTES >> 20} MB; log smaller batches")
    if (request.content_length or 0) > MAX_BYTES:
        raise too_large
    try:
        return await asyncio.wait_for(request.read(), _READ_SECONDS)
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (OSError, web.RequestPayloadError):
        raise InvalidInputError("the event's body did not arrive whole; send it again") from None
