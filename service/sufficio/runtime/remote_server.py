"""Calls to another Open Inference Protocol server, with timeouts, retries and a cap on their rate."""

import os
import random
import re
import threading
import time
import weakref
from pathlib import Path
from typing import Any

import grpc

from sufficio.bundle.manifest import Connection
from sufficio.errors import ModelError, SetupError, UnavailableError
from sufficio.oip.messages import SERVICE_NAME, message_class

_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.RESOURCE_EXHAUSTED)
# As gRPC's C, Go, Java and Rust servers put it. The first three use the code that also means an overload.
_TOO_LARGE = re.compile(r"message (after decompression )?larger than max|exceeds maximum size|length too large")
_RESTRICTED = re.compile(r"protocol is restricted, expecting header '([^']+)'")
_UNTRUSTED = re.compile(r"CERTIFICATE_VERIFY_FAILED|not in peer certificate|Hostname Verification Check failed")
_FIRST_BACKOFF_SECONDS = 0.2
_LEAST_PING_SECONDS = 5
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 * 2**20),
    ("grpc.lb_policy_name", "round_robin"),
    # gRPC's own limit is two minutes, for which a server that is back would still be taken for down.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
]


class MessageTooLargeError(ModelError):
    """A request or its answer is over a limit on gRPC messages. Sending it again cannot help."""


class RemoteServer:
    """A gRPC channel to a remote model's server. Credentials come from the environment, never from a bundle."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        target = f"dns:///{connection.address}"
        # Pings take a frozen replica out of turn. By default a server, Triton included, hangs up after three or
        # four between two answers, so they go only during a call, and at most twice in it.
        ping_seconds = max(_LEAST_PING_SECONDS, 0.51 * connection.timeout_seconds)
        options = [*_OPTIONS, ("grpc.keepalive_time_ms", int(1000 * ping_seconds))]
        if connection.tls:
            names = ("CA_FILE", "KEY_FILE", "CERT_FILE")
            credentials = grpc.ssl_channel_credentials(*(_read(f"SUFFICIO_REMOTE_{name}") for name in names))
            self._channel = grpc.secure_channel(target, credentials, options)
        else:
            self._channel = grpc.insecure_channel(target, options)
        weakref.finalize(self, self._channel.close)
        self._metadata = _token_headers()
        self._lock = threading.Lock()
        self._next_turn = 0.0

    def call(self, method: str, request: Any, passes: int = 0) -> Any:
        connection = self._connection
        invoke: Any = self._channel.unary_unary(
            f"/{SERVICE_NAME}/{method}", None, message_class(f"{method}Response").FromString
        )
        payload, attempt = request.SerializeToString(), 0
        while True:
            self._wait_for_turn(passes)
            try:
                return invoke(payload, timeout=connection.timeout_seconds, metadata=self._metadata)
            except grpc.RpcError as error:
                answer = f"{error.code().name}: {(error.details() or '')[:300]}"
                if _TOO_LARGE.search(answer):
                    raise MessageTooLargeError(
                        f"a message of {len(payload) / 2**20:.1f} MiB to {connection.address}, or its answer, is over "
                        f"the limit ({answer}). Raise the server's limit on gRPC messages, or a proxy's."
                    ) from error
                # Triton refuses a wrong token with the code of an outage.
                if header := _RESTRICTED.search(answer):
                    raise SetupError(
                        f"the server at {connection.address} demands a token; put it in SUFFICIO_REMOTE_TOKEN, and "
                        f"set SUFFICIO_REMOTE_TOKEN_HEADER={header[1]}"
                    ) from error
                if error.code() not in _TRANSIENT:
                    raise ModelError(f"the server at {connection.address} answered {answer}.") from error
                # Tried again like an outage, since one replica's certificate may be wrong, or about to be renewed.
                if attempt == connection.retries and _UNTRUSTED.search(error.details() or ""):
                    raise UnavailableError(
                        f"the certificate of the server at {connection.address} is not trusted ({answer}); put its "
                        "authority in SUFFICIO_REMOTE_CA_FILE, and check that it is in date and names this host"
                    ) from error
                if attempt == connection.retries:
                    raise UnavailableError(
                        f"the server at {connection.address} did not answer in {attempt + 1} tries ({answer}); "
                        "check that it is up, and that this is its gRPC port"
                    ) from error
            time.sleep(_FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5))
            attempt += 1

    def _wait_for_turn(self, passes: int) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + passes / self._connection.passes_per_second
        time.sleep(turn - now)


def _token_headers() -> tuple[tuple[str, str], ...]:
    """A bearer token, or the bare token in a header of the server's choosing, as Triton takes it."""
    token = os.environ.get("SUFFICIO_REMOTE_TOKEN", "").strip()
    header = os.environ.get("SUFFICIO_REMOTE_TOKEN_HEADER", "").strip().lower()
    if not re.fullmatch(r"[-\w.]*", header, re.ASCII):
        raise SetupError("SUFFICIO_REMOTE_TOKEN_HEADER must be only a header's name, such as triton-grpc-protocol-key")
    if not token:
        return ()
    return ((header, token),) if header else (("authorization", f"Bearer {token}"),)


def _read(variable: str) -> bytes | None:
    path = os.environ.get(variable)
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise SetupError(f"cannot read {path}, which {variable} names: {error.strerror}") from error
