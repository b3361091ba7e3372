"""NVIDIA's own `tritonserver`, from the wheel that `make triton-check` installs."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import onnx

from tests.support.images import ROOT
from tests.support.servers import free_port, started, wait_until

_PROGRAMS = ROOT / ".tools/triton/bin"
_ASK = """
import json, sysconfig
print(json.dumps([sysconfig.get_path("purelib"), *sysconfig.get_config_vars("LIBDIR", "VERSION")]))
"""


def add_model(repository, name, model, dims, datatype="FP32", classes=3, max_batch=8):
    """As in Triton's own configuration, `dims` has no batch axis unless `max_batch` is 0."""
    folder = repository / name / "1"
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    shutil.copyfile(Path(__file__).with_name("triton_model.py"), folder / "model.py")
    (folder.parent / "config.pbtxt").write_text(f"""
        backend: "python"
        max_batch_size: {max_batch}
        input {{ name: "{model.graph.input[0].name}" data_type: TYPE_{datatype} dims: {dims} }}
        output {{ name: "scores" data_type: TYPE_FP32 dims: {[classes] if max_batch else [1, classes]} }}
        instance_group {{ kind: KIND_CPU }}
        {"dynamic_batching {}" if max_batch > 1 else ""}
    """)


@contextmanager
def running_triton(repository, *flags, variables=None):
    """Yields its gRPC address, which opens once every model is loaded."""
    packages, libraries, version = json.loads(subprocess.check_output([_PROGRAMS / "python", "-c", _ASK]))
    triton, port = Path(packages, "pytriton/tritonserver"), free_port()
    stub = triton / "backends/python/triton_python_backend_stub"
    if not stub.exists():
        stub.symlink_to(triton / "python_backend_stubs" / version / stub.name)
    command = [
        triton / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={triton}/backends",
    ]
    command += [
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
        "--allow-http=false",
        "--allow-metrics=false",
        *flags,
    ]
    # The backend takes the packages of the first Python on the PATH. Under NumPy 2, its outputs come out empty.
    python = {"PATH": f"{_PROGRAMS}:{os.defpath}", "LD_LIBRARY_PATH": libraries}
    with started(command, env=os.environ | python | (variables or {})) as process:
        wait_until(lambda: process.poll() is not None or not socket.create_connection(("127.0.0.1", port)).close())
        assert process.poll() is None, "tritonserver did not start"
        yield f"127.0.0.1:{port}"
