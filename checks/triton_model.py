"""Runs the ONNX file beside it in Triton's Python backend, the only backend in NVIDIA's wheel."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        self._session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))

    def execute(self, requests):
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        # Triton knows no bearer tokens, so this stands in for the gateway that would check them.
        token = os.environ.get("BEARER_TOKEN")
        if token and json.loads(request.parameters()).get("authorization") != f"Bearer {token}":
            return triton.InferenceResponse(error=triton.TritonError("wrong token", triton.TritonError.INVALID_ARG))
        scores = self._session.run(None, {each.name(): each.as_numpy() for each in request.inputs()})[0]
        return triton.InferenceResponse([triton.Tensor("scores", scores)])
