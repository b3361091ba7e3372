"""Makes the search's proxy: a cheaper copy of the model, with the same inputs and outputs, for batches of one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx

from sufficio.bundle.manifest import Manifest, ProxyKind
from sufficio.errors import first_line
from sufficio.runtime.sessions import open_session
from sufficio_export.graph.editor import COPIES, RESHAPES, Array, GraphEditor
from sufficio_export.graph.tokens import on_kept_tokens
from sufficio_export.graph.trunk import Rewrite, rewrite_trunk
from sufficio_export.graph.windows import in_windows
from sufficio_export.quantising import is_convolutional, quantise_dynamic, quantise_static, weights_by_operator
from sufficio_export.synthetic import masked_scenes, patches

# For a smaller model, cutting windows and converting to int8 cost about what they save.
LEAST_WEIGHTS = 8_000_000
# The proxy's error in the logits, as a share of how far the masked image moves them from a blank one's.
_MOST_ERROR = 0.25
# A small patch moves them less, and a window then leaves the most out.
_MOST_ERROR_ON_PATCHES = 0.4
# Narrow windows take ResNet-18 from 32% to 46% there, but its margins on real masks only from 0.40 to 0.45 logits off.
_MOST_ERROR_ON_NARROW_PATCHES = 0.5
# Scenes with no object move a transformer's logits little. ViT-B/16 is 42% off on them, and close on real photos.
_MOST_ERROR_ON_TOKENS = 0.6
_CALIBRATION_SCENES, _CHECK_SCENES = 16, 8
# The features of context around a window, and fewer where they are this many pixels apart. At a stride of 32, the full
# context would have nearly every feature computed for the smallest mask.
_CONTEXT, _NARROW_CONTEXT = 2.5, {16: 2.0, 32: 1.0}


class NoProxyError(Exception):
    """Says why a model can have no proxy, and so is searched without one."""


@dataclass(frozen=True)
class _Kind:
    """One way to make a proxy, and its limits on scattered masks and on patches."""

    description: str
    make: Callable[[], onnx.ModelProto]
    most_error: float
    most_error_on_patches: float
    in_manifest: ProxyKind = True


def write_proxy(model: onnx.ModelProto, manifest: Manifest, file: Path) -> tuple[ProxyKind, str]:
    """Writes the cheapest proxy that follows the model closely enough, and returns its kind and a description."""
    grad_cam, preprocessing = manifest.graph.grad_cam, manifest.preprocessing
    if grad_cam is None or (manifest.graph.fixed_batch or 1) > 1:
        raise NoProxyError("it needs Grad-CAM, and batches of one")
    if manifest.precision != "fp32":
        raise NoProxyError(f"the source is already in {manifest.precision}")
    if weights_by_operator(model).total() < LEAST_WEIGHTS:
        raise NoProxyError("the model is small enough without one")
    blank = np.zeros((1, preprocessing.channels, *preprocessing.size), np.float32)
    scenes = [blank, *masked_scenes(preprocessing, _CHECK_SCENES, seed=1), *patches(preprocessing, seed=2)]
    exact, problem = _logits(model.SerializeToString(), manifest, scenes), ""
    for kind in _kinds(model, manifest, grad_cam.layer, blank):
        try:
            proxy = kind.make().SerializeToString()
            errors = _errors(exact, _logits(proxy, manifest, scenes))
        # No graph is so odd that its export should fail for want of a proxy.
        except Exception as failure:
            problem = f"a cheaper copy cannot be made ({first_line(failure)})"
            continue
        scattered, compact = np.median(errors[:_CHECK_SCENES]), np.median(errors[_CHECK_SCENES:])
        off = f"{scattered:.0%} off, and {compact:.0%} on small patches"
        if scattered <= kind.most_error and compact <= kind.most_error_on_patches:
            file.write_bytes(proxy)
            return kind.in_manifest, f"{kind.description}; logits {off}"
        problem = f"a cheaper copy's logits are {off}"
    raise NoProxyError(problem)


def _kinds(model: onnx.ModelProto, manifest: Manifest, layer: str, blank: Array) -> Iterator[_Kind]:
    """The cheapest first. Search version 1 keeps its own kinds, so an export over a bundle keeps its references."""
    is_version_1 = manifest.audit.search_version == 1

    def quantised(graph: onnx.ModelProto) -> onnx.ModelProto:
        if not is_convolutional(model):
            return quantise_dynamic(graph)
        # Sums stay in fp32: rounding the blank's activations too doubled the error.
        scenes = masked_scenes(manifest.preprocessing, _CALIBRATION_SCENES, seed=0)
        return quantise_static(graph, scenes, ["Conv"], symmetric=False)

    def windowed(finish: Rewrite, narrowed: Mapping[int, float]) -> onnx.ModelProto:
        def context(stride: int) -> float:
            return narrowed.get(stride, _CONTEXT)

        return rewrite_trunk(model, layer, blank, lambda trunk: finish(in_windows(trunk, layer, blank, context)))

    def on_tokens() -> onnx.ModelProto:
        rewritten, embedding = on_kept_tokens(model, manifest.graph, blank), manifest.graph.embedding
        if embedding is None:
            return quantised(rewritten)
        # The head stays in fp32, where a repair can replace it.
        before_head = GraphEditor(rewritten).upstream(embedding, COPIES | RESHAPES)
        return rewrite_trunk(rewritten, before_head, blank, quantised)

    if is_convolutional(model):
        finishes: dict[str, Rewrite] = {"int8": quantised, "fp32": lambda trunk: trunk}
        for precision, narrowed in product(finishes, [{}] if is_version_1 else [_NARROW_CONTEXT, {}]):
            limits = _MOST_ERROR, _MOST_ERROR_ON_NARROW_PATCHES if narrowed else _MOST_ERROR_ON_PATCHES
            make = partial(windowed, finishes[precision], narrowed)
            yield _Kind(f"{precision}, run around the mask alone", make, *limits)
    elif not is_version_1:
        limits = _MOST_ERROR_ON_TOKENS, _MOST_ERROR_ON_TOKENS
        yield _Kind("int8, run on the mask's tokens alone", on_tokens, *limits, in_manifest="tokens")
    yield _Kind("int8", partial(rewrite_trunk, model, layer, blank, quantised), _MOST_ERROR, _MOST_ERROR_ON_PATCHES)


def _logits(model: bytes, manifest: Manifest, scenes: list[Array]) -> Array:
    session, graph = open_session(model, threads=1), manifest.graph
    return np.concatenate([session.run([graph.logits], {graph.input: scene})[0] for scene in scenes])


def _errors(exact: Array, given: Array) -> Array:
    """Each scene's error in the logits, as a share of their move from a blank image's, which are in row 0."""
    with np.errstate(all="ignore"):
        wrong_by, moved_by = (np.linalg.norm(exact[1:] - other, axis=1) for other in (given[1:], exact[0]))
        return np.where(wrong_by == 0, 0, wrong_by / moved_by)
