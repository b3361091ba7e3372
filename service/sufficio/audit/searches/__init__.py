"""The searches for an MPS, by version. A bundle's manifest names the one that audits it.

A released version is frozen, since stored references and logs hold its areas. A change that moves any area is a new
file, with a new number in `SEARCHES`.
"""

from typing import Protocol

import numpy as np

from sufficio.audit.probes import Floats, Steps
from sufficio.audit.searches import v1, v2
from sufficio.audit.settings import Baseline, SearchMethod, SearchSettings
from sufficio.audit.verifier import MaskVerifier


class Search(Protocol):
    """One version of the search, with all of its presets. A module with these four functions is one."""

    def default_budget(
        self, method: SearchMethod, *, has_grad_cam: bool, width: int, proxy: bool, baseline: Baseline
    ) -> int:
        """The passes that a preset may spend when nobody sets a budget."""

    def settle(self, asked: SearchSettings) -> SearchSettings:
        """Takes out of the settings what this search would not use, so that the search id names only what counts."""

    def occlusion_grid_side(self, budget: int) -> int:
        """The rows and columns of a black box's occlusion map, each cell of which costs a pass."""

    def find_mps(self, verifier: MaskVerifier, guide: Floats, rng: np.random.Generator) -> Steps[float]:
        """Tries masks through the verifier, which keeps the smallest that passed, and returns the coarse area.

        `guide` is the whole image's attribution map.
        """


SEARCHES: dict[int, Search] = {1: v1, 2: v2}
