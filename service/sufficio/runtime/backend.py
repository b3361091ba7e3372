"""What the audit needs from whatever runs the model."""

from collections.abc import Sequence
from typing import Protocol

from sufficio.audit.probes import Canvas, Outcome, Probe

Pass = tuple[Canvas, Probe]


class Backend(Protocol):
    @property
    def max_batch(self) -> int:
        """The most passes worth running at once. `run` takes any number."""

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        """Masks each canvas and runs the model. An output that the model lacks comes back as None."""
