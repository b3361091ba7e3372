"""A first look at a data set: what the model answers for a sample of it, with no search."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from sufficio.audit.probes import Floats, Pixels
from sufficio.auditing.model import LoadedModel
from sufficio.auditing.request import AuditRequest
from sufficio.errors import InvalidInputError, ModelError
from sufficio.inputs.datasets import Row
from sufficio.inputs.tensors import normalise
from sufficio.offline.cache import key_of
from sufficio.progress import track

_PICTURES_HELD = 256


@dataclass(frozen=True, eq=False)
class SurveyedImage:
    row: Row
    logits: Floats


class Survey:
    """Up to `limit` distinct images, in a seeded random order.

    `by_prediction` groups them by predicted class. `by_class` has each under every class that it is given, which for a
    multi-label model is one for each label.
    """

    def __init__(self, model: LoadedModel, rows: Sequence[Row], limit: int) -> None:
        self.model, rule = model, model.classifier.rule
        self.by_prediction: dict[int, list[SurveyedImage]] = defaultdict(list)
        self.by_class: dict[int, list[SurveyedImage]] = defaultdict(list)
        self._pixels_of = lru_cache(_PICTURES_HELD)(self._decode)
        seen = set()
        for place in track(np.random.default_rng(0).permutation(len(rows))[:limit], "Predicting"):
            # The calibration itself names the images that cannot be audited.
            with suppress(InvalidInputError, ModelError):
                prepared = model.prepare(AuditRequest(rows[place].file))
                if (key := key_of(prepared.maskable.image.tobytes())) in seen:
                    continue
                seen.add(key)
                image = SurveyedImage(rows[place], prepared.logits())
                self.by_prediction[int(rule.ranking(image.logits)[0])].append(image)
                for index in rule.classes_given(image.logits):
                    self.by_class[index].append(image)
        self.by_prediction, self.by_class = dict(self.by_prediction), dict(self.by_class)

    def pixels(self, image: SurveyedImage) -> Pixels:
        """The picture at the model's input size."""
        return self._pixels_of(image.row.file)

    def tensor(self, image: SurveyedImage) -> Floats:
        return normalise(self.pixels(image), self.model.manifest.preprocessing)

    def _decode(self, file: Path) -> Pixels:
        return np.asarray(self.model.prepare(AuditRequest(file)).picture())
