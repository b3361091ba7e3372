import shutil

import pytest
from PIL import Image
from skimage import data

import sufficio
from checks.buildah import Buildah


@pytest.fixture(scope="session")
def buildah(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    try:
        yield Buildah(folder)
    finally:
        # Gigabytes, which pytest would keep for three runs.
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A folder that anyone may read, with `cat.jpg` and ResNet-18's bundle in `models/resnet18`."""
    folder = tmp_path_factory.mktemp("inputs")
    folder.chmod(0o755)
    Image.fromarray(data.chelsea()).save(folder / "cat.jpg", quality=95)
    sufficio.export("timm:resnet18.a1_in1k", output=folder / "models/resnet18")
    return folder


@pytest.fixture(scope="session")
def expected(inputs):
    """The cat's audit in this checkout."""
    audit = sufficio.Auditor.load(inputs / "models/resnet18").audit(inputs / "cat.jpg")
    assert "cat" in audit.prediction.label
    return audit
