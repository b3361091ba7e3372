"""How both clients connect: balancing, retries, deadlines, TLS and tokens."""

import json
import math
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import grpc

from sufficio_client.v1.audit_pb2_grpc import AuditServiceStub

DEFAULT_TIMEOUT = 60.0

File = str | os.PathLike[str]

# CANCELLED is what a stopping server gives a call that it had received and not yet begun. RESOURCE_EXHAUSTED is left
# out, since a retry would add to the overload.
_RETRIES = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "2s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
}
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{"service": "sufficio.v1.AuditService"}], "retryPolicy": _RETRIES}],
}
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    # A heat map at a large input size can pass gRPC's 4 MB default.
    ("grpc.max_receive_message_length", 64 * 2**20),
    # By default a request over 256 KB, as most photos are, is never retried.
    ("grpc.per_rpc_retry_buffer_size", 66 * 2**20),
    # The defaults would leave a restarted replica idle for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A replica that does not answer a ping is dropped, and its calls are retried on the others.
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
]
# A server with gRPC's default policy, as the first release has, ends a silent call that pings more often than every
# five minutes. Since gRPC slows down after two pings, that takes over two minutes. So shorter calls ping often, and the
# rest go on a channel that pings rarely. Neither pings while it has no call, which such a server forbids too.
_PING_SECONDS, _RARE_PING_SECONDS = 6, 310
_SHORT_CALL_SECONDS = 120


class ConnectOptions(TypedDict, total=False):
    """The keyword arguments of a connection. `docs/api.md` describes each."""

    timeout: float
    token: str | None
    tls: bool
    ca_file: File | None
    cert_file: File | None
    key_file: File | None
    server_name: str | None


class Connection:
    def __init__(self, address: str | Sequence[str], **options: Unpack[ConnectOptions]) -> None:
        if unknown := sorted(options.keys() - ConnectOptions.__optional_keys__):
            known = ", ".join(sorted(ConnectOptions.__optional_keys__))
            raise TypeError(f"unknown option {unknown[0]!r}; the options are {known}")
        files = options.get("ca_file"), options.get("key_file"), options.get("cert_file")
        if bool(files[1]) != bool(files[2]):
            raise ValueError("a client certificate needs both cert_file and key_file")
        self._addresses = [each.strip() for each in (address.split(",") if isinstance(address, str) else address)]
        if not self._addresses or not all(self._addresses):
            raise ValueError("give the server's address as HOST:PORT, or several as a list")
        self._pems = [Path(file).read_bytes() if file else None for file in files]
        self._is_secure = options.get("tls") or any(files)
        self._server_name = options.get("server_name")
        self._timeout = options.get("timeout", DEFAULT_TIMEOUT)
        token = (options.get("token") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token must be one line of plain ASCII")
        self._headers = {"authorization": f"Bearer {token}"} if token else {}

    def open(self, api: Any) -> list[Any]:
        """Opens the channels, which connect when first used. `api` is `grpc` or `grpc.aio`."""
        target, name = self._addresses[0], self._server_name
        if len(self._addresses) > 1:
            target, name = _list_target(self._addresses), name or target.rpartition(":")[0].strip("[]")
        options = [[*_OPTIONS, ("grpc.keepalive_time_ms", 1000 * each)] for each in (_PING_SECONDS, _RARE_PING_SECONDS)]
        if self._is_secure:
            named = [("grpc.ssl_target_name_override", name)] if name else []
            credentials = grpc.ssl_channel_credentials(*self._pems)
            channels = [api.secure_channel(target, credentials, each + named) for each in options]
        else:
            channels = [api.insecure_channel(target, each) for each in options]
        self._stubs = [AuditServiceStub(each) for each in channels]
        return channels

    def call(self, method: str, request: object, timeout: float | None, *, is_stream: bool = False) -> Any:
        options = self._call_options(timeout, is_stream=is_stream)
        for_short_calls, for_long_calls = self._stubs
        is_short = options["timeout"] is not None and options["timeout"] <= _SHORT_CALL_SECONDS
        return getattr(for_short_calls if is_short else for_long_calls, method)(request, **options)

    def _call_options(self, timeout: float | None, *, is_stream: bool) -> dict[str, Any]:
        """A stream may be meant to stay open, so it has no deadline unless it is given one."""
        headers = dict(self._headers)
        # Only where the application has itself imported OpenTelemetry.
        if "opentelemetry.trace" in sys.modules:
            from opentelemetry import propagate

            propagate.inject(headers)
        seconds = timeout if timeout is not None else math.inf if is_stream else self._timeout
        return {"timeout": None if seconds == math.inf else seconds, "metadata": tuple(headers.items())}


def _list_target(addresses: Sequence[str]) -> str:
    """gRPC takes a list only of numeric addresses, and of one family."""
    for family, scheme, form in ((socket.AF_INET, "ipv4", "{}:{}"), (socket.AF_INET6, "ipv6", "[{}]:{}")):
        try:
            parts = [address.rpartition(":") for address in addresses]
            found = [each[4] for host, _, port in parts for each in socket.getaddrinfo(host.strip("[]"), port, family)]
        except OSError:
            continue
        return f"{scheme}:" + ",".join(dict.fromkeys(form.format(*each[:2]) for each in found))
    raise ValueError(f"cannot resolve all of {', '.join(addresses)}; give each as HOST:PORT")
