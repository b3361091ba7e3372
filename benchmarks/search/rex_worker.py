"""Explains one input with ReX at its default settings. Runs in ReX's own environment.

usage: rex_worker.py MODEL.onnx INPUT.npy RESULT.npz
"""

import sys
import time
from types import SimpleNamespace

import numpy as np
import onnxruntime
import torch
from rex_xai.explanation.rex import _explanation
from rex_xai.input.config import CausalArgs
from rex_xai.input.input_data import Data, Setup
from rex_xai.input.onnx import OnnxRunner

model_file, input_file, result_file = sys.argv[1:]
tensor = torch.from_numpy(np.load(input_file))[None]

# ReX has no thread setting for the CPU, so its runner is handed a session with one thread.
torch.set_num_threads(1)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 3
session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
predict, shape = OnnxRunner(session, Setup.PYTORCH, "cpu").gen_prediction_function()
predict(tensor)

passes = 0
model_seconds = 0.0


def counted(batch, *arguments, **keywords):
    global passes, model_seconds
    started = time.process_time()
    predictions = predict(batch, *arguments, **keywords)
    passes += len(predictions)
    model_seconds += time.process_time() - started
    return predictions


def preprocess(path, model_shape, device):
    data = Data(None, model_shape, device, mode="RGB", process=True)
    data.data = tensor
    return data


settings = CausalArgs()
settings.seed = 0
settings.gpu = settings.progress_bar = False
settings.script = SimpleNamespace(preprocess=preprocess)

clock, cpu = time.perf_counter(), time.process_time()
explanation = _explanation(settings, shape, counted, "cpu")
np.savez(
    result_file,
    seconds=time.perf_counter() - clock,
    cpu_seconds=time.process_time() - cpu,
    model_seconds=model_seconds,
    passes=passes,
    mask=explanation.sufficiency_mask.reshape(tensor.shape[1:]).any(dim=0).numpy(),
)
