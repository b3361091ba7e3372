"""What the front process and its workers both know, beside the engine's own types."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sufficio.audit.probes import Outcome
from sufficio.auditing.options import ModelOptions
from sufficio.engine.kept_images import KeptImages
from sufficio.runtime.backend import Pass

# A model's key, the name that it was called by, and the number of the meter that counts its batches.
ModelAddress = tuple[int, str, int]


@dataclass(frozen=True)
class WorkerOptions:
    """A search tells of its progress every `advance_seconds`. `copies` is the folder of the bundles' copies."""

    model: ModelOptions
    kept: KeptImages
    advance_seconds: float
    log_level: int
    copies: Path


@dataclass(frozen=True)
class BackendInWorkers:
    """Takes the backend's place in the front process, whose model is only a description. `key` names it to workers."""

    key: int
    max_batch: int

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        raise RuntimeError("this model is loaded only in the worker processes")

    def warm_up(self) -> None:
        """Each worker warms up its own."""
