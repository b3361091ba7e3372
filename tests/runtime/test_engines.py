"""The engine cache, and TensorRT's failures, on the simulated TensorRT."""

import json
import shutil

import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio.runtime.device.engine_cache import CacheEntry, GpuPlatform, cache_folder
from tests.runtime import simulated_tensorrt
from tests.runtime.graphs import assert_same, mixed_passes, random_model


@pytest.fixture(scope="module")
def twins(make_bundle):
    """One name and one architecture, with other weights."""
    return [make_bundle(random_model(seed=seed)) for seed in (0, 1)]


def serve(folder, max_batch=4):
    bundle = open_bundle(folder)
    backend = open_backend(bundle, BackendChoice(BackendName.TENSORRT, 1, max_batch))
    passes = mixed_passes(bundle.manifest, 3)
    assert_same(backend.run(passes), open_backend(bundle, BackendChoice()).run(passes))


def edited(folder, copy, **fields):
    manifest = shutil.copytree(folder, copy) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | fields))
    return copy


def test_an_engine_is_built_once_outside_the_bundle(tensorrt, cache, twins, tmp_path):
    before = sorted(twins[0].iterdir())
    serve(twins[0])
    serve(edited(twins[0], tmp_path / "renamed", labels=list("abcde")))
    assert len(tensorrt.builds) == 1
    assert sorted(file.suffix for file in cache.iterdir()) == [".engine", ".timings"]
    assert sorted(twins[0].iterdir()) == before


@pytest.mark.parametrize("change", ["weights", "batch", "precision", "gpu", "version"])
def test_each_part_of_the_key_gets_its_own_engine(tensorrt, cuda, cache, twins, tmp_path, monkeypatch, change):
    serve(twins[0])
    if change == "gpu":
        cuda.gpu = b"Another GPU"
    if change == "version":
        monkeypatch.setattr(simulated_tensorrt, "__version__", "10.16.1")
    folder = (
        edited(twins[0], tmp_path / "half", precision="fp16") if change == "precision" else twins[change == "weights"]
    )
    serve(folder, 8 if change == "batch" else 4)
    assert len(list(cache.glob("*.engine"))) == 2
    assert [build.timings for build in tensorrt.builds] == [b"", b"" if change in ("gpu", "version") else b"timed"]


@pytest.mark.parametrize("fault", ["empty", "cut short", "flipped bit", "another model's", "refused"])
def test_an_unusable_engine_is_rebuilt(tensorrt, cache, twins, caplog, fault):
    serve(twins[1])
    (other,) = cache.glob("*.engine")
    serve(twins[0])
    (file,) = set(cache.glob("*.engine")) - {other}
    good = file.read_bytes()
    middle = len(good) // 2
    flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
    faults = {"empty": b"", "cut short": good[:middle], "flipped bit": flipped, "another model's": other.read_bytes()}
    file.write_bytes(faults.get(fault, good))
    tensorrt.driver += fault == "refused"
    serve(twins[0])
    serve(twins[0])
    assert len(tensorrt.builds) == 3
    assert caplog.text.count("its cached engine is unusable") == 1


def test_timings_that_tensorrt_refuses_are_replaced(tensorrt, twins):
    entry = CacheEntry(GpuPlatform("Simulated GPU, sm_90", simulated_tensorrt.__version__))
    entry.write(b"foreign")
    serve(twins[0])
    assert entry.read() == b"timed"


def test_a_server_with_no_writable_cache_warns_and_serves(tensorrt, cache, twins, caplog):
    cache.parents[1].write_text("a file, where the folder should be")
    serve(twins[0])
    assert "set XDG_CACHE_HOME" in caplog.text


@pytest.mark.parametrize("value", ["", "relative"])
def test_the_cache_is_in_the_home_folder_by_default(monkeypatch, tmp_path, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", value)
    assert cache_folder() == tmp_path / ".cache/sufficio/engines"


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("parse", False, "No importer registered for op: Strange. Try --backend cuda"),
        ("build_serialized_network", None, "could not build"),
        ("deserialize_cuda_engine", None, "cannot load the engine that it built"),
        ("create_execution_context", None, "lower --max-batch"),
        ("set_optimization_profile_async", False, "select a batch profile"),
        ("set_tensor_address", False, "could not bind"),
        ("set_input_shape", False, "take a batch of 1"),
        ("execute_async_v3", False, "start the engine"),
    ],
)
def test_no_failure_of_tensorrt_is_passed_over(tensorrt, twins, method, result, message):
    tensorrt.results[method] = result
    with pytest.raises(SetupError, match=message):
        serve(twins[0])


def test_another_major_version_is_refused(tensorrt, twins, monkeypatch):
    monkeypatch.setattr(simulated_tensorrt, "__version__", "8.6.1")
    with pytest.raises(SetupError, match="needs 10 or 11"):
        serve(twins[0])
