"""What a team would write without Sufficio: ResNet-18's preprocessing, and its ONNX file in ONNX Runtime."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import io

import numpy as np
import onnxruntime
from PIL import Image

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def preprocess(data):
    picture = Image.open(io.BytesIO(data)).convert("RGB")
    picture = picture.resize([235 * side // min(picture.size) for side in picture.size], Image.Resampling.BICUBIC)
    left, top = ((side - 224) // 2 for side in picture.size)
    pixels = np.asarray(picture.crop((left, top, left + 224, top + 224)), np.float32)
    return np.ascontiguousarray(((pixels / 255 - MEAN) / STD).transpose(2, 0, 1))


class Classifier:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self._session = onnxruntime.InferenceSession(file, options)

    def logits(self, batch):
        return self._session.run(["logits"], {self._session.get_inputs()[0].name: batch})[0]

    def classify(self, data):
        return self.logits(preprocess(data)[None])
