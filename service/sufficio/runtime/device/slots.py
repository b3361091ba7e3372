"""Remembers which images are on the device."""

import weakref
from collections import OrderedDict
from collections.abc import Callable

from sufficio.audit.probes import MaskableImage


class ImageSlots:
    """Assigns images to slots in device memory, and uploads them.

    An image keeps its slot until its audit drops it. With every slot taken, the least recently used one goes.
    """

    def __init__(self, count: int, upload: Callable[[int, MaskableImage], None]) -> None:
        self._upload = upload
        self._free = list(reversed(range(count)))
        self._held: OrderedDict[weakref.ref[MaskableImage], int] = OrderedDict()

    def of(self, maskable: MaskableImage) -> int:
        key = weakref.ref(maskable)
        if key in self._held:
            self._held.move_to_end(key)
            return self._held[key]
        for dropped in [held for held in self._held if held() is None]:
            self._free.append(self._held.pop(dropped))
        if not self._free:
            self._free.append(self._held.popitem(last=False)[1])
        # The slot stays free if the upload fails.
        self._upload(self._free[-1], maskable)
        self._held[key] = self._free.pop()
        return self._held[key]
