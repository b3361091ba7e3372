"""Shadow mode: audits what another server has already answered, from its payload logger's events."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus

from aiohttp import web

from sufficio.auditing.request import MAX_TAG_LENGTH, Audit, AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.queues import finish_or_cancel
from sufficio.engine.served_model import ServedModel
from sufficio.engine.statuses import http_status_of, status_of
from sufficio.errors import OverloadedError, TooLargeError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.server.cloud_events import CloudEvent
from sufficio.server.http_requests import BodyReader, headers_of
from sufficio.server.tensor_images import batch_requests, check_headers
from sufficio.server.tokens import BearerTokens
from sufficio.server.uploads import Uploads

_log = logging.getLogger(__name__)

# KServe's agent has five senders, and queues without bound while they all wait. So once this many events wait for the
# parser, with this much to parse, the next is refused.
_MOST_PARSING, _MOST_PARSING_BYTES = 3, 2 * 2**20


class ShadowReceiver:
    """Takes a payload logger's CloudEvents over HTTP, and starts an audit of each image in them."""

    def __init__(self, engine: Engine, tokens: BearerTokens, uploads: Uploads) -> None:
        self._engine, self._tokens = engine, tokens
        self._bodies = BodyReader(uploads, MAX_BYTES, "log smaller batches")
        self._parser = asyncio.Lock()
        self._parsing = self._parsing_bytes = 0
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
        named, unread = request.match_info.get("model"), CloudEvent.from_headers(headers)
        if unread and not unread.is_request:
            return "ignored"
        self._check_room(named, unread)
        body = await self._bodies.read(request)
        self._check_room(named, unread)
        self._parsing, self._parsing_bytes = self._parsing + 1, self._parsing_bytes + len(body)
        try:
            # Parsed JSON takes many times its text's memory.
            async with self._parser:
                event = await asyncio.to_thread(CloudEvent.read, headers, body)
                if not event.is_request:
                    return "ignored"
                served = self._engine.repository.get(self._model_name(named, event))
                requests = await asyncio.to_thread(_requests_in, event, served)
        finally:
            self._parsing, self._parsing_bytes = self._parsing - 1, self._parsing_bytes - len(body)
        self._last_batch_sizes[served.name] = len(requests)
        tasks = self._engine.start_audits(requests, CallInfo("shadow", headers, size=len(body), is_shadow=True))
        self._audits.update(tasks)
        for each, task in zip(requests, tasks, strict=True):
            task.add_done_callback(partial(self._note_end, each))
        return "accepted"

    def _check_room(self, named: str | None, unread: CloudEvent | None) -> None:
        if self._parsing >= _MOST_PARSING and self._parsing_bytes >= _MOST_PARSING_BYTES:
            raise OverloadedError("events come faster than they can be parsed; log binary tensors, or add replicas")
        if served := self._engine.repository.find(self._model_name(named, unread)):
            self._engine.check_shadow_room(served, self._last_batch_sizes.get(served.name, 1))

    def _model_name(self, named: str | None, event: CloudEvent | None) -> str:
        repository, service = self._engine.repository, event.service if event else ""
        # The other server's name for its model need not be ours, as long as there is a default.
        is_unknown = repository.find(service) is None and repository.find("") is not None
        return named or ("" if is_unknown else service)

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
