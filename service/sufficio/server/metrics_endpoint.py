"""The application on the metrics port. Like Prometheus's own, it answers on every path."""

import asyncio
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry, make_wsgi_app


def metrics_application(registry: CollectorRegistry) -> web.Application:
    exposition = make_wsgi_app(registry)

    def render(environment: dict[str, str]) -> web.Response:
        head: list[Any] = []
        body = b"".join(exposition(environment, lambda *started: head.extend(started)))
        status, headers = head
        return web.Response(body=body, status=int(status.split()[0]), headers=headers)

    async def scrape(request: web.Request) -> web.Response:
        environment = {
            "REQUEST_METHOD": "GET",
            "PATH_INFO": request.path,
            "QUERY_STRING": request.rel_url.raw_query_string,
            "HTTP_ACCEPT": request.headers.get("Accept", ""),
            "HTTP_ACCEPT_ENCODING": request.headers.get("Accept-Encoding", ""),
        }
        # Many sources make many series, which would hold up the calls on the event loop.
        return await asyncio.to_thread(render, environment)

    application = web.Application()
    application.add_routes([web.get("/{path:.*}", scrape)])
    return application
