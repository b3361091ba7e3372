"""Reads and replaces a bundle's last layer."""

import shutil

import numpy as np
import onnx
from onnx import numpy_helper

from sufficio.bundle.reading import MODEL_FILE, PROXY_FILE, open_bundle


def _tensors(model, folder):
    head, by_name = open_bundle(folder).manifest.graph.head, {tensor.name: tensor for tensor in model.graph.initializer}
    return by_name[head.weight], by_name[head.bias]


def head_of(folder):
    """The weight and the bias."""
    return [numpy_helper.to_array(tensor).copy() for tensor in _tensors(onnx.load(folder / MODEL_FILE), folder)]


def copy_with_head(source, folder, head):
    head = [np.asarray(values, np.float32) for values in head]
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for file in filter(lambda file: file.exists(), (folder / MODEL_FILE, folder / PROXY_FILE)):
        model = onnx.load(file)
        for tensor, values in zip(_tensors(model, source), head, strict=True):
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        onnx.save(model, file)
