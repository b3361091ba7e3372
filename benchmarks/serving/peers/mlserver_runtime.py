from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from plain import Classifier


class Photos(MLModel):
    async def load(self):
        self._classifier = Classifier(self.settings.parameters.uri)
        return True

    async def predict(self, payload):
        logits = self._classifier.classify(payload.inputs[0].data[0])
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("logits", logits)])
