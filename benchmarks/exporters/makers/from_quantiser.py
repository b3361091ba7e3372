"""Lowers a torch export's precision with ONNX Runtime's tools. Usage: from_quantiser.py NAME FOLDER."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

name, folder = sys.argv[1], Path(sys.argv[2])
form, network = name.split("-")
source, result = folder.parent / f"torchscript-{network}", folder / "model.onnx"
shutil.copy(source / "reference.npz", folder)
pictures = (np.load(folder.parent / "pictures.npy") / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
model = onnx.load(source / "model.onnx")
feeds = ({model.graph.input[0].name: each.transpose(2, 0, 1)[None].astype(np.float32)} for each in pictures)


class Pictures(quantization.CalibrationDataReader):
    def get_next(self):
        return next(feeds, None)


if form == "float16":
    onnx.save(convert_float_to_float16(model, keep_io_types=True), result)
elif form == "dynamic":
    quantization.quantize_dynamic(source / "model.onnx", result, weight_type=quantization.QuantType.QUInt8)
else:
    quantization.quantize_static(
        source / "model.onnx",
        result,
        Pictures(),
        quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QInt8 if form == "qdq" else quantization.QuantType.QUInt8,
    )
