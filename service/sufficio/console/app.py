"""The console's HTTP server: routes, guards and error pages."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from sufficio.console import comparing, fleet, labelling, requests
from sufficio.console.guards import HEADERS, ForbiddenError, check_form_is_ours, check_host_is_local, is_loopback
from sufficio.console.visits import Content, NotFoundError, Page, Redirect, Reply, Visit, link
from sufficio.engine.statuses import http_status_of
from sufficio.errors import InvalidInputError, LogError, NoValidTokenError, UnavailableError
from sufficio.log.database import LogDatabase
from sufficio.monitor.confidence_sequence import confidence_sequence
from sufficio.pages import render
from sufficio.reporting.fleet import Health
from sufficio.server.http_port import http_port
from sufficio.server.settings import Address, ServerSettings
from sufficio.server.tls import Certificates
from sufficio.server.tokens import BearerTokens
from sufficio.text import storable

_log = logging.getLogger(__name__)

PageFunction = Callable[[Visit], Reply]

_PAGES: dict[str, PageFunction] = {
    "/": fleet.fleet,
    "/incident": fleet.incident,
    "/source": fleet.source,
    "/requests": requests.listing,
    "/request": requests.request,
    "/find": requests.find,
    "/picture": requests.picture,
    "/label": labelling.queue,
    "/label-tasks": labelling.tasks,
    "/label-interface": labelling.interface,
    "/compare": comparing.compare,
}
_FORMS: dict[str, PageFunction] = {
    "/label": labelling.label_drawn,
    "/label-results": labelling.import_labelled,
    "/request": labelling.label_picked,
}
_ASSETS = {"/console.css": "text/css", "/console.js": "text/javascript"}
# Label Studio's export holds each task's picture.
_UPLOAD_MEGABYTES, _UPLOAD_SECONDS = 64, 300
_THREADS = 4
_TITLES = {
    HTTPStatus.UNAUTHORIZED: "This console needs a token",
    HTTPStatus.NOT_FOUND: "Not found",
    HTTPStatus.CONFLICT: "There is no log to read",
    HTTPStatus.SERVICE_UNAVAILABLE: "The log does not answer",
    HTTPStatus.INTERNAL_SERVER_ERROR: "The console failed",
}


class _Console:
    def __init__(self, settings: ServerSettings, address: Address) -> None:
        self._location, self._tokens = settings.log, BearerTokens(settings)
        self._is_for_this_machine = is_loopback(address.host) and not settings.has_token
        self._database: LogDatabase | None = None
        self._opening = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="sufficio-console")

    def database(self) -> LogDatabase:
        """Opened when it is first there, since the console may start before any server has."""
        with self._opening:
            self._database = self._database or LogDatabase.open(self._location)
            return self._database

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._database:
            self._database.close()

    def application(self) -> web.Application:
        application = web.Application(client_max_size=_UPLOAD_MEGABYTES * 2**20, middlewares=[self._guarded])
        application.add_routes([web.get(path, self._serving(page)) for path, page in _PAGES.items()])
        application.add_routes([web.post(path, self._serving(form)) for path, form in _FORMS.items()])
        application.add_routes([web.get(path, _asset) for path in _ASSETS])
        application.add_routes([web.get("/healthz", _health)])
        return application

    @web.middleware
    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if request.path not in ("/healthz", *_ASSETS):
                if self._is_for_this_machine:
                    check_host_is_local(request)
                self._tokens.check(request.headers.get("Authorization"))
            if request.method == "POST":
                check_form_is_ours(request)
            response = await handler(request)
        except Exception as error:
            response = _error_page(error)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _serving(self, page: PageFunction) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def serve(request: web.Request) -> web.Response:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    posted = list((await request.post()).items())
            except (ValueError, TimeoutError):
                raise InvalidInputError("the form did not arrive whole; send it again") from None
            responding = asyncio.wrap_future(self._threads.submit(respond, dict(request.query), posted))
            # A label is stored even if the browser has moved on.
            return await (asyncio.shield(responding) if posted else responding)

        def respond(query: dict[str, str], posted: Sequence[tuple[str, object]]) -> web.Response:
            form, upload = dict[str, list[str]](), b""
            for name, value in posted:
                if isinstance(value, web.FileField):
                    upload = value.file.read()
                elif isinstance(value, str):
                    form.setdefault(name, []).append(storable(value))
            cleaned = {name: storable(value) for name, value in query.items()}
            return _response(page(Visit(self.database(), cleaned, form, upload)))

        return serve


@asynccontextmanager
async def listening(settings: ServerSettings, address: Address) -> AsyncIterator[str]:
    """Serves the console, and yields its URL."""
    console = _Console(settings, address)
    # The first page would otherwise wait for this to import its solver.
    confidence_sequence(1, 2)
    try:
        await asyncio.to_thread(console.database)
    except (LogError, UnavailableError) as error:
        _log.warning("pages will say so until it is there: %s", error)
    if not (is_loopback(address.host) or settings.has_token):
        _log.warning("anyone who can reach %s can see the pictures and give labels; set SUFFICIO_TOKEN", address)
    tls = None
    if settings.tls_cert and settings.tls_key:
        tls = Certificates(settings.tls_cert, settings.tls_key, None).http_context()
    try:
        async with http_port("http", str(address), console.application(), tls) as bound:
            yield f"http{'s' * bool(tls)}://{bound}/"
    finally:
        await asyncio.to_thread(console.close)


def _response(reply: Reply, status: int = HTTPStatus.OK) -> web.Response:
    match reply:
        case Page(template, values):
            page = render(f"console/{template}", **{"model": None, "link": link, "Health": Health, **values})
            return web.Response(
                body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
            )
        case Redirect(location):
            return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})
        case Content(body, media_type, file_name):
            saved = {"Content-Disposition": f'attachment; filename="{file_name}"'} if file_name else {}
            return web.Response(body=body, content_type=media_type, headers=saved)


def _error_page(error: Exception) -> web.Response:
    match error:
        case NoValidTokenError():
            status, message = HTTPStatus.UNAUTHORIZED, "reload, and give one of the server's tokens as the password"
        case web.HTTPRequestEntityTooLarge():
            message = f"the file is over {_UPLOAD_MEGABYTES} MB; import it with `sufficio log feedback FILE`"
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        case web.HTTPException():
            status, message = HTTPStatus(error.status), "the console has no such page"
        case NotFoundError() | ForbiddenError():
            status, message = (
                HTTPStatus.NOT_FOUND if isinstance(error, NotFoundError) else HTTPStatus.FORBIDDEN,
                str(error),
            )
        case _:
            status, message = http_status_of(error)
    values = {"title": _TITLES.get(status, "That did not work"), "message": message[:1].upper() + message[1:]}
    response = _response(Page("error.html", values), status)
    if status is HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = 'Basic realm="Sufficio: any name, and a token as the password"'
    return response


async def _asset(request: web.Request) -> web.Response:
    text = render(f"console{request.path}")
    return web.Response(text=text, content_type=_ASSETS[request.path], headers={"Cache-Control": "max-age=300"})


async def _health(request: web.Request) -> web.Response:
    """Says nothing of the log: a console that is up can explain why the log is down."""
    return web.Response(text="ok\n")
