"""Run in the peers' environment: an ONNX file as an MLServer runtime."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse


class OnnxModel(MLModel):
    async def load(self):
        self._session = onnxruntime.InferenceSession(self.settings.parameters.uri)
        return True

    async def predict(self, payload):
        images = NumpyCodec.decode_input(payload.inputs[0])
        # As Triton does with a batch over its max_batch_size.
        if len(images) > (self.settings.parameters.extra or {}).get("max_batch", len(images)):
            raise InferenceError("the batch is too large")
        name = self._session.get_outputs()[0].name
        (scores,) = self._session.run([name], {self._session.get_inputs()[0].name: images})
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output(name, scores)])
