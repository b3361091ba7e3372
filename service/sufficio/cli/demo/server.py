"""Runs a real server for the demo, and reads its metrics as Prometheus would."""

import os
import re
import subprocess
import sys
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from sufficio.engine.settings import LOG_OFF
from sufficio.errors import SetupError
from sufficio.progress import say

_PREFIX = "sufficio_source_"
# Every request is watched, searched or not, and a search costs many predictions.
_SEARCHED_SHARE = 0.2


@dataclass
class SourceMetrics:
    """`gauges` has the other `sufficio_source_NAME` values, by NAME."""

    alarms: list[str] = field(default_factory=list)
    cause: str | None = None
    gauges: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    address: str
    metrics_url: str

    def sources(self) -> dict[str, SourceMetrics]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.metrics_url, timeout=30) as page:
            text = "".join(line for line in map(bytes.decode, page) if line.startswith(_PREFIX))
        sources: dict[str, SourceMetrics] = defaultdict(SourceMetrics)
        for sample in (each for family in text_string_to_metric_families(text) for each in family.samples):
            source, name = sources[sample.labels["source"]], sample.name.removeprefix(_PREFIX)
            if name == "alarm":
                source.alarms += [sample.labels["signal"]] if sample.value else []
            elif name == "cause":
                source.cause = sample.labels["cause"]
            else:
                source.gauges[name] = sample.value
        return sources


@contextmanager
def running_server(bundle: Path, log: Path | None) -> Iterator[Server]:
    """Runs `sufficio serve` on free loopback ports."""
    command = [sys.executable, "-m", "sufficio", "serve", str(bundle.absolute())]
    command += ["--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--log-level", "error", "--log-format", "text"]
    command += ["--log", str(log.absolute()), "--log-images", "sample"] if log else ["--log", LOG_OFF]
    command += ["--sample-rate", str(_SEARCHED_SHARE), "--max-search-wait", "600"]
    # The user's own server settings must not reach this one.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SUFFICIO_")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            ready = process.stdout.readline() if process.stdout else ""
            addresses = re.search(r"gRPC on (\S+), metrics on (\S+)", ready)
            if addresses is None:
                raise SetupError("the server did not start; its own message is above")
            say(ready.strip())
            yield Server(addresses[1], addresses[2])
        finally:
            process.terminate()
