"""Real stores on loopback: moto's S3, an emulator of Google Cloud Storage, and an HTTPS server."""

import os
import shutil
import subprocess
import sys
import uuid
from importlib.util import find_spec

import pytest

from tests.stores.loopback import Bucket, running_site
from tests.support.images import ROOT, encode, patch_image
from tests.support.servers import fetch, free_port, missing, peer, started, wait_until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and an environment in which no driver can find a real cloud or real credentials."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    nowhere = f"http://127.0.0.1:{free_port()}"
    variables = {
        "XDG_CACHE_HOME": tmp_path / "cache",
        "AWS_ENDPOINT_URL": nowhere,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": nowhere,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path / "cache/sufficio/stores"


@pytest.fixture(scope="session")
def moto():
    # See the `dev` extra for why it is apart. It goes last, so that it only adds to the environment.
    if not find_spec("s3fs"):
        sys.path.append(str(ROOT / ".tools/s3fs"))
    if not find_spec("s3fs"):
        missing("s3fs")
    port = free_port()
    with started([peer("moto_server"), "--host", "127.0.0.1", "--port", port], **QUIET):
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/moto-api/"))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    port = free_port()
    command = [peer("gcp-storage-emulator"), "start", "--host", "127.0.0.1", "--port", port, "--in-memory"]
    with started(command, cwd=tmp_path_factory.mktemp("gcs"), **QUIET):
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/"))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def s3(moto, monkeypatch):
    from s3fs import S3FileSystem

    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    filesystem = S3FileSystem(endpoint_url=moto, skip_instance_cache=True, use_listings_cache=False)
    filesystem.mkdir(name := uuid.uuid4().hex)
    return Bucket(f"s3://{name}", filesystem)


@pytest.fixture
def gs(gcs_emulator, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_emulator)
    from gcsfs.core import GCSFileSystem

    options = {"skip_instance_cache": True, "use_listings_cache": False}
    filesystem = GCSFileSystem("test", token="anon", endpoint_url=gcs_emulator, **options)
    filesystem.mkdir(name := uuid.uuid4().hex)
    return Bucket(f"gs://{name}", filesystem)


@pytest.fixture
def https(tmp_path, monkeypatch):
    with running_site(tmp_path) as site:
        monkeypatch.setenv("SSL_CERT_FILE", str(site.authority))
        yield site


@pytest.fixture(params=["https", *(pytest.param(kind, marks=pytest.mark.external) for kind in ("s3", "gs"))])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photo.png").write_bytes(encode(patch_image()))
    return tmp_path / "photo.png"


@pytest.fixture
def bundle(calibrated, tmp_path):
    """A calibrated bundle that a test may spoil."""
    return shutil.copytree(calibrated, tmp_path / "local/colours")
