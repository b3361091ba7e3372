"""Authenticates callers by bearer token."""

import base64
import hmac
from contextlib import suppress

from sufficio.errors import NoValidTokenError, SetupError
from sufficio.server.rotation import ReloadingSecret
from sufficio.server.settings import ServerSettings


class BearerTokens:
    """Checks a caller's token against a fixed one and a file's. With neither set, everyone is let in."""

    def __init__(self, settings: ServerSettings, *, for_shadow: bool = False) -> None:
        token, self._path = settings.token, settings.token_file
        if for_shadow and settings.has_shadow_token:
            token, self._path = settings.shadow_token, settings.shadow_token_file
        self._fixed = [token.get_secret_value().strip().encode()] if token else []
        self._file = ReloadingSecret([self._path], self._parse) if self._path else None

    def check(self, authorization: str | None) -> None:
        accepted = self._fixed + (self._file.current() if self._file else [])
        if accepted:
            offered = _offered(authorization or "")
            if not any(hmac.compare_digest(offered, token) for token in accepted):
                raise NoValidTokenError

    def _parse(self, contents: list[bytes]) -> list[bytes]:
        # Not `decode_text`, whose note on a guess would print part of a token.
        lines = [line.strip() for line in contents[0].decode("utf-8-sig", errors="replace").splitlines()]
        tokens = [line for line in lines if line and not line.startswith("#")]
        if not tokens or not all(token.isascii() and token.isprintable() for token in tokens):
            raise SetupError(f"{self._path} must hold one or more tokens of plain ASCII, one on each line, in UTF-8")
        return [token.encode() for token in tokens]


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.strip().partition(" ")
    if scheme.lower() == "basic":
        # KServe's logger can set no header, but a URL's password arrives this way.
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
