"""`sufficio bento --wheel`, then BentoML's own container, used as its non-root user."""

import os
import subprocess
import sys

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

import bentoml
import pytest

from checks.buildah import BASE
from sufficio_client import Client
from tests.support.images import ROOT
from tests.support.servers import fetch, free_port, wait_until

IMAGE = "localhost/sufficio-bento"


def test_the_bentos_container_audits_a_photo(buildah, inputs, expected, tmp_path):
    def run(*arguments):
        variables = os.environ | buildah.variables | {"BENTOML_HOME": str(tmp_path / "home")}
        subprocess.run([sys.executable, "-m", *arguments], env=variables, cwd=tmp_path, check=True)

    run("pip", "wheel", "--quiet", "--no-deps", ROOT)
    run("sufficio", "bento", inputs / "models/resnet18", "--wheel", next(tmp_path.glob("*.whl")), "-o", "project")
    (tmp_path / "project/bentofile.yaml").write_text(f"service: service:Sufficio\ndocker: {{base_image: {BASE}}}\n")
    run("bentoml", "build", "project")
    run("bentoml", "containerize", "sufficio:latest", "--backend=buildah", f"--image-tag={IMAGE}")

    container, port = buildah("from", "--pull-never", IMAGE), free_port()
    assert buildah("run", container, "id", "--user", "--name") == "bentoml"
    command = [*buildah.configuration(IMAGE)["Entrypoint"], "serve", "--host=127.0.0.1", f"--port={port}"]
    addresses = dict.fromkeys(("SUFFICIO_GRPC", "SUFFICIO_METRICS"), "127.0.0.1:0")
    with buildah.serving(container, command, addresses) as server:
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/readyz")[0] == 200)
        with bentoml.SyncHTTPClient(f"http://127.0.0.1:{port}") as http, Client(server.address) as client:
            over_http, over_grpc = http.audit(image=inputs / "cat.jpg"), client.audit(inputs / "cat.jpg")
        assert over_http["prediction"]["label"] == expected.prediction.label
        assert over_http["mps"]["area"] == over_grpc.mps.area == pytest.approx(expected.mps.area, rel=0.2)
        wait_until(lambda: server.metric("sufficio_log_written_total") == 2)
