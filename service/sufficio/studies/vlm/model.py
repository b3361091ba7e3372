"""Asks a vision-language model yes/no questions about any of an image's tokens, and scores those tokens."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from sufficio.audit.probes import Floats
from sufficio.errors import InvalidInputError, ModelError, first_line
from sufficio.offline.cache import key_of
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.hub import fingerprint, load_model, loading, place
from sufficio.studies.vlm.attribution import token_scores
from sufficio.studies.vlm.layout import FAMILIES, SMOL, TILED, Boxes, token_boxes
from sufficio.studies.vlm.packing import BranchingPrompt, PackedPrompts, packs

Tokens = Sequence[int]

INSTRUCTION = "Answer yes or no."
_ROLE = "a vision-language model"
_ANY_QUESTION, _WORDS_SAMPLED = "Is it?", 4096


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image as the model takes it: the prompt's embeddings up to the question, and its tokens' places there."""

    stem: torch.Tensor
    places: torch.Tensor
    boxes: Boxes

    def __len__(self) -> int:
        return len(self.places)

    def keeping(self, tokens: Tokens) -> torch.Tensor:
        """The prompt's embeddings with only these image tokens. The others leave, and what follows them moves up."""
        kept = torch.ones(len(self.stem), dtype=torch.bool, device=self.stem.device)
        kept[self.places] = False
        kept[self.places[list(tokens)]] = True
        return self.stem[kept]

    def mean_of(self, tokens: Tokens) -> Floats:
        mean: Floats = self.stem[self.places[list(tokens)]].float().mean(dim=0).cpu().numpy()
        return mean


class _StopForwardError(Exception):
    """Ends a forward pass where the language model would begin."""


