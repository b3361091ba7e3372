"""The rival baseline and the signals of each source, on the backends that mask on their device."""

from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import pytest
import torch

import sufficio
from sufficio.audit.probes import MaskableImage, Probe, search_grid
from sufficio.bundle.reading import open_bundle
from sufficio.inputs.tensors import normalise
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio.runtime.device import masking
from sufficio.runtime.device.torch_program import TorchProgram
from tests.runtime import graphs
from tests.support.cameras import FIRST, SECOND, THIRD, frame
from tests.support.lines import line_of

SEARCHED = {"sample_rate": None}


@pytest.fixture(params=["torch-cpu", "cuda", "tensorrt"])
def backend(request):
    """`cuda` and `tensorrt` are simulated."""
    if request.param != "torch-cpu":
        request.getfixturevalue(request.param)
    return request.param


@pytest.fixture(scope="module", params=[(20, 28), (224, 160)], ids=str)
def painter(request, make_bundle, watched):
    """A bundle with backgrounds, at each size."""
    with mock.patch.object(graphs, "SIZE", request.param):
        bundle = open_bundle(make_bundle(graphs.random_model(), black_box=True))
    return replace(bundle, backgrounds=open_bundle(watched).backgrounds)


def test_the_device_feathers_to_the_very_pixels_of_the_host(painter, backend, monkeypatch):
    steps, rng, joined = painter.manifest.preprocessing, np.random.default_rng(0), masking._joined

    def giving_its_input(bundle, *arguments):
        """The graph gives the picture that the model got, in place of its logits."""
        (model, signature), names = joined(bundle, *arguments), bundle.manifest.graph
        for node in model.graph.node:
            node.output[:] = ["unused" if name == names.logits else name for name in node.output]
        del model.graph.value_info[:], model.graph.output[:]
        model.graph.node.append(onnx.helper.make_node("Identity", [names.input], [names.logits]))
        shape = (3, *steps.size)
        model.graph.output.append(onnx.helper.make_tensor_value_info(names.logits, 1, ["batch", *shape]))
        output = masking.TensorSpec((signature.max_batch, *shape), np.dtype(np.float32))
        return model, replace(signature, outputs={names.logits: output})

    pictures = [normalise(rng.integers(0, 256, (*steps.size, 3), np.uint8), steps) for _ in range(2)]
    soft, hard = MaskableImage(*pictures, steps.level_steps), MaskableImage(*pictures)
    grids = search_grid(steps.size), (5, 7), steps.size, (14, 14), (1, 1)
    patch = np.pad(np.ones((2, 3), bool), ((5, 9), (7, 6)))
    masks = [None, patch, *(rng.random(grid) < 0.6 for grid in grids), np.zeros((2, 2), bool)]
    passes = [(maskable, Probe(keep)) for keep in masks for maskable in (soft, hard)]
    expected = [maskable.painted(probe.keep) for maskable, probe in passes]
    monkeypatch.setattr(masking, "_joined", giving_its_input)
    monkeypatch.delattr(MaskableImage, "opacity")
    outcomes = open_backend(painter, BackendChoice(BackendName(backend), max_batch=4)).run(passes)
    for outcome, picture in zip(outcomes, expected, strict=True):
        # A runtime may fuse a product and a sum. One level is over 0.003.
        np.testing.assert_allclose(outcome.logits, picture, rtol=0, atol=1e-6)


def test_feathering_reads_no_value_on_the_host_so_that_a_cuda_graph_can_hold_it(watched):
    model, signature = masking.masked_graph(open_bundle(watched), 4)
    assert masking.FEATHERED in signature.inputs
    feeds = {name: torch.from_numpy(np.empty(t.shape, t.dtype)).to("meta") for name, t in signature.inputs.items()}
    outputs = TorchProgram(model, torch.device("meta")).run(feeds)
    assert {name: tuple(value.shape) for name, value in outputs.items()} == {
        name: tensor.shape for name, tensor in signature.outputs.items()
    }


def test_a_wide_rival_audit_is_that_of_the_cpu(watched, backend):
    cpu, device = (sufficio.Auditor.load(watched, backend=each, width=8, threads=1) for each in ("cpu", backend))
    for seed in range(3):
        ours, theirs = (each.audit(frame(seed, defective=seed > 0), baseline="rival").mps for each in (device, cpu))
        assert (ours.rival, 0 < ours.area < 1) == (theirs.rival, True)
        assert ours.rival
        assert np.array_equal(ours.mask, theirs.mask)


@pytest.mark.parametrize("backend", ["torch-cpu", "tensorrt"], indirect=True)
async def test_a_server_sees_a_changed_camera_and_a_shortcut(watched, backend):
    async with line_of(watched, backend=backend, max_batch=4, width=1) as line:
        for _ in range(8):
            await line.send(2, FIRST, **SEARCHED)
            await line.send(1, SECOND, "stamp", defective=False, **SEARCHED)
            await line.send(9, SECOND)
        await line.send(20, THIRD, "blur")
        assert line.causes == {SECOND: "shortcut", THIRD: "blur"}
        assert line.server.engine.repository.get("").model.has_early_layers
