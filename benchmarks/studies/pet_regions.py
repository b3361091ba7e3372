"""Animal against background on `pets`: cat or dog, the same with its dogs on grass, and a made-up label."""

import numpy as np
from PIL import Image

from benchmarks.common import publish
from benchmarks.studies import probes

CLASSES = ["cat", "dog"]
BACKGROUND, STUDIED = 2, 120
TIE = 0.99


def on_new_ground(row, is_grass, rng):
    """The animal on coarse noise, which is green or a carpet's red."""
    picture = Image.open(row["file"]).convert("RGB")
    colour = (70, 130, 50) if is_grass else (140, 60, 60)
    grain = rng.normal(0, 35, (picture.height // 6, picture.width // (1 if is_grass else 6), 1))
    ground = Image.fromarray((colour + grain).clip(0, 255).astype(np.uint8)).resize(picture.size)
    picture.paste(ground, mask=Image.fromarray(np.asarray(Image.open(row["mask"])) == BACKGROUND))
    file = probes.FOLDER / "pets" / row["file"].rpartition("/")[2]
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, quality=95)
    return row | {"file": str(file)}


def main():
    rng, rows = np.random.default_rng(0), probes.table("pets/labels.csv")
    rows = [rows[place] for place in rng.permutation(len(rows))]
    is_dog = np.array([row["label"] == "dog" for row in rows])
    # The studied images have either ground by chance.
    is_grass = np.where(
        np.arange(len(rows)) < STUDIED, rng.random(len(rows)) < 0.5, is_dog == (rng.random(len(rows)) < TIE)
    )
    pasted = [on_new_ground(row, grass, rng) for row, grass in zip(rows, is_grass, strict=True)]
    names = probes.FOLDER / "pet-regions.txt"
    names.write_text("unused\nanimal\nbackground\nborder\n")
    figures = {}
    made_up = is_grass == (rng.random(len(rows)) < TIE)
    tasks = {"pets-plain": (rows, is_dog), "pets-biased": (pasted, is_dog), "pets-made-up": (pasted, made_up)}
    for name, (shown, labels) in tasks.items():
        features = probes.features_of(name, shown)
        stage = probes.train(features[STUDIED:], labels[STUDIED:], np.ones(len(rows) - STUDIED), seed=0)
        folder, answers = probes.export(name, stage, CLASSES), stage(features[:STUDIED].float()).argmax(1).numpy()
        dataset = probes.write_table(f"{name}.csv", shown[:STUDIED])
        study = probes.study_regions(name, folder, dataset, "--region-names", names, "--search", "fast")
        kept = ("ior", "null_ior", "over_shuffled", "occlusion_share", "mps_share")
        figures[name] = {
            "accuracy": round(float(np.mean(answers == labels[:STUDIED])), 3),
            "images": study["images"],
            "leant_on": study["leant_on"],
            "combined_ranking": [each["name"] for each in study["combined_ranking"]],
            "regions": {each["name"]: {key: each[key] for key in kept} for each in study["ranking"]},
        }
    publish("pet-regions", figures)


if __name__ == "__main__":
    main()
