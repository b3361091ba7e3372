"""TLS, tokens, logs and traces."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

from sufficio.oip.messages import SERVICE_NAME
from sufficio.server.settings import ServerSettings
from sufficio.server.telemetry import tracing
from sufficio_client import AsyncClient, Client, Mirror
from tests.support.certificates import Authority
from tests.support.images import encode, patch_image
from tests.support.servers import running_server, wait_until


def outcome(address, **options):
    with Client(address, timeout=1.5, **options) as client:
        try:
            return client.audit(patch_image(), budget=0).prediction.label
        except grpc.RpcError as error:
            return error.code().name if error.code() is grpc.StatusCode.UNAUTHENTICATED else "no connection"


def is_healthy(address):
    with grpc.insecure_channel(address) as channel:
        return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_certificates_rotate_and_a_broken_pair_leaves_the_last_good_one(cli, colours, tmp_path):
    old = Authority(tmp_path, "old")
    new = Authority(tmp_path, "new")
    files = (tmp_path / "tls.crt", tmp_path / "tls.key")
    old.issue(*files)
    arguments = colours, "--tls-cert", files[0], "--tls-key", files[1], "--health", "127.0.0.1:0"
    with (
        (tmp_path / "messages").open("w") as messages,
        running_server(*arguments, stderr=messages) as server,
        Client(server.address, ca_file=old.file) as early,
    ):
        assert early.audit(patch_image()).prediction.label == "red"
        assert outcome(server.address) == outcome(server.address, ca_file=new.file) == "no connection"
        assert is_healthy(server.ports["health"])
        new.issue(*files)
        wait_until(lambda: outcome(server.address, ca_file=new.file) == "red")
        assert early.audit(patch_image()).prediction.label == "red"
        new.issue(files[0], tmp_path / "other.key")
        wait_until(
            lambda: outcome(server.address, ca_file=new.file) and "last good" in (tmp_path / "messages").read_text()
        )
        wait_until(lambda: outcome(server.address, ca_file=new.file) == "red")
    assert "not a PEM certificate and its unencrypted key" in cli("serve", *arguments).err


async def test_every_client_does_mutual_tls_with_a_token(cli, colours, tmp_path, monkeypatch):
    ours, strangers = Authority(tmp_path, "ours"), Authority(tmp_path, "strangers")
    own, good, bad = (
        ca.issue(tmp_path / f"{n}.crt", tmp_path / f"{n}.key") for n, ca in enumerate((ours, ours, strangers))
    )
    arguments = (
        "--tls-cert",
        own["cert_file"],
        "--tls-key",
        own["key_file"],
        "--tls-client-ca",
        ours.file,
        "--token",
        "sesame",
    )
    with running_server(colours, *arguments) as server:
        options = {"ca_file": ours.file, "token": "sesame"}
        assert outcome(server.address, **options) == outcome(server.address, **options, **bad) == "no connection"
        wait_until(lambda: outcome(server.address, ca_file=ours.file, **good) == "UNAUTHENTICATED")
        options |= good
        async with AsyncClient([server.address, server.address], **options) as client:
            assert [each.response.prediction.label async for each in client.audit_stream([patch_image()])] == ["red"]
        with Mirror(server.address, **options) as mirror:
            mirror.send(patch_image())
        assert mirror.sent == 1
        for name, value in options.items():
            monkeypatch.setenv(f"SUFFICIO_CLIENT_{name.upper()}", str(value))
        (tmp_path / "a.png").write_bytes(encode(patch_image()))
        assert "red" in cli("audit", "--server", f"tls://{server.address}", tmp_path / "a.png").out


def test_tokens_guard_both_apis_and_rotate(colours, tmp_path):
    (file := tmp_path / "tokens").write_bytes(b"\xef\xbb\xbf# team A\r\nfirst \r\n\r\nsecond\r\n")
    with running_server(colours, "--token-file", file) as server, grpc.insecure_channel(server.address) as channel:
        for token, expected in (
            ("first", "red"),
            ("second", "red"),
            ("firs", "UNAUTHENTICATED"),
            (None, "UNAUTHENTICATED"),
        ):
            wait_until(lambda token=token, expected=expected: outcome(server.address, token=token) == expected, 10)
        methods = [
            f"sufficio.v1.AuditService/{name}" for name in ("AuditStream", "ListModels", "Feedback", "GetSettings")
        ]
        for method in (*methods, f"{SERVICE_NAME}/ModelInfer", f"{SERVICE_NAME}/ModelMetadata"):
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                channel.unary_unary(f"/{method}")(b"")
        assert is_healthy(server.address)
        file.write_text("second\n")
        wait_until(lambda: outcome(server.address, token="first") == "UNAUTHENTICATED")
        file.write_text("")
        for _ in range(30):
            assert outcome(server.address) != "red"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        self.spans += [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


def test_traces_continue_the_callers_and_logs_are_json_with_no_image_or_secret(colours, tmp_path):
    collector, receiver, image = Collector(), grpc.server(ThreadPoolExecutor(1)), encode(patch_image())
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, receiver)
    endpoint = f"http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}"
    receiver.start()
    arguments = colours, "--otlp-endpoint", endpoint, "--log-level", "debug", "--token", "open-sesame"
    with (
        (tmp_path / "messages").open("w") as messages,
        running_server(*arguments, stderr=messages) as server,
        Client(server.address, token="open-sesame") as client,
    ):
        with TracerProvider().get_tracer("caller").start_as_current_span("checkout") as parent:
            client.audit(image, request_id='line\n"break')
        list(client.audit_stream([image[:60]]))
    receiver.stop(None)
    ours = {span.name: span for span in collector.spans if int.from_bytes(span.trace_id) == parent.context.trace_id}
    root = ours.pop("sufficio.v1.AuditService/Audit")
    assert int.from_bytes(root.parent_span_id) == parent.context.span_id
    assert {name: span.parent_span_id for name, span in ours.items()} == dict.fromkeys(
        ("decode", "predict", "search"), root.span_id
    )
    text = (tmp_path / "messages").read_text()
    line = next(each for each in map(json.loads, text.splitlines()) if each.get("request_id") == 'line\n"break')
    assert (line["trace_id"], line["model"]) == (trace.format_trace_id(parent.context.trace_id), "colours")
    assert all(json.loads(each)["level"] for each in text.splitlines())
    assert not any(secret in text for secret in ("sesame", "IHDR", base64.b64encode(image[:30]).decode()))


def test_with_no_endpoint_nothing_is_traced(monkeypatch):
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    with tracing(ServerSettings()) as tracer:
        assert tracer is None
