"""Shadow mode: audits what another server has already answered, from its payload logger's events."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from http import HTTPStatus

from aiohttp import web

from sufficio.auditing.request import MAX_TAG_LENGTH, Audit, AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.queues import RequestQueue, finish_or_cancel
from sufficio.engine.served_model import ServedModel
from sufficio.engine.statuses import http_status_of, status_of
from sufficio.errors import OverloadedError, TooLargeError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.server.cloud_events import CloudEvent
from sufficio.server.http_requests import BodyReader, headers_of
from sufficio.server.settings import ServerSettings
from sufficio.server.tensor_images import batch_requests, check_headers
from sufficio.server.tokens import BearerTokens
from sufficio.server.uploads import Uploads

_log = logging.getLogger(__name__)

# Parsing may take this share of the time, and this many seconds beyond it in a burst.
_PARSING_SHARE, _PARSING_BURST_SECONDS = 0.5, 0.5


class _RationedParser:
    """Parses one event at a time, for a bounded share of the time.

    Parsing JSON keeps the whole interpreter busy, refusals included. KServe's agent queues events without bound while
    its senders wait, so there must always be time left in which to refuse them.
    """

    def __init__(self) -> None:
        # Parsed JSON takes many times its text's memory.
        self._lock = asyncio.Lock()
        self._rested_at = 0.0

    def check_room(self) -> None:
        if (self._rested_at - time.monotonic()) * _PARSING_SHARE > _PARSING_BURST_SECONDS:
            raise OverloadedError("events come faster than they can be parsed; log binary tensors, or add replicas")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            self.check_room()
            started = time.monotonic()
            try:
                yield
            finally:
                self._rested_at = max(self._rested_at, started) + (time.monotonic() - started) / _PARSING_SHARE


class ShadowReceiver:
    """Takes a payload logger's CloudEvents over HTTP, and starts an audit of each image in them."""

    def __init__(self, engine: Engine, settings: ServerSettings, tokens: BearerTokens, uploads: Uploads) -> None:
        self._engine, self._tokens = engine, tokens
        self._bodies = BodyReader(uploads, MAX_BYTES, "log smaller batches")
        self._parser = _RationedParser()
        self._waiting = RequestQueue(settings.max_queue, settings.max_queue_megabytes * 2**19)
        # By model, so that an event which would not fit is known before it is parsed.
        self._last_batch_sizes: dict[str, int] = {}
        self._audits: set[asyncio.Task[Audit]] = set()
        self._results = {
            name: engine.metrics.shadow_events.labels(name) for name in ("accepted", "ignored", "invalid", "refused")
        }

    def application(self) -> web.Application:
        application = web.Application()
        application.add_routes([web.post("/", self._receive), web.post("/models/{model}", self._receive)])
        return application

    async def finish(self, seconds: float) -> None:
        await finish_or_cancel(self._audits, seconds)

    async def _receive(self, request: web.Request) -> web.Response:
        headers = headers_of(request)
        try:
            self._tokens.check(headers.get("authorization"))
            result = await self._take(request, headers)
            # KServe's logger reports any other success, 202 included, as an error.
            response = web.json_response({"result": result})
        except Exception as error:
            status, message = http_status_of(error)
            result = "refused" if isinstance(error, OverloadedError) else "invalid"
            status = HTTPStatus.BAD_REQUEST if isinstance(error, TooLargeError) else status
            response = web.json_response({"error": message}, status=status)
        self._results[result].inc()
        # Over HTTPS, the logger opens a connection for each event and abandons it.
        if request.secure or response.status != HTTPStatus.OK:
            response.force_close()
        return response

    async def _take(self, request: web.Request, headers: Mapping[str, str]) -> str:
        name_in_path, from_headers = request.match_info.get("model"), CloudEvent.from_headers(headers)
        if from_headers and not from_headers.is_request:
            return "ignored"
        self._parser.check_room()
        self._waiting.check_room()
        self._check_queue(name_in_path, from_headers)
        body = await self._bodies.read(request)
        with closing(self._waiting.take_slot(len(body))):
            async with self._parser.turn():
                self._check_queue(name_in_path, from_headers)
                event = await asyncio.to_thread(CloudEvent.read, headers, body)
                if not event.is_request:
                    return "ignored"
                served = self._engine.repository.get(self._model_name(name_in_path, event))
                requests = await asyncio.to_thread(_requests_in, event, served)
        self._last_batch_sizes[served.name] = len(requests)
        tasks = self._engine.start_audits(requests, CallInfo("shadow", headers, size=len(body), is_shadow=True))
        self._audits.update(tasks)
        for each, task in zip(requests, tasks, strict=True):
            task.add_done_callback(partial(self._note_end, each))
        return "accepted"

    def _check_queue(self, name_in_path: str | None, from_headers: CloudEvent | None) -> None:
        if served := self._engine.repository.find(self._model_name(name_in_path, from_headers)):
            self._engine.check_shadow_room(served, self._last_batch_sizes.get(served.name, 1))

    def _model_name(self, name_in_path: str | None, event: CloudEvent | None) -> str:
        repository, service = self._engine.repository, event.service if event else ""
        # The other server's name for its model need not be ours, as long as there is a default.
        is_unknown = repository.find(service) is None and repository.find("") is not None
        return name_in_path or ("" if is_unknown else service)

    def _note_end(self, request: AuditRequest, task: asyncio.Task[Audit]) -> None:
        self._audits.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            details = {"model": request.model, "request_id": request.request_id}
            _log.warning("a shadow audit failed: %s", status_of(error)[1], extra=details)


def _requests_in(event: CloudEvent, served: ServedModel) -> list[AuditRequest]:
    request_id, images = event.request(served.model.manifest.preprocessing)
    requests = batch_requests(images, request_id, model=served.name, source=event.source[:MAX_TAG_LENGTH])
    check_headers(requests)
    return requests
