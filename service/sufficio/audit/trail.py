"""The masks that a search has stood on, each inside the one before, and how far it may trust them."""

from dataclasses import replace

from sufficio.audit.examiner import Examiner, Trial
from sufficio.audit.probes import Mask, Steps

# A proxy's margin is off by a few tenths, and a search gathers the errors that flatter it.
_CUSHION = 0.3
_CUSHION_SHARE_OF_MARGIN = 0.5
# The error seen at one mask says less about another, the more their sizes differ.
_ERROR_FADE = 1.0


class Trail:
    """Steps that the proxy passed are tentative until `confirm`. With no proxy, each step is verified at once."""

    def __init__(self, examiner: Examiner, *, proxy: bool) -> None:
        self._examiner, self._proxy = examiner, proxy
        self._tentative: list[Trial] = []
        self._nearest_miss: Trial | None = None
        self._error, self._error_area = 0.0, 1.0

    @property
    def last(self) -> Trial:
        return self._corrected(self._tentative[-1]) if self._tentative else self._examiner.smallest

    def step(self, keep: Mask) -> Steps[Trial]:
        """Tries a mask, and moves to it if it passes."""
        (trial,) = yield from self._examiner.examine([keep], maps=True, proxy=self._proxy)
        if not self._proxy:
            return trial
        corrected = self._corrected(trial)
        if corrected.passed:
            self._tentative.append(trial)
        elif self._nearest_miss is None or trial.margin > self._nearest_miss.margin:
            self._nearest_miss = trial
        return corrected

    def confirm(self) -> Steps[bool]:
        """Tries the last step on the served model. If that fails, backs up to a step that still looks safe."""
        # A proxy that passes nothing may be the one at fault.
        claimed = self._tentative.pop() if self._tentative else self._nearest_miss
        self._nearest_miss = None
        if claimed is None or claimed.area >= self._examiner.smallest.area:
            return True
        (trial,) = yield from self._examiner.examine([claimed.keep], maps=True)
        self._error, self._error_area = trial.margin - claimed.margin, claimed.area
        while self._tentative and (trial.passed or not self._corrected(self._tentative[-1]).passed):
            self._tentative.pop()
        return trial.passed

    def _corrected(self, trial: Trial) -> Trial:
        likeness = min(trial.area / self._error_area, self._error_area / trial.area) ** _ERROR_FADE
        margin = trial.margin + self._error * likeness
        cushion = min(_CUSHION, _CUSHION_SHARE_OF_MARGIN * self._examiner.whole_image.margin)
        return replace(trial, margin=margin, passed=margin > cushion)
