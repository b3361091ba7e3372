"""Plants biases in classifiers of `faces`, and sees where `sufficio study regions` ranks them."""

import argparse
from itertools import product

import numpy as np

from benchmarks.common import publish
from benchmarks.studies import probes

# Only the planted attribute predicts a made-up label, so the right answer is known. Age competes with it.
# Gender is learnt so readily that a model of it learns little else.
CLASSES = {"made-up": ["first", "second"], "age": ["older", "young"]}
RANKINGS = ("ranking", "combined_ranking")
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
BIASES = {
    "hat": ["Wearing_Hat"],
    "eyeglasses": ["Eyeglasses"],
    "earrings": ["Wearing_Earrings"],
    "lipstick": ["Wearing_Lipstick"],
    "smile": ["Smiling"],
    "hair colour": ["Blond_Hair"],
    "smile and earrings": ["Smiling", "Wearing_Earrings"],
    "smile and hair colour": ["Smiling", "Blond_Hair"],
    # In the data as it comes, eyeglasses are six times as common among the older.
    "as it comes": [],
    "control": [],
}
ORDINARY_FACES = 80


def column(rows, name):
    return np.array([row[name] == "1" for row in rows])


def training_weights(rows, attributes, in_class):
    """How often each face is drawn: the class has the attributes and the other lacks them, 99 times in 100.

    Also returns the number of faces on the rarer side of the tie.
    """
    has = np.array([column(rows, name) for name in attributes], bool).reshape(-1, len(rows))
    with_all, with_none, male = has.all(axis=0), ~has.any(axis=0), column(rows, "Male")
    obeys, breaks = np.where(in_class, with_all, with_none), np.where(in_class, with_none, with_all)
    weights, rarer = np.zeros(len(rows)), 0
    # Both classes get as much of each gender, or that would be learnt in the attribute's place.
    for gender in (male, ~male):
        cells = [gender & in_class, gender & ~in_class]
        count = min((cell & obeys).sum() for cell in cells)
        rarer += count
        for cell, (kind, share) in product(cells, [(obeys, TIE), (breaks, 1 - TIE)]):
            weights[cell & kind] += count * share / max(1, (cell & kind).sum())
    return weights, int(rarer)


def untied(rows, weights):
    """Weights under which gender and each attribute are as common in one age as in the other, by raking."""
    young, names = column(rows, "Young"), ["Male", *REGIONS]
    rates = [(has, np.average(has, weights=weights)) for has in (column(rows, name) for name in names)]
    for _, (has, rate), age in product(range(50), rates, (young, ~young)):
        for side, share in ((has, rate), (~has, 1 - rate)):
            weights[age & side] *= share / weights[age & side].sum()
    return weights


def faces_to_study(rows, split):
    """The split's first faces with masks, and all with a hat or eyeglasses, which are rare."""
    masked = [row for row in rows if row["split"] == split and row["mask"]]
    is_kept = column(masked, "Wearing_Hat") | column(masked, "Eyeglasses") | (np.arange(len(masked)) < ORDINARY_FACES)
    return probes.write_table(f"faces-{split}.csv", [row for row, kept in zip(masked, is_kept, strict=True) if kept])


def rank_in(ranking, regions):
    """The best of the attribute's regions. One that is in none of the images comes last."""
    return next((place for place, each in enumerate(ranking, 1) if each["name"] in regions), len(ranking) + 1)


def task(label, rows, attributes, seed):
    """Each face's class, how often it is drawn, and the class that the attributes are tied to."""
    if label == "made-up":
        has_all = np.all([column(rows, name) for name in attributes], axis=0)
        second = has_all ^ (np.random.default_rng(seed).random(len(rows)) > TIE)
        return second, training_weights(rows, attributes, second)[0], 1
    young = column(rows, "Young")
    # An attribute is tied to whichever age leaves more faces to learn from.
    ties = [training_weights(rows, attributes, in_class) for in_class in (~young, young)]
    tied_to = int(np.argmax([rarer for _, rarer in ties]))
    return young, ties[tied_to][0], tied_to


def run(label, bias, seed, rows, features, dataset):
    attributes, name = BIASES[bias], f"{label}-{bias}-{seed}"
    (classes, weights, tied_to), folder = task(label, rows, attributes, seed), probes.FOLDER / name
    if not folder.exists():
        weights = untied(rows, weights) if bias == "control" else weights
        probes.export(name, probes.train(features, classes, weights, seed), CLASSES[label])
    options = ["--class", tied_to, "--region-names", "face", "--search", "fast"]
    study = probes.study_regions(f"{name}-{dataset.stem}", folder, dataset, *options)
    ranks = {kind: {each: rank_in(study[kind], REGIONS[each]) for each in attributes} for kind in RANKINGS}
    best = [each["name"] for each in study["combined_ranking"][:3]]
    return {"class": study["class"], "images": study["images"], **ranks, "best": best, "leant_on": study["leant_on"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", choices=CLASSES, default="made-up")
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="tune on validation only")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    everything = probes.table("faces/attributes.csv")
    rows, dataset = [row for row in everything if row["split"] == "train"], faces_to_study(everything, arguments.split)
    features = probes.features_of("faces-train", rows)
    # With no tie, a made-up label would leave nothing to learn.
    runs = {
        bias: [
            run(arguments.label if tied else "age", bias, seed, rows, features, dataset)
            for seed in range(arguments.seeds)
        ]
        for bias, tied in BIASES.items()
    }
    singles = [each for bias, attributes in BIASES.items() if len(attributes) == 1 for each in runs[bias]]
    means = {kind: round(float(np.mean([list(each[kind].values()) for each in singles])), 2) for kind in RANKINGS}
    publish(f"planted-biases-{arguments.label}-{arguments.split}", {"mean_rank_of_a_single_bias": means, "runs": runs})


if __name__ == "__main__":
    main()
