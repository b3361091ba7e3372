"""The model store, `bentoml build`, and the built Bento served and called with BentoML's own client."""

import os
import subprocess
import sys
import zipfile

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

import bentoml
import pytest
from bentoml.exceptions import BentoMLException

from sufficio.bundle.versions import ServedName, Versions
from sufficio_client import Client
from tests.support.logs import rows_of
from tests.support.servers import fetch, free_port, running_server, wait_until
from tests.support.traffic import scene


def write_wheel(file, project="sufficio", version="1.2+ours"):
    with zipfile.ZipFile(file, "w") as archive:
        about = f"{project}-{version}.dist-info"
        extras = "Provides-Extra: cpu\nProvides-Extra: postgres\n"
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{extras}")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
    return file


def assert_the_container_would_install_the_wheel(bento):
    """BentoML's own install step, less its index. `make bento-check` builds the container."""
    steps = (bento / "env/docker/Dockerfile").read_text()
    assert 0 < steps.find("./src/wheels") < steps.find("pip install -r")
    wanted = [line for line in (bento / "env/python/requirements.txt").read_text().splitlines() if "sufficio" in line]
    assert "sufficio[cpu,postgres]==1.2+ours" in wanted
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "--no-index",
        "--no-cache",
        "--python",
        sys.executable,
        "-",
    ]
    resolved = subprocess.check_output(command, input="\n".join(wanted), text=True, cwd=bento / "src")
    assert "wheels/sufficio-1.2+ours-py3-none-any.whl" in resolved


def test_a_wrong_wheel_is_refused_before_anything_is_written(cli, colours, tmp_path):
    (tmp_path / "sufficio.tar.gz").write_text("text")
    write_wheel(tmp_path / "other.whl", project="other")
    for name, reason in (
        ("absent.whl", "No such file"),
        ("sufficio.tar.gz", "not a wheel;"),
        ("other.whl", "of Sufficio"),
    ):
        assert reason in cli("bento", colours, "--wheel", tmp_path / name, "-o", tmp_path / "project").err
    assert not (tmp_path / "project").exists()


def test_a_built_bento_serves_http_and_grpc_from_one_engine(calibrated, tmp_path):
    variables = {
        "BENTOML_HOME": str(tmp_path / "home"),
        "SUFFICIO_LOG": str(tmp_path / "log.db"),
        "SUFFICIO_TOKEN": "sesame",
    }
    project, port, name = tmp_path / "project", free_port(), ServedName(tmp_path / "washers")
    name.write(Versions(format_version=1, live=str(calibrated)))
    wheel = write_wheel(tmp_path / "sufficio (1).whl")
    for arguments in (["sufficio", "bento", name.path, "--wheel", wheel, "-o", project], ["bentoml", "build", project]):
        subprocess.run([sys.executable, "-m", *arguments], env=os.environ | variables, check=True)
    assert_the_container_would_install_the_wheel(next(tmp_path.glob("home/bentos/sufficio/*/")))
    (project / "service.py").unlink()
    (tmp_path / "photo.png").write_bytes(scene(1)[0])
    (tmp_path / "junk.png").write_bytes(b"junk")
    arguments, url = ("sufficio:latest", "--host", "127.0.0.1", "--port", port), f"http://127.0.0.1:{port}"
    with running_server(
        *arguments, launcher=(sys.executable, "-m", "bentoml", "serve"), environment=variables
    ) as server:
        wait_until(lambda: fetch(f"{url}/readyz")[0] == 200)
        with bentoml.SyncHTTPClient(url, token="sesame") as http, Client(server.address, token="sesame") as client:
            over_http, over_grpc = http.audit(image=tmp_path / "photo.png", source="web"), client.audit(scene(1)[0])
            assert (over_http["mps"]["area"], over_http["error_risk"]) == (over_grpc.mps.area, over_grpc.error_risk)
            assert http.list_models()[0]["name"] == "washers"
            http.feedback(request_id=over_http["request_id"], label="red")
            with pytest.raises(BentoMLException, match="not an image file") as refusal:
                http.audit(image=tmp_path / "junk.png")
            assert refusal.value.error_code == 400
        with bentoml.SyncHTTPClient(url) as stranger, pytest.raises(BentoMLException) as refusal:
            stranger.list_models()
        assert refusal.value.error_code == 401
        assert server.metric("sufficio_requests_total", code="OK") == 2
    assert [row.source for row in rows_of(tmp_path / "log.db")] == ["web", ""]
