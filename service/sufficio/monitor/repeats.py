"""Knows an image that came lately. A retry or a frozen camera is one piece of evidence, not many."""

from collections import OrderedDict


class RecentImages:
    def __init__(self, window: int) -> None:
        self._window = window
        self._hashes: OrderedDict[str, None] = OrderedDict()

    def is_repeat(self, image_hash: str) -> bool:
        repeat = image_hash in self._hashes
        self._hashes[image_hash] = None
        self._hashes.move_to_end(image_hash)
        if len(self._hashes) > self._window:
            self._hashes.popitem(last=False)
        return repeat
