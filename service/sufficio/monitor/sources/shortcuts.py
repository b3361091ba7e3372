"""The `shortcut` signal: a small MPS whose content keeps coming back, is new to the reference, and works anywhere.

Each small MPS's crop is described in one pass. When several are far more like each other than like any crop of the
reference, the newest is pasted on images of other classes, as SentiNet does (Chou et al., 2020, arXiv 1812.00292).
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from sufficio.audit.classifier import Classifier
from sufficio.audit.evidence_crops import KnownEvidence, describe_crop
from sufficio.audit.input_features import EARLY_LAYERS, PROPERTIES, Vector
from sufficio.audit.input_normals import SourceNormal
from sufficio.audit.probes import Floats, Mask, MaskableImage, Probe, Steps

# Not a rank: where real defects are small, a mark is no smaller.
LARGEST_AREA = 0.15

_CROPS_KEPT = 1024
# By a group's size, how much more alike its crops must be than they are to the reference's likeliest.
_LEADS = {4: 0.3, 6: 0.22, 10: 0.18}
# More crops than the reference has will hold rarer things. This is added for each time that they are e times as many.
_LEAD_FOR_A_SMALL_REFERENCE = 0.04
_HOSTS, _HOSTS_OF_A_CLASS, _HOST_CLASSES, _LEAST_HOSTS = 8, 8, 4, 3
_LEAST_TRANSFER = 0.35
# The paste's border, as a share of the input's side. An MPS may be only part of a mark.
_BORDER = 0.04
_LEAST_HOLD, _MOST_HOLD, _GAPS_HELD = 100, 3000, 8


@dataclass(frozen=True)
class SearchedFrame:
    """A frame with its MPS. `scene` is its point in an input space, in which frames of one scene are under `apart`."""

    image: Floats
    mask: Mask
    predicted: int
    scene: Vector
    apart: float

    @classmethod
    def of(
        cls, image: Floats, mask: Mask, predicted: int, points: Mapping[str, Vector], normal: SourceNormal
    ) -> "SearchedFrame":
        space = EARLY_LAYERS if EARLY_LAYERS in points else PROPERTIES
        return cls(image, mask, predicted, points[space], normal.ranges[space].apart)


class ShortcutDetector:
    """Watches one model's searches, from all sources together. Its memory is fixed."""

    def __init__(self, known: KnownEvidence, classifier: Classifier, level_steps: Floats, has_embedding: bool) -> None:
        self._known, self._classifier, self._level_steps = known, classifier, level_steps
        self._has_embedding, self._known_directions = has_embedding, known.directions
        self._directions = np.zeros((_CROPS_KEPT, len(known.mean)), np.float32)
        self._classes = np.full(_CROPS_KEPT, -1)
        self._scenes: Vector | None = None
        self._search_numbers = np.zeros(_CROPS_KEPT, np.int64)
        self._crops = self._searches = 0
        self._hosts: dict[int, deque[Floats]] = {}

    def count(self, frame: SearchedFrame) -> bool:
        """Takes every search, and says whether it is worth examining."""
        self._searches += 1
        hosts = self._hosts.pop(frame.predicted, deque(maxlen=_HOSTS_OF_A_CLASS))
        hosts.append(frame.image)
        self._hosts[frame.predicted] = hosts
        while sum(map(len, self._hosts.values())) > _HOST_CLASSES * _HOSTS_OF_A_CLASS:
            del self._hosts[next(iter(self._hosts))]
        return 0 < int(np.count_nonzero(frame.mask)) <= LARGEST_AREA * frame.mask.size

    def examine(self, frame: SearchedFrame) -> Steps[int]:
        """Returns 0 or, for a shortcut, for how many searches its source's alarm should wait for it to come again."""
        description = yield from describe_crop(frame.image, frame.mask, has_embedding=self._has_embedding)
        direction = self._known.direction(description)
        others = self._remember(frame, direction)
        if (group := self._new_group(direction, others)) is None:
            return 0
        searches = np.sort(self._search_numbers[group])
        usual_gap = np.median(np.diff([*searches, self._searches]))
        centre = _unit(self._directions[group].sum(axis=0))
        if not (yield from self._is_confirmed(frame, centre, float(direction @ centre))):
            return 0
        return int(min(max(_GAPS_HELD * usual_gap, _LEAST_HOLD), _MOST_HOLD))

    def _remember(self, frame: SearchedFrame, direction: Floats) -> NDArray[np.intp]:
        """Keeps a crop, and returns the places of the others of its class."""
        if self._scenes is None:
            self._scenes = np.zeros((_CROPS_KEPT, len(frame.scene)))
        # One part that is photographed many times has not come back.
        self._classes[np.linalg.norm(self._scenes - frame.scene, axis=1) < frame.apart / 2] = -1
        place = self._crops % _CROPS_KEPT
        self._classes[place] = -1
        others = np.flatnonzero(self._classes == frame.predicted)
        self._classes[place], self._directions[place] = frame.predicted, direction
        self._scenes[place], self._search_numbers[place] = frame.scene, self._searches
        self._crops += 1
        return others

    def _new_group(self, direction: Floats, others: NDArray[np.intp]) -> NDArray[np.intp] | None:
        """The places of the crops that form a group with this one, of a kind that the reference lacks."""
        kept = np.count_nonzero(self._classes >= 0)
        extra = _LEAD_FOR_A_SMALL_REFERENCE * math.log(max(kept / len(self._known_directions), 1))
        candidates = self._directions[others]
        for size, lead in _LEADS.items():
            if len(others) < size - 1:
                break
            nearest, found = group_lead(direction, candidates, self._known_directions, size)
            if found >= lead + extra:
                return others[nearest]
        return None

    def _is_confirmed(self, frame: SearchedFrame, centre: Floats, likeness: float) -> Steps[bool]:
        """The patch must give other images its class. Another part of the frame must neither do so nor look the same.

        Otherwise the whole frame has changed, as with noise, which is for the input signal to report.
        """
        if len(hosts := self._hosts_for(frame)) < _LEAST_HOSTS:
            return False
        elsewhere = np.roll(frame.mask, [side // 2 for side in frame.mask.shape], (0, 1))
        description = yield from describe_crop(frame.image, elsewhere, has_embedding=self._has_embedding)
        usual = float((self._known_directions @ centre).max())
        if self._known.direction(description) @ centre > (likeness + usual) / 2:
            return False
        transfer = yield from self._transfer(frame, frame.mask, hosts)
        return transfer >= _LEAST_TRANSFER and (yield from self._transfer(frame, elsewhere, hosts)) <= transfer / 2

    def _hosts_for(self, frame: SearchedFrame) -> list[Floats]:
        """Recent frames of other classes and, should a shortcut have left none, the bundle's backgrounds."""
        hosts = [image for index, kept in reversed(self._hosts.items()) if index != frame.predicted for image in kept]
        if len(hosts) < _HOSTS and (backgrounds := self._classifier.backgrounds):
            hosts += backgrounds.without_class(frame.predicted, _HOSTS)
        return hosts[:_HOSTS]

    def _transfer(self, frame: SearchedFrame, mask: Mask, hosts: Sequence[Floats]) -> Steps[float]:
        """The share of the hosts that get the frame's class when this part of it is pasted on them."""
        spread = Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(max(_BORDER * min(mask.shape), 1)))
        patch = np.asarray(spread) > 0
        outcomes = yield [Probe(patch, image=MaskableImage(frame.image, host, self._level_steps)) for host in hosts]
        return sum(self._classifier.rule.margin(each.logits, frame.predicted) > 0 for each in outcomes) / len(hosts)


def group_lead(direction: Floats, candidates: Floats, known: Floats, size: int) -> tuple[NDArray[np.intp], float]:
    """Groups a crop with the candidates most like it. Gives them, and their likeness less the reference's."""
    centre = direction
    for _ in range(2):
        nearest = np.argsort(-(candidates @ centre))[: size - 1]
        centre = candidates[nearest].sum(axis=0) + direction
    members = np.vstack([candidates[nearest], direction])
    # Each against the rest, since a mean is always like its own parts.
    likeness = (members * _unit(centre - members)).sum(axis=1)
    # The new crop must itself belong, and not merely lie near an older group.
    return nearest, float(min(likeness.mean(), likeness[-1] + 0.1) - (known @ _unit(centre)).max())


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))
