"""The metrics of a server's worker processes."""

from collections.abc import Callable

from sufficio.monitor.metrics.sets import MetricSet


class WorkerMetrics(MetricSet):
    """With the defaults, they are those of a server that is its own one worker."""

    def __init__(self, up: Callable[[], int] = lambda: 1, resident_bytes: Callable[[], int] = lambda: 0) -> None:
        super().__init__()
        self.gauge("workers_up", "Workers that hold every model and take requests.").set_function(up)
        self.restarts = self.counter("worker_restarts", "Worker processes that died or could not start.")
        self.cpu_seconds = self.counter("worker_cpu_seconds", "CPU time of the worker processes.")
        memory = self.gauge("worker_resident_memory_bytes", "Memory of the worker processes that are up.")
        memory.set_function(resident_bytes)
