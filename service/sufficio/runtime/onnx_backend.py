"""The Backend on ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sufficio.audit.decision import DecisionRule
from sufficio.audit.probes import Floats, Outcome
from sufficio.bundle.manifest import Manifest
from sufficio.errors import ModelError, first_line
from sufficio.runtime.backend import FORCING_OFFSET, Pass, blank_pass, masked_batch
from sufficio.runtime.sessions import Device, open_session

DEFAULT_MAX_BATCH = 4


class OnnxBackend:
    def __init__(
        self,
        model_file: Path,
        manifest: Manifest,
        threads: int,
        max_batch: int = DEFAULT_MAX_BATCH,
        device: Device = Device.CPU,
    ) -> None:
        self._session = open_session(model_file, threads, device=device)
        self._graph, self._preprocessing = manifest.graph, manifest.preprocessing
        self._offsets = DecisionRule(manifest.threshold).offsets(len(manifest.labels)).astype(np.float32)
        self.max_batch = self._graph.fixed_batch or max_batch

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        starts = range(0, len(passes), self.max_batch)
        return [out for start in starts for out in self._run_batch(passes[start : start + self.max_batch])]

    def warm_up(self) -> None:
        for size in range(self._graph.fixed_batch or 1, self.max_batch + 1):
            self.run([blank_pass(self._preprocessing)] * size)

    def _run_batch(self, passes: Sequence[Pass]) -> list[Outcome]:
        graph, grad_cam = self._graph, self._graph.grad_cam
        rows = graph.fixed_batch or len(passes)
        feeds = {graph.input: masked_batch(passes, rows)}
        if grad_cam:
            feeds[grad_cam.offsets_input], feeds[grad_cam.contrast_input] = self._steering(passes, rows)
        names = [name for name in (graph.logits, graph.embedding, grad_cam and grad_cam.output) if name]
        try:
            outputs = dict(zip(names, self._session.run(names, feeds), strict=True))
        except Exception as error:
            raise ModelError(f"the model failed to run: {first_line(error)}") from error
        return [
            Outcome(
                logits=outputs[graph.logits][row].copy(),
                map=outputs[grad_cam.output][row].copy() if grad_cam and probe.map else None,
                embedding=outputs[graph.embedding][row].copy() if graph.embedding and probe.embedding else None,
            )
            for row, (_, probe) in enumerate(passes)
        ]

    def _steering(self, passes: Sequence[Pass], rows: int) -> tuple[Floats, Floats]:
        offsets = np.tile(self._offsets, (rows, 1))
        contrast = np.zeros((rows, 1), np.float32)
        for row, (_, probe) in enumerate(passes):
            if probe.map:
                contrast[row] = probe.map.contrast
                if probe.map.target is not None:
                    offsets[row, probe.map.target] = FORCING_OFFSET
        return offsets, contrast
