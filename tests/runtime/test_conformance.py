"""What every backend must do. One that this machine cannot run is skipped, with the reason.

The simulated ones run our real code on stand-ins for CUDA and TensorRT. `make gpu-check` names the backends that may
not be skipped in SUFFICIO_REQUIRED_BACKENDS.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnx
import pytest

from sufficio.audit.probes import MaskableImage, Outcome, Probe
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ModelError, SetupError
from sufficio.inputs.tensors import normalise
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio_export.exporting import export
from sufficio_export.options import ExportOptions
from tests.runtime.graphs import SIZE, assert_same, mixed_passes, random_image, random_model
from tests.support.mlserver import running_mlserver

MODELS = {
    "plain": ({}, {}),
    "black-box": ({}, {"black_box": True}),
    "grey-single-logit": ({"channels": 1, "classes": 1}, {"threshold": 0.3}),
    "fixed-batch": ({"batch": 3}, {}),
    "fp16": ({"precision": "fp16"}, {}),
    "int8": ({"precision": "int8"}, {}),
}
TOLERANCES = {"fp16": 0.02, "int8": 0.03}
LOCAL = [*map(str, BackendName), "simulated cuda", "simulated tensorrt"]
MAX_BATCH = 20


@pytest.fixture(scope="module")
def bundles(make_bundle):
    return cache(lambda name: open_bundle(make_bundle(random_model(**MODELS[name][0]), **MODELS[name][1])))


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    onnx.save(random_model(), folder / "model.onnx")
    settings = {
        "parameters": {"uri": str(folder / "model.onnx")},
        "inputs": [{"name": "pixels", "datatype": "FP32", "shape": [-1, 3, *SIZE]}],
        "outputs": [{"name": "scores", "datatype": "FP32", "shape": [-1, 5]}],
    }
    with running_mlserver(folder, {"random": settings}) as (address, _):
        export(f"oip://{address}/random", folder / "bundle", ExportOptions())
        yield open_bundle(folder / "bundle")


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return tmp_path_factory.mktemp("engines")


@pytest.fixture
def load(request, kind, bundles, engines, monkeypatch):
    """Opens one of MODELS on the backend under test."""
    name = kind.removeprefix("simulated ")
    if name == kind:
        monkeypatch.setenv("XDG_CACHE_HOME", str(engines))
    else:
        request.getfixturevalue(name)

    def open_model(model):
        if kind == "remote":
            return open_backend(request.getfixturevalue("remote"), BackendChoice())
        choice = BackendChoice(BackendName(name), max_batch=MAX_BATCH)
        try:
            return open_backend(bundles(model), choice)
        except SetupError as error:
            is_absent = any(cause in str(error) for cause in ("cannot use a GPU", "not installed", "onnxruntime-gpu"))
            is_required = kind in os.environ.get("SUFFICIO_REQUIRED_BACKENDS", "").split()
            if is_absent and name == kind and choice.name.is_gpu and not is_required:
                pytest.skip(str(error))
            raise

    return open_model


def expected(bundle, passes):
    """Each pass alone, painted here without the code under test, and run on the CPU."""
    backend, outcomes = open_backend(bundle, BackendChoice()), []
    for maskable, probe in passes:
        picture, (height, width) = maskable.image, maskable.image.shape[1:]
        if probe.keep is not None:
            rows, columns = np.indices((height, width))
            shown = probe.keep[rows * probe.keep.shape[0] // height, columns * probe.keep.shape[1] // width]
            picture = np.where(shown, maskable.image, maskable.baseline)
        outcomes += backend.run([(MaskableImage(picture, picture), Probe(None, probe.map, probe.embedding))])
    return outcomes


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("model", MODELS)
def test_masks_maps_and_embeddings_are_those_of_the_cpu(load, bundles, model):
    bundle, backend = bundles(model), load(model)
    assert (bundle.manifest.graph.grad_cam is None) == (model == "black-box")
    assert backend.max_batch == (3 if model == "fixed-batch" else MAX_BATCH)
    passes = mixed_passes(bundle.manifest, MAX_BATCH + 5)
    assert_same(outcomes := backend.run(passes), expected(bundle, passes), TOLERANCES.get(model, 1e-4))
    # Inside a graph that came quantised, the first layer is not read.
    assert np.shape(outcomes[0].early_layers) == {"black-box": (), "int8": (16,)}.get(model, (8 + 16,))


@pytest.mark.parametrize("kind", [*LOCAL, "remote"])
class TestEveryBackend:
    @pytest.fixture
    def backend(self, load):
        return load("black-box")

    @pytest.fixture
    def check(self, bundles):
        def assert_right(passes, outcomes):
            right = expected(bundles("black-box"), passes)
            assert_same(*([Outcome(outcome.logits) for outcome in each] for each in (outcomes, right)))

        return assert_right

    def test_batch_mates_and_later_batches_change_no_answer(self, backend, bundles, check):
        backend.warm_up()
        assert backend.run([]) == []
        rounds = [mixed_passes(bundles("black-box").manifest, size, size) for size in (17, 1, 3, 16, 2, 17)]
        for passes, outcomes in [(passes, backend.run(passes)) for passes in rounds]:
            check(passes, outcomes)

    def test_feathered_masks_are_blended_as_on_the_cpu(self, backend, bundles):
        bundle, rng = bundles("black-box"), np.random.default_rng(0)
        steps = bundle.manifest.preprocessing
        pictures = [normalise(rng.integers(0, 256, (*SIZE, 3), np.uint8), steps) for _ in range(2)]
        soft, hard = MaskableImage(*pictures, steps.level_steps), MaskableImage(*pictures)
        passes = [(maskable, Probe(rng.random((4, 4)) < 0.5)) for maskable in (soft, hard, soft)]
        painted = [(MaskableImage(*[maskable.painted(probe.keep)] * 2), Probe()) for maskable, probe in passes]
        assert not np.allclose(painted[0][0].image, hard.painted(passes[0][1].keep))
        assert_same(
            *(
                [Outcome(each.logits) for each in outcomes]
                for outcomes in (backend.run(passes), expected(bundle, painted))
            )
        )

    def test_callers_in_many_threads_get_their_own_answers(self, backend, bundles, check):
        rounds = [mixed_passes(bundles("black-box").manifest, 4, seed) for seed in range(12)]
        with ThreadPoolExecutor(4) as pool:
            for passes, outcomes in zip(rounds, list(pool.map(backend.run, rounds)), strict=True):
                check(passes, outcomes)


@pytest.mark.parametrize("kind", LOCAL)
def test_more_images_than_a_device_holds_are_never_mixed_up(load, bundles):
    backend, passes = load("plain"), [(random_image((3, *SIZE), seed), Probe()) for seed in range(270)]
    assert_same(backend.run(passes * 2), expected(bundles("plain"), passes) * 2)


@pytest.mark.parametrize("kind", LOCAL)
def test_a_bad_pass_is_an_error_that_leaves_the_backend_working(load, bundles):
    backend, passes = load("plain"), mixed_passes(bundles("plain").manifest, 3)
    with pytest.raises(ModelError, match="failed to run"):
        backend.run([(random_image((3, 1, 1)), Probe())])
    assert_same(backend.run(passes), expected(bundles("plain"), passes))
