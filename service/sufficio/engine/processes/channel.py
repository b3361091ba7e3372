"""Calls between the front process and a worker, in both directions, over a socket pair that only they hold.

Messages are pickles. Nothing from a caller or a bundle is ever unpickled: both ends are this program.
"""

import asyncio
import itertools
import pickle
import struct
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from sufficio.errors import SufficioError, UnavailableError

_LENGTH = struct.Struct("<Q")
# Plain numbers, which pickle far faster than an enum's members.
_NOTES, _CALL, _CANCEL, _RESULT, _ERROR = range(5)


class WorkerLostError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the worker process that had this request has stopped, and is being replaced; try again")


class Channel(asyncio.Protocol):
    """One end of the connection. The other end's calls and notes go to the methods of `receiver` that they name.

    `on_lost` is told when the connection has ended, with the error that broke it, if any.
    """

    def __init__(self, receiver: object, on_lost: Callable[[Exception | None], None]) -> None:
        self._receiver, self._on_lost = receiver, on_lost
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._numbers = itertools.count()
        self._notes: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Task[Any]] = {}

    @property
    def unanswered(self) -> int:
        """Our calls that the other end still works on. A cancelled one counts until it has been stopped there."""
        return len(self._asked)

    def call(self, method: str, *arguments: Any) -> asyncio.Future[Any]:
        """Runs a coroutine at the other end. The arguments are sent at once, and cancelling the result stops it."""
        if self._transport is None:
            raise WorkerLostError
        number = next(self._numbers)
        self._send((_CALL, number, (method, arguments)))
        self._asked[number] = answer = asyncio.get_running_loop().create_future()
        answer.add_done_callback(partial(self._pass_on_cancel, number))
        return answer

    def post(self, method: str, *arguments: Any) -> None:
        """Queues a note, which gets no answer and leaves ahead of the next message. Any thread may post."""
        if self._transport:
            self._notes.append((method, arguments))

    def tell(self, method: str, *arguments: Any) -> None:
        """Sends a note now."""
        self.post(method, *arguments)
        self._send()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= _LENGTH.size and len(received) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(received)[0]
        ):
            with memoryview(received) as view, view[_LENGTH.size : end] as content:
                message = pickle.loads(content)
            del received[:end]
            self._take(*message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._on_lost(exc)
        for task in self._answering.values():
            task.cancel()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_exception(WorkerLostError())
        self._asked.clear()

    def _send(self, *messages: tuple[int, int, Any]) -> None:
        pickles = [pickle.dumps(message, pickle.HIGHEST_PROTOCOL) for message in messages]
        if self._notes:
            notes = [self._notes.popleft() for _ in range(len(self._notes))]
            pickles.insert(0, pickle.dumps((_NOTES, 0, notes), pickle.HIGHEST_PROTOCOL))
        if self._transport and not self._transport.is_closing():
            self._transport.writelines([part for each in pickles for part in (_LENGTH.pack(len(each)), each)])

    def _take(self, kind: int, number: int, content: Any) -> None:
        if kind == _NOTES:
            for method, arguments in content:
                getattr(self._receiver, method)(*arguments)
        elif kind == _CALL:
            method, arguments = content
            self._answering[number] = task = asyncio.create_task(getattr(self._receiver, method)(*arguments))
            task.add_done_callback(partial(self._answer, number))
        elif kind == _CANCEL:
            if number in self._answering:
                self._answering[number].cancel()
        elif not (answer := self._asked.pop(number)).done():
            if kind == _RESULT:
                answer.set_result(content)
            else:
                answer.set_exception(_rebuilt(*content))

    def _answer(self, number: int, task: asyncio.Task[Any]) -> None:
        del self._answering[number]
        try:
            self._send((_RESULT, number, task.result()))
        except (Exception, asyncio.CancelledError) as error:
            self._send((_ERROR, number, _described(error)))
            # Its frames would hold the call's arguments, such as a large upload, until a garbage collection.
            error.__traceback__ = None

    def _pass_on_cancel(self, number: int, answer: asyncio.Future[Any]) -> None:
        if answer.cancelled() and number in self._asked:
            self._send((_CANCEL, number, None))


def _described(error: BaseException) -> tuple[type[Exception], str, str]:
    """An error as its class, message and traceback. Ours keep their class, which decides a caller's status code."""
    if isinstance(error, SufficioError):
        return type(error), str(error), ""
    if isinstance(error, OSError):
        return OSError, str(error), ""
    return RuntimeError, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))


def _rebuilt(kind: type[Exception], message: str, trace: str) -> Exception:
    # Not through the class's own constructor, which may take other arguments.
    error = kind.__new__(kind)
    error.args = (message,)
    if trace:
        error.add_note(f"In a worker process:\n{trace}")
    return error
