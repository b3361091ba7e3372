"""The `frozen` signal: a source that shows nothing new, because it repeats a frame or its frames are blank."""

from collections import deque
from collections.abc import Hashable

# Enough for a driver that goes round its buffers.
_FRAMES_REMEMBERED = 8
# More than a client's retries.
_REPEATS_TO_ALARM, _BLANKS_TO_ALARM = 5, 6
# Blank frames are no fault in a source that normally has this share of them, such as one over an empty belt.
_BLANK_IS_NORMAL = 0.02


class FrozenDetector:
    def __init__(self, normal_blank_share: float) -> None:
        self._recent: deque[Hashable] = deque(maxlen=_FRAMES_REMEMBERED)
        self._repeats = self._blanks = 0
        self._last_request_id = ""
        self._minds_blanks = normal_blank_share < _BLANK_IS_NORMAL

    @property
    def is_blank(self) -> bool:
        return self._blanks >= _BLANKS_TO_ALARM

    @property
    def firing(self) -> bool:
        return self.is_blank or self._repeats >= _REPEATS_TO_ALARM

    def add(self, fingerprint: Hashable, request_id: str, *, is_blank: bool) -> bool:
        """Takes a frame, and says whether it is new evidence. A blank one is, where blank ones are a fault."""
        is_repeat, is_retry = fingerprint in self._recent, request_id == self._last_request_id
        self._last_request_id = request_id
        if not is_repeat:
            self._recent.append(fingerprint)
            self._repeats = 0
        elif is_retry:
            return False
        elif self._minds_blanks or not is_blank:
            self._repeats += 1
        self._blanks = self._blanks + 1 if is_blank and self._minds_blanks else 0
        return not is_repeat or self._blanks > 0
