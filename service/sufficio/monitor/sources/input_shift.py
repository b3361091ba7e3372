"""The `input` signal: a running mean of a source's whitened features, against its normal (Lowry et al., 1992)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sufficio.audit.input_features import EARLY_LAYERS, EMBEDDING, PROPERTIES, Vector
from sufficio.audit.input_normals import NEWEST_FRAME_WEIGHT, InputNormals, InputSpace, NormalRange, SourceNormal
from sufficio.audit.probes import Floats

_CLEARS_UNDER = 0.8
# A frame this many times its reach from normal counts in full, however like the last one it is.
_PLAINLY_ODD = 1.5
_BEYOND_CHANCE, _SHARE_LEFT = 2.0, 0.35


@dataclass(frozen=True)
class Scene:
    """Where a frame lies in a space of inputs, in which frames of one scene are under `apart` from each other.

    `drift` is how far its source's running mean was from `centre` before it came. A black box has no `early_space`.
    """

    point: Vector
    apart: float
    early_space: InputSpace | None
    centre: Vector
    drift: Vector
    source_has_changed: bool
    source_noise_has_moved: bool = False

    def is_changed_all_over(self, early_layers: Floats | None, predicted: int) -> bool:
        """Whether the frame shares a change in its source even with a patch hidden, given its early layers then."""
        if early_layers is None or self.early_space is None:
            return self.source_has_changed
        # Resampling and compression can make a real defect look new, yet barely move the early layers elsewhere.
        if self.source_has_changed and self.source_noise_has_moved:
            return True
        direction = self.drift / (np.linalg.norm(self.drift) + 1e-9)
        hidden = self.early_space.whiten(early_layers.astype(np.float64), predicted)
        before, after = (float((point - self.centre) @ direction) for point in (self.point, hidden))
        return after > max(_BEYOND_CHANCE, _SHARE_LEFT * before)


class _RunningMean:
    def __init__(self, space: InputSpace, normal: NormalRange) -> None:
        self._length, self._normal, self._centre = space.length, normal, np.array(normal.centre)
        self._mean, self._last = np.zeros_like(self._centre), np.full_like(self._centre, np.inf)

    def scene_at(self, point: Vector, early_space: InputSpace | None, *, has_changed: bool) -> Scene:
        return Scene(point, self._normal.apart, early_space, self._centre, self._mean, has_changed)

    def add(self, point: Vector) -> float:
        """Returns the mean's distance from normal, as a share of the limit."""
        offset, normal = point - self._centre, self._normal
        length, weight = self._length(offset), NEWEST_FRAME_WEIGHT
        if length < _PLAINLY_ODD * normal.reach:
            # Many frames of one scene are one piece of evidence.
            weight *= min(self._length(offset - self._last) / normal.apart, 1) ** 2
        self._last = offset
        # Clipped, so that one odd frame cannot alarm.
        self._mean = self._mean + weight * (offset * min(1, normal.reach / (length or 1)) - self._mean)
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
        self._spaces, self.distance, self.has_changed = normals.spaces, 0.0, False

    def add(self, points: Mapping[str, Vector]) -> Scene:
        name, early_space = (EARLY_LAYERS, self._spaces[EARLY_LAYERS]) if EARLY_LAYERS in points else (PROPERTIES, None)
        scene = self._means[name].scene_at(points[name], early_space, has_changed=self.distance >= _CLEARS_UNDER)
        self.distance = max(mean.add(points[name]) for name, mean in self._means.items() if name in points)
        self.has_changed = self.distance >= (_CLEARS_UNDER if self.has_changed else 1)
        return scene
