"""The inspection model, and its calibration on three cameras."""

import shutil

import pytest

import sufficio
from tests.support.cameras import LABELS, inspection_model, write_cameras


@pytest.fixture(scope="session")
def inspection(make_bundle):
    return make_bundle(inspection_model(), "parts", labels=LABELS)


@pytest.fixture(scope="session")
def camera_images(tmp_path_factory):
    return write_cameras(tmp_path_factory.mktemp("data") / "cameras")


@pytest.fixture(scope="session")
def watched(inspection, camera_images, tmp_path_factory):
    """The inspection model, calibrated on three cameras. Copy it to change it."""
    folder = shutil.copytree(inspection, tmp_path_factory.mktemp("watched") / "parts")
    sufficio.calibrate(folder, camera_images, threads=1)
    return folder
