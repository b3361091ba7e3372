"""What the engine asks of a worker: the heavy part of each request, which needs none of the server's shared state.

`LocalWorker` does it in this process. With `--workers`, a `WorkerPool` passes it to one in another process.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

from sufficio.audit.input_features import InputFeatures
from sufficio.audit.observation import Observation
from sufficio.audit.probes import Floats, Steps
from sufficio.audit.results import MpsStatus
from sufficio.audit.settings import SearchSettings
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import Audit, AuditRequest
from sufficio.inputs.hashes import ImageName
from sufficio.runtime.batcher import CpuCost, MeteredBackend, Urgency

Result = TypeVar("Result")


@dataclass(frozen=True)
class Conclusion:
    """An audit, with what the monitors and the log take from it.

    `peak` is the heat map's, as a column and a row. `crop` and `evidence` are there if the log keeps them, and
    `model_input` if the log or the shortcut signal needs it. `cpu_seconds` are the search's.
    """

    audit: Audit
    seen: Observation
    peak: tuple[int, int]
    crop: bytes | None = field(default=None, repr=False)
    evidence: bytes | None = field(default=None, repr=False)
    model_input: Floats | None = field(default=None, repr=False)
    cpu_seconds: float = 0.0

    def with_status(self, status: MpsStatus) -> Self:
        """This audit, whose search has given no MPS."""
        audit = replace(self.audit, mps=replace(self.audit.mps, status=status))
        return replace(self, audit=audit, seen=Observation.of(audit))


@dataclass(frozen=True)
class PredictedImage:
    """All that is known of an image before any search. `decoded_at` is in nanoseconds since the epoch."""

    unsearched: Conclusion
    name: ImageName
    inputs: InputFeatures
    search: SearchSettings
    target_label: int | None
    decoded_at: int


class Job(Protocol):
    """An image that has its prediction. Its worker holds what a search would need, for as long as this is held."""

    @property
    def predicted(self) -> PredictedImage: ...

    def expect_search(self) -> Callable[..., None]:
        """Counts a search that waits its turn as load on the worker, until the function returned is called."""

    async def search(
        self,
        metered: MeteredBackend,
        urgency: Urgency,
        advance: Callable[[], None] | None = None,
        *,
        with_input: bool = False,
    ) -> Conclusion:
        """Calls `advance` as it gets on. `with_input` asks for the conclusion's `model_input`."""

    async def run(self, metered: MeteredBackend, steps: Steps[Result], urgency: Urgency, cost: CpuCost) -> Result:
        """Runs the caller's own steps on this image's model. Each of their probes must bring its image."""


class Worker(Protocol):
    async def predict(
        self, model: LoadedModel, metered: MeteredBackend, request: AuditRequest, urgency: Urgency
    ) -> Job:
        """Takes the image out of the request as soon as it can, so that no search holds its bytes."""
