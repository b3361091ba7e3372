"""Asking a vision-language model about some of an image's tokens."""

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from sufficio.studies.compute import ComputeOptions, DeviceName, Dtype
from sufficio.studies.vlm import packing
from sufficio.studies.vlm.attribution import token_scores
from sufficio.studies.vlm.layout import token_boxes
from sufficio.studies.vlm.model import VisionLanguageModel
from tests.support import tiny_llava

SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
EXACT = ComputeOptions(DeviceName.CPU, Dtype.FLOAT32)
QUESTIONS = ["Is the person a hat?", "Is it warm or cold?", "Any luck?"]


def own_logits(model, theirs, **inputs):
    """Of yes and no, from the whole model as transformers runs it."""
    logits = theirs(**inputs).logits[0, -1]
    return torch.stack([logits[ids].logsumexp(dim=0) for ids in model._answers])


@pytest.fixture(scope="module", params=["llava", "llava_next", "llava_onevision"])
def tiny(request, tmp_path_factory):
    theirs, processor = tiny_llava.untrained(request.param)
    model = VisionLanguageModel(str(tiny_llava.save(tmp_path_factory.mktemp("llava"), theirs, processor)), EXACT)
    picture = tiny_llava.portrait("warm", [1, 0, 0, 1], np.random.default_rng(0), (64, 24))
    return model, theirs.eval(), picture, model.encode(picture)


@pytest.mark.parametrize("pack", [1, 448])
def test_keeping_every_token_gives_the_unpruned_logits(tiny, pack, monkeypatch):
    model, theirs, picture, seen = tiny
    monkeypatch.setitem(packing._PACK_TOKENS, "cpu", pack)
    expected = np.array([own_logits(model, theirs, **model.inputs(picture, each)).tolist() for each in QUESTIONS])
    assert np.abs(np.diff(expected, axis=0)).max(axis=1).min() > 1e-3
    asked = [([1, 2], QUESTIONS[0]), *((range(len(seen)), each) for each in QUESTIONS)]
    assert model.ask(seen, asked)[1:] == pytest.approx(expected, abs=1e-5)
    assert model.attribute(seen, QUESTIONS, [None] * 3, [1])[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kept", [[], [0], [3, 9, 15]])
def test_other_tokens_really_leave_the_sequence(tiny, kept):
    model, theirs, _, seen = tiny
    dropped = set(seen.places.tolist()) - set(seen.places[kept].tolist())
    shorter = [*(row for place, row in enumerate(seen.stem) if place not in dropped), *model.embed(QUESTIONS[0])]
    expected = own_logits(model, theirs, inputs_embeds=torch.stack(shorter)[None]).tolist()
    assert model.ask(seen, [([5], QUESTIONS[1]), (kept, QUESTIONS[0])])[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("target", [True, False, None])
def test_scores_come_from_the_gradient_of_the_target_answer(tiny, target):
    model, theirs, _, seen = tiny
    embeddings = torch.cat([seen.stem, model.embed(QUESTIONS[1])])[None].requires_grad_()
    output = theirs(inputs_embeds=embeddings, output_hidden_states=True)
    yes, no = (output.logits[0, -1, ids].logsumexp(dim=0) for ids in model._answers)
    states = (embeddings, output.hidden_states[1])
    gradients = torch.autograd.grad((yes - no) * (1 if (yes > no if target is None else target) else -1), states)
    pairs = {
        layer: [each[0, seen.places].detach().numpy() for each in pair]
        for layer, pair in enumerate(zip(states, gradients, strict=True))
    }
    scores = model.attribute(seen, QUESTIONS, [True, target, False], [1])[1][1]
    assert scores == pytest.approx(token_scores(pairs, [1]), abs=2e-3)
    assert scores.max() == 1


def test_a_token_scores_by_the_mean_gradient_or_by_its_own():
    states = np.array([[1, 0], [0.5, 0], [-1, 0], [0, 1]], np.float32)
    shared, own = np.tile(np.float32([1, 0]), (4, 1)), np.float32([[0, 0], [0, 0], [-0.04, 0], [0, 1]])
    assert token_scores({0: (states, own), 2: (states, shared)}, [2]) == pytest.approx([1, 0.5, 0.2, 1])
    assert not token_scores({0: (states, 0 * own)}, [0]).any()


def test_tokens_are_placed_on_what_the_model_saw(tiny):
    _, theirs, _, seen = tiny
    if theirs.config.model_type == "llava":
        # The centre square of 64 × 24.
        assert seen.boxes[[0, -1]] == pytest.approx(np.array([[20, 0, 26, 0.25], [38, 0.75, 44, 1]]) / [64, 1, 64, 1])
        padding = transformers.LlavaImageProcessor(size={"shortest_edge": 32}, crop_size=32, do_pad=True)
        assert token_boxes(theirs.config, padding, (64, 32), 16, 0)[0] == pytest.approx([0, -0.5, 0.25, 0])
    else:
        # The whole picture at 4 × 4, and then its two tiles less their padding. The marks that end rows always stay.
        rows = (len(seen) - 16) // 8
        assert seen.boxes[[15, 17]] == pytest.approx(np.array([[0.75, 0.75, 1, 1], [1 / 8, 0, 2 / 8, 1 / rows]]))
        assert len(seen.keeping([])) == len(["<s>", "user", ":"]) + rows


def test_smolvlm_answers_as_it_does_unpruned():
    model, cat = VisionLanguageModel(SMOL, EXACT), Image.fromarray(skimage.data.chelsea())
    seen, questions = model.encode(cat), ["Is this a cat?", "Is this a lorry?"]
    logits = model.ask(seen, [(range(64), each) for each in questions])
    assert (len(seen), (logits[:, 0] > logits[:, 1]).tolist()) == (64, [True, False])
    with torch.no_grad():
        assert logits[1] == pytest.approx(own_logits(model, model._model, **model.inputs(cat, questions[1])), abs=1e-3)
    vectors = {word: model.word_vector(word) for word in ("woman", "girl", "lorry")}
    assert vectors["woman"] @ vectors["girl"] > vectors["woman"] @ vectors["lorry"]
