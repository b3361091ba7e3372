"""Describes a model on an Open Inference Protocol server, for a bundle that holds no weights."""

import math
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np

from sufficio.audit.baselines import make_maskable
from sufficio.audit.probes import Probe
from sufficio.audit.settings import Baseline
from sufficio.bundle.manifest import Connection, Graph, Preprocessing, Remote
from sufficio.errors import ExportError, ModelError
from sufficio.oip.messages import message_class
from sufficio.oip.tensors import dtype_of
from sufficio.progress import say
from sufficio.runtime.backend import Pass
from sufficio.runtime.remote_backend import RemoteBackend, fingerprint_pass, matches
from sufficio.runtime.remote_server import MessageTooLargeError, RemoteServer
from sufficio_export.graph.editor import Array
from sufficio_export.graph.image_input import ImageInput, read_layout
from sufficio_export.options import ExportOptions
from sufficio_export.preprocessing import settle_preprocessing
from sufficio_export.self_check import sample_batch

SCHEMES = ("oip://", "oips://")

_FORM = "oip://HOST:PORT/MODEL[/VERSION], or oips:// for TLS"
_DATATYPES = ("FP16", "FP32", "FP64", "UINT8")
_FINGERPRINT_LOGITS = 5
_CONNECTION_OPTIONS = ("timeout_seconds", "retries", "passes_per_second", "max_batch")
_TENSOR_OPTIONS = ("input", "datatype", "layout", "scores")


@dataclass(frozen=True)
class RemoteModelInfo:
    source: str
    remote: Remote
    graph: Graph
    preprocessing: Preprocessing
    width: int
    largest_difference: float


def describe_remote(spec: str, options: ExportOptions, earlier: Remote | None) -> RemoteModelInfo:
    """Queries and tests the model that an oip:// URL names. `earlier` comes from the bundle being replaced."""
    if options.checkpoint:
        raise ExportError("a remote model holds its own weights; leave out --checkpoint")
    connection, name, version, hints = _parse(spec)
    try:
        metadata = RemoteServer(connection).call(
            "ModelMetadata", message_class("ModelMetadataRequest")(name=name, version=version)
        )
    except ModelError as error:
        raise ExportError(f"cannot describe {name!r}: {error} Check the model's name, and that it is loaded") from error
    image, datatype, has_batch_axis = _image_input(metadata.inputs, hints)
    preprocessing = settle_preprocessing(options.preprocessing, None, image)
    graph = Graph(input=image.name, logits=_output_name(metadata.outputs, options.logits), fixed_batch=image.batch)
    fields = {"datatype": datatype, "layout": image.layout, "batch_axis": has_batch_axis}
    remote = Remote.model_validate({"connection": connection, "model": name, "model_version": version, **fields})

    passes = [(make_maskable(sample, Baseline.ZERO), Probe()) for sample in sample_batch(preprocessing)]
    try:
        backend = RemoteBackend(remote, graph)
        singly = np.array([backend.run([each])[0].logits for each in passes])
    except MessageTooLargeError as error:
        raise ExportError(f"the model's smallest input is too large to send: {error}") from error
    except ModelError as error:
        raise ExportError(f"{error} Check --size and --logits, and the URL's input, datatype and layout") from error
    if not np.isfinite(singly).all():
        raise ExportError("the model gives NaN or infinite scores; check --scale, --mean and --std")
    remote, difference = _check_batches(remote, graph, passes, singly)

    remote = _changed(
        remote, gives_probabilities=_are_probabilities(singly, graph.logits, hints.get("scores"), options.multi_label)
    )
    logits = RemoteBackend(remote, graph, options.multi_label).run([fingerprint_pass(preprocessing)])[0].logits
    fingerprint = {int(index): round(float(logits[index]), 3) for index in np.argsort(-logits)[:_FINGERPRINT_LOGITS]}
    # Rounding noise must not give the same model a new version, which would orphan its references.
    if earlier and earlier.fingerprint and matches(earlier.fingerprint, logits):
        fingerprint = earlier.fingerprint
    source = spec.partition("?")[0]
    return RemoteModelInfo(
        source, _changed(remote, fingerprint=fingerprint), graph, preprocessing, len(logits), difference
    )


