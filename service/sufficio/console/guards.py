"""Keeps strangers and other sites away from the console."""

import ipaddress
from urllib.parse import urlsplit

from aiohttp import web

from sufficio.errors import SufficioError

# Pages load nothing from elsewhere, and no other site may frame them. Charts need their inline positions.
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ForbiddenError(SufficioError):
    """A request may have been made by another site."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def check_host_is_local(request: web.Request) -> None:
    """For a console on loopback with no token, which another site could reach by pointing its own name at 127.0.0.1."""
    if not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
        raise ForbiddenError(
            "a console with no token answers only under the name localhost; behind a proxy, set SUFFICIO_TOKEN"
        )


def check_form_is_ours(request: web.Request) -> None:
    """A browser says where a form came from, and no page can make it say otherwise."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin", "")
    # The first is sent only to localhost and over HTTPS.
    if not (site == "same-origin" if site else origin.partition("://")[2] == request.host):
        raise ForbiddenError(
            "this form did not come from the console's own page, so nothing was changed. A proxy must pass on the Host "
            "header, and a script should use `sufficio log feedback`"
        )
