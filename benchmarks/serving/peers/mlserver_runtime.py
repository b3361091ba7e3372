import asyncio
from concurrent.futures import ThreadPoolExecutor

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from plain import Classifier


class Photos(MLModel):
    """Does all of a request's work on the event loop, which takes the least CPU time."""

    async def load(self):
        self._classifier = Classifier(self.settings.parameters.uri)
        return True

    async def predict(self, payload):
        logits = await self._classify(payload.inputs[0].data[0])
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("logits", logits)])

    async def _classify(self, data):
        return self._classifier.classify(data)


class ThreadedPhotos(Photos):
    """Decodes on one thread and runs the model on another, as Sufficio does, so that it can use a second core."""

    _decoding, _model = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def _classify(self, data):
        tensor = await asyncio.wrap_future(self._decoding.submit(self._classifier.preprocess, data))
        return await asyncio.wrap_future(self._model.submit(self._classifier.logits, tensor[None]))
