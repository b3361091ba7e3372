"""Fits a head to new rows and home rows together, and measures it on rows that it was not fitted on.

Nothing here is chosen from the rows, so one round of cross-validation is honest. The constants were chosen on the
solar and leaves tasks; see `docs/repair-results.md`.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from sufficio.audit.probes import Mask
from sufficio.calibration.evaluation import Estimate
from sufficio.progress import track
from sufficio.repair.evidence import change_in_accuracy
from sufficio.repair.head import Indices, LinearHead
from sufficio.repair.refit import dense_refit
from sufficio.repair.refit_rows import RefitRows
from sufficio.studies.bootstrap import share_of

FOLDS = 10
# The most accuracy that a refit may clearly cost at home.
MOST_HOME_LOSS = 0.02

_SHARE_OF_NEW_ROWS, _PENALTY = 0.4, 0.05
# The old head counts for as much as this many home rows of each class.
_ROWS_THAT_THE_OLD_HEAD_IS_WORTH = 50
# Looser than the usual 0.05, since a refit that passes is next tried on live traffic.
_MOST_CHANCE = 0.1
# Images are near copies within this share of the distance between two images of one class.
_NEAR_COPY = 0.1


@dataclass(frozen=True)
class AccuracyChange:
    """Accuracy of the old head and of the refit on the same images, of which the refit `mended` and `broke` some."""

    images: int
    before: Estimate
    after: Estimate
    change: Estimate
    mended: int
    broke: int

    @classmethod
    def of(cls, before: Mask, after: Mask) -> "AccuracyChange":
        mended, broke = int((after & ~before).sum()), int((before & ~after).sum())
        return cls(len(before), share_of(before), share_of(after), change_in_accuracy(before, after), mended, broke)

    @property
    def is_better(self) -> bool:
        """Whether more were mended than chance explains, by a one-sided sign test."""
        return bool(stats.binom.sf(self.mended - 1, self.mended + self.broke, 0.5) <= _MOST_CHANCE)

    @property
    def is_clearly_worse(self) -> bool:
        return self.change.high < -MOST_HOME_LOSS


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The head from all rows. `is_right` says for each row whether a head that was fitted without it got it right.

    An old head that was trained on the home rows beats any cross-validated one there. So for a home with no held-out
    rows, `control` has as its "before" a refit without the new rows, which is under the same handicap.
    """

    head: LinearHead
    is_right: Mask
    new: AccuracyChange
    home: AccuracyChange
    control: AccuracyChange | None
    near_copies: int

    @property
    def harms_home(self) -> bool:
        return self.home.is_clearly_worse and (self.control is None or self.control.is_clearly_worse)


def adapt(old: LinearHead, rows: RefitRows) -> Adaptation:
    folds, originals = _folds(rows)
    every, at_home = np.ones_like(rows.is_new), rows.is_home_judged
    before = old.evaluate(rows.images.embeddings, rows.images.classes).is_right
    after, control = _cross_validate(old, rows, folds, every), None
    if not rows.is_held_out.any():
        control = AccuracyChange.of(_cross_validate(old, rows, folds, at_home)[at_home], after[at_home])
    new, home = (AccuracyChange.of(before[part], after[part]) for part in (rows.is_new, at_home))
    near_copies = int(rows.is_new.sum()) - len(np.unique(originals[rows.is_new]))
    return Adaptation(_fit(old, rows, every), after, new, home, control, near_copies)


def _cross_validate(old: LinearHead, rows: RefitRows, folds: Indices, allowed: Mask) -> Mask:
    is_right = np.zeros_like(allowed)
    for fold in track(np.unique(folds), "Cross-validating"):
        judged = folds == fold
        head = _fit(old, rows, allowed & ~judged)
        is_right[judged] = head.evaluate(rows.images.embeddings[judged], rows.images.classes[judged]).is_right
    return is_right


def _fit(old: LinearHead, rows: RefitRows, allowed: Mask) -> LinearHead:
    new, home = allowed & rows.is_new, allowed & ~rows.is_new & ~rows.is_held_out
    if not (new | home).any():
        return old
    weights = _SHARE_OF_NEW_ROWS * new / max(new.sum(), 1) + (1 - _SHARE_OF_NEW_ROWS) * home / max(home.sum(), 1)
    # A head that is sure of its mistakes is hard to mend, so it is softened as far as the home can stand in for it.
    # Only held-out rows can show what that costs.
    rarest = int(np.bincount(rows.images.classes[home], minlength=old.classes).min()) if rows.is_held_out.any() else 0
    kept = _ROWS_THAT_THE_OLD_HEAD_IS_WORTH / (_ROWS_THAT_THE_OLD_HEAD_IS_WORTH + rarest)
    # With no threshold, so that the fit gives probabilities and the user's operating point keeps its meaning.
    start = LinearHead(kept * old.weight, kept * old.bias)
    return replace(dense_refit(start, rows.images.embeddings, rows.images.classes, weights, _PENALTY), rule=old.rule)


def _folds(rows: RefitRows) -> tuple[Indices, Indices]:
    """Each row's fold, and the row of which it is a near copy, which is in the same fold. Row order changes neither."""
    images = rows.images
    cells = 3 * images.classes + np.where(rows.is_new, 0, 1 + rows.is_held_out)
    order = sorted(range(len(images)), key=lambda row: (not rows.is_new[row], cells[row], images.hashes[row]))
    offsets = images.embeddings.copy()
    for cell in np.unique(cells):
        offsets[cells == cell] -= offsets[cells == cell].mean(axis=0)
    radius = _NEAR_COPY * float(np.sqrt(2 * np.square(offsets).sum(axis=1).mean()))
    centred = (images.embeddings - images.embeddings.mean(axis=0)).astype(np.float64)
    near = NearestNeighbors(algorithm="brute").fit(centred).radius_neighbors(centred, radius, return_distance=False)
    folds, originals, dealt = np.full(len(images), -1), np.arange(len(images)), 0
    for row in order:
        if folds[row] < 0:
            copies = np.append(near[row][folds[near[row]] < 0], row)
            folds[copies], originals[copies], dealt = dealt % FOLDS, row, dealt + 1
    return folds, originals
