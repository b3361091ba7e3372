"""Finds mislabelled rows by asking a visual question-answering model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from sufficio.audit.probes import Mask
from sufficio.bundle.names import names_in_words
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.tensors import upright_rgb
from sufficio.offline.cache import CacheRecord, key_of
from sufficio.progress import track
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.encoding import Workspace
from sufficio.repair.head import Indices
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.hub import fingerprint, load_model, loading, place

_ROLE = "a BLIP question-answering model (--vqa-model)"


class _Answers(CacheRecord):
    is_yes: list[bool]


class LabelFilter:
    def __init__(self, name: str, question: str, labels: Sequence[str], compute: ComputeOptions) -> None:
        if "{}" not in question:
            raise InvalidInputError("--question needs {} where the class goes, as in 'Is this a {}?'")
        self._questions = [question.replace("{}", words) for words in names_in_words(labels, "the filter")]
        self._placement = place(compute)
        self._model = load_model(transformers.BlipForQuestionAnswering, name, _ROLE, self._placement)
        with loading(name, _ROLE):
            self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self._identity = key_of(fingerprint(self._model), self._processor.image_processor.to_json_string())

    def disputed(self, examples: EmbeddedImages, rivals: Indices, workspace: Workspace) -> Mask:
        """Which rows get a no to their label and a yes to its best rival. A model that knows neither says no twice."""
        found = []
        for row in track(range(len(examples)), "Checking labels"):
            questions = [self._questions[examples.classes[row]], self._questions[rivals[row]]]
            key = key_of("vqa", self._identity, questions, examples.hashes[row])
            answers = workspace.cache.fill(key, _Answers, partial(self._ask, examples.files[row], questions))
            found.append(answers.is_yes == [False, True])
        return np.array(found, bool)

    @torch.inference_mode()
    def _ask(self, file: Path, questions: list[str]) -> _Answers:
        """Asks yes/no questions about an image. It is encoded once, and only each answer's first token is decoded."""
        model, picture = self._model, upright_rgb(read_image_file(file))
        made = self._processor(images=picture, text=questions, padding=True, truncation=True, return_tensors="pt")
        inputs = self._placement.inputs(made)
        image = model.vision_model(pixel_values=inputs["pixel_values"])[0]
        yes, no = self._processor.tokenizer.convert_tokens_to_ids(["yes", "no"])
        answers = []
        for ids, is_word in zip(inputs["input_ids"], inputs["attention_mask"].bool(), strict=True):
            asked = model.text_encoder(input_ids=ids[is_word][None], encoder_hidden_states=image)[0]
            start = torch.full_like(ids[None, :1], model.decoder_start_token_id)
            logits = model.text_decoder(input_ids=start, encoder_hidden_states=asked).logits[0, 0]
            answers.append(bool(logits[yes] > logits[no]))
        return _Answers(is_yes=answers)
