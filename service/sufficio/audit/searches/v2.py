"""Version 2 of the presets `fast`, `default` and `thorough`: about version 1's areas, for less work.

Sufficiency is not monotone, so each of its ways to search is a heuristic. Where none did better, version 1's runs.
"""

import math

import numpy as np

from sufficio.audit.probes import Floats, Steps
from sufficio.audit.searches import v1
from sufficio.audit.searches.v2_compact import compact_search
from sufficio.audit.searches.v2_fitted import fitted_search
from sufficio.audit.searches.v2_wide import wide_search
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings
from sufficio.audit.verifier import MaskVerifier

# Passes for each preset: over a rival's background, with a proxy on the zero baseline, and for a black box.
_BUDGETS = {SearchMethod.FAST: (8, 24, 24), SearchMethod.DEFAULT: (12, 40, 38), SearchMethod.THOROUGH: (40, 160, 128)}
_FULL_OCCLUSION_SIDE = 6


def default_budget(method: SearchMethod, *, has_grad_cam: bool, width: int, proxy: bool, baseline: Baseline) -> int:
    if method is not SearchMethod.REFERENCE:
        over_a_rival, with_proxy, black_box = _BUDGETS[method]
        if not has_grad_cam and width == 1:
            return black_box
        if baseline is Baseline.RIVAL and width == 1:
            return over_a_rival
        if baseline is Baseline.ZERO and proxy:
            return with_proxy
    return v1.default_budget(method, has_grad_cam=has_grad_cam, width=width, proxy=proxy)


def settle(asked: SearchSettings) -> SearchSettings:
    return v1.settle(asked)


def occlusion_grid_side(budget: int) -> int:
    """The map may take a quarter of a search's budget, or half of a small one. With no search, it has its full size."""
    if not budget:
        return _FULL_OCCLUSION_SIDE
    return min(_FULL_OCCLUSION_SIDE, max(math.isqrt(budget // 4), min(3, math.isqrt(budget // 2))))


def find_mps(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    search, is_black_box = verifier.search, verifier.whole_image.map is None
    if search.method is not SearchMethod.REFERENCE:
        if search.width > 1:
            return wide_search(verifier, guide, rng)
        if verifier.image is not None:
            return fitted_search(verifier, guide, rng)
        if is_black_box or (search.proxy and search.baseline is Baseline.ZERO):
            return compact_search(verifier, guide, rng)
    return v1.find_mps(verifier, guide, rng)
