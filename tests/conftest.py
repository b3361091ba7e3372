import os
import shutil
import sys
from dataclasses import dataclass

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Each worker has one core, and idle OpenMP and BLAS threads spin on the other's.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import onnx
import pytest
from hypothesis import settings

from sufficio import Auditor, calibrate
from sufficio.__main__ import main
from sufficio_client import Client
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions
from tests.support.models import LABELS, colour_model
from tests.support.postgres import running_postgres
from tests.support.servers import running_server
from tests.support.traffic import write_dataset

pytest_plugins = ["tests.support.browser", "tests.support.camera_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

EXTERNAL_FIXTURES = {"resnet18", "slow_resnet18", "postgres", "browser"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if EXTERNAL_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.external)


@pytest.fixture(scope="session")
def make_bundle(tmp_path_factory):
    def make(model, name="model", **options):
        folder = tmp_path_factory.mktemp("bundle")
        onnx.save(model, folder / "source.onnx")
        export(str(folder / "source.onnx"), folder / name, ExportOptions(**options))
        return folder / name

    return make


@pytest.fixture(scope="session")
def colours(make_bundle):
    return make_bundle(colour_model(), "colours", labels=LABELS)


@pytest.fixture(scope="session")
def black_box(make_bundle):
    return make_bundle(colour_model(), "black-box", labels=LABELS, black_box=True)


@pytest.fixture(scope="session")
def auditor(colours):
    return Auditor.load(colours, threads=1)


@pytest.fixture(scope="session")
def resnet18(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "resnet18"
    export("timm:resnet18.a1_in1k", folder, ExportOptions())
    return folder


@pytest.fixture(scope="session")
def slow_resnet18(tmp_path_factory):
    """With no proxy, for tests in which a search must outlast something."""
    folder = tmp_path_factory.mktemp("bundle") / "resnet18"
    export("timm:resnet18.a1_in1k", folder, ExportOptions(proxy=False))
    return folder


@pytest.fixture(scope="session")
def server(colours, black_box):
    with running_server(colours, black_box) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.address) as connected:
        yield connected


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the `sufficio` command in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sufficio", *map(str, arguments)])
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        out, err = capsys.readouterr()
        return Run(1, out, err + code) if isinstance(code, str) else Run(code, out, err)

    return run


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, auditor):
    return write_dataset(tmp_path_factory.mktemp("data") / "normal", 300, auditor)


@pytest.fixture(scope="session")
def calibrated(tmp_path_factory, colours, dataset):
    folder = shutil.copytree(colours, tmp_path_factory.mktemp("calibrated") / "colours")
    calibrate(folder, dataset, threads=1)
    return folder


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.external)])
def log(request, tmp_path):
    """The location of a new, empty audit log."""
    return str(tmp_path / "log.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
