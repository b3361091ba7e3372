"""A real MLServer on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import fetch, free_port, peer, started, wait_until


@contextmanager
def running_mlserver(folder, models, runtimes=None):
    """`models` has settings by name, and `runtimes` is a folder of code. Yields the gRPC address and the process."""
    ports = {"grpc_port": free_port(), "http_port": free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": None, "debug": False, **ports}
    folder.mkdir(exist_ok=True)
    (folder / "settings.json").write_text(json.dumps(settings))
    for name, fields in models.items():
        (folder / name).mkdir(exist_ok=True)
        fields = {"name": name, "implementation": "mlserver_model.OnnxModel", **fields}
        (folder / name / "model-settings.json").write_text(json.dumps(fields))
    variables = os.environ | {"PYTHONPATH": str(runtimes or folder)}
    (folder / "mlserver_model.py").write_text((Path(__file__).parent / "mlserver_model.py").read_text())
    with started([peer("mlserver"), "start", folder], env=variables, cwd=folder, stdout=subprocess.DEVNULL) as process:
        for name in models:
            wait_until(
                lambda name=name: fetch(f"http://127.0.0.1:{ports['http_port']}/v2/models/{name}/ready")[0] == 200
            )
        yield f"127.0.0.1:{ports['grpc_port']}", process
