"""SAGE's whole path on a tiny pretrained pipeline: does a sub-label's token steer where the shape is drawn?"""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import publish
from benchmarks.repair import shapes, tiny_diffusion
from benchmarks.repair.repair_tasks import FOLDER, task
from benchmarks.repair.repairs import SEEDS, command, kept, over_seeds
from sufficio import Auditor

OPTIONS = ["--embedder", "none", "--lora-rank", 8, "--lora-rate", 0.001, "--token-rate", 0.5, "--batch", 16]
OPTIONS += ["--sampling-steps", 10, "--guidance", 2, "--training-images", 160, "--validation-images", 240]


def listed(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as stream:
        return [row | {"file": folder / row["file"]} for row in csv.DictReader(stream)]


def steering(folder):
    """How often a generated shape is on the side of its token's real images, and of the class that was asked for."""
    places = defaultdict(list)
    for row in listed(folder):
        places[row["token"]].append(shapes.place_of(Image.open(row["file"])))
    rows, judge = listed(folder / "validation"), Auditor.load(task("shapes", 0, biased=False)[0], threads=1)
    wanted = np.array([round(np.mean(places[row["token"]])) for row in rows])
    follows = wanted == [shapes.place_of(Image.open(row["file"])) for row in rows]
    is_rare = wanted != [shapes.CLASSES.index(row["label"]) for row in rows]
    return {
        "on_the_tokens_side": follows.mean(),
        "where_the_class_is_rare_there": follows[is_rare].mean(),
        "of_the_class_asked_for": np.mean([judge.predict(row["file"]).label == row["label"] for row in rows]),
    }


def one_run(seed, steps, *options):
    bundle, table = task("shapes", seed)
    generator = ["--generator", tiny_diffusion.pretrained(FOLDER / "tiny-diffusion"), "--lora-steps", steps]
    scores, figures = command(
        f"generated-{steps}", "sage", bundle, table, *OPTIONS, *generator, "--seed", seed, *options
    )
    by_rule = {each["rows"]: each["score"] for each in figures["candidates"] if "balanced over" not in each["rows"]}
    real = max(each["score"] for each in figures["candidates"] if each["rows"] not in by_rule)
    by_rule = {"the old model": figures["rule"]["before"]["score"], "real images": real} | by_rule
    chosen = {"used_generated_images": any(e["chosen"] and e["rows"] in by_rule for e in figures["candidates"])}
    return (
        scores
        | chosen
        | steering(Path(figures["sage"]["generated_in"]))
        | {f"rule: {k}": v for k, v in by_rule.items()}
    )


def main():
    runs = []
    for seed in SEEDS:
        bundle = task("shapes", seed)[0]
        tuning = [
            "--fine-tune",
            "benchmarks.repair.repair_tasks:shape_network",
            "--checkpoint",
            bundle.with_suffix(".pt"),
        ]
        runs.append(
            kept(
                bundle.with_name("generator.json"),
                lambda seed=seed, tuning=tuning: one_run(seed, 900, *tuning, "--fine-tune-rate", 0.001),
            )
        )
    untaught = kept(FOLDER / "untaught.json", lambda: one_run(0, 1))
    publish(
        "sage-generator",
        over_seeds(runs) | {"after_one_step_of_teaching": {"on_the_tokens_side": untaught["on_the_tokens_side"]}},
    )


if __name__ == "__main__":
    main()
