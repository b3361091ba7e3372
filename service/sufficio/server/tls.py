"""The server's certificates. Each new connection gets the newest good ones."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from sufficio.errors import SetupError, first_line
from sufficio.server.rotation import ReloadingSecret


@dataclass(frozen=True)
class _LoadedCertificates:
    for_grpc: grpc.ServerCertificateConfiguration
    # By whether it demands a client's certificate.
    for_http: dict[bool, ssl.SSLContext]


class Certificates:
    def __init__(self, chain: Path, key: Path, client_authorities: Path | None) -> None:
        self._chain, self._key, self._authorities = chain, key, client_authorities
        self._loaded = ReloadingSecret([chain, key, *filter(None, [client_authorities])], self._parse)

    def grpc_credentials(self) -> grpc.ServerCredentials:
        in_use = self._loaded.current()

        def newer() -> Any:
            nonlocal in_use
            previous, in_use = in_use, self._loaded.current()
            return None if in_use is previous else in_use.for_grpc

        return grpc.dynamic_ssl_server_credentials(in_use.for_grpc, newer, self._authorities is not None)

    def http_context(self, *, verifies_clients: bool = False) -> ssl.SSLContext:
        """The TLS context of an HTTP port. It can verify clients only if their authorities were given."""
        context = self._context(verifies_clients)
        context.sni_callback = lambda socket, *_: setattr(
            socket, "context", self._loaded.current().for_http[verifies_clients]
        )
        return context

    def _parse(self, contents: list[bytes]) -> _LoadedCertificates:
        # gRPC does not say what is wrong with a pair, and a rotation that is half done leaves a mismatched one.
        contexts = {verifies_clients: self._context(verifies_clients) for verifies_clients in (False, True)}
        chain, key, *authorities = contents
        return _LoadedCertificates(grpc.ssl_server_certificate_configuration([(key, chain)], *authorities), contexts)

    def _context(self, verifies_clients: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._chain, self._key, password="")
        except OSError as error:
            raise SetupError(
                f"{self._chain} and {self._key} are not a PEM certificate and its unencrypted key: {first_line(error)}"
            ) from error
        if verifies_clients and self._authorities:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self._authorities)
            except OSError as error:
                raise SetupError(f"{self._authorities} holds no PEM certificate: {first_line(error)}") from error
        return context
