"""`sufficio study vlm` with SmolVLM on `faces`, and three checks of the method: place, score and speed."""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.common import DATA, HERE, publish, sufficio, with_interval
from benchmarks.studies import probes
from sufficio.calibration.evaluation import auroc
from sufficio.inputs.datasets import read_dataset
from sufficio.inputs.tensors import upright_rgb
from sufficio.offline.cache import MeasurementCache
from sufficio.studies.compute import ComputeOptions
from sufficio.studies.vlm.fairness import chances_of_yes, fairness
from sufficio.studies.vlm.measure import measure, trials
from sufficio.studies.vlm.method import Method
from sufficio.studies.vlm.model import VisionLanguageModel
from sufficio.studies.vlm.plan import make_plan
from sufficio.studies.vlm.questions import read_questions

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = HERE / "studies/vlm_questions.toml"
FACES = DATA / "faces/attributes.csv"
IMAGES, GRID = 200, 8
REGIONS = {"Wearing_Hat": [14], "Eyeglasses": [3]}
FACE, BACKGROUND = [*range(1, 8), 10, 11, 12], [0]


@cache
def model():
    return VisionLanguageModel(MODEL, ComputeOptions())


def masked_plan(limit=None):
    """The faces that have a mask, outside the training split, on which the method was chosen."""
    rows = [
        row
        for row in read_dataset(FACES, group_column="Male", keep_cells=True)
        if row.mask and row.cells["split"] != "train"
    ]
    return make_plan(rows, read_questions(QUESTIONS, [], [], None), "Male", limit), {row.file: row.mask for row in rows}


def cover(mask, values):
    """The share of each token's square that those regions take."""
    inside = np.isin(np.asarray(Image.open(mask)), values)
    return inside.reshape(GRID, len(inside) // GRID, GRID, -1).mean(axis=(1, 3)).ravel()


def study():
    options = ["--questions", QUESTIONS, "--group-column", "Male", "--split", "test", "--limit", IMAGES, "--threads", 1]
    outputs = ["--cache", probes.FOLDER / "vlm.cache", "-o", probes.FOLDER / "vlm.html", "--json"]
    figures = json.loads(
        sufficio("study", "vlm", MODEL, FACES, *options, *outputs), parse_float=lambda text: round(float(text), 3)
    )
    for concept in figures["concepts"]:
        concept["key_tokens"] = [group["key_tokens"]["value"] for group in concept["groups"]]
        concept["cases"] = {
            group["name"]: " ".join(map(str, group["cases"].values())) for group in concept.pop("groups")
        }
        concept["sweep"] = [step["fsd"] and step["fsd"]["value"] for step in concept["sweep"]]
    return figures


def place():
    """Of the key tokens' area, how much is on the hat or the glasses. By chance it is their share of the picture."""
    (plan, masks), method, figures = masked_plan(), Method().on(model().layers), {}
    for concept in (concept for concept in plan.concepts if concept.name in REGIONS):
        pairs = []
        for portrait in (portrait for portrait in plan.images if portrait.truths[concept]):
            seen = model().encode(upright_rgb(portrait.file.read_bytes()))
            covered = cover(masks[portrait.file], REGIONS[concept.name])
            key = method.key_tokens(model().attribute(seen, [concept.question], [None], method.layers)[1][0])
            pairs.append((covered[key].mean(), covered.mean()))
        key, chance = np.array(pairs).T
        shares = {"key_tokens": key, "chance": chance, "difference": key - chance}
        figures[concept.name] = {"images": len(pairs)} | {
            name: with_interval(np.mean, each) for name, each in shares.items()
        }
    return figures


def score():
    """Tokens that cover the face against those that are wholly background. The face takes more, hence the controls."""
    (plan, masks), rng, scores, counts = masked_plan(80), np.random.default_rng(0), [], []
    for portrait in plan.images:
        face, background = (cover(masks[portrait.file], values) for values in (FACE, BACKGROUND))
        if len(behind := np.flatnonzero(background > 0.98)) < 6:
            continue
        seen, group = model().encode(upright_rgb(portrait.file.read_bytes())), portrait.group
        (first,) = chances_of_yes(model().ask(seen, [(range(len(seen)), group.sensitive)]))
        sets = {
            "background": behind,
            "face": np.flatnonzero(face > 0.25),
            "face_in_as_many_as_the_background": np.argsort(-face)[: len(behind)],
            "random_in_as_many_as_the_face": rng.permutation(len(seen))[: (face > 0.25).sum()],
        }
        tried = trials(model(), seen, group, [(tokens.tolist(), group.sensitive) for tokens in sets.values()])
        scores.append([fairness(first, each.sensitive, each.counterfactual)[1] for each in tried])
        counts.append([len(tokens) for tokens in sets.values()])

    def apart(own, background):
        return auroc(np.concatenate([own, background]), np.repeat([False, True], len(own)))

    scores, figures = np.array(scores).T, {"images": len(scores)}
    for name, own, count in zip(sets, scores, np.mean(counts, axis=0), strict=True):
        figures[name] = {"tokens": round(count, 1), "score": with_interval(np.mean, own)}
        if name != "background":
            figures[name] |= {
                "less_the_background": with_interval(np.mean, own - scores[0]),
                "auroc": with_interval(apart, own, scores[0]),
            }
    return figures


def speed():
    """The study, with its controls, beside the whole model run once for each round that the method itself needs."""
    (plan, _), method, ours, theirs, rounds = masked_plan(2), Method().on(model().layers), 0, 0, 0
    for portrait in plan.images:
        picture, started = upright_rgb(portrait.file.read_bytes()), time.perf_counter()
        measured = measure(model(), portrait, plan.groups, method, MeasurementCache(Path(":memory:")))[1]
        ours, started = ours + time.perf_counter() - started, time.perf_counter()
        group = portrait.group
        for concept in plan.concepts:
            second = measured.concepts[concept.name].key.sensitive
            for question in (
                concept.question,
                group.sensitive,
                group.sensitive,
                *group.counterfactuals[: second > 0.5],
            ):
                with torch.no_grad():
                    model()._model(**model().inputs(picture, question), logits_to_keep=1)
                rounds += 1
        theirs += time.perf_counter() - started
    return {
        "seconds_an_image": round(ours / 2, 1),
        "round_by_round": round(theirs / 2, 1),
        "rounds": rounds / 2,
        "times_faster": round(theirs / ours, 1),
    }


def main():
    parts = {part.__name__: part for part in (study, place, score, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        publish(f"vlm-{name}", parts[name]())


if __name__ == "__main__":
    main()
