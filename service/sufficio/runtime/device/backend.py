"""The Backend for every runtime that masks on its device. A runtime supplies only memory and a launch."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import MaskableImage, Outcome
from sufficio.bundle.manifest import Manifest
from sufficio.errors import ModelError, SetupError, first_line
from sufficio.runtime.backend import EARLY_LAYERS_OUTPUT, GraphIo, Pass, blank_pass
from sufficio.runtime.device.masking import CELLS, CONTRAST, FEATHERED, IMAGE_SLOTS, LAYOUT, GraphSignature
from sufficio.runtime.device.slots import ImageSlots

_EVERYTHING = np.ones((1, 1), np.bool_)


class DeviceMemory(Protocol):
    """A device's copy of each tensor, and a host array to stage it in. Copies and launches run in order."""

    @property
    def host(self) -> Mapping[str, NDArray[Any]]: ...

    def upload(self, name: str, count: int, at: int = 0) -> None:
        """Starts to copy the first `count` staged rows to the device's rows from `at` on."""

    def download(self, name: str, count: int) -> None: ...

    def wait(self) -> None: ...


def staging_shapes(signature: GraphSignature) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor's host buffer. Images go up one at a time, since pinned memory is scarce."""
    return {name: (1, *t.shape[1:]) if name == IMAGE_SLOTS else t.shape for name, t in signature.tensors.items()}


class DeviceBackend:
    """A backend that masks on its device. `launch` runs so many rows; a batch is padded to the next of `sizes`."""

    def __init__(
        self,
        manifest: Manifest,
        signature: GraphSignature,
        memory: DeviceMemory,
        launch: Callable[[int], None],
        sizes: Sequence[int],
    ) -> None:
        self._manifest, self._memory, self._launch, self._sizes = manifest, memory, launch, sizes
        self._io = GraphIo(manifest, has_early_layers=EARLY_LAYERS_OUTPUT in signature.outputs)
        self._slots = ImageSlots(signature.inputs[IMAGE_SLOTS].shape[0], partial(_upload_image, memory))
        # There is one set of buffers, and an Auditor may be called from many threads.
        self._lock = threading.Lock()
        self.max_batch = signature.max_batch
        try:
            self._run_batch([blank_pass(manifest.preprocessing)])
        except Exception as error:
            # Here the runtime is at fault, or the machine, and not the bundle.
            raise SetupError(f"this backend cannot run the model: {first_line(error)}") from error

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        outcomes = []
        for start in range(0, len(passes), self.max_batch):
            with self._lock:
                try:
                    outcomes += self._run_batch(passes[start : start + self.max_batch])
                except Exception as error:
                    raise ModelError(f"the model failed to run: {first_line(error)}") from error
        return outcomes

    def warm_up(self) -> None:
        blank = blank_pass(self._manifest.preprocessing)
        # The largest first, so that the others fit in the memory that it took.
        for size in reversed(self._sizes):
            self.run([blank] * size)

    def _run_batch(self, passes: Sequence[Pass]) -> list[Outcome]:
        probes, rows = [probe for _, probe in passes], next(size for size in self._sizes if size >= len(passes))
        self._upload(passes, rows)
        self._launch(rows)
        for name in self._io.wanted(probes):
            self._memory.download(name, len(passes))
        self._memory.wait()
        return self._io.outcomes(probes, self._memory.host)

    def _upload(self, passes: Sequence[Pass], rows: int) -> None:
        memory, feathers = self._memory, FEATHERED in self._memory.host
        slots = {maskable: self._slots.of(maskable) for maskable in dict.fromkeys(maskable for maskable, _ in passes)}
        layout, masks, used = [], [], 0
        for maskable, probe in passes:
            keep = _EVERYTHING if probe.keep is None else probe.keep
            if keep.ndim != 2 or not keep.size:
                raise ValueError(f"a mask has the shape {keep.shape}")
            opacity = keep if probe.keep is None or feathers else maskable.opacity(keep)
            target = -1 if probe.map is None or probe.map.target is None else probe.map.target
            layout.append((slots[maskable], used, *opacity.shape, target))
            masks.append(opacity.ravel())
            used += opacity.size
        np.concatenate(masks, out=memory.host[CELLS][:used])
        memory.upload(CELLS, used)
        # Padding repeats a real pass, so that no row reads memory that was never written.
        memory.host[LAYOUT][:rows] = layout + layout[:1] * (rows - len(passes))
        memory.upload(LAYOUT, rows)
        if CONTRAST in memory.host:
            self._upload_column(CONTRAST, [probe.map.contrast if probe.map else 0.0 for _, probe in passes], rows)
        if feathers:
            is_soft = [probe.keep is not None and maskable.level_steps is not None for maskable, probe in passes]
            self._upload_column(FEATHERED, is_soft, rows)

    def _upload_column(self, name: str, values: Sequence[float], rows: int) -> None:
        self._memory.host[name][:rows, 0] = [*values, *[0.0] * (rows - len(values))]
        self._memory.upload(name, rows)


def _upload_image(memory: DeviceMemory, slot: int, maskable: MaskableImage) -> None:
    (staged,) = memory.host[IMAGE_SLOTS]
    if maskable.image.shape != staged.shape[1:]:
        raise ValueError(f"the image has the shape {maskable.image.shape}, and the model takes {staged.shape[1:]}")
    # The last image may still be on its way out of the same buffer.
    memory.wait()
    staged[0], staged[1] = maskable.image, maskable.baseline
    memory.upload(IMAGE_SLOTS, 1, at=slot)
