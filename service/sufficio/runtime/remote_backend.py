"""The Backend for a model that stays on another server. It is a black box: only logits come back."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import Floats, MaskableImage, Outcome, Probe
from sufficio.bundle.manifest import Graph, Manifest, Preprocessing, Remote
from sufficio.errors import BundleError, InvalidInputError, ModelError
from sufficio.oip.messages import message_class
from sufficio.oip.tensors import dtype_of, read_tensor, to_raw
from sufficio.runtime.backend import Pass, masked_batch
from sufficio.runtime.remote_server import MessageTooLargeError, RemoteServer

_log = logging.getLogger(__name__)

# Another GPU or precision moves logits by less than this share of their size, and other weights by more.
_FINGERPRINT_TOLERANCE = 0.02


def native_batch(images: Floats, layout: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A float32 NCHW batch, in the form that a model was built to take."""
    if layout != "nchw":
        images = images.transpose(0, 2, 3, 1) if layout == "nhwc" else images[:, 0]
    return np.ascontiguousarray((images + 0.5).clip(0, 255) if dtype == np.uint8 else images, dtype)


def fingerprint_pass(preprocessing: Preprocessing) -> Pass:
    """The pass that fingerprints a remote model: waves of colour. Stored fingerprints need it never to change."""
    rows, columns = np.ogrid[: preprocessing.size[0], : preprocessing.size[1]]
    waves = [np.sin(rows / (3 + 4 * c) + c) * np.cos(columns / (9 - 2 * c)) for c in range(preprocessing.channels)]
    mean, std = (np.reshape(row, (-1, 1, 1)) for row in (preprocessing.mean, preprocessing.std))
    image = ((127.5 * (1 + np.array(waves)) * preprocessing.scale - mean) / std).astype(np.float32)
    return MaskableImage(image, image), Probe()


class RemoteBackend:
    def __init__(self, remote: Remote, graph: Graph, multi_label: bool = False) -> None:
        self._remote, self._graph, self._multi_label = remote, graph, multi_label
        self._server = RemoteServer(remote.connection)
        self.max_batch = graph.fixed_batch or remote.connection.max_batch

    @classmethod
    def checked(cls, remote: Remote, manifest: Manifest) -> Self:
        """Opens the backend, but refuses a model other than the one exported, whose references would be wrong."""
        backend, where = (
            cls(remote, manifest.graph, manifest.multi_label),
            f"{remote.model} at {remote.connection.address}",
        )
        try:
            (outcome,) = backend.run([fingerprint_pass(manifest.preprocessing)])
        except MessageTooLargeError as error:
            raise BundleError(f"cannot run {where}: {error}") from error
        except ModelError as error:
            raise BundleError(f"cannot run {where}: {error} Check the manifest's `remote`, or export again") from error
        if not matches(remote.fingerprint, outcome.logits):
            raise BundleError(f"{where} gives other logits than when it was exported; export and calibrate it again")
        return backend

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        """A batch that is over the server's limit on messages goes in halves, and so do all later ones."""
        outcomes: list[Outcome] = []
        while batch := passes[len(outcomes) : len(outcomes) + self.max_batch]:
            try:
                outcomes += map(Outcome, self._logits(batch))
            except MessageTooLargeError:
                if len(batch) == 1 or self._graph.fixed_batch:
                    raise
                self.max_batch = min(self.max_batch, len(batch) // 2)
                limit = f"the limit on messages of {self._remote.connection.address}"
                _log.warning("%d images are over %s, so %d go at once", len(batch), limit, self.max_batch)
        return outcomes

    def warm_up(self) -> None:
        """Does nothing: the other server warms its own model, and `checked` has opened the connection."""

    def _logits(self, passes: Sequence[Pass]) -> Floats:
        remote, rows = self._remote, self._graph.fixed_batch or len(passes)
        batch = native_batch(masked_batch(passes, rows), remote.layout, dtype_of(remote.datatype))
        shape = batch.shape if remote.batch_axis else batch.shape[1:]
        request = message_class("ModelInferRequest")(
            model_name=remote.model,
            model_version=remote.model_version,
            inputs=[{"name": self._graph.input, "datatype": remote.datatype, "shape": shape}],
            outputs=[{"name": self._graph.logits}],
            raw_input_contents=[to_raw(batch, remote.datatype)],
        )
        scores = self._read(self._server.call("ModelInfer", request, rows), rows)[: len(passes)]
        if not remote.gives_probabilities:
            return scores
        if scores.shape[1] > 1 and not self._multi_label:
            return np.log(np.maximum(scores, np.float32(1e-30)))
        # Near 1, float32 cannot tell probabilities closer than this apart.
        return np.log(np.maximum(scores, np.float32(1e-7)) / np.maximum(1 - scores, np.float32(1e-7)))

    def _read(self, response: Any, rows: int) -> Floats:
        raws = dict(enumerate(response.raw_output_contents))
        for index, tensor in enumerate(response.outputs):
            if tensor.name == self._graph.logits:
                try:
                    scores = read_tensor(tensor, raws.get(index))
                except InvalidInputError as error:
                    raise ModelError(f"the remote model's answer is malformed: {error}.") from error
                if scores.dtype.kind != "f" or (rows > 1 and scores.shape[:1] != (rows,)):
                    raise ModelError(f"the remote model gave {tensor.datatype} {list(scores.shape)} for {rows} images.")
                return scores.reshape(rows, -1).astype(np.float32)
        raise ModelError(f"the remote model's answer has no output {self._graph.logits!r}.")


def matches(fingerprint: dict[int, float], logits: Floats) -> bool:
    allowed = _FINGERPRINT_TOLERANCE * max([1.0, *map(abs, fingerprint.values())])
    return all(index < len(logits) and abs(logits[index] - value) <= allowed for index, value in fingerprint.items())