class VisionLanguageModel:
    def __init__(self, name: str, compute: ComputeOptions) -> None:
        self.name, self.placement = name, place(compute)
        with loading(name, _ROLE):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type not in FAMILIES:
                raise InvalidInputError(
                    f"{name} is a {config.model_type!r} model; the study runs LLaVA and SmolVLM ({', '.join(FAMILIES)})"
                )
            self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        if config.model_type in SMOL:
            # Its tiles would be 17 times the tokens, and the work.
            self._processor.image_processor.do_image_splitting = False
        self._model = load_model(transformers.AutoModelForImageTextToText, name, _ROLE, self.placement)
        self._decoder, self._tokenizer = self._model.get_decoder(), self._processor.tokenizer
        self._image_id = config.image_token_id
        self._answers = [self._spellings(word) for word in ("yes", "no")]
        self._questions: dict[str, torch.Tensor] = {}
        self.layers = len(self._decoder.layers)
        settings = self._processor.image_processor.to_json_string()
        self.identity = key_of(fingerprint(self._model), settings, self.prompt(_ANY_QUESTION))

    def prompt(self, question: str) -> str:
        text = f"{question} {INSTRUCTION}"
        if not self._processor.chat_template:
            return f"USER: {self._processor.image_token}\n{text} ASSISTANT:"
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        return str(self._processor.apply_chat_template([turn], add_generation_prompt=True))

    def inputs(self, picture: Image.Image, question: str) -> dict[str, torch.Tensor]:
        """What the whole model takes, as its own processor makes it."""
        prompt, first = self.prompt(question), self._tokenizer.bos_token
        has_first = bool(first) and prompt.startswith(first)
        made = self._processor(text=prompt, images=[picture], return_tensors="pt", add_special_tokens=not has_first)
        return self.placement.inputs(made)

    @torch.no_grad()
    def encode(self, picture: Image.Image) -> EncodedImage:
        """Encodes an image. The model merges it into the prompt itself, so every family's own way of that holds."""
        inputs, merged = self.inputs(picture, _ANY_QUESTION), []

        def stop(_: Any, __: Any, arguments: dict[str, torch.Tensor]) -> None:
            merged.append(arguments["inputs_embeds"][0])
            raise _StopForwardError

        with self._decoder.register_forward_pre_hook(stop, with_kwargs=True), _running(), suppress(_StopForwardError):
            self._model(**inputs)
        ids, asked = inputs["input_ids"][0], self._question_ids(_ANY_QUESTION)
        if ids[-len(asked) :].tolist() != asked:
            raise InvalidInputError(f"{self.name}'s processor and tokenizer disagree on its prompt; save them together")
        stem, is_image = merged[0][: -len(asked)], ids[: -len(asked)] == self._image_id
        config, is_row_end = self._model.config, torch.zeros_like(is_image)
        if config.model_type in TILED:
            is_row_end = (stem == self._model.model.image_newline).all(dim=1)
        places = (is_image & ~is_row_end).nonzero()[:, 0]
        boxes = token_boxes(config, self._processor.image_processor, picture.size, len(places), int(is_row_end.sum()))
        return EncodedImage(stem, places, boxes)

    @torch.no_grad()
    def ask(self, encoded: EncodedImage, asked: Sequence[tuple[Tokens, str]]) -> Floats:
        """For each set of tokens and question, the logits of yes and of no."""
        by_tokens: dict[tuple[int, ...], dict[str, None]] = {}
        for tokens, question in asked:
            by_tokens.setdefault(tuple(sorted(tokens)), {})[question] = None
        prompts = [
            BranchingPrompt(encoded.keeping(tokens), [*map(self.embed, texts)]) for tokens, texts in by_tokens.items()
        ]
        logits = (row for pack in packs(prompts) for row in self._logits(pack).tolist())
        found = {(tokens, text): next(logits) for tokens, texts in by_tokens.items() for text in texts}
        return np.array([found[tuple(sorted(tokens)), question] for tokens, question in asked], np.float32)

    def attribute(
        self, encoded: EncodedImage, questions: Sequence[str], targets: Sequence[bool | None], layers: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """For each question, the logits of yes and no, and each image token's score for the target answer.

        A target of None is the model's own answer. Gradients are of the target's lead over the other answer.
        """
        logits, scores = [], []
        wanted, entered = iter(targets), sorted({0, *layers})
        for pack in packs([BranchingPrompt(encoded.stem, [self.embed(question)]) for question in questions]):
            with torch.enable_grad(), self._states_entering(entered) as states:
                given = self._logits(pack)
                leads = given[:, 0] - given[:, 1]
                sides = [lead > 0 if (target := next(wanted)) is None else target for lead in leads.tolist()]
                signed = leads * torch.tensor([1 if is_yes else -1 for is_yes in sides], device=leads.device)
                gradients = torch.autograd.grad(signed.sum(), states)
            logits += given.tolist()
            for start in pack.starts:
                by_layer = {
                    layer: tuple(
                        _finite(values.detach()[0, start + encoded.places].float()).cpu().numpy() for values in pair
                    )
                    for layer, *pair in zip(entered, states, gradients, strict=True)
                }
                scores.append(token_scores(by_layer, layers))
        return np.array(logits, np.float32), np.array(scores, np.float32)

    def word_vector(self, word: str) -> NDArray[np.float64]:
        """A word's unit vector: the mean input embedding of its tokens, in the middle of a sentence."""
        alone, both = (self._tokenizer.encode(text, add_special_tokens=False) for text in ("a", f"a {word}"))
        vector: NDArray[np.float64] = self._embeddings(both[len(alone) :]).double().mean(dim=0).cpu().numpy()
        return vector / float(np.linalg.norm(vector))

    def any_word(self) -> NDArray[np.float64]:
        """The mean of unit embeddings from across the vocabulary. All words lean one way, and some more than others."""
        rows = self._embeddings(range(0, len(self._tokenizer), len(self._tokenizer) // _WORDS_SAMPLED + 1)).double()
        mean: NDArray[np.float64] = torch.nn.functional.normalize(rows).mean(dim=0).cpu().numpy()
        return mean

    def embed(self, question: str) -> torch.Tensor:
        """The embeddings of the prompt from the question on."""
        if question not in self._questions:
            self._questions[question] = self._embeddings(self._question_ids(question))
        return self._questions[question]

    def _question_ids(self, question: str) -> list[int]:
        special = [token for token in (*self._tokenizer.all_special_tokens, "<image>") if token in question]
        if special:
            raise InvalidInputError(f"the question {question!r} holds the model's own mark {special[0]}; take it out")
        ids: list[int] = self._tokenizer.encode(self.prompt(question), add_special_tokens=False)
        if ids.count(self._image_id) != 1:
            raise InvalidInputError(f"{self.name}'s chat template has no place for one image; use its Instruct release")
        return ids[ids.index(self._image_id) + 1 :]

    def _embeddings(self, ids: Sequence[int]) -> torch.Tensor:
        rows: torch.Tensor = self._model.get_input_embeddings()(torch.tensor(ids, device=self.placement.device))
        return rows

    def _spellings(self, word: str) -> list[int]:
        forms = (space + form for form in (word, word.title()) for space in ("", " "))
        encoded = (self._tokenizer.encode(form, add_special_tokens=False) for form in forms)
        ids = sorted({each[0] for each in encoded if len(each) == 1} - {self._tokenizer.unk_token_id})
        if not ids:
            raise InvalidInputError(f"{self.name} has no single token for {word!r}, so its answers cannot be read")
        return ids

    def _logits(self, pack: PackedPrompts) -> torch.Tensor:
        """Yes and no logits, pooled over spellings. In float32, since bfloat16 steps by 0.125 at a logit of 20."""
        with _running():
            states = self._decoder(
                inputs_embeds=pack.embeddings, attention_mask=pack.mask, position_ids=pack.positions, use_cache=False
            ).last_hidden_state[0, pack.ends]
        head = self._model.get_output_embeddings()
        logits = [states.float() @ head.weight[ids].float().T for ids in self._answers]
        return _finite(torch.stack([spellings.logsumexp(dim=1) for spellings in logits], dim=1))

    @contextmanager
    def _states_entering(self, layers: Sequence[int]) -> Iterator[list[torch.Tensor]]:
        states: list[torch.Tensor] = []

        def keep(_: Any, arguments: tuple[torch.Tensor, ...]) -> None:
            states.append(arguments[0].requires_grad_())

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self._decoder.layers[layer].register_forward_pre_hook(keep))
            yield states


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"the model failed to run: {first_line(error)}") from error


def _finite(values: torch.Tensor) -> torch.Tensor:
    if not values.isfinite().all():
        raise ModelError("the model gave NaN or infinite values; try --dtype float32")
    return values
