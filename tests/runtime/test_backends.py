"""A backend that cannot run says why, and what to do."""

import json
import shutil
import sys
from dataclasses import replace

import onnx
import pytest
import torch

from sufficio.bundle.manifest import Connection, Remote
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ModelError, SetupError
from sufficio.runtime import sessions
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend

DEVICES = [name for name in BackendName if name is not BackendName.CPU]


def open_on(folder, name):
    return open_backend(open_bundle(folder), BackendChoice(BackendName(name)))


def forget_device_modules(monkeypatch):
    for name in ("cuda", "onnx_cuda", "engines", "tensorrt_runtime", "torch_runtime"):
        monkeypatch.delitem(sys.modules, f"sufficio.runtime.device.{name}", raising=False)


@pytest.mark.parametrize(
    ("name", "module", "extras"),
    [("tensorrt", "tensorrt", "gpu,tensorrt"), ("torch-cpu", "torch", "cpu,torch"), ("cuda", "cuda.bindings", "gpu")],
)
def test_a_missing_package_names_its_extra(cuda, monkeypatch, colours, name, module, extras):
    forget_device_modules(monkeypatch)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=rf"'{module}', which is not installed.*\[{extras}\]"):
        open_on(colours, name)


def test_a_package_without_its_libraries_says_so(cuda, monkeypatch, colours, tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.11: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    forget_device_modules(monkeypatch)
    with pytest.raises(SetupError, match=r"cannot load its libraries: libnvinfer.*\[gpu,tensorrt\]"):
        open_on(colours, "tensorrt")


@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("cudaErrorInsufficientDriver", "no NVIDIA driver, or it is too old"),
        ("cudaErrorNoDevice", "CUDA_VISIBLE_DEVICES"),
        ("cudaErrorSystemDriverMismatch", "driver"),
    ],
)
def test_with_no_gpu_nothing_falls_back(tensorrt, cuda, colours, name, status, message):
    cuda.failures["cudaGetDeviceCount"] = status
    with pytest.raises(SetupError, match=f"--backend {name} cannot use a GPU: .*{message}.*{status}"):
        open_on(colours, name)


@pytest.mark.parametrize(("is_built", "message"), [(False, "built without CUDA"), (True, "NVIDIA driver")])
def test_torch_does_not_fall_back(monkeypatch, colours, is_built, message):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SetupError, match=message):
        open_on(colours, "torch-cuda")


@pytest.mark.skipif("CUDAExecutionProvider" in sessions.ort.get_available_providers(), reason="needs the CPU's build")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_s_own_fallback_is_caught(monkeypatch, colours):
    with pytest.raises(SetupError, match=r"\[gpu\] in place of \[cpu\]"):
        open_on(colours, "cuda")
    monkeypatch.setattr(sessions, "require_cuda_provider", lambda: None)
    monkeypatch.setattr(sessions.ort, "preload_dlls", lambda: None)
    with pytest.raises(SetupError, match="cannot use a GPU"):
        sessions.open_cuda_session((colours / "model.onnx").read_bytes(), 1)


@pytest.mark.parametrize("name", DEVICES)
def test_a_remote_model_takes_no_backend(black_box, name):
    bundle = open_bundle(black_box)
    remote = Remote(connection=Connection(address="127.0.0.1:1"), model="m", datatype="FP32", layout="nchw")
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"remote": remote}))
    with pytest.raises(SetupError, match=f"stays on 127.0.0.1:1, so the {name} backend cannot run it"):
        open_backend(bundle, BackendChoice(name))


@pytest.mark.parametrize("fault", ["cut short", "size", "output", "opset"])
def test_a_bundle_that_a_device_cannot_run_is_refused(colours, tmp_path, fault):
    folder = shutil.copytree(colours, tmp_path / "bundle")
    manifest, model = json.loads((folder / "manifest.json").read_text()), onnx.load(folder / "model.onnx")
    if fault == "size":
        manifest["preprocessing"]["size"] = [32, 32]
    if fault == "output":
        manifest["graph"]["logits"] = "another"
    if fault == "opset":
        model.opset_import[0].version = 11
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "model.onnx").write_bytes(model.SerializeToString()[: 500 if fault == "cut short" else None])
    message = {"cut short": "cannot load", "opset": "use --backend cpu"}.get(fault, "not those that its manifest")
    with pytest.raises(SetupError if fault == "opset" else ModelError, match=message):
        open_on(folder, "torch-cpu")
