import os
from pathlib import Path

import bentoml
from plain import Classifier


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Photos:
    def __init__(self):
        self._classifier = Classifier(os.environ["MODEL_FILE"])

    @bentoml.api
    def classify(self, image: Path) -> list[int]:
        return self._classifier.classify(image.read_bytes())[0].argsort()[:-6:-1].tolist()
