"""Runs a bundle's model, and its proxy, with ONNX Runtime on the CPU."""

from collections.abc import Sequence
from pathlib import Path

from sufficio.audit.probes import Outcome, Probe
from sufficio.bundle.manifest import Manifest
from sufficio.bundle.reading import PROXY_FILE, Bundle
from sufficio.errors import ModelError, first_line
from sufficio.runtime.backend import Backend, GraphIo, Pass, blank_pass, masked_batch
from sufficio.runtime.sessions import open_session

DEFAULT_MAX_BATCH = 4


class OnnxBackend:
    """A batch that wants only logits runs on `logits_graph`, if there is one."""

    def __init__(
        self,
        model_file: Path,
        manifest: Manifest,
        threads: int,
        max_batch: int = DEFAULT_MAX_BATCH,
        early_layers: bytes = b"",
        logits_graph: bytes = b"",
    ) -> None:
        self._session = open_session(model_file, threads, appended=early_layers)
        self._graph, self._preprocessing = manifest.graph, manifest.preprocessing
        self._io = GraphIo(manifest, has_early_layers=bool(early_layers))
        self.max_batch = self._graph.fixed_batch or max_batch
        self._logits_session = open_session(logits_graph, threads) if logits_graph else None

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        starts = range(0, len(passes), self.max_batch)
        return [out for start in starts for out in self._run_batch(passes[start : start + self.max_batch])]

    def warm_up(self) -> None:
        for size in range(self._graph.fixed_batch or 1, self.max_batch + 1):
            maskable, probe = blank_pass(self._preprocessing)
            self.run([(maskable, probe)] * size)
            if self._logits_session:
                self.run([(maskable, Probe())] * size)

    def _run_batch(self, passes: Sequence[Pass]) -> list[Outcome]:
        probes, rows, names = [probe for _, probe in passes], self._graph.fixed_batch or len(passes), self._io.outputs
        session, feeds = self._session, {self._graph.input: masked_batch(passes, rows)}
        if self._logits_session and not any(probe.map or probe.embedding for probe in probes):
            session, names = self._logits_session, [self._graph.logits]
        else:
            feeds |= self._io.steering(probes, rows)
        try:
            outputs = dict(zip(names, session.run(names, feeds), strict=True))
        except Exception as error:
            raise ModelError(f"the model failed to run: {first_line(error)}") from error
        return self._io.outcomes(probes, outputs)


class ProxiedBackend:
    """Answers a search's tentative probes from the bundle's proxy, and all others from the served model."""

    def __init__(self, served: Backend, bundle: Bundle, threads: int) -> None:
        self._served, self.max_batch = served, served.max_batch
        file = bundle.folder / PROXY_FILE
        # One pass at a time: its window, or its quantisation's range, would depend on batch-mates.
        self._proxy = OnnxBackend(file, bundle.manifest, threads, max_batch=1)
        try:
            self._proxy.warm_up()
        except ModelError as error:
            raise ModelError(f"{file} does not match its bundle: {error}.") from error

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        proxied = iter(self._proxy.run([(maskable, probe) for maskable, probe in passes if probe.proxy]))
        served = iter(self._served.run([(maskable, probe) for maskable, probe in passes if not probe.proxy]))
        return [next(proxied if probe.proxy else served) for _, probe in passes]

    def warm_up(self) -> None:
        self._served.warm_up()
