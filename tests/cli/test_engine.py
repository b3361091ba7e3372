"""`sufficio engine`, on the simulated TensorRT."""

import pickle

import numpy as np
import pytest

from sufficio.audit.probes import MapRequest, Probe
from sufficio.bundle.reading import open_bundle
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio.runtime.sessions import open_session
from tests.runtime.fixtures import cache, cuda, tensorrt
from tests.runtime.graphs import SIZE, random_image, random_model

__all__ = ["cache", "cuda", "tensorrt"]


def test_a_server_starts_on_the_engine_that_the_command_built(cli, tensorrt, cache, colours):
    first, second = cli("engine", colours), cli("engine", colours)
    (file,) = cache.glob("*.engine")
    assert first.out.startswith("Built the engine of colours")
    assert second.out.startswith("Found the engine of colours")
    assert all(part in second.out for part in ("fp32, batches of 1 to 128", "Simulated GPU, sm_90", str(file)))
    open_backend(open_bundle(colours), BackendChoice(BackendName.TENSORRT))
    assert len(tensorrt.builds) == 1


def test_the_plan_takes_images_alone(cli, tensorrt, make_bundle, tmp_path):
    bundle = open_bundle(make_bundle(random_model(classes=1), threshold=0.999))
    graph, maskable = bundle.manifest.graph, random_image((3, *SIZE))
    result = cli("engine", bundle.folder, "-o", tmp_path / "model.plan", "--max-batch", 8)
    assert f"input {graph.input}; outputs {graph.logits}, " in result.out
    model, profiles, _ = pickle.loads((tmp_path / "model.plan").read_bytes())
    assert profiles == [{graph.input: ((1, 3, *SIZE), (8, 3, *SIZE))}]
    logits, maps = open_session(model, 1).run(
        [graph.logits, graph.grad_cam.output], {graph.input: maskable.image[None]}
    )
    (served,) = open_backend(bundle, BackendChoice()).run([(maskable, Probe(map=MapRequest()))])
    np.testing.assert_allclose(logits[0], served.logits, atol=1e-6)
    np.testing.assert_allclose(maps[0], served.map, atol=1e-6)


@pytest.mark.parametrize("plan", ["", "absent/model.plan"])
def test_a_bad_output_path_is_refused_before_the_build(cli, tensorrt, colours, tmp_path, plan):
    assert "in a folder that exists" in cli("engine", colours, "-o", tmp_path / plan).err
    assert not tensorrt.builds


def test_an_engine_that_cannot_be_kept_is_an_error(cli, tensorrt, cache, colours):
    cache.parents[1].write_text("a file, where the folder should be")
    result = cli("engine", colours)
    assert (result.status, result.out) == (1, "")
    assert "point XDG_CACHE_HOME" in result.err
