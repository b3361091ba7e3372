"""Answers a search's tentative probes from the bundle's proxy, and all others from the served model."""

from collections.abc import Sequence

from sufficio.audit.probes import Outcome
from sufficio.bundle.reading import PROXY_FILE, Bundle
from sufficio.errors import ModelError
from sufficio.runtime.backend import Backend, Pass
from sufficio.runtime.onnx_backend import OnnxBackend


class ProxiedBackend:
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
