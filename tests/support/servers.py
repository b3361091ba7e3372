"""A real `sufficio serve` process on free loopback ports."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.images import ROOT


@dataclass
class Server:
    address: str
    metrics_url: str
    process: subprocess.Popen
    ports: dict

    def metrics_text(self):
        return fetch(self.metrics_url)[1]

    def samples(self):
        return [s for family in text_string_to_metric_families(self.metrics_text()) for s in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def running_server(
    *arguments, environment=None, stderr=None, launcher=(sys.executable, "-m", "sufficio", "serve"), cwd=None
):
    defaults = {"SUFFICIO_GRPC": "127.0.0.1:0", "SUFFICIO_METRICS": "127.0.0.1:0", "SUFFICIO_LOG": "off"}
    command, variables = [*launcher, *map(str, arguments)], os.environ | defaults | (environment or {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=variables, cwd=cwd) as process:
        try:
            ready = next((line for line in process.stdout if line.startswith("Ready: ")), None)
            assert ready, "the server did not start"
            ports = dict(re.findall(r"(\w+) on ([^\s,]+)", ready))
            yield Server(ports["gRPC"], ports["metrics"], process, ports)
        finally:
            process.terminate()


@contextmanager
def started(command, **options):
    """Another program, stopped on leaving."""
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def fetch(url, data=None, headers=None, **options):
    """A status and a body, never through a proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(**options))
    try:
        with opener.open(urllib.request.Request(url, data, headers or {}), timeout=60) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    """Returns the condition's first true value. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def missing(what):
    """CI installs these, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; .ci/install-tools fetches it")


def program(name):
    places = [ROOT / ".tools/bin", os.environ["PATH"], *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, places))) or missing(name)


def peer(name, environment="peers"):
    """From another program's own environment. MLServer and tritonclient share one, and KServe has its own."""
    path = ROOT / ".tools" / environment / "bin" / name
    return str(path) if path.exists() else missing(f"the peers' {name}")
