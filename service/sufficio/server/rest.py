"""The HTTP port's application: our own routes under `/v1`, and the tokens and errors of every route."""

from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from sufficio.auditing.request import AuditRequest
from sufficio.engine.engine import CallInfo, Engine
from sufficio.engine.statuses import http_status_of
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import MAX_BYTES
from sufficio.log.labels import Chosen
from sufficio.server.audit_service import to_json, to_model_info, to_response
from sufficio.server.http_requests import BodyReader, headers_of
from sufficio.server.inference_json import json_object
from sufficio.server.oip_protocol import InferenceProtocol
from sufficio.server.oip_rest import OipRoutes
from sufficio.server.openapi import OPEN_PATHS, openapi_document
from sufficio.server.rest_messages import AuditQuery, Feedback
from sufficio.server.tokens import BearerTokens
from sufficio.server.uploads import MAX_REQUEST_BYTES, Uploads

_FORM_FIELDS = ("image", "region_mask")
_FEEDBACK_ADVICE = 'send {"request_id": "...", "label": "..."}'
_ERROR_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {hdrs.WWW_AUTHENTICATE: "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {hdrs.RETRY_AFTER: "1"},
}


def rest_application(protocol: InferenceProtocol, tokens: BearerTokens, uploads: Uploads) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in OPEN_PATHS:
                tokens.check(request.headers.get(hdrs.AUTHORIZATION))
            return await handler(request)
        except web.HTTPMethodNotAllowed as error:
            allowed = error.headers[hdrs.ALLOW]
            return _error(error.status, f"this path takes {allowed}, not {request.method}", {hdrs.ALLOW: allowed})
        except web.HTTPNotFound as error:
            return _error(error.status, "there is no such path; POST an image to /v1/audit, or see /openapi.json", {})
        except Exception as error:
            status, message = http_status_of(error)
            return _error(status, message, _ERROR_HEADERS.get(status, {}))

    application = web.Application(middlewares=[guarded])
    application.add_routes([*_AuditRoutes(protocol.engine, uploads).routes(), *OipRoutes(protocol, uploads).routes()])
    return application


class _AuditRoutes:
    def __init__(self, engine: Engine, uploads: Uploads) -> None:
        self._engine = engine
        self._images = BodyReader(uploads, MAX_BYTES, "scale the image, or save it as JPEG")
        self._forms = BodyReader(uploads, MAX_REQUEST_BYTES, "scale the image, or save it as JPEG")
        self._labels = BodyReader(uploads, 2**20, _FEEDBACK_ADVICE)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/audit", self._audit),
            web.post("/v1/feedback", self._feedback),
            web.get("/v1/models", self._list_models),
            web.get("/openapi.json", self._describe),
        ]

    async def _audit(self, request: web.Request) -> web.Response:
        call = CallInfo("POST /v1/audit", headers_of(request), model=request.query.get("model", ""))
        with self._engine.receiving(call):
            # An empty value is an option that a script left unset.
            given = {name: value for name, value in request.query.items() if value}
            query = AuditQuery.of(given | {"region_names": request.query.getall("region_names", [])})
            self._engine.repository.get(query.model)
            asked = AuditRequest(b"", **query.model_dump(exclude={"timeout"}))
            asked.image, asked.region_mask = image, mask = await self._read_images(request)
            call.timeout, call.size = query.timeout, len(image) + len(mask or b"")
            del image, mask  # The engine lets go of them once they are decoded.
        answer = to_json(to_response(await self._engine.audit(asked, call), asked))
        return web.json_response(answer | ({"target": query.target} if query.target else {}))

    async def _read_images(self, request: web.Request) -> tuple[bytes, bytes | None]:
        if request.content_type == "multipart/form-data":
            parts = await self._forms.read_form(request, _FORM_FIELDS)
        else:
            parts = {"image": await self._images.read(request)}
        if not (image := parts.get("image")) or image.startswith((b"@", b"{")):
            raise InvalidInputError("send the image file itself as the body, as `curl --data-binary @photo.jpg` does")
        return image, parts.get("region_mask")

    async def _feedback(self, request: web.Request) -> web.Response:
        body = await self._labels.read(request)
        feedback = Feedback.of({**request.query, **(json_object(body, _FEEDBACK_ADVICE) if body else {})})
        chosen = Chosen.RANDOM if feedback.random else None
        await self._engine.feedback(feedback.request_id, feedback.label_text, feedback.model, chosen)
        return web.json_response({})

    async def _list_models(self, request: web.Request) -> web.Response:
        models = self._engine.repository.models.values()
        return web.json_response({"models": [to_json(to_model_info(served)) for served in models]})

    async def _describe(self, request: web.Request) -> web.Response:
        return web.json_response(openapi_document())


def _error(status: int, message: str, headers: dict[str, str]) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=headers)
