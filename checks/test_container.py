"""The Dockerfile, built, and used as its non-root user."""

import json
import subprocess

import pytest

from checks.buildah import BASE
from sufficio_client import Client
from tests.support.images import ROOT
from tests.support.servers import fetch, free_port, peer, started, wait_until

IMAGE = "localhost/sufficio:cpu"


@pytest.fixture(scope="module")
def container(buildah):
    buildah("build", "--pull-never", f"--build-arg=BASE={BASE}", f"--tag={IMAGE}", ROOT)
    return buildah("from", "--pull-never", IMAGE)


def serving(buildah, container, arguments, variables=None, volumes=None):
    """The image's entry point, with each address that it listens on moved to loopback."""
    image = buildah.configuration(IMAGE)
    addresses = {each.partition("=")[0]: "127.0.0.1:0" for each in image["Env"] if "=0.0.0.0:" in each}
    return buildah.serving(container, [*image["Entrypoint"], *arguments], addresses | (variables or {}), volumes)


def test_it_runs_as_a_user_who_cannot_change_the_installation(buildah, container):
    assert buildah("run", container, "id").startswith("uid=10001(sufficio) gid=10001(sufficio)")
    assert buildah("run", container, "find", "/opt/sufficio", "-writable") == ""


def test_every_port_that_it_listens_on_is_exposed(buildah, container):
    image = buildah.configuration(IMAGE)
    assert {f"{each.rpartition(':')[2]}/tcp" for each in image["Env"] if "=0.0.0.0:" in each} == {
        *image["ExposedPorts"]
    }


def test_the_command_audits_a_photo(buildah, container, inputs, expected):
    command = ["sufficio", "audit", "/inputs/models/resnet18", "/inputs/cat.jpg", "--json"]
    audit = json.loads(buildah("run", f"--volume={inputs}:/inputs:ro", container, *command))
    assert audit["prediction"]["label"] == expected.prediction.label
    assert audit["mps"]["area"] == pytest.approx(expected.mps.area, rel=0.2)


def test_the_default_command_serves_grpc_and_http_if_asked_and_keeps_a_log(buildah, container, inputs, expected):
    photo = (inputs / "cat.jpg").read_bytes()
    command, variables = buildah.configuration(IMAGE)["Cmd"], {"SUFFICIO_HTTP": "127.0.0.1:0"}
    with serving(buildah, container, command, variables, {"/models": inputs / "models"}) as server:
        with Client(server.address) as client:
            over_grpc = client.audit(photo)
        status, body = fetch(f"http://{server.ports['HTTP']}/v1/audit", photo)
        assert (status, over_grpc.prediction.label) == (200, expected.prediction.label)
        assert json.loads(body)["mps"]["area"] == over_grpc.mps.area == pytest.approx(expected.mps.area, rel=0.2)
        wait_until(lambda: server.metric("sufficio_log_written_total") == 2)


def test_it_serves_from_s3_and_has_the_library_for_gs(buildah, container, inputs, expected):
    buildah("run", container, "python3", "-c", "import gcsfs")
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    with started([peer("moto_server"), "--host=127.0.0.1", f"--port={port}"]):
        wait_until(lambda: fetch(endpoint))
        variables = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
        upload = "import s3fs; s3 = s3fs.S3FileSystem(); s3.mkdir('bucket'); s3.put('/models', 'bucket/models', True)"
        launcher = buildah.launcher(container, variables, {"/models": inputs / "models"})
        subprocess.run([*launcher, "python3", "-c", upload], check=True)
        with (
            serving(buildah, container, ["serve", "s3://bucket/models"], variables) as server,
            Client(server.address) as client,
        ):
            assert client.audit(inputs / "cat.jpg").prediction.label == expected.prediction.label
