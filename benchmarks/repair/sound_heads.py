"""How often the rule says that MID helps a head that is already the best possible: two Gaussians, and no shortcut."""

import numpy as np

from benchmarks.common import publish
from sufficio.repair.data import EmbeddedImages
from sufficio.repair.head import LinearHead
from sufficio.repair.head_selection import HeadSelector
from sufficio.repair.mid import repair_by_mid
from sufficio.repair.suspects import in_band

SEEDS, FEATURES = range(200, 220), 16


def points_lost(seed, held_out):
    """None where the repair is refused."""
    rng = np.random.default_rng(seed)
    direction = (vector := rng.normal(size=FEATURES)) / np.linalg.norm(vector)

    def draw(count):
        classes = rng.integers(2, size=count)
        return EmbeddedImages(
            [],
            [],
            classes,
            (rng.normal(size=(count, FEATURES)) + np.outer(2 * classes - 1, direction)).astype(np.float32),
        )

    old, training, test = LinearHead(np.float32([2 * direction]), np.zeros(1, np.float32)), draw(600), draw(20_000)
    selector = HeadSelector.over(training, draw(held_out))
    band = in_band(old.evaluate(training.embeddings, training.classes).leads, training.classes, 0.2)
    found = repair_by_mid(old, training, band, selector)
    before, after = (head.evaluate(test.embeddings, test.classes).is_right.mean() for head in (old, found.chosen.head))
    return round(100 * (before - after), 1) if selector.gain(selector.judge("", old), found.contenders).helps else None


def main():
    losses = {held_out: [points_lost(seed, held_out) for seed in SEEDS] for held_out in (60, 200, 600)}
    passed = {held_out: [loss for loss in found if loss is not None] for held_out, found in losses.items()}
    publish("sound-heads", {"runs_for_each": len(SEEDS), "points_lost_where_it_passed_by_held_out_rows": passed})


if __name__ == "__main__":
    main()
