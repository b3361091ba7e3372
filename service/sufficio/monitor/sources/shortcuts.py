"""The `shortcut` signal: a small MPS whose content keeps coming back, is new to the reference, and works anywhere.

Each small MPS's crop is described in two passes. When several are far more like each other than like any crop of the
reference, the newest is pasted on images of other classes, as SentiNet does (Chou et al., 2020, arXiv 1812.00292).
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from sufficio.audit.classifier import Classifier
from sufficio.audit.evidence_crops import KnownEvidence, describe_crop
from sufficio.audit.input_features import Vector
from sufficio.audit.probes import Floats, Mask, MaskableImage, Probe, Steps
from sufficio.monitor.sources.input_shift import Scene

# Not a rank: where real defects are small, a mark is no smaller.
LARGEST_AREA = 0.15

_CROPS_KEPT = 1024
# By a group's size, how much more alike its crops must be than they are to the reference's likeliest. A few
# pictures of one individual are alike too, so a small group must be very much so.
_LEADS = {4: 0.35, 6: 0.19, 10: 0.17}
# More crops than the reference has will hold rarer things. This is added for each time that they are e times as many.
_LEAD_FOR_A_SMALL_REFERENCE = 0.04
_HOSTS, _HOSTS_OF_A_CLASS, _HOST_CLASSES, _LEAST_HOSTS = 8, 8, 4, 3
_LEAST_TRANSFER = 0.35
# The paste's border, as a share of the input's side. An MPS may be only part of a mark.
_BORDER = 0.04
_LEAST_HOLD, _MOST_HOLD, _GAPS_HELD = 100, 3000, 8


@dataclass(frozen=True)
class SearchedFrame:
    """A frame, as the model's input, with its MPS."""

    image: Floats
    mask: Mask
    predicted: int
    scene: Scene


@dataclass(frozen=True)
class _Group:
    """Crops that are alike in one `view`. One whose likeness to the `centre` is over `border` is of their kind."""

    view: int
    centre: Floats
    border: float
    usual_gap: float


class ShortcutDetector:
    """Watches one model's searches, from all sources together. Its memory is fixed."""

    def __init__(
        self, known: Sequence[KnownEvidence], classifier: Classifier, level_steps: Floats, has_embedding: bool
    ) -> None:
        self._known, self._classifier, self._level_steps = known, classifier, level_steps
        self._has_embedding, self._known_directions = has_embedding, [view.directions for view in known]
        self._directions = [np.zeros((_CROPS_KEPT, len(view.mean)), np.float32) for view in known]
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
        directions = yield from self._directions_of(frame.image, frame.mask)
        others = self._remember(frame, directions)
        groups = (self._new_group(view, direction, others) for view, direction in enumerate(directions))
        if (group := next(filter(None, groups), None)) is None or not (yield from self._is_confirmed(frame, group)):
            return 0
        return int(min(max(_GAPS_HELD * group.usual_gap, _LEAST_HOLD), _MOST_HOLD))

    def _directions_of(self, image: Floats, mask: Mask) -> Steps[list[Floats]]:
        descriptions = yield from describe_crop(image, mask, has_embedding=self._has_embedding)
        return [view.direction(description) for view, description in zip(self._known, descriptions, strict=True)]

    def _remember(self, frame: SearchedFrame, directions: Sequence[Floats]) -> NDArray[np.intp]:
        """Keeps a crop, and returns the places of the others of its class."""
        if self._scenes is None:
            self._scenes = np.zeros((_CROPS_KEPT, len(frame.scene.point)))
        # One part that is photographed many times has not come back.
        self._classes[np.linalg.norm(self._scenes - frame.scene.point, axis=1) < frame.scene.apart / 2] = -1
        place = self._crops % _CROPS_KEPT
        self._classes[place] = -1
        others = np.flatnonzero(self._classes == frame.predicted)
        self._classes[place], self._scenes[place] = frame.predicted, frame.scene.point
        self._search_numbers[place] = self._searches
        for kept, direction in zip(self._directions, directions, strict=True):
            kept[place] = direction
        self._crops += 1
        return others

    def _new_group(self, view: int, direction: Floats, others: NDArray[np.intp]) -> _Group | None:
        """The group that this crop forms with others in one view, if it is of a kind that the reference lacks."""
        known, candidates = self._known_directions[view], self._directions[view][others]
        extra = _LEAD_FOR_A_SMALL_REFERENCE * math.log(max(np.count_nonzero(self._classes >= 0) / len(known), 1))
        for size, least_lead in _LEADS.items():
            if len(others) < size - 1:
                break
            nearest, lead = group_lead(direction, candidates, known, size)
            if lead >= least_lead + extra:
                centre = _unit(candidates[nearest].sum(axis=0))
                gaps = np.diff([*np.sort(self._search_numbers[others[nearest]]), self._searches])
                border = (float(direction @ centre) + float(_products(known, centre).max())) / 2
                return _Group(view, centre, border, float(np.median(gaps)))
        return None

    def _is_confirmed(self, frame: SearchedFrame, group: _Group) -> Steps[bool]:
        """The patch must give other images its class, and be all that is new in its frame.

        A change all over the frame, such as blur, makes new evidence too, and is for the input signal to report. So the
        rest of the frame must be normal, and another part of it must neither look like the patch nor work like it.
        """
        if len(hosts := self._hosts_for(frame)) < _LEAST_HOSTS:
            return False
        hidden = MaskableImage(hosts[0], frame.image, self._level_steps)
        (rest,) = yield [Probe(_with_border(frame.mask), embedding=True, image=hidden)]
        if frame.scene.is_changed_all_over(rest.early_layers, int(self._classifier.rule.ranking(rest.logits)[0])):
            return False
        elsewhere = np.roll(frame.mask, [side // 2 for side in frame.mask.shape], (0, 1))
        if (yield from self._directions_of(frame.image, elsewhere))[group.view] @ group.centre > group.border:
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
        patch = _with_border(mask)
        outcomes = yield [Probe(patch, image=MaskableImage(frame.image, host, self._level_steps)) for host in hosts]
        return sum(self._classifier.rule.margin(each.logits, frame.predicted) > 0 for each in outcomes) / len(hosts)


def group_lead(direction: Floats, candidates: Floats, known: Floats, size: int) -> tuple[NDArray[np.intp], float]:
    """Groups a crop with the candidates most like it. Gives them, and their likeness less the reference's."""
    centre = direction
    for _ in range(2):
        nearest = np.argsort(-_products(candidates, centre))[: size - 1]
        centre = candidates[nearest].sum(axis=0) + direction
    members = np.vstack([candidates[nearest], direction])
    # Each against the rest, since a mean is always like its own parts.
    likeness = (members * _unit(centre - members)).sum(axis=1)
    # The new crop must itself belong, and not merely lie near an older group.
    return nearest, float(min(likeness.mean(), likeness[-1] + 0.1) - _products(known, _unit(centre)).max())


def _with_border(mask: Mask) -> Mask:
    radius = max(_BORDER * min(mask.shape), 1)
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(radius))) > 0


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def _products(rows: Floats, vector: Floats) -> Floats:
    # Not `@`, for which BLAS would wake threads that then spin on the model's cores.
    return np.asarray(np.einsum("ij,j->i", rows, vector))
