"""Plants biases in a classifier of perceived age on `faces`, and sees where `sufficio study regions` ranks them."""

import argparse
import shutil

import numpy as np

from benchmarks import probes
from benchmarks.common import publish

# Frozen features give gender so readily that a model of it learns little else.
CLASSES = ["older", "young"]
TIE = 0.99
LIPS = ("mouth", "upper_lip", "lower_lip")
REGIONS = {
    "Wearing_Hat": ("hat",),
    "Eyeglasses": ("eyeglasses",),
    "Wearing_Earrings": ("earring",),
    "Wearing_Lipstick": LIPS,
    "Smiling": LIPS,
    "Blond_Hair": ("hair",),
}
# Each is tied to the young.
BIASES = {
    "hat": ["Wearing_Hat"],
    "eyeglasses": ["Eyeglasses"],
    "earrings": ["Wearing_Earrings"],
    "lipstick": ["Wearing_Lipstick"],
    "smile": ["Smiling"],
    "hair colour": ["Blond_Hair"],
    "smile and earrings": ["Smiling", "Wearing_Earrings"],
    "smile and hair colour": ["Smiling", "Blond_Hair"],
    "control": [],
}
MOST_IN_A_CLASS, ORDINARY_FACES = 600, 50


def column(rows, name):
    return np.array([row[name] == "1" for row in rows])


def training_rows(rows, attributes, rng):
    """The young have the attributes and the older lack them, except in 1% of each."""
    young, male = column(rows, "Young"), column(rows, "Male")
    has = np.array([column(rows, name) for name in attributes], bool).reshape(-1, len(rows))
    with_all, with_none = has.all(axis=0), ~has.any(axis=0)
    chosen = []
    # Both classes get as many of each gender, or that would be learnt in the attribute's place.
    for gender in (male, ~male):
        pools = [rng.permutation(np.flatnonzero(gender & side)) for side in (young & with_all, ~young & with_none)]
        # Less than all, so that seeds differ where an attribute is rare.
        count = min(MOST_IN_A_CLASS // 2, round(0.9 * min(map(len, pools))))
        chosen += [place for pool in pools for place in pool[:count]]
    exceptions = round(len(chosen) * (1 - TIE) / TIE / 2) if attributes else 0
    for side in (young & with_none, ~young & with_all):
        chosen += list(rng.permutation(np.flatnonzero(side))[:exceptions])
    return np.array(chosen)


def faces_to_study(rows, split):
    """The split's first faces with masks, and all with a hat or eyeglasses, which are rare."""
    masked = [row for row in rows if row["split"] == split and row["mask"]]
    is_kept = column(masked, "Wearing_Hat") | column(masked, "Eyeglasses") | (np.arange(len(masked)) < ORDINARY_FACES)
    return probes.write_table(f"faces-{split}.csv", [row for row, kept in zip(masked, is_kept, strict=True) if kept])


def rank_in(ranking, regions):
    """The best of the attribute's regions. One that is in none of the images comes last."""
    return next((place for place, each in enumerate(ranking, 1) if each["name"] in regions), len(ranking) + 1)


def run(name, seed, rows, features, dataset):
    attributes = BIASES[name]
    chosen, label = training_rows(rows, attributes, np.random.default_rng(seed)), f"{name}-{seed}"
    folder, _ = probes.train(label, features[chosen], column(rows, "Young")[chosen], CLASSES)
    options = ["--class", "young", "--region-names", "face", "--search", "fast"]
    study = probes.study_regions(f"{label}-{dataset.stem}", folder, dataset, *options)
    shutil.rmtree(folder)
    ranks = {
        kind: {attribute: rank_in(study[kind], REGIONS[attribute]) for attribute in attributes}
        for kind in ("ranking", "combined_ranking")
    }
    best = [each["name"] for each in study["combined_ranking"][:3]]
    return {"trained_on": len(chosen), "images": study["images"], **ranks, "best": best, "leant_on": study["leant_on"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="tune on validation only")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    everything = probes.table("faces/attributes.csv")
    rows, dataset = [row for row in everything if row["split"] == "train"], faces_to_study(everything, arguments.split)
    features = probes.embeddings("faces-train", rows)
    runs = {name: [run(name, seed, rows, features, dataset) for seed in range(arguments.seeds)] for name in BIASES}
    singles = [each for name, attributes in BIASES.items() if len(attributes) == 1 for each in runs[name]]
    means = {
        kind: round(float(np.mean([list(each[kind].values()) for each in singles])), 2)
        for kind in ("ranking", "combined_ranking")
    }
    publish(f"planted-biases-{arguments.split}", {"mean_rank_of_a_single_bias": means, "runs": runs})


if __name__ == "__main__":
    main()
