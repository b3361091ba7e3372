"""What a team would write without Sufficio: Pillow and NumPy for the preprocessing, and ONNX Runtime for the model."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image


class Classifier:
    """An ONNX file on one thread. The JSON file beside it has the preprocessing, as a bundle's manifest gives it."""

    def __init__(self, file):
        steps = json.loads(Path(file).with_suffix(".json").read_text())
        self._size, self._short_side = steps["size"][::-1], steps["resize"] and min(steps["resize"]["size"])
        self._resampling = Image.Resampling[steps["interpolation"].upper()]
        self._mean, self._std = (np.float32(steps[name])[:, None, None] for name in ("mean", "std"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(file, options)
        self._input = self._session.get_inputs()[0].name

    def preprocess(self, data):
        picture, (width, height) = Image.open(io.BytesIO(data)).convert("RGB"), self._size
        if self._short_side:
            resized = [self._short_side * side // min(picture.size) for side in picture.size]
            left, top = round((resized[0] - width) / 2), round((resized[1] - height) / 2)
            picture = picture.resize(resized, self._resampling).crop((left, top, left + width, top + height))
        else:
            picture = picture.resize(self._size, self._resampling)
        pixels = np.ascontiguousarray(np.asarray(picture).transpose(2, 0, 1), np.float32)
        return (pixels / 255 - self._mean) / self._std

    def logits(self, batch):
        return self._session.run(["logits"], {self._input: batch})[0]

    def classify(self, data):
        return self.logits(self.preprocess(data)[None])
