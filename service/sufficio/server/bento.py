"""A BentoML service around the same engine. BentoML cannot serve gRPC, so our own ports open beside its HTTP API."""

import os

# Read at import, and only this spelling works.
os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import bentoml
from bentoml.exceptions import BentoMLException
from bentoml.models import BentoModel

from sufficio.auditing.request import DEFAULT_TOP_K, AuditRequest
from sufficio.engine.engine import CallInfo
from sufficio.engine.statuses import http_status_of
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import read_image_file
from sufficio.log.labels import Chosen
from sufficio.server.audit_service import to_json, to_model_info, to_response
from sufficio.server.serving import RunningServer, serving
from sufficio.server.settings import ServerSettings
from sufficio.server.telemetry import set_up_logging

_TIMEOUT_SECONDS = 60


def bento_service(models: Sequence[str], **options: Any) -> Any:
    """A service for these tags of the model store. Other options go to `bentoml.service`."""
    if options.setdefault("workers", 1) != 1:
        raise InvalidInputError("the service needs workers=1, since one process owns the gRPC port; add replicas")
    stored = [BentoModel(tag) for tag in models]

    class Sufficio(_Endpoints):
        pass

    for index, model in enumerate(stored):
        setattr(Sufficio, f"bundle_{index}", model)
    Sufficio.bundles = stored
    return bentoml.service(**{"name": "sufficio", "traffic": {"timeout": _TIMEOUT_SECONDS}} | options)(Sufficio)


class _Endpoints:
    bundles: Sequence[Any]
    _running: RunningServer

    @bentoml.on_startup
    async def start(self) -> None:
        settings, self._stack = ServerSettings.of(), AsyncExitStack()
        set_up_logging(settings)
        folders = [Path(model.resolve().path) for model in self.bundles]
        self._running = await self._stack.enter_async_context(serving(folders, settings))
        print(self._running.announcement, flush=True)

    @bentoml.on_shutdown
    async def stop(self) -> None:
        await self._stack.aclose()

    @bentoml.api
    async def audit(
        self,
        image: Path,
        context: bentoml.Context,
        model: str = "",
        request_id: str = "",
        source: str = "",
        top_k: int | None = None,
        budget: int | None = None,
        baseline: str | None = None,
        mode: str | None = None,
        return_mask: bool = False,
        target: str | None = None,
    ) -> dict[str, Any]:
        """Audits an uploaded image. The answer is the gRPC response's JSON form."""
        engine = self._running.engine
        call = CallInfo("bento/audit", dict(context.request.headers), _TIMEOUT_SECONDS, model=model)
        with self._guarded(context):
            with engine.receiving(call):
                request = AuditRequest(
                    read_image_file(image),
                    DEFAULT_TOP_K if top_k is None else top_k,
                    budget,
                    baseline,
                    model=model,
                    request_id=request_id,
                    source=source,
                    mode=mode,
                    return_mask=return_mask,
                    target=target,
                )
            call.size = len(cast(bytes, request.image))
            return to_json(to_response(await engine.audit(request, call), request))

    @bentoml.api
    async def feedback(
        self, request_id: str, label: str, context: bentoml.Context, model: str = "", random: bool = False
    ) -> dict[str, Any]:
        """Stores an earlier request's true label. With `random`, the request was drawn at random."""
        with self._guarded(context):
            await self._running.engine.feedback(request_id, label, model, Chosen.RANDOM if random else None)
        return {}

    @bentoml.api
    async def list_models(self, context: bentoml.Context) -> list[dict[str, Any]]:
        """Describes the models being served."""
        with self._guarded(context):
            return [to_json(to_model_info(served)) for served in self._running.engine.repository.models.values()]

    @contextmanager
    def _guarded(self, context: bentoml.Context) -> Iterator[None]:
        try:
            self._running.tokens.check(context.request.headers.get("authorization"))
            yield
        except Exception as error:
            status, message = http_status_of(error)
            raise BentoMLException(message, error_code=status) from None
