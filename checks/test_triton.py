"""Bundles for models that stay on NVIDIA's real Triton."""

import numpy as np
import onnx
import pytest

from checks.triton import add_model, running_triton
from sufficio import Auditor, export
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError, SufficioError
from sufficio_client import Client
from tests.support.certificates import Authority
from tests.support.images import patch_image
from tests.support.models import LABELS, colour_model
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def triton(tmp_path_factory, inputs):
    folder = tmp_path_factory.mktemp("repository")
    add_model(folder, "plain", colour_model(), [3, 48, 48])
    add_model(folder, "keras", colour_model(layout="nhwc", dtype=np.uint8, tail="Softmax"), [48, 48, 3], "UINT8")
    add_model(folder, "unbatched", colour_model(batch=1), [1, 3, 48, 48], max_batch=0)
    for limit in (1, 2, 3):
        add_model(folder, f"at-most-{limit}", colour_model(), [3, 48, 48], max_batch=limit)
    # Four of these are over the 4 MiB that gRPC takes by default.
    add_model(folder, "large", colour_model(size=(384, 384)), [3, 384, 384])
    add_model(folder, "resnet18", onnx.load(inputs / "models/resnet18/model.onnx"), [3, 224, 224], classes=1000)
    with running_triton(folder) as address:
        yield address


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A repository, the flags for TLS, and the variables of a client that Triton trusts."""
    folder = tmp_path_factory.mktemp("guarded")
    add_model(folder / "models", "plain", colour_model(), [3, 48, 48])
    authority = Authority(folder, "authority")
    server, client = (authority.issue(folder / f"{side}.crt", folder / f"{side}.key") for side in ("server", "client"))
    flags = [f"--grpc-server-cert={server['cert_file']}", f"--grpc-server-key={server['key_file']}"]
    variables = {f"SUFFICIO_REMOTE_{name.upper()}": str(file) for name, file in client.items()}
    variables["SUFFICIO_REMOTE_CA_FILE"] = str(authority.file)
    return folder / "models", ["--grpc-use-ssl=true", f"--grpc-root-cert={authority.file}", *flags], variables


def assert_finds_the_patch(url, folder):
    export(url, folder, labels=LABELS)
    audit = Auditor.load(folder).audit(patch_image(), budget=40)
    assert (audit.prediction.label, 0 < audit.mps.area < 0.2) == ("red", True)


@pytest.mark.parametrize("model", ["plain", "plain/1", "keras", "unbatched", "large"])
def test_each_form_of_model_is_audited(triton, model, tmp_path):
    assert_finds_the_patch(f"oip://{triton}/{model}", tmp_path / "remote")


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_batches_stay_within_the_models_limit(triton, limit, tmp_path):
    assert_finds_the_patch(f"oip://{triton}/at-most-{limit}", tmp_path / "remote")
    assert open_bundle(tmp_path / "remote").manifest.remote.connection.max_batch <= limit


def test_resnet18_gives_the_local_prediction_for_a_photo(triton, inputs, expected, tmp_path):
    local = open_bundle(inputs / "models/resnet18").manifest.preprocessing
    steps = {name: getattr(local, name) for name in ("interpolation", "mean", "std")}
    export(f"oip://{triton}/resnet18", tmp_path / "remote", resize=local.resize.size[0], **steps)
    with running_server(tmp_path / "remote") as server, Client(server.address) as client:
        audit = client.audit(inputs / "cat.jpg")
    assert audit.prediction.index == expected.prediction.index
    assert audit.prediction.probability == pytest.approx(expected.prediction.probability, abs=1e-3)
    assert 0 < audit.mps.area < 0.5


def test_an_unknown_model_is_not_taken_for_an_outage(triton, tmp_path):
    with pytest.raises(ExportError, match="Check the model's name"):
        export(f"oip://{triton}/absent", tmp_path / "remote")


def test_tls_with_a_bearer_token(guarded, monkeypatch, tmp_path):
    repository, flags, variables = guarded
    flags = [*flags, "--grpc-header-forward-pattern=authorization"]
    with running_triton(repository, *flags, variables={"BEARER_TOKEN": "sesame"}) as address:
        with pytest.raises(SufficioError, match=r"(?i)certificate"):
            export(f"oips://{address}/plain?retries=0", tmp_path / "remote")
        monkeypatch.setenv("SUFFICIO_REMOTE_CA_FILE", variables["SUFFICIO_REMOTE_CA_FILE"])
        with pytest.raises(SufficioError, match="wrong token"):
            export(f"oips://{address}/plain", tmp_path / "remote")
        monkeypatch.setenv("SUFFICIO_REMOTE_TOKEN", "sesame")
        assert_finds_the_patch(f"oips://{address}/plain", tmp_path / "remote")


def test_mutual_tls(guarded, monkeypatch, tmp_path):
    repository, flags, variables = guarded
    with running_triton(repository, *flags, "--grpc-use-ssl-mutual=true") as address:
        monkeypatch.setenv("SUFFICIO_REMOTE_CA_FILE", variables["SUFFICIO_REMOTE_CA_FILE"])
        with pytest.raises(SufficioError):
            export(f"oips://{address}/plain?retries=0", tmp_path / "remote")
        for name, file in variables.items():
            monkeypatch.setenv(name, file)
        assert_finds_the_patch(f"oips://{address}/plain", tmp_path / "remote")


def test_tls_with_tritons_own_token(guarded, monkeypatch, tmp_path):
    repository, flags, variables = guarded
    monkeypatch.setenv("SUFFICIO_REMOTE_CA_FILE", variables["SUFFICIO_REMOTE_CA_FILE"])
    monkeypatch.setenv("SUFFICIO_REMOTE_TOKEN", "sesame")
    with running_triton(repository, *flags, "--grpc-restricted-protocol=inference,metadata:key=sesame") as address:
        with pytest.raises(SufficioError, match="SUFFICIO_REMOTE_TOKEN_HEADER=triton-grpc-protocol-key"):
            export(f"oips://{address}/plain", tmp_path / "remote")
        monkeypatch.setenv("SUFFICIO_REMOTE_TOKEN_HEADER", "triton-grpc-protocol-key")
        assert_finds_the_patch(f"oips://{address}/plain", tmp_path / "remote")
