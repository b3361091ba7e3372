"""Version 1 of `--search reference`. Released, and so frozen.

This is the search of arXiv 2507.23509: random partitions and causal responsibility.

The image is split into four boxes at a random point and the 14 proper subsets are tried. The boxes of
each minimal passing subset share one unit of responsibility, and the smallest such subset is split in
turn. After 20 such descents, pixels are added in order of responsibility until the class returns.
It uses logits alone, and takes thousands of passes.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import Mask, Steps
from sufficio.audit.verifier import MaskVerifier

Box = tuple[slice, slice]

_DESCENTS = 20
_MAX_DEPTH = 10
_SMALLEST_BOX_PIXELS = 10
_PIXELS_A_STEP = 10
_SUBSETS = [frozenset(subset) for size in (1, 2, 3) for subset in combinations(range(4), size)]


def reference_search(verifier: MaskVerifier, rng: np.random.Generator) -> Steps[float]:
    """Leaves its result in the verifier, and returns the smallest area that a descent reached."""
    responsibility = np.zeros(verifier.shape)
    reserve = verifier.remaining // 2
    for _ in range(_DESCENTS):
        responsibility += yield from _descend(verifier, rng, reserve)
    coarse_area = verifier.smallest.area
    yield from _add_pixels(verifier, responsibility)
    return coarse_area


def _descend(verifier: MaskVerifier, rng: np.random.Generator, reserve: int) -> Steps[NDArray[np.float64]]:
    height, width = verifier.shape
    responsibility = np.zeros(verifier.shape)
    boxes: list[Box] = [(slice(0, height), slice(0, width))]
    for _ in range(_MAX_DEPTH):
        boxes.sort(key=lambda box: _pixels([box]))
        parts = _split(boxes.pop(), rng)
        if not parts or verifier.remaining - len(_SUBSETS) < reserve:
            break
        # The subset's other boxes stay visible while its largest is refined.
        masks = [_mask(verifier.shape, [*boxes, *(parts[i] for i in subset)]) for subset in _SUBSETS]
        trials = yield from verifier.try_masks(masks)
        passing = [subset for subset, trial in zip(_SUBSETS, trials, strict=True) if trial.passed]
        minimal = [subset for subset in passing if not any(other < subset for other in passing)]
        if not minimal:
            break
        for index, part in enumerate(parts):
            responsibility[part] += max((1 / len(s) for s in minimal if index in s), default=0)
        boxes += min(([parts[i] for i in sorted(subset)] for subset in minimal), key=_pixels)
    return responsibility


def _add_pixels(verifier: MaskVerifier, responsibility: NDArray[np.float64]) -> Steps[None]:
    order = np.argsort(-responsibility.ravel(), kind="stable")
    # Past the smallest mask already verified there is nothing to gain.
    limit = round(verifier.smallest.area * order.size)
    step = max(_PIXELS_A_STEP, math.ceil(limit / (verifier.remaining + 1)))
    for count in range(step, limit, step):
        keep = np.zeros(order.size, bool)
        keep[order[:count]] = True
        (trial,) = yield from verifier.try_masks([keep.reshape(verifier.shape)])
        if trial.passed:
            return


def _split(box: Box, rng: np.random.Generator) -> list[Box]:
    if _pixels([box]) < _SMALLEST_BOX_PIXELS or any(side.stop - side.start < 2 for side in box):
        return []
    halves = []
    for side in box:
        cut = int(rng.integers(side.start + 1, side.stop))
        halves.append((slice(side.start, cut), slice(cut, side.stop)))
    return list(product(halves[0], halves[1]))


def _pixels(boxes: Iterable[Box]) -> int:
    return sum((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in boxes)


def _mask(shape: tuple[int, int], boxes: Sequence[Box]) -> Mask:
    keep = np.zeros(shape, bool)
    for box in boxes:
        keep[box] = True
    return keep
