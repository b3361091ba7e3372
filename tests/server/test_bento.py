"""The model store, `bentoml build`, and the built Bento served and called with BentoML's own client."""

import os
import subprocess
import sys

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "True")

import bentoml
import pytest
from bentoml.exceptions import BentoMLException

from sufficio.bundle.versions import ServedName, Versions
from sufficio_client import Client
from tests.support.logs import rows_of
from tests.support.servers import fetch, free_port, running_server, wait_until
from tests.support.traffic import scene


def test_a_built_bento_serves_http_and_grpc_from_one_engine(calibrated, tmp_path):
    variables = {
        "BENTOML_HOME": str(tmp_path / "home"),
        "SUFFICIO_LOG": str(tmp_path / "log.db"),
        "SUFFICIO_TOKEN": "sesame",
    }
    project, port, name = tmp_path / "project", free_port(), ServedName(tmp_path / "washers")
    name.write(Versions(format_version=1, live=str(calibrated)))
    for arguments in (["sufficio", "bento", name.path, "-o", project], ["bentoml", "build", project]):
        subprocess.run([sys.executable, "-m", *arguments], env=os.environ | variables, check=True)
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
