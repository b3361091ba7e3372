"""Balancing, retries, deadlines and the mirror."""

import math
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sufficio_client import Client, Mirror, _channels
from sufficio_client.v1 import audit_pb2 as pb
from sufficio_client.v1 import audit_pb2_grpc
from tests.support.images import encode, patch_image
from tests.support.logs import rows_of
from tests.support.servers import free_port, running_server, wait_until


class Flaky(audit_pb2_grpc.AuditServiceServicer):
    """Fails with each of its codes in turn, and then answers."""

    def __init__(self, *codes):
        self.codes, self.deadlines = list(codes), []
        self.server = grpc.server(ThreadPoolExecutor(3))
        audit_pb2_grpc.add_AuditServiceServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def Audit(self, request, context):
        self.deadlines.append(context.time_remaining())
        if self.codes:
            context.abort(self.codes.pop(0), "not now")
        return pb.AuditResponse(request_id="done")


def test_a_large_request_is_retried_within_a_default_deadline_but_not_into_overload():
    flaky = Flaky(grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
    with Client(flaky.address) as client:
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            client.audit(bytes(2**21))
        assert (len(flaky.deadlines), max(flaky.deadlines) < 62) == (3, True)
        assert client.audit(b"", timeout=math.inf).request_id == "done"
        assert flaky.deadlines[-1] > 10**6
    flaky.server.stop(None)


def test_the_server_ends_old_connections_so_that_clients_find_new_replicas(colours):
    with running_server(colours, "--max-connection-age", 1) as server, grpc.insecure_channel(server.address) as channel:
        states = []
        channel.subscribe(states.append, try_to_connect=True)
        wait_until(lambda: states[-2:] == [grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.IDLE], 30)
        assert audit_pb2_grpc.AuditServiceStub(channel).ListModels(pb.ListModelsRequest()).models


def test_the_mirror_delivers_in_the_background_and_copies_its_buffer(colours, tmp_path):
    (tmp_path / "a.png").write_bytes(encode(pixels := patch_image()))
    with running_server(colours, "--log", tmp_path / "log.db") as server, Mirror(server.address) as mirror:
        taken = [mirror.send(pixels, source="array"), mirror.send(tmp_path / "a.png", source="path")]
        pixels[:] = 0
    rows = {(row.source, row.label, row.status) for row in rows_of(tmp_path / "log.db")}
    assert (taken, mirror.sent, rows) == ([True, True], 2, {("array", "red", "found"), ("path", "red", "found")})


def test_the_mirror_never_raises_or_waits(colours):
    with Mirror(f"127.0.0.1:{free_port()}", timeout=0.2) as nowhere:
        assert [nowhere.send(b"x"), nowhere.send(object()), nowhere.send(b"x", typo=1), nowhere.send("absent.png")] == [
            True,
            False,
            False,
            True,
        ]
    assert (nowhere.sent, nowhere.failed, nowhere.send(b"x")) == (0, 4, False)
    with running_server(colours) as server, Mirror(server.address, max_queue=5, timeout=600) as mirror:
        server.process.send_signal(signal.SIGSTOP)
        try:
            taken = [mirror.send(patch_image()) for _ in range(100)]
        finally:
            server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: mirror.sent == 5)
    assert (sum(taken), mirror.dropped) == (5, 95)


def test_calls_leave_a_frozen_replica_before_their_deadline(colours, server, monkeypatch):
    monkeypatch.setattr(_channels, "_PING_SECONDS", 1)
    with running_server(colours) as other, Client([server.address, other.address]) as client:
        # Only the first serves two models.
        wait_until(lambda: {len(client.list_models()) for _ in range(2)} == {1, 2})
        other.process.send_signal(signal.SIGSTOP)
        try:
            assert [len(client.list_models()) for _ in range(6)] == [2] * 6
        finally:
            other.process.send_signal(signal.SIGCONT)


def test_long_calls_and_streams_ping_too_rarely_for_a_default_server_to_end_them(monkeypatch):
    # With these, the pings of minutes go in under a second.
    monkeypatch.setattr(_channels, "_PING_SECONDS", 0)
    monkeypatch.setattr(_channels, "_OPTIONS", [("grpc.http2.max_pings_without_data", 0)])
    released = threading.Event()

    class Silent(Flaky):
        def Audit(self, request, context):
            released.wait()
            return pb.AuditResponse(request_id="done")

        def AuditStream(self, requests, context):
            return (pb.AuditStreamResponse(response=self.Audit(each, context)) for each in requests)

    silent = Silent()
    with Client(silent.address) as client, ThreadPoolExecutor(2) as pool:
        long = pool.submit(client.audit, b"", timeout=600)
        stream = pool.submit(lambda: next(client.audit_stream([b""])).response)
        try:
            with pytest.raises(grpc.RpcError, match=r"(?i)too.many.pings"):
                client.audit(b"")
        finally:
            released.set()
        assert (long.result().request_id, stream.result().request_id) == ("done", "done")
    silent.server.stop(None)
