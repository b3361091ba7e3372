"""Bounds the requests that wait for a prediction, in number and in bytes."""

from sufficio.errors import OverloadedError

_ADVICE = "try again after a pause, or add replicas"


class Admission:
    def __init__(self, most_requests: int, most_bytes: int) -> None:
        self.most_requests, self.most_bytes = most_requests, most_bytes
        self.requests = self.bytes = 0

    def has_room_for(self, requests: int, size: int) -> bool:
        return not self.requests or (
            self.requests + requests <= self.most_requests and self.bytes + size <= self.most_bytes
        )


class Place:
    """One request's place in the queue. It is taken before the request is read, so that a refusal costs little."""

    def __init__(self, queue: Admission) -> None:
        if queue.requests >= queue.most_requests:
            raise OverloadedError(f"{queue.requests} requests are already waiting for a prediction; {_ADVICE}")
        queue.requests += 1
        self._queue: Admission | None = queue
        self._bytes = 0

    def hold(self, size: int) -> None:
        """A request that is alone is let in whatever its size, or it could never be."""
        if queue := self._queue:
            if queue.bytes > self._bytes and queue.bytes + size > queue.most_bytes:
                raise OverloadedError(f"{queue.bytes >> 20} MB of requests are already waiting; {_ADVICE}")
            queue.bytes += size
            self._bytes += size

    def leave(self) -> None:
        if queue := self._queue:
            queue.requests -= 1
            queue.bytes -= self._bytes
        self._queue = None
