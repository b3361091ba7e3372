"""The channel between the front process and a worker, on a real socket pair."""

import asyncio
import gc
import socket
import threading
import weakref

import numpy as np
import pytest

from sufficio.engine.processes.channel import Channel, WorkerLostError
from sufficio.errors import MissingExtraError


class Receiver:
    def __init__(self):
        self.notes, self.started, self.stopped = [], asyncio.Event(), asyncio.Event()

    def note(self, value):
        self.notes.append(value)

    async def echo(self, value):
        return value, list(self.notes)

    async def fail(self, kind):
        if kind == "ours":
            raise MissingExtraError("torch", "torch")
        return threading.Lock() if kind == "unsendable" else 1 / 0

    async def refuse(self, upload):
        self.upload = weakref.ref(upload)
        raise MissingExtraError("torch", "torch")

    async def wait(self):
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.stopped.set()


@pytest.fixture
async def ends():
    receiver, loop = Receiver(), asyncio.get_running_loop()
    near, far = Channel(None, lambda error: None), Channel(receiver, lambda error: None)
    pairs = zip((near, far), socket.socketpair(), strict=True)
    transports = [(await loop.connect_accepted_socket(lambda end=end: end, raw))[0] for end, raw in pairs]
    yield near, receiver, transports[1]
    for transport in transports:
        transport.abort()


async def test_messages_of_any_size_arrive_whole_and_after_their_notes(ends):
    channel, values = ends[0], [bytes([size % 251]) * size for size in (0, 1, 3 * 2**20 + 1, 7, 2**18)]
    channel.post("note", "first")
    assert await asyncio.gather(*(channel.call("echo", each) for each in values)) == [
        (each, ["first"]) for each in values
    ]


async def test_our_errors_keep_their_class_and_others_their_traceback(ends):
    with pytest.raises(MissingExtraError, match=r"^this needs the module 'torch'"):
        await ends[0].call("fail", "ours")
    with pytest.raises(RuntimeError, match=r"(?s)ZeroDivisionError.*in fail"):
        await ends[0].call("fail", "bug")
    with pytest.raises(RuntimeError, match="cannot pickle"):
        await ends[0].call("fail", "unsendable")


async def test_a_failed_call_lets_go_of_its_arguments_at_once(ends):
    channel, receiver, _ = ends
    gc.disable()
    try:
        with pytest.raises(MissingExtraError):
            await channel.call("refuse", np.zeros(8))
        assert receiver.upload() is None
    finally:
        gc.enable()


async def test_cancelling_stops_the_work_at_the_other_end(ends):
    channel, receiver, _ = ends
    call = channel.call("wait")
    await receiver.started.wait()
    call.cancel()
    assert channel.unanswered == 1
    await receiver.stopped.wait()
    await channel.call("echo", None)
    assert channel.unanswered == 0


async def test_a_lost_connection_ends_the_calls_at_both_ends(ends):
    channel, receiver, far_transport = ends
    call = channel.call("wait")
    await receiver.started.wait()
    far_transport.abort()
    with pytest.raises(WorkerLostError):
        await call
    await receiver.stopped.wait()
    with pytest.raises(WorkerLostError):
        channel.call("echo", None)
