"""Holds the last frames that the sample passed over, in case they turn out to have led up to an alarm."""

from collections import OrderedDict, deque

from sufficio.log.writer import PendingImage

# An alarm takes some ten frames to rise.
_FRAMES = 16
_MOST_BYTES = 32 * 2**20
# About what a frame's Python objects take.
_FRAME_BYTES = 1000


class LeadUpFrames:
    """When its memory is full, the source that has been quiet for longest gives way. Use it from one thread."""

    def __init__(self) -> None:
        self._sources: OrderedDict[tuple[str, str], deque[PendingImage]] = OrderedDict()
        self._bytes = 0

    def add(self, model: str, source: str, frame: PendingImage) -> None:
        self._sources.setdefault(key := (model, source), deque()).append(frame)
        self._sources.move_to_end(key)
        self._bytes += _FRAME_BYTES + frame.size
        if len(self._sources[key]) > _FRAMES:
            self._drop_oldest(key)
        while self._bytes > _MOST_BYTES:
            self._drop_oldest(next(iter(self._sources)))

    def take(self, model: str, source: str) -> list[PendingImage]:
        frames = list(self._sources.pop((model, source), ()))
        self._bytes -= sum(_FRAME_BYTES + frame.size for frame in frames)
        return frames

    def _drop_oldest(self, key: tuple[str, str]) -> None:
        self._bytes -= _FRAME_BYTES + self._sources[key].popleft().size
        if not self._sources[key]:
            del self._sources[key]
