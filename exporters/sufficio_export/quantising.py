"""Puts a graph in int8, with ONNX Runtime's quantiser."""

import io
import logging
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import onnx

from sufficio.errors import ExportError, first_line
from sufficio.runtime.sessions import silenced
from sufficio_export.graph.editor import Array

# Processors without VNNI overflow on full-range weights, and would disagree with those that have it.
_SEVEN_BIT_WEIGHTS = {"per_channel": True, "reduce_range": True}


def weights_by_operator(model: onnx.ModelProto) -> Counter[str]:
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    counts: Counter[str] = Counter()
    for node in model.graph.node:
        counts[node.op_type] += sum(sizes.get(name, 0) for name in node.input)
    return counts


def is_convolutional(model: onnx.ModelProto) -> bool:
    counts = weights_by_operator(model)
    return counts["Conv"] > counts["MatMul"] + counts["Gemm"]


def quantise_static(
    model: onnx.ModelProto, batches: Iterable[Array], operators: Sequence[str], *, symmetric: bool
) -> onnx.ModelProto:
    """Quantises with ranges fixed from the batches. TensorRT needs `symmetric`; a CPU does better without it."""
    from onnxruntime import quantization

    feeds = ({model.graph.input[0].name: batch} for batch in batches)

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(feeds, None)

    with _files(model) as (source, result):
        quantization.quantize_static(
            source,
            result,
            Reader(),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(operators),
            activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
            # Ranges are the extremes seen: clipping at a mean or a percentile made the errors larger.
            extra_options={"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric},
            **_SEVEN_BIT_WEIGHTS,
        )
        return onnx.load(result)


def quantise_dynamic(model: onnx.ModelProto) -> onnx.ModelProto:
    """Quantises with ranges measured at each pass, which a transformer's outliers need."""
    from onnxruntime import quantization

    with _files(model) as (source, result):
        quantization.quantize_dynamic(source, result, op_types_to_quantize=["MatMul"], **_SEVEN_BIT_WEIGHTS)
        return onnx.load(result)


@contextmanager
def _files(model: onnx.ModelProto) -> Iterator[tuple[Path, Path]]:
    """The quantiser's input and output. Its advice, meant for those who call it, is silenced."""
    quiet_until = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()), silenced():
            onnx.save(model, Path(scratch, "float.onnx"))
            yield Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
    except Exception as error:
        raise ExportError(f"it cannot be quantised ({first_line(error)})") from error
    finally:
        logging.disable(quiet_until)
