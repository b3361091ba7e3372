"""Audits files, here or on a server. Either way the answer is the API's response message."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import grpc
import typer

from sufficio.audit.settings import MAX_WIDTH
from sufficio.auditing.auditor import Auditor
from sufficio.errors import InvalidInputError, SetupError, SufficioError, UnavailableError
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.runtime.backends import BackendName
from sufficio.server.messages import Wanted, to_job, to_response
from sufficio_client import Client
from sufficio_client._requests import AuditOptions, audit_request
from sufficio_client.v1 import audit_pb2 as pb

AuditFunction = Callable[[bytes, AuditOptions], pb.AuditResponse]
Item = TypeVar("Item")
Result = TypeVar("Result")

ServerOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use a server; tls://HOST:PORT for TLS. See SUFFICIO_CLIENT_* in the docs."),
]
BackendOption = Annotated[
    BackendName | None, typer.Option(help="What runs the model. Default: cpu. It never falls back.")
]
WidthOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_WIDTH, help="Masks tried in a round. Default: 1 on a CPU, 8 on a GPU.")
]
REQUESTS_AT_ONCE = 4

_CONNECT_SECONDS = 10
_PAUSES_FOR_A_BUSY_SERVER = (1, 2, 4, 8, 15, 30)


@dataclass(frozen=True)
class FileResult:
    file: Path
    response: pb.AuditResponse | None = None
    error: str | None = None


def refuse_local_options(backend: BackendName | None, width: int | None) -> None:
    if backend or width:
        raise InvalidInputError("--backend and --width are the server's to choose; give them to `sufficio serve`")


def local_auditor(auditor: Auditor) -> AuditFunction:
    def audit(image: bytes, options: AuditOptions) -> pb.AuditResponse:
        # Through the request message, so that an option means here what it means to a server.
        request = audit_request(image, **options)
        return to_response(auditor.audit(**vars(to_job(request))), "", Wanted.by(request))

    return audit


def connect(server: str) -> Client:
    """Credentials come from the environment, which keeps them out of the shell's history."""

    def variable(name: str) -> str | None:
        return os.environ.get(f"SUFFICIO_CLIENT_{name}") or None

    try:
        return Client(
            server.removeprefix("tls://"),
            timeout=math.inf,
            tls=server.startswith("tls://"),
            token=variable("TOKEN"),
            ca_file=variable("CA_FILE"),
            cert_file=variable("CERT_FILE"),
            key_file=variable("KEY_FILE"),
            server_name=variable("SERVER_NAME"),
        )
    except ValueError as error:
        raise InvalidInputError(str(error)) from error


def list_models(client: Client, address: str) -> list[pb.ModelInfo]:
    try:
        return client.list_models(timeout=_CONNECT_SECONDS)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            raise SetupError(f"the server at {address} needs a valid token; set SUFFICIO_CLIENT_TOKEN") from error
        raise SetupError(
            f"no Sufficio server answers at {address} ({error.code().name}); start one with `sufficio serve`, "
            "and give its gRPC port. If it uses TLS, write tls://HOST:PORT, and see SUFFICIO_CLIENT_CA_FILE"
        ) from error


def choose_model(models: list[pb.ModelInfo], name: str | None) -> pb.ModelInfo:
    matches = [info for info in models if name in (None, info.name)]
    if len(matches) != 1:
        raise InvalidInputError(f"choose one of the server's models with --model: {', '.join(m.name for m in models)}")
    return matches[0]


def remote_auditor(client: Client, model: str) -> AuditFunction:
    def audit(image: bytes, options: AuditOptions) -> pb.AuditResponse:
        pauses = iter(_PAUSES_FOR_A_BUSY_SERVER)
        while True:
            try:
                return client.audit(image, **(options | {"model": model}))
            except grpc.RpcError as error:
                code = error.code()
                if code is grpc.StatusCode.RESOURCE_EXHAUSTED and (pause := next(pauses, None)):
                    time.sleep(pause)
                elif code is grpc.StatusCode.INVALID_ARGUMENT:
                    raise InvalidInputError(error.details()) from error
                else:
                    raise UnavailableError(f"{code.name}: {error.details()}") from error

    return audit


def audit_files(audit: AuditFunction, rows: Iterable[Row], options: AuditOptions, at_once: int) -> Iterator[FileResult]:
    """Results come in the rows' order. One that fails does not stop the others."""

    def audit_file(row: Row) -> FileResult:
        try:
            mask = read_image_file(row.mask, "region mask") if row.mask else None
            return FileResult(row.file, audit(read_image_file(row.file), options | {"region_mask": mask}))
        except SufficioError as error:
            return FileResult(row.file, error=str(error))

    return in_order(audit_file, rows, at_once)


def in_order(work: Callable[[Item], Result], items: Iterable[Item], at_once: int) -> Iterator[Result]:
    if at_once == 1:
        # On this thread, where Ctrl-C can stop a long search.
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(at_once)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > at_once:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
