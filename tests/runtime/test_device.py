"""What goes to and from the device, and what stays there."""

import gc

import numpy as np
import pytest

from sufficio.audit.probes import MapRequest, Probe, search_grid
from sufficio.bundle.reading import open_bundle
from sufficio.errors import SetupError
from sufficio.runtime.backends import BackendChoice, BackendName, open_backend
from sufficio.runtime.device.slots import ImageSlots
from tests.runtime.graphs import random_image
from tests.runtime.simulated_tensorrt import ICudaEngine

GPUS = [BackendName.CUDA, BackendName.TENSORRT]


@pytest.mark.parametrize("name", GPUS)
def test_an_image_goes_up_once_and_then_only_masks_do(tensorrt, cuda, colours, name):
    backend, maskable = open_backend(open_bundle(colours), BackendChoice(name)), random_image((3, 48, 48))
    keep = np.ones(search_grid((48, 48)), bool)
    cuda.copied.clear()
    backend.run([(maskable, Probe())])
    assert cuda.copied.pop("up") >= 2 * maskable.image.nbytes
    assert cuda.copied.pop("down") == 3 * 4
    for _ in range(3):
        backend.run([(maskable, Probe(keep, MapRequest(1, 0.5)))] * 12)
    opacity_bytes = keep.astype(np.float32).nbytes
    assert 36 * opacity_bytes < cuda.copied["up"] <= 36 * (opacity_bytes + 32)


@pytest.mark.parametrize("name", GPUS)
def test_an_unloaded_model_frees_its_memory_as_does_one_that_did_not_fit(tensorrt, cuda, colours, name):
    backend = open_backend(open_bundle(colours), BackendChoice(name))
    assert backend.max_batch == 128
    assert all([cuda.device, cuda.pinned, cuda.streams])
    del backend
    cuda.failures["cudaMallocHost"] = "cudaErrorMemoryAllocation"
    with pytest.raises(SetupError, match=r"out of memory\. Lower --max-batch"):
        open_backend(open_bundle(colours), BackendChoice(name))
    gc.collect()
    assert not any([cuda.device, cuda.pinned, cuda.streams])


def test_tensorrts_contexts_share_one_workspace(tensorrt, cuda, colours):
    backend = open_backend(open_bundle(colours), BackendChoice(BackendName.TENSORRT))
    backend.warm_up()
    assert [call[1] for call in tensorrt.calls].count("create_execution_context") == 2
    assert [block.size for block in cuda.device.values()].count(ICudaEngine.device_memory_size_v2) == 1


def test_a_finished_audit_gives_up_its_slot_before_a_running_one_does():
    uploads = []
    slots = ImageSlots(3, lambda slot, maskable: uploads.append(slot))
    first, second, third, fourth, fifth = (random_image((1, 2, 2)) for _ in range(5))
    assert [slots.of(maskable) for maskable in (first, second, third, second)] == [0, 1, 2, 1]
    del third
    assert [slots.of(maskable) for maskable in (fourth, first, fifth, first)] == [2, 0, 1, 0]
    assert uploads == [0, 1, 2, 2, 1]
