"""Audits files, here or on a server. Either way the answer is the API's response message."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc

from sufficio.errors import InvalidInputError, SetupError, SufficioError
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.pipeline.auditor import Auditor
from sufficio.server.messages import to_job, to_response
from sufficio_client import Client
from sufficio_client._requests import AuditOptions, audit_request
from sufficio_client.v1 import audit_pb2 as pb

AuditFunction = Callable[[bytes, AuditOptions], pb.AuditResponse]

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class FileResult:
    file: Path
    response: pb.AuditResponse | None = None
    error: str | None = None


def local_auditor(bundle: Path, threads: int | None) -> AuditFunction:
    auditor = Auditor.load(bundle, threads=threads)

    def audit(image: bytes, options: AuditOptions) -> pb.AuditResponse:
        # Through the request message, so that an option means here what it means to a server.
        request = audit_request(image, **options)
        result = auditor.audit(**vars(to_job(request)))
        return to_response(result, "", with_mask=request.return_mask, with_heat_map=request.return_heat_map)

    return audit


def remote_auditor(client: Client, address: str, model: str | None) -> AuditFunction:
    try:
        names = [info.name for info in client.list_models(timeout=_CONNECT_SECONDS)]
    except grpc.RpcError as error:
        raise SetupError(
            f"no Sufficio server answers at {address} ({error.code().name}); start one with `sufficio serve`, "
            "and give its gRPC port"
        ) from error
    if model not in names and (model or len(names) > 1):
        raise InvalidInputError(f"choose one of the server's models with --model: {', '.join(names)}")

    def audit(image: bytes, options: AuditOptions) -> pb.AuditResponse:
        try:
            return client.audit(image, **(options | {"model": model}))
        except grpc.RpcError as error:
            is_ours = error.code() is grpc.StatusCode.INVALID_ARGUMENT
            raise SufficioError(error.details() if is_ours else f"{error.code().name}: {error.details()}") from error

    return audit


def audit_files(audit: AuditFunction, rows: Iterable[Row], options: AuditOptions, at_once: int) -> Iterator[FileResult]:
    """Results come in the rows' order. One that fails does not stop the others."""

    def audit_file(row: Row) -> FileResult:
        try:
            mask = read_image_file(row.mask, "region mask") if row.mask else None
            return FileResult(row.file, audit(read_image_file(row.file), options | {"region_mask": mask}))
        except SufficioError as error:
            return FileResult(row.file, error=str(error))

    if at_once == 1:
        # On this thread, where Ctrl-C can stop a long search.
        yield from map(audit_file, rows)
        return
    pool = ThreadPoolExecutor(at_once)
    running: deque[Future[FileResult]] = deque()
    try:
        for row in rows:
            running.append(pool.submit(audit_file, row))
            if len(running) > at_once:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
