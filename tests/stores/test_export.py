"""Exports from stores, and from a local MLflow store."""

import json
import logging
import zipfile
from fractions import Fraction

import numpy as np
import onnx
import pytest

from sufficio import Auditor, SufficioError, export
from sufficio.errors import ExportError
from tests.support.images import patch_image
from tests.support.models import LABELS, colour_model
from tests.support.servers import free_port

QUICK = {"black_box": True, "labels": LABELS}


def source_of(result):
    assert Auditor.load(result.bundle).predict(patch_image()).label == "red"
    return json.loads((result.bundle / "manifest.json").read_text())["source"]


@pytest.fixture
def split_model(tmp_path):
    (folder := tmp_path / "split").mkdir()
    onnx.save(colour_model(), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=64)
    assert (folder / "m.data").stat().st_size
    return folder


def test_a_model_comes_with_its_external_data_and_its_labels(store, split_model, tmp_path, cli):
    url, output = store.put("run/m.onnx", (split_model / "m.onnx").read_bytes()), tmp_path / "out"
    assert f"{url} needs m.data, which is missing" in cli("export", url, "-o", output).err
    store.upload("run", split_model)
    labels = store.put("names.txt", "\n".join(LABELS).encode())
    assert cli("export", url, "--labels", labels, "--black-box", "-o", output).status == 0
    assert Auditor.load(output).labels == LABELS
    store.put("run/m.onnx", b"version https://git-lfs")
    assert f"{url} is not an ONNX model" in cli("export", url, "-o", output).err
    assert "there is no file at" in cli("export", f"{url}x", "-o", output).err


def test_a_signed_url_is_downloaded_once_and_stored_unsigned(https, split_model, tmp_path, capsys):
    url, https.demand = https.upload("run", split_model) + "/m.onnx", lambda request: "SECRET" in request.path
    for signature in ("SECRET1", "SECRET2"):
        assert source_of(export(f"{url}?sig={signature}", tmp_path / "out", **QUICK)) == url
    assert [path for method, path in https.requests if method == "GET"] == ["/run/m.onnx", "/run/m.data"]
    assert "SECRET" not in capsys.readouterr().err


def test_external_data_may_not_be_outside_the_models_folder(https, split_model, tmp_path):
    url = https.put("run/m.onnx", (split_model / "m.onnx").read_bytes().replace(b"m.data", b"../dat"))
    with pytest.raises(SufficioError, match="outside its folder"):
        export(url, tmp_path / "out")


@pytest.fixture(scope="module")
def mlflow_store(tmp_path_factory):
    """A store with one run, whose model is version 1 of `parts` and has the alias `champion`."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{folder}/mlflow.db")
        import mlflow.onnx

        experiment = mlflow.create_experiment("parts", str(folder / "artifacts"))
        with mlflow.start_run(experiment_id=experiment) as run:
            mlflow.onnx.log_model(colour_model(), name="model", registered_model_name="parts", pip_requirements=[])
        (client := mlflow.MlflowClient()).set_registered_model_alias("parts", "champion", "1")
    return uri, run.info.run_id, client


@pytest.fixture
def mlflow_run(mlflow_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_store[0])
    return mlflow_store[1:]


def test_mlflows_uris_are_exported_and_an_alias_is_pinned(mlflow_run, split_model, tmp_path):
    run, client = mlflow_run
    client.log_artifacts(run, split_model, "files")
    for uri in ("models:/parts/1", "models:/parts@champion", "models:/parts/latest"):
        assert source_of(export(uri, tmp_path / "out", **QUICK)) == "models:/parts/1"
    for uri in (f"runs:/{run}/model", f"runs:/{run}/files", f"runs:/{run}/files/m.onnx"):
        assert source_of(export(uri, tmp_path / "out", **QUICK)) == uri


def test_mlflows_refusals_name_the_cause(mlflow_run, tmp_path, monkeypatch):
    run, client = mlflow_run
    client.log_text(run, "flavors: {sklearn: {}, python_function: {}}", "trees/MLmodel")
    for uri, message in (
        ("models:/parts/9", "not found"),
        ("models:/parts@absent", "absent not found"),
        ("models:/parts", "models:/NAME/VERSION"),
        (f"runs:/{run}/absent", "cannot fetch"),
        (f"runs:/{run}/trees", "sklearn.*only onnx and pytorch"),
    ):
        with pytest.raises(ExportError, match=message):
            export(uri, tmp_path / "out")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:SECRET@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(ExportError, match="cannot fetch") as refusal:
        export("models:/parts/1", tmp_path / "out")
    assert "SECRET" not in str(refusal.value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ExportError, match="set MLFLOW_TRACKING_URI"):
        export("models:/parts/1", "out")
    assert list(tmp_path.iterdir()) == []


def test_a_torch_program_is_exported_but_nothing_is_unpickled(mlflow_run, https, tmp_path, monkeypatch):
    import mlflow.pytorch
    import torch

    run, client = mlflow_run
    model, images = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()), torch.zeros(2, 3, 48, 48)
    for kind in ("pt2", "pickle"):
        options = {"serialization_format": kind, "input_example": images.numpy(), "pip_requirements": []}
        mlflow.pytorch.save_model(model, tmp_path / kind, **options)
        client.log_artifacts(run, tmp_path / kind, kind)
    bundle = export(f"runs:/{run}/pt2", tmp_path / "out", labels=["r", "g", "b"], black_box=True).bundle
    assert Auditor.load(bundle).predict(np.full((48, 48, 3), (0, 255, 0), np.uint8)).label == "g"
    with pytest.raises(ExportError, match="pickled torch model"):
        export(f"runs:/{run}/pickle", tmp_path / "out")

    torch.save(((images,), {"object": Fraction(1, 3)}), tmp_path / "inputs.pt")
    with zipfile.ZipFile(tmp_path / "pt2/data/model.pt2") as old, zipfile.ZipFile(https.folder / "m.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, (tmp_path / "inputs.pt").read_bytes() if "sample_inputs" in name else old.read(name))
    # Its warning that it unpickled has a bad format, which pytest's log capture raises.
    monkeypatch.setattr(logging.getLogger("torch._export.serde.serialize"), "disabled", True)
    assert torch.export.load(https.folder / "m.pt2").example_inputs[1] == {"object": Fraction(1, 3)}
    with pytest.raises(ExportError, match="holds Python objects"):
        export(f"{https.url}/m.pt2", tmp_path / "out")
