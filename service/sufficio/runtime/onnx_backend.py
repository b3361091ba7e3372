"""The Backend on ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

from sufficio.audit.probes import Outcome
from sufficio.bundle.manifest import Manifest
from sufficio.errors import ModelError, first_line
from sufficio.runtime.backend import Pass, blank_pass, masked_batch
from sufficio.runtime.graph_io import GraphIo
from sufficio.runtime.sessions import open_session

DEFAULT_MAX_BATCH = 4


class OnnxBackend:
    def __init__(self, model_file: Path, manifest: Manifest, threads: int, max_batch: int = DEFAULT_MAX_BATCH) -> None:
        self._session = open_session(model_file, threads)
        self._graph, self._preprocessing = manifest.graph, manifest.preprocessing
        self._io = GraphIo(manifest)
        self.max_batch = self._graph.fixed_batch or max_batch

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        starts = range(0, len(passes), self.max_batch)
        return [out for start in starts for out in self._run_batch(passes[start : start + self.max_batch])]

    def warm_up(self) -> None:
        for size in range(self._graph.fixed_batch or 1, self.max_batch + 1):
            self.run([blank_pass(self._preprocessing)] * size)

    def _run_batch(self, passes: Sequence[Pass]) -> list[Outcome]:
        probes, rows, names = [probe for _, probe in passes], self._graph.fixed_batch or len(passes), self._io.outputs
        feeds = {self._graph.input: masked_batch(passes, rows), **self._io.steering(probes, rows)}
        try:
            outputs = dict(zip(names, self._session.run(names, feeds), strict=True))
        except Exception as error:
            raise ModelError(f"the model failed to run: {first_line(error)}") from error
        return self._io.outcomes(probes, outputs)
