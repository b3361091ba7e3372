"""Bounds the requests that wait for a prediction, in number and in bytes."""

from sufficio.errors import OverloadedError

_ADVICE = "try again after a pause, or add replicas"


class Admission:
    def __init__(self, most_requests: int, most_bytes: int) -> None:
        self.most_requests, self.most_bytes = most_requests, most_bytes
        self.requests = self.bytes = 0

    def check_room(self, requests: int, size: int, already_in: int = 0) -> None:
        """For a batch, which is let in whole or not at all. One that is alone is let in whatever its size."""
        is_full = self.requests + requests - already_in > self.most_requests or self.bytes + size > self.most_bytes
        if is_full and self.requests > already_in:
            raise OverloadedError(f"there is no room for {requests} more images in the queue; {_ADVICE}")


class Place:
    """One request's place in the queue. It is taken before the request is read, so that a refusal costs little."""

    def __init__(self, queue: Admission, *, reserved: bool = False) -> None:
        self.reserved = reserved
        if not reserved and queue.requests >= queue.most_requests:
            raise OverloadedError(f"{queue.requests} requests are already waiting for a prediction; {_ADVICE}")
        queue.requests += 1
        self._queue: Admission | None = queue
        self._bytes = 0

    def hold(self, size: int) -> None:
        """A request that is alone is let in whatever its size, or it could never be."""
        if queue := self._queue:
            if not self.reserved and queue.bytes > self._bytes and queue.bytes + size > queue.most_bytes:
                raise OverloadedError(f"{queue.bytes >> 20} MB of requests are already waiting; {_ADVICE}")
            queue.bytes += size
            self._bytes += size

    def leave(self) -> None:
        if queue := self._queue:
            queue.requests -= 1
            queue.bytes -= self._bytes
        self._queue = None
