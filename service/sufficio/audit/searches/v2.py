"""Version 2 of the presets `fast`, `default` and `thorough`."""

import numpy as np

from sufficio.audit.probes import Floats, Steps
from sufficio.audit.searches import v1
from sufficio.audit.searches.v1 import default_budget, occlusion_grid_side, settle
from sufficio.audit.searches.v2_wide import wide_search
from sufficio.audit.verifier import MaskVerifier

__all__ = ["default_budget", "find_mps", "occlusion_grid_side", "settle"]


def find_mps(verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
    return (wide_search if verifier.search.width > 1 else v1.find_mps)(verifier, guide, rng)