def _check_batches(remote: Remote, graph: Graph, passes: list[Pass], singly: Array) -> tuple[Remote, float]:
    """Sends one full batch, halved until the server takes it, since metadata does not give the largest.

    Returns the remote with that batch, and how far its scores are from those of each image alone.
    """
    backend = RemoteBackend(remote, graph)
    while True:
        size = backend.max_batch
        # Whole batches, with every sample in one.
        order = [index % len(passes) for index in range(size * math.ceil(len(passes) / size))]
        try:
            together = np.array([outcome.logits for outcome in backend.run([passes[index] for index in order])])
            break
        except ModelError as error:
            if backend.max_batch == 1 or graph.fixed_batch:
                raise ExportError(f"the model answered each image once, and then failed: {error}") from error
            backend.max_batch //= 2
            say(f"A batch of {size} fails, so {backend.max_batch} will be tried: {error}")
    is_same_shape = together.shape[1:] == singly.shape[1:]
    difference = np.abs(together - singly[order]).max() / max(1.0, np.abs(singly).max()) if is_same_shape else np.inf
    if not difference < 2e-2:
        where = f"in a batch of {backend.max_batch}" if backend.max_batch > 1 else "from call to call"
        raise ExportError(
            f"an image's scores change by {difference:.2g} {where}; serve the model in eval mode, and check that it "
            "keeps the images of a batch apart"
        )
    if not graph.fixed_batch:
        remote = _changed(remote, connection=remote.connection.model_copy(update={"max_batch": backend.max_batch}))
    return remote, float(difference)


def _changed(remote: Remote, **fields: Any) -> Remote:
    return remote.model_copy(update=fields)


def _parse(spec: str) -> tuple[Connection, str, str, dict[str, str]]:
    try:
        url = urlsplit(spec)
        parts, query = [unquote(part) for part in url.path.split("/") if part], dict(parse_qsl(url.query))
        is_valid = url.hostname and url.port and len(parts) in (1, 2) and "@" not in url.netloc
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ExportError(f"write a remote model as {_FORM}, with its gRPC port; a token goes in SUFFICIO_REMOTE_TOKEN")
    if unknown := query.keys() - {*_CONNECTION_OPTIONS, *_TENSOR_OPTIONS}:
        raise ExportError(
            f"the URL has no option {min(unknown)!r}; it has {', '.join(_CONNECTION_OPTIONS + _TENSOR_OPTIONS)}"
        )
    limits = {key: query.pop(key) for key in _CONNECTION_OPTIONS if key in query}
    connection = Connection.model_validate({"address": url.netloc, "tls": url.scheme == "oips", **limits})
    return connection, parts[0], "".join(parts[1:]), query


def _image_input(inputs: Any, hints: dict[str, str]) -> tuple[ImageInput, str, bool]:
    """The model's image input, its datatype, and whether it has a batch axis.

    MLServer gives tensors' metadata only if its user wrote some, so the URL's `hints` may give it instead.
    """
    if len(inputs) > 1:
        raise ExportError(f"the model has {len(inputs)} inputs, and an image classifier has one")
    if not inputs and "input" not in hints:
        raise ExportError(
            "the server does not describe the model's input; add ?input=NAME&datatype=FP32&layout=nchw to the URL, "
            "and give --size and --logits"
        )
    datatype = hints.get("datatype", inputs[0].datatype if inputs else "FP32").upper()
    dims = [size if size > 0 else None for size in inputs[0].shape] if inputs else []
    if "layout" in hints or not dims:
        layouts: dict[str, list[int | None]] = {
            "nchw": [None, 3, None, None],
            "nhwc": [None, None, None, 3],
            "nhw": [None] * 3,
        }
        dims = layouts.get(hints.get("layout", "nchw").lower(), [])
    if datatype not in _DATATYPES or len(dims) not in (3, 4):
        raise ExportError(
            f"the model's input is {datatype} of shape {dims}. Masks need pixels, as {', '.join(_DATATYPES)} in the "
            "layout nchw, nhwc or nhw; if this is an ensemble that decodes files, name the classifier inside it"
        )
    has_batch_axis = len(dims) == 4 or 3 not in (dims[0], dims[2])
    dims = dims if has_batch_axis else [1, *dims]
    image = ImageInput(hints.get("input") or inputs[0].name, dtype_of(datatype), *read_layout(dims), dims[0])
    return image, datatype, has_batch_axis


def _output_name(outputs: Any, chosen: str | None) -> str:
    if chosen:
        return chosen
    rows = [
        each.name
        for each in outputs
        if each.datatype.startswith("FP") and sum(size != 1 for size in each.shape[1:]) <= 1
    ]
    named = [name for name in rows if "logit" in name.lower()] or [name for name in rows if "prob" in name.lower()]
    if len(rows) != 1 and len(named) != 1:
        listed = ", ".join(each.name for each in outputs) or "none"
        raise ExportError(
            f"cannot tell which output has the class scores (the server lists {listed}); name it with --logits"
        )
    return str((named or rows)[0])


def _are_probabilities(scores: Array, name: str, stated: str | None, multi_label: bool) -> bool:
    """Whether a remote model's scores are probabilities. Only the values can tell, since we cannot read its graph."""
    if stated not in (None, "logits", "probabilities"):
        raise ExportError(f"scores is {stated!r}; write scores=logits or scores=probabilities")
    if stated:
        return stated == "probabilities"
    if scores.min() < 0 or scores.max() > 1 + 1e-3 or np.isin(scores, (0, 1)).all():
        return False
    return (
        "logit" not in name.lower()
        if scores.shape[1] == 1 or multi_label
        else bool(np.allclose(scores.sum(axis=1), 1, atol=0.02))
    )
