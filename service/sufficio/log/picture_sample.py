"""Chooses the frames whose pictures `--log-images sample` keeps. It sees no prediction, only hashes and times.

A frame is kept if its hash, read as a number from 0 to 1, is under its source's chance at that moment. So replicas
agree on an image, and the pictures kept are the first ones that the labelling queue draws.
"""

from collections import OrderedDict
from dataclasses import dataclass
from enum import StrEnum

# Every frame is kept for so long after a start, and after an alarm rises, changes or clears. Then ever fewer are.
_FIRST_FRAMES = 128
_REMEMBERED_SOURCES, _REMEMBERED_IMAGES = 50_000, 4096
# An image that keeps coming is written again this seldom, which keeps it from expiring.
_REPEAT_SECONDS = 600
_NEWEST_GAP_WEIGHT = 0.02
_PICTURES_A_SECOND = 10


class Pool(StrEnum):
    """Each has its own room, so that an alarm's pictures never push out those from before it."""

    NORMAL = "normal"
    ALARM = "alarm"
    # Pictures that would have been deleted but for their label.
    LABELLED = "labelled"

    @classmethod
    def sampled(cls) -> tuple["Pool", ...]:
        return cls.NORMAL, cls.ALARM


# However long a state lasts, a source still gets a picture about this often.
_SECONDS_BETWEEN = {Pool.NORMAL: 30, Pool.ALARM: 5}


@dataclass(frozen=True)
class Sampled:
    """A picture's place in the sample. It stands for 1 / `chance` frames."""

    model: str
    source: str
    pool: Pool
    chance: float


def hash_fraction(image_hash: str) -> float:
    return int(image_hash[:12], 16) / 16**12


@dataclass(slots=True)
class _Stretch:
    """A source's frames since its alarm last changed. `gap` is the usual number of seconds between two."""

    signal: str | None
    last: float
    frames: int = 0
    gap: float = 0.0


class _Allowance:
    """Slows the sample as a whole, so that thousands of sources, or a flapping alarm, cannot swamp the writer."""

    def __init__(self, pictures: int) -> None:
        self._most, self._left, self._time = pictures, float(pictures), 0.0

    def share(self, now: float) -> float:
        """1 until half is used. It then falls for all alike, so that a busy source cannot take what is left."""
        self._left = min(self._most, self._left + _PICTURES_A_SECOND * max(0, now - self._time))
        self._time = now
        return min(1, max(0, 2 * self._left / self._most))

    def take(self) -> None:
        self._left -= 1


class PictureSampler:
    """One replica's choices. Use it from one thread. `sample_thinning` bounds what all of them have kept."""

    def __init__(self) -> None:
        self._stretches: OrderedDict[tuple[str, str], _Stretch] = OrderedDict()
        self._kept: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._allowances = {Pool.NORMAL: _Allowance(2000), Pool.ALARM: _Allowance(6000)}

    def choose(self, model: str, source: str, image_hash: str, signal: str | None, now: float) -> Sampled | None:
        """Says whether to store a frame's picture. `signal` is its source's alarm, and `now` is in seconds."""
        if self._has_kept(model, source, image_hash, now):
            return None
        stretch = self._stretches.pop((model, source), None)
        if stretch is None or stretch.signal != signal:
            stretch = _Stretch(signal, now)
        self._stretches[model, source] = stretch
        if len(self._stretches) > _REMEMBERED_SOURCES:
            self._stretches.popitem(last=False)
        stretch.frames += 1
        stretch.gap += _NEWEST_GAP_WEIGHT * (now - stretch.last - stretch.gap)
        stretch.last = now
        pool = Pool.ALARM if signal else Pool.NORMAL
        chance = min(1, max(_FIRST_FRAMES / stretch.frames, stretch.gap / _SECONDS_BETWEEN[pool]))
        return self._keep(Sampled(model, source, pool, chance), image_hash, now)

    def choose_lead_up(self, model: str, source: str, image_hash: str, now: float) -> Sampled | None:
        """As `choose`, for a frame that was passed over just before an alarm rose."""
        if self._has_kept(model, source, image_hash, now):
            return None
        return self._keep(Sampled(model, source, Pool.ALARM, 1), image_hash, now)

    def _has_kept(self, model: str, source: str, image_hash: str, now: float) -> bool:
        kept_at = self._kept.get((model, source, image_hash))
        return kept_at is not None and now < kept_at + _REPEAT_SECONDS

    def _keep(self, wanted: Sampled, image_hash: str, now: float) -> Sampled | None:
        allowance = self._allowances[wanted.pool]
        chance = wanted.chance * allowance.share(now)
        if hash_fraction(image_hash) >= chance:
            return None
        allowance.take()
        self._kept[key := (wanted.model, wanted.source, image_hash)] = now
        self._kept.move_to_end(key)
        if len(self._kept) > _REMEMBERED_IMAGES:
            self._kept.popitem(last=False)
        return Sampled(wanted.model, wanted.source, wanted.pool, chance)
