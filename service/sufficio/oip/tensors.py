"""Converts between the Open Inference Protocol's tensors and arrays. A BYTES tensor is an array of objects."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sufficio.errors import InvalidInputError

_MOST_AXES, _MOST_VALUES, _MOST_STRINGS = 8, 2**28, 4096
# Each datatype's layout in raw bytes, and its field when it is sent as typed contents.
_DATATYPES = {
    "BOOL": ("?", "bool_contents"),
    "UINT8": ("u1", "uint_contents"),
    "INT32": ("<i4", "int_contents"),
    "INT64": ("<i8", "int64_contents"),
    "FP16": ("<f2", None),
    "FP32": ("<f4", "fp32_contents"),
    "FP64": ("<f8", "fp64_contents"),
    "BYTES": ("O", "bytes_contents"),
}


def dtype_of(datatype: str) -> np.dtype[Any]:
    if datatype not in _DATATYPES:
        raise InvalidInputError(f"the datatype {datatype[:20]!r} is not supported; use one of {', '.join(_DATATYPES)}")
    return np.dtype(_DATATYPES[datatype][0])


def read_tensor(tensor: Any, raw: bytes | None) -> NDArray[Any]:
    """The array of an input or output message. `raw` is its raw contents, if it has them."""
    if raw is not None:
        return from_raw(raw, tensor.datatype, tensor.shape)
    dtype_of(tensor.datatype)
    field = _DATATYPES[tensor.datatype][1]
    return from_values(list(getattr(tensor.contents, field)) if field else [], tensor.datatype, tensor.shape)


def from_raw(raw: bytes, datatype: str, shape: Sequence[int]) -> NDArray[Any]:
    dtype, count = dtype_of(datatype), _count(shape)
    if datatype == "BYTES":
        return from_values(_split(raw), datatype, shape)
    if len(raw) != count * dtype.itemsize:
        raise InvalidInputError(
            f"a {datatype} tensor of shape {list(shape)} needs {count * dtype.itemsize:,} bytes, and has {len(raw):,}"
        )
    return np.frombuffer(raw, dtype).reshape(shape)


def from_values(values: Sequence[Any], datatype: str, shape: Sequence[int]) -> NDArray[Any]:
    """The array of a tensor's values, which may be flat or nested."""
    dtype, count = dtype_of(datatype), _count(shape)
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, dtype)
    except (ValueError, TypeError, OverflowError):
        raise InvalidInputError(f"the tensor's values are not a regular array of {datatype} numbers") from None
    if array.size != count:
        raise InvalidInputError(f"a tensor of shape {list(shape)} needs {count:,} values, and has {array.size:,}")
    return array.reshape(shape)


def to_raw(array: NDArray[Any], datatype: str) -> bytes:
    if datatype == "BYTES":
        items = (item.encode() for item in array.ravel().tolist())
        return b"".join(len(item).to_bytes(4, "little") + item for item in items)
    return array.astype(dtype_of(datatype), copy=False).tobytes()


def _count(shape: Sequence[int]) -> int:
    if len(shape) > _MOST_AXES or min(shape, default=1) < 1 or math.prod(shape) > _MOST_VALUES:
        raise InvalidInputError(
            f"the tensor's shape {list(shape[: _MOST_AXES + 1])} is empty, open or too large; give its real sizes"
        )
    return math.prod(shape)


def _split(raw: bytes) -> list[bytes]:
    items: list[bytes] = []
    start = 0
    while start < len(raw):
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        if end > len(raw) or len(items) == _MOST_STRINGS:
            raise InvalidInputError(
                f"a raw BYTES tensor is at most {_MOST_STRINGS:,} items, each after its length in four bytes"
            )
        items.append(raw[start + 4 : end])
        start = end
    return items
