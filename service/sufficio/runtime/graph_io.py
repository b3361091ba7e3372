"""Turns probes into the inputs that steer a bundle's Grad-CAM, and the graph's outputs into outcomes."""

from collections.abc import Mapping, Sequence

import numpy as np

from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Floats, Outcome, Probe
from sufficio.bundle.manifest import Manifest
from sufficio.runtime.backend import FORCING_OFFSET


class GraphIo:
    def __init__(self, manifest: Manifest) -> None:
        graph = self._graph = manifest.graph
        self._offsets = DecisionRule(manifest.threshold).offsets(len(manifest.labels)).astype(np.float32)
        self._map = graph.grad_cam.output if graph.grad_cam else None
        self.outputs = [name for name in (graph.logits, graph.embedding, self._map) if name]

    def wanted(self, probes: Sequence[Probe]) -> list[str]:
        """The outputs that some probe asks for."""
        is_wanted = {self._map: any(p.map for p in probes), self._graph.embedding: any(p.embedding for p in probes)}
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
        """Rows are copied, so that an outcome neither keeps its batch alive nor changes with a reused buffer."""
        logits, maps, embeddings = outputs[self._graph.logits], self._map, self._graph.embedding
        return [
            Outcome(
                logits[row].copy(),
                outputs[maps][row].copy() if maps and probe.map else None,
                outputs[embeddings][row].copy() if embeddings and probe.embedding else None,
            )
            for row, probe in enumerate(probes)
        ]
