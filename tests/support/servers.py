"""A real `sufficio serve` process on free loopback ports."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from prometheus_client.parser import text_string_to_metric_families


@dataclass
class Server:
    address: str
    metrics_url: str
    process: subprocess.Popen

    def metrics_text(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.metrics_url) as page:
            return page.read().decode()

    def samples(self):
        return [s for family in text_string_to_metric_families(self.metrics_text()) for s in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def running_server(*arguments, environment=None):
    ports = {"SUFFICIO_GRPC": "127.0.0.1:0", "SUFFICIO_METRICS": "127.0.0.1:0"}
    command = [sys.executable, "-m", "sufficio", "serve", *map(str, arguments)]
    variables = os.environ | ports | (environment or {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            ready = re.fullmatch(r"Ready: gRPC on (\S+), metrics on (\S+)\n", process.stdout.readline())
            assert ready, "the server did not start"
            yield Server(ready[1], ready[2], process)
        finally:
            process.terminate()


def program(name):
    """CI installs these, so there a missing one is a failure."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
