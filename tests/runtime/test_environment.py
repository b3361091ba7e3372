import os
import subprocess
import sys

import pytest

from sufficio.runtime.cpus import available_cpus


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_the_cgroup_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in (files | {"membership": "0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cpus(tmp_path, tmp_path / "membership") == expected


def python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_telemetry_is_off_before_onnx_runtime_loads_and_serving_needs_no_torch():
    code = """
import os, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and print(os.environ.get("ORT_DISABLE_TELEMETRY")))
import sufficio.cli.app
print([name for name in ("torch", "onnx", "scipy", "sklearn", "matplotlib") if name in sys.modules])
"""  # noqa: E501
    assert python(code).stdout.split() == ["1", "[]"]


def test_two_runtimes_at_once_are_refused(tmp_path, colours):
    record = tmp_path / "onnxruntime_gpu-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    result = python(f"import sufficio; sufficio.Auditor.load({str(colours)!r})", PYTHONPATH=str(tmp_path))
    assert "both installed" in result.stderr
