"""The `input` signal: a running mean of a source's whitened features, against its normal (Lowry et al., 1992)."""

from collections.abc import Mapping

import numpy as np

from sufficio.audit.input_features import EMBEDDING, Vector
from sufficio.audit.input_normals import NEWEST_FRAME_WEIGHT, InputNormals, InputSpace, NormalRange, SourceNormal

_CLEARS_UNDER = 0.8
# A frame this many times its reach from normal counts in full, however like the last one it is.
_PLAINLY_ODD = 1.5


class _RunningMean:
    def __init__(self, space: InputSpace, normal: NormalRange) -> None:
        self._length, self._normal, self._centre = space.length, normal, np.array(normal.centre)
        self._mean, self._last = np.zeros_like(self._centre), np.full_like(self._centre, np.inf)

    def add(self, point: Vector) -> float:
        """Returns the mean's distance from normal, as a share of the limit."""
        offset, normal = point - self._centre, self._normal
        length, weight = self._length(offset), NEWEST_FRAME_WEIGHT
        if length < _PLAINLY_ODD * normal.reach:
            # Many frames of one scene are one piece of evidence.
            weight *= min(self._length(offset - self._last) / normal.apart, 1) ** 2
        self._last = offset
        # Clipped, so that one odd frame cannot alarm.
        self._mean += weight * (offset * min(1, normal.reach / (length or 1)) - self._mean)
        return self._length(self._mean) / normal.limit


class InputShift:
    """`distance` is the largest over the spaces, and reaches 1 where the source's inputs count as changed."""

    def __init__(self, normals: InputNormals, normal: SourceNormal) -> None:
        # The embedding follows what is in the picture more than how it was taken, so it serves only the harm estimate.
        self._means = {
            name: _RunningMean(space, normal.ranges[name])
            for name, space in normals.spaces.items()
            if name != EMBEDDING
        }
        self.distance, self.has_changed = 0.0, False

    def add(self, points: Mapping[str, Vector]) -> None:
        self.distance = max(mean.add(points[name]) for name, mean in self._means.items() if name in points)
        self.has_changed = self.distance >= (_CLEARS_UNDER if self.has_changed else 1)
