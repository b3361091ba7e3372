"""Finds a graph's image input, and gives it the one form that bundles have: float32, NCHW."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper

from sufficio.errors import ExportError
from sufficio.runtime.remote_backend import native_batch
from sufficio_export.graph.editor import Array, GraphEditor, tensor_type

Layout = Literal["nchw", "nhwc", "nhw"]


@dataclass(frozen=True)
class ImageInput:
    """The image input that a source graph declares. A size or batch of None is one that the graph leaves open."""

    name: str
    dtype: np.dtype[Any]
    layout: Layout
    channels: int
    height: int | None
    width: int | None
    batch: int | None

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
        if len(dims) not in (3, 4) or dtype not in (np.float16, np.float32, np.float64, np.uint8):
            raise ExportError(
                f"the model's input is {dtype} of shape {dims}, which is not a batch of images; export it to "
                "take float or uint8 pixels as NCHW or NHWC"
            )
        layout, channels, height, width = read_layout(dims)
        return cls(inputs[0].name, dtype, layout, channels, height, width, dims[0])

    def native(self, images: Array) -> Array:
        """A float32 NCHW batch, as the unedited graph takes it."""
        return native_batch(images, self.layout, self.dtype)

    def adapt(self, graph: GraphEditor) -> str:
        """Does in the graph what `native` does outside it, and returns the name of the new input."""
        if self.layout == "nchw" and self.dtype == np.float32:
            return self.name
        tensor = outer = graph.fresh_name("image")
        if self.layout == "nhwc":
            tensor = graph.add("Transpose", tensor, perm=[0, 2, 3, 1])
        elif self.layout == "nhw":
            tensor = graph.add("Gather", tensor, graph.constant(0), axis=1)
        if self.dtype == np.uint8:
            for op, operand in (("Add", 0.5), ("Max", 0), ("Min", 255)):
                tensor = graph.add(op, tensor, graph.constant(operand, np.float32))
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
