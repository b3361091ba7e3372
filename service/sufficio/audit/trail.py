"""The masks that a search has stood on, each inside the one before, and how far it may trust them."""

from dataclasses import replace

from sufficio.audit.probes import Mask, Steps
from sufficio.audit.verifier import MaskVerifier, Trial

# A proxy's margin is off by a few tenths, and the longer a search, the more flattering errors it gathers.
_CUSHION_FOR_EACH_PASS, _MOST_CUSHION = 0.005, 0.4
# So that a model whose logits are all small can still be searched.
_CUSHION_SHARE_OF_MARGIN = 0.8


class MaskHistory:
    """Steps that the proxy passed are tentative until `confirm`. With no proxy, each step is verified at once."""

    def __init__(self, verifier: MaskVerifier, *, proxy: bool) -> None:
        self._examiner, self._proxy = verifier, proxy
        self._tentative: list[Trial] = []
        self._unchecked: list[Trial] = []
        self._error, self._error_area = 0.0, 1.0
        self._cushion = min(_MOST_CUSHION, _CUSHION_FOR_EACH_PASS * verifier.remaining)
        self._widest_margin = verifier.whole_image.margin

    @property
    def last(self) -> Trial:
        return self._corrected(self._tentative[-1]) if self._tentative else self._examiner.smallest

    def step(self, keep: Mask) -> Steps[Trial]:
        """Tries a mask, and moves to it if it passes."""
        (trial,) = yield from self._examiner.try_masks([keep], maps=True, proxy=self._proxy)
        if not self._proxy:
            return trial
        self._widest_margin = max(self._widest_margin, trial.margin)
        corrected = self._corrected(trial)
        self._unchecked.append(trial)
        if corrected.passed:
            self._tentative.append(trial)
        return corrected

    def confirm(self) -> Steps[bool]:
        """Tries the last step on the served model. If that fails, backs up to a step that still looks safe."""
        verifier = self._examiner
        smaller = [trial for trial in self._unchecked if trial.area < verifier.smallest.area]
        if not smaller:
            return True
        is_last_chance = verifier.remaining == 1 and verifier.smallest is verifier.whole_image
        if self._tentative and not is_last_chance:
            claimed = self._tentative.pop()
        else:
            # Even one that the proxy failed, since the proxy may be at fault. Among equals, small ones go first.
            claimed = max(smaller, key=lambda trial: (trial.margin, trial.area if is_last_chance else -trial.area))
        self._unchecked = [trial for trial in smaller if trial is not claimed]
        (trial,) = yield from verifier.try_masks([claimed.keep], maps=True)
        self._error, self._error_area = trial.margin - claimed.margin, claimed.area
        while self._tentative and (trial.passed or not self._corrected(self._tentative[-1]).passed):
            self._tentative.pop()
        return trial.passed

    def _corrected(self, trial: Trial) -> Trial:
        # The error seen at one mask says less about another, the more their sizes differ.
        likeness = min(trial.area / self._error_area, self._error_area / trial.area)
        margin = trial.margin + self._error * likeness
        cushion = min(self._cushion, _CUSHION_SHARE_OF_MARGIN * self._widest_margin)
        return replace(trial, margin=margin, passed=margin > cushion)
