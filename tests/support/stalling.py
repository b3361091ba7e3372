"""Callers on loopback that send part of a request and then go quiet, as a camera on a broken link does."""

import asyncio
import struct
from contextlib import suppress
from dataclasses import dataclass

AUDIT, STREAM = "/sufficio.v1.AuditService/Audit", "/sufficio.v1.AuditService/AuditStream"

_DATA, _HEADERS, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS, _INITIAL_WINDOW_SETTING, _FIRST_WINDOW, _LARGEST_FRAME = 4, 4, 65_535, 16_384


@dataclass
class Stalled:
    """`answer` ends with whatever the server says when it gives up on the request."""

    writer: asyncio.StreamWriter
    answer: asyncio.Future

    def close(self):
        self.answer.cancel()
        self.writer.transport.abort()


async def stall_http(address, sent, promised, path="/v1/audit", headers=None, tls=None):
    reader, writer = await _connect(address, tls)
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    writer.write(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {promised}\r\n{lines}\r\n".encode())
    answer = asyncio.ensure_future(reader.readuntil(b"}"))
    answer.add_done_callback(lambda done: done.cancelled() or done.exception())
    with suppress(OSError):
        for start in range(0, sent, 2**18):
            writer.write(bytes(min(2**18, sent - start)))
            await writer.drain()
    return Stalled(writer, answer)


async def stall_grpc(address, sent, promised, method=AUDIT):
    """Speaks HTTP/2 itself, since no gRPC client can stop in the middle of a message."""
    reader, writer = await _connect(address, None)
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(b"\0" + _short_text(name) + _short_text(value) for name, value in fields.items())
    writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS) + _frame(_HEADERS, block, 1, _END_HEADERS))
    writer.write(_frame(_DATA, struct.pack(">BI", 0, promised), 1))
    # By stream; 0 is the connection.
    windows, changed = {0: _FIRST_WINDOW - 5, 1: _FIRST_WINDOW - 5}, asyncio.Event()
    answer = asyncio.ensure_future(_until_trailers(reader, writer, windows, changed))
    answer.add_done_callback(lambda _: changed.set())
    with suppress(OSError):
        while sent and not answer.done():
            if (size := min(sent, _LARGEST_FRAME, *windows.values())) > 0:
                windows[0], windows[1], sent = windows[0] - size, windows[1] - size, sent - size
                writer.write(_frame(_DATA, bytes(size), 1))
                await writer.drain()
            else:
                changed.clear()
                await changed.wait()
    return Stalled(writer, answer)


async def _until_trailers(reader, writer, windows, changed):
    initial = _FIRST_WINDOW
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            head = await reader.readexactly(9)
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = await reader.readexactly(int.from_bytes(head[:3]))
            if kind == _HEADERS and flags & _END_STREAM:
                return payload
            if kind == _WINDOW_UPDATE:
                windows[stream] += int.from_bytes(payload)
            elif kind == _SETTINGS and not flags & _ACK:
                announced = dict(struct.iter_unpack(">HI", payload)).get(_INITIAL_WINDOW_SETTING, initial)
                windows[1], initial = windows[1] + announced - initial, announced
                writer.write(_frame(_SETTINGS, flags=_ACK))
            elif kind == _PING and not flags & _ACK:
                writer.write(_frame(_PING, payload, flags=_ACK))
            changed.set()
    return b"closed"


async def _connect(address, tls):
    host, _, port = str(address).rpartition(":")
    assert host == "127.0.0.1"
    return await asyncio.open_connection(host, int(port), ssl=tls)


def _frame(kind, payload=b"", stream=0, flags=0):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _short_text(text):
    return bytes([len(text)]) + text.encode()
