"""Runs a bundle's region parser: the segmentation model that labels each pixel with a region, such as hair or skin."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.probes import Floats
from sufficio.errors import ModelError, first_line
from sufficio.runtime.sessions import open_session


class RegionSegmenter:
    def __init__(self, model_file: Path, threads: int) -> None:
        self._session = open_session(model_file, threads)
        self._input = self._session.get_inputs()[0].name

    def label(self, image: Floats) -> NDArray[np.int32]:
        """Each pixel's region, for a normalised image."""
        try:
            (labels,) = self._session.run(None, {self._input: image[None]})
        except Exception as error:
            raise ModelError(f"the region parser failed to run: {first_line(error)}") from error
        return np.asarray(labels[0], np.int32)
