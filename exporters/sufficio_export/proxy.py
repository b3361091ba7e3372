"""Makes the search's proxy: a cheaper copy of the model, with the same inputs and outputs, for batches of one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from sufficio.bundle.manifest import Manifest
from sufficio.errors import ExportError, SufficioError, first_line
from sufficio.runtime.sessions import open_session
from sufficio_export.graph.editor import Array
from sufficio_export.graph.trunk import Rewrite, rewrite_trunk
from sufficio_export.graph.windows import in_windows
from sufficio_export.quantising import is_convolutional, quantise_dynamic, quantise_static, weights_by_operator
from sufficio_export.synthetic import masked_scenes

# A smaller model's pass is so short that a proxy would save little.
LEAST_WEIGHTS = 2_000_000
# The proxy's error in the logits, as a share of how far the masked image moves them from a blank one's.
_MOST_ERROR = 0.25
_CALIBRATION_SCENES, _CHECK_SCENES = 16, 8


class NoProxyError(Exception):
    """Says why this model is searched without a proxy."""


def write_proxy(model: onnx.ModelProto, manifest: Manifest, file: Path) -> str:
    """Writes the cheapest kind that follows the model closely enough, and returns its description."""
    grad_cam, preprocessing = manifest.graph.grad_cam, manifest.preprocessing
    if grad_cam is None or (manifest.graph.fixed_batch or 1) > 1:
        raise NoProxyError("it needs Grad-CAM, and batches of one")
    if manifest.precision != "fp32":
        raise NoProxyError(f"the source is already in {manifest.precision}")
    if weights_by_operator(model).total() < LEAST_WEIGHTS:
        raise NoProxyError("the model is small enough without one")
    blank = np.zeros((1, preprocessing.channels, *preprocessing.size), np.float32)
    scenes = [blank, *masked_scenes(preprocessing, _CHECK_SCENES, seed=1)]
    exact, problem = _logits(model.SerializeToString(), manifest, scenes), ""
    for kind, rewrite in _kinds(model, manifest, grad_cam.layer, blank):
        try:
            proxy = rewrite_trunk(model, grad_cam.layer, blank, rewrite).SerializeToString()
            error = _error(exact, _logits(proxy, manifest, scenes))
        except SufficioError as failure:
            problem = str(failure)
            continue
        if error <= _MOST_ERROR:
            file.write_bytes(proxy)
            return f"{kind}; logits {error:.0%} off"
        problem = f"a cheaper copy's logits are {error:.0%} off"
    raise NoProxyError(problem)


def _kinds(model: onnx.ModelProto, manifest: Manifest, layer: str, blank: Array) -> Iterator[tuple[str, Rewrite]]:
    def windowed(trunk: onnx.ModelProto) -> onnx.ModelProto:
        return in_windows(trunk, layer, blank)

    def quantised(trunk: onnx.ModelProto) -> onnx.ModelProto:
        if not is_convolutional(model):
            return quantise_dynamic(trunk)
        # Sums stay in fp32: rounding the blank's activations too doubled the error.
        scenes = masked_scenes(manifest.preprocessing, _CALIBRATION_SCENES, seed=0)
        return quantise_static(trunk, scenes, ["Conv"], symmetric=False)

    if is_convolutional(model):
        yield "int8, run around the mask alone", lambda trunk: quantised(windowed(trunk))
        yield "fp32, run around the mask alone", windowed
    yield "int8", quantised


def _logits(model: bytes, manifest: Manifest, scenes: list[Array]) -> Array:
    session, graph = open_session(model, threads=1), manifest.graph
    try:
        return np.concatenate([session.run([graph.logits], {graph.input: scene})[0] for scene in scenes])
    except Exception as error:
        raise ExportError(f"a cheaper copy fails to run ({first_line(error)})") from error


def _error(exact: Array, given: Array) -> float:
    """The first row of each is for a blank image."""
    with np.errstate(all="ignore"):
        wrong_by, moved_by = (np.linalg.norm(exact[1:] - other, axis=1) for other in (given[1:], exact[0]))
        return float(np.median(wrong_by / moved_by))
