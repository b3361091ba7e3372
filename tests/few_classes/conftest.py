import shutil

import pytest

import sufficio
from tests.support.few_classes import PART_LABELS, write_parts
from tests.support.models import colour_model


@pytest.fixture(scope="session")
def inspector(make_bundle):
    """A blank picture is "good" to it."""
    return make_bundle(colour_model(binary=True), "inspector", labels=PART_LABELS)


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("data") / "parts")


@pytest.fixture(scope="session")
def on_rival(inspector, parts, tmp_path_factory):
    folder = shutil.copytree(inspector, tmp_path_factory.mktemp("rival") / "inspector")
    sufficio.calibrate(folder, parts, threads=1)
    return folder


@pytest.fixture
def copy_of(tmp_path):
    return lambda bundle: shutil.copytree(bundle, tmp_path / bundle.name)
