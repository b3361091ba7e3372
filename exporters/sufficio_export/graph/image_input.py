"""Finds a graph's image input, and gives it the one form that bundles have: float32, NCHW."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper

from sufficio.errors import ExportError
from sufficio.runtime.remote_backend import native_batch
from sufficio_export.graph.editor import Array, GraphEditor, tensor_type
from sufficio_export.graph.quantisation import Quantisation

Layout = Literal["nchw", "nhwc", "nhw"]

_PIXEL_TYPES = (np.float16, np.float32, np.float64, np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64)


@dataclass(frozen=True)
class ImageInput:
    """The image input that a source graph declares. A size or batch of None is one that the graph leaves open.

    `row_length` is set where each image is one flat row. With `quantisation`, an integer input is fed the integers that
    stand for the preprocessed values, and not those values rounded.
    """

    name: str
    dtype: np.dtype[Any]
    layout: Layout
    channels: int
    height: int | None
    width: int | None
    batch: int | None
    row_length: int | None = None
    quantisation: Quantisation | None = None

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "ImageInput":
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        if len(inputs) != 1:
            raise ExportError(
                f"the model has {len(inputs)} inputs ({', '.join(value.name for value in inputs)}), and an "
                "image classifier has one; export it with the image as its only input"
            )
        declared = inputs[0].type.tensor_type
        dims = [dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type) if declared.elem_type else np.dtype(object)
        name = inputs[0].name
        if dtype not in _PIXEL_TYPES:
            raise ExportError(
                f"the model's input {name} is {onnx.TensorProto.DataType.Name(declared.elem_type).lower()}, which "
                "cannot hold pixels; export it to take float or integer pixels, without any step that decodes files"
            )
        if len(dims) == 2 and dims[1]:
            return cls(name, dtype, "nhwc", 1, None, None, dims[0], row_length=dims[1])
        if len(dims) not in (3, 4):
            shape = f"has shape {dims}" if declared.HasField("shape") else "declares no shape"
            raise ExportError(
                f"the model's input {shape}, which is not a batch of images; export it to take pixels as NCHW or NHWC"
            )
        return cls(name, dtype, *read_layout(dims), dims[0])

    def sized(self, size: tuple[int, int] | None) -> "ImageInput":
        """Gives an input of flat rows, as scikit-learn's models have, the shape of the images that fill them."""
        if self.row_length is None:
            return self
        if size is None or self.row_length / (size[0] * size[1]) not in (1, 3):
            raise ExportError(
                f"the model's input is a row of {self.row_length} values, which is not a batch of images. If they are "
                "a grey or RGB image's pixels, give a --size that has as many"
            )
        return replace(self, channels=self.row_length // (size[0] * size[1]), height=size[0], width=size[1])

    def native(self, images: Array) -> Array:
        """A float32 NCHW batch, as the unedited graph takes it."""
        if self.dtype.kind != "f":
            if self.quantisation:
                images = images / self.quantisation.scale[0] + self.quantisation.zero[0]
            images = np.floor(images + np.float32(0.5)).clip(*self.limits)
        batch = native_batch(images, self.layout, np.dtype(np.float32)).astype(self.dtype)
        return batch.reshape(len(batch), -1) if self.row_length else batch

    @property
    def limits(self) -> tuple[int, int]:
        """The range of an integer input, within that in which float32 holds every whole number."""
        return max(np.iinfo(self.dtype).min, -(2**24)), min(np.iinfo(self.dtype).max, 2**24)

    def adapt(self, graph: GraphEditor, *, keep_apart: bool = False) -> str:
        """Does in the graph what `native` does outside it, and returns the name of the new input.

        `keep_apart` stops a runtime from cancelling our transposition against the model's own. In a quantised model
        that would fuse other layers than the file's own run does, and so round differently.
        """
        if self.layout == "nchw" and self.dtype == np.float32:
            return self.name
        tensor = outer = graph.fresh_name("image")
        if self.layout == "nhwc":
            tensor = graph.add("Transpose", tensor, perm=[0, 2, 3, 1])
            if keep_apart:
                tensor = graph.add("Reshape", graph.add("Flatten", tensor), graph.add("Shape", tensor))
        elif self.layout == "nhw":
            tensor = graph.add("Gather", tensor, graph.constant(0), axis=1)
        if self.row_length:
            tensor = graph.add("Flatten", tensor)
        if self.dtype.kind != "f":
            steps = [("Div", q.scale[0]), ("Add", q.zero[0])] if (q := self.quantisation) else []
            for op, operand in (*steps, ("Add", 0.5), *zip(("Max", "Min"), self.limits, strict=True)):
                tensor = graph.add(op, tensor, graph.constant(operand, np.float32))
            # A cast rounds towards zero, which is upwards for what is negative.
            tensor = graph.add("Floor", tensor) if self.dtype.kind == "i" else tensor
        graph.add("Cast", tensor, to=tensor_type(self.dtype), output=self.name)
        return outer


def read_layout(dims: list[int | None]) -> tuple[Layout, int, int | None, int | None]:
    if len(dims) == 3:
        if 3 in (dims[0], dims[2]):
            raise ExportError(f"the model's input has shape {dims}, with no batch axis; export it with one")
        return "nhw", 1, dims[1], dims[2]
    _, first, middle, last = dims
    if first in (1, 3):
        return "nchw", first or 3, middle, last
    if last in (1, 3):
        return "nhwc", last or 3, first, middle
    if first is None and (last is None or last > 4):
        # transformers' own ONNX exports leave even the channels open.
        return "nchw", 3, middle, last
    raise ExportError(f"the model's input has shape {dims}; only images of one or three channels can be served")
