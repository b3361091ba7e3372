"""The `Backend` protocol, which is all that an audit needs of a model, and what its implementations share."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from sufficio.audit.probes import Floats, MapRequest, MaskableImage, Outcome, Probe
from sufficio.bundle.manifest import Manifest, Preprocessing

Pass = tuple[MaskableImage, Probe]

# Lifts a class above any real logit, so that the graph maps it.
FORCING_OFFSET = 1e9
EARLY_LAYERS_OUTPUT = "sufficio/early_layers"


class Backend(Protocol):
    @property
    def max_batch(self) -> int:
        """The most passes worth running at once. `run` takes any number."""

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        """Masks each image and runs the model. An output that the model lacks comes back as None."""

    def warm_up(self) -> None:
        """Runs every shape that needs setting up, so that no request waits for it."""


def blank_pass(preprocessing: Preprocessing) -> Pass:
    blank = np.zeros((preprocessing.channels, *preprocessing.size), np.float32)
    return MaskableImage(blank, blank), Probe(map=MapRequest())


def masked_batch(passes: Sequence[Pass], rows: int) -> Floats:
    """Stacks the passes' masked images. Rows beyond the passes, which a fixed batch size may need, are zeros."""
    batch = np.empty((rows, *passes[0][0].image.shape), np.float32)
    batch[len(passes) :] = 0
    for row, (maskable, probe) in zip(batch, passes, strict=False):
        maskable.paint(probe.keep, row)
    return batch


class GraphIo:
    """Turns probes into the inputs that steer a bundle's Grad-CAM, and the graph's outputs into outcomes."""

    def __init__(self, manifest: Manifest, *, has_early_layers: bool = False) -> None:
        graph = self._graph = manifest.graph
        self._offsets = manifest.rule.offsets(len(manifest.labels)).astype(np.float32)
        self._map = graph.grad_cam.output if graph.grad_cam else None
        self._early = EARLY_LAYERS_OUTPUT if has_early_layers else None
        self.outputs = [name for name in (graph.logits, graph.embedding, self._map, self._early) if name]

    def wanted(self, probes: Sequence[Probe]) -> list[str]:
        """The outputs that some probe asks for."""
        is_wanted = dict.fromkeys((self._graph.embedding, self._early), any(probe.embedding for probe in probes))
        is_wanted[self._map] = any(probe.map for probe in probes)
        return [name for name in self.outputs if is_wanted.get(name, True)]

    def steering(self, probes: Sequence[Probe], rows: int) -> dict[str, Floats]:
        if not (grad_cam := self._graph.grad_cam):
            return {}
        offsets, contrast = np.tile(self._offsets, (rows, 1)), np.zeros((rows, 1), np.float32)
        for row, probe in enumerate(probes):
            if probe.map:
                contrast[row] = probe.map.contrast
                if probe.map.target is not None:
                    offsets[row, probe.map.target] = FORCING_OFFSET
        return {grad_cam.offsets_input: offsets, grad_cam.contrast_input: contrast}

    def outcomes(self, probes: Sequence[Probe], outputs: Mapping[str, Floats]) -> list[Outcome]:
        """Splits outputs by probe. Rows are copied, so none keeps its batch alive or changes with a reused buffer."""
        logits, maps, embeddings = outputs[self._graph.logits], self._map, self._graph.embedding
        return [
            Outcome(
                logits[row].copy(),
                outputs[maps][row].copy() if maps and probe.map else None,
                outputs[embeddings][row].copy() if embeddings and probe.embedding else None,
                outputs[self._early][row].copy() if self._early and probe.embedding else None,
            )
            for row, probe in enumerate(probes)
        ]
