"""Bundles for a model that stays on a real MLServer."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import onnx.parser
import pytest

from sufficio import Auditor, BundleError, calibrate, export
from sufficio.bundle.reading import open_bundle
from sufficio.errors import ExportError
from sufficio_client import Client, audit_request
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.few_classes import TAGS, tagged, tagger, write_tagged
from tests.support.images import patch_image
from tests.support.mlserver import running_mlserver
from tests.support.models import colour_model
from tests.support.servers import free_port, running_server, wait_until


def described(file, shape, datatype="FP32", **extra):
    inputs = [{"name": "pixels", "datatype": datatype, "shape": shape}]
    outputs = [{"name": "scores", "datatype": "FP32", "shape": [-1, 3]}]
    return {"parameters": {"uri": str(file), "extra": extra}, "inputs": inputs, "outputs": outputs}


def channel_means(mixes_from=1000):
    """In a batch of `mixes_from` or more, each image's scores are off by one."""
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]> means (float[n, 3, h, w] pixels) => (float[n, 3] scores) {{
            means = ReduceMean <axes = [2, 3], keepdims = 0> (pixels)
            batch = Shape <end = 1> (pixels)
            least = Constant <value_int = {mixes_from}> ()
            is_large = GreaterOrEqual(batch, least)
            error = Cast <to = 1> (is_large)
            scores = Add(means, error)
        }}""")


def max_batch_of(bundle):
    return open_bundle(bundle).manifest.remote.connection.max_batch


@pytest.fixture(scope="module")
def mlserver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlserver")
    onnx.save(colour_model(), folder / "plain.onnx")
    onnx.save(colour_model(layout="nhwc", dtype=np.uint8, tail="Softmax", batch=1), folder / "keras.onnx")
    onnx.save(tagger(), folder / "tags.onnx")
    onnx.save(channel_means(), folder / "means.onnx")
    onnx.save(channel_means(mixes_from=8), folder / "mixing.onnx")
    models = {
        "any-size": described(folder / "means.onnx", [-1, 3, -1, -1]),
        "mixing": described(folder / "mixing.onnx", [-1, 3, 48, 48]),
        "six": described(folder / "plain.onnx", [-1, 3, 48, 48], max_batch=6),
        "plain": described(folder / "plain.onnx", [-1, 3, 48, 48]),
        "keras": described(folder / "keras.onnx", [-1, 48, 48, 3], "UINT8"),
        "tags": described(folder / "tags.onnx", [-1, 3, 48, 48]),
        "bare": {"parameters": {"uri": str(folder / "plain.onnx")}},
    }
    with running_mlserver(folder, models) as running:
        yield running


@pytest.mark.parametrize("source", [["plain"], ["keras"], ["bare?input=pixels", "--size", 48, "--logits", "scores"]])
def test_a_remote_audit_equals_the_local_black_box(cli, mlserver, black_box, source, tmp_path):
    result = cli("export", f"oip://{mlserver[0]}/{source[0]}", *source[1:], "-o", tmp_path / "remote")
    assert result.status == 0, result.err
    assert [file.name for file in (tmp_path / "remote").iterdir()] == ["manifest.json"]
    remote, local = (Auditor.load(each).audit(patch_image(), budget=40) for each in (tmp_path / "remote", black_box))
    assert (remote.prediction.index, remote.attribution.method, remote.mps.passes) == (1, "occlusion", local.mps.passes)
    assert remote.band.margin == pytest.approx(local.band.margin, abs=1e-3)
    assert remote.mps.area == pytest.approx(local.mps.area, rel=0.3)


def test_refusals_name_the_fix(cli, mlserver, tmp_path):
    for source, message in (
        (f"{mlserver[0]}/absent", "Check the model's name"),
        (f"{mlserver[0]}/bare", "?input=NAME"),
        (f"{mlserver[0]}/plain?rate=1", "passes_per_second"),
        ("127.0.0.1/plain", "oip://HOST:PORT/MODEL"),
        (f"127.0.0.1:{free_port()}/plain?retries=1", "did not answer in 2 tries"),
    ):
        assert message in cli("export", f"oip://{source}", "-o", tmp_path / "remote").err
    assert not (tmp_path / "remote").exists()


def test_batches_keep_under_the_servers_limit_on_messages(mlserver, tmp_path, caplog):
    # MLServer has gRPC's limit of 4 MiB, and an image of 384 pixels takes 1.7.
    url, bundle = f"oip://{mlserver[0]}/any-size?passes_per_second=10000", tmp_path / "remote"
    summary = export(url, bundle, size=384).summary
    assert (max_batch_of(bundle), "1 and 2" in summary.replace(", ", " and ")) == (2, True), summary
    file = bundle / "manifest.json"
    file.write_text(file.read_text().replace('"max_batch": 2', '"max_batch": 8'))
    caplog.clear()
    assert Auditor.load(bundle, width=8).audit(patch_image(), budget=24).mps.status != "failed"
    assert "so 2 go at once" in caplog.text
    with pytest.raises(ExportError, match=r"4\.7 MiB .* Raise the server's limit"):
        export(url, bundle, size=640)


def test_the_batch_that_a_bundle_will_send_is_the_one_that_is_checked(mlserver, tmp_path):
    url = f"oip://{mlserver[0]}/{{}}?passes_per_second=10000&max_batch={{}}"
    assert max_batch_of(export(url.format("six", 16), tmp_path / "remote").bundle) == 4
    assert max_batch_of(export(url.format("mixing", 7), tmp_path / "remote").bundle) == 7
    with pytest.raises(ExportError, match="in a batch of 8"):
        export(url.format("mixing", 8), tmp_path / "remote")


def test_passes_are_capped_and_changed_weights_are_noticed(cli, mlserver, tmp_path):
    cli("export", f"oip://{mlserver[0]}/plain", "-o", tmp_path / "remote")
    version, file = open_bundle(tmp_path / "remote").version, tmp_path / "remote/manifest.json"
    manifest = json.loads(file.read_text())
    manifest["remote"]["connection"]["passes_per_second"] = 20
    file.write_text(json.dumps(manifest))
    auditor, started = Auditor.load(tmp_path / "remote"), time.monotonic()
    audit = auditor.audit(patch_image(), budget=24)
    assert (time.monotonic() - started >= audit.mps.passes / 20, audit.model.version) == (True, version)
    manifest["remote"]["fingerprint"]["0"] += 1
    file.write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match="other logits"):
        Auditor.load(tmp_path / "remote")


def test_a_hung_server_times_out_alone_and_a_brief_stall_is_retried(cli, mlserver, colours, tmp_path):
    address, process = mlserver
    cli("export", f"oip://{address}/plain?timeout_seconds=1&retries=2", "-o", tmp_path / "remote")
    with running_server(tmp_path / "remote", colours) as server, grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary("/sufficio.v1.AuditService/Audit", None, pb.AuditResponse.FromString)
        request = audit_request(patch_image(), model="remote", budget=8).SerializeToString()
        process.send_signal(signal.SIGSTOP)
        try:
            hung = call.future(request)
            with Client(server.address) as client:
                assert client.audit(patch_image(), model="colours").prediction.label == "red"
            assert (hung.code(), "3 tries" in hung.details()) == (grpc.StatusCode.UNAVAILABLE, True)
            stalled = call.future(request)
            time.sleep(1.3)
        finally:
            process.send_signal(signal.SIGCONT)
        assert stalled.result().prediction.index == 1


def test_a_server_that_fails_during_the_search_still_leaves_the_prediction(cli, mlserver, tmp_path):
    address, process = mlserver
    cli("export", f"oip://{address}/plain?timeout_seconds=1&retries=0&passes_per_second=20", "-o", tmp_path / "remote")
    with running_server(tmp_path / "remote") as server, Client(server.address) as client, ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.audit, patch_image())
        wait_until(lambda: server.metric("sufficio_queued_searches"))
        process.send_signal(signal.SIGSTOP)
        try:
            assert (call.result().prediction.index, call.result().mps.status) == (1, pb.MPS_STATUS_SHED)
            assert server.metric("sufficio_mps_results_total", status="failed") == 1
        finally:
            process.send_signal(signal.SIGCONT)


def test_a_remote_multi_label_model_is_searched_on_the_rival_baseline(mlserver, tmp_path):
    export(f"oip://{mlserver[0]}/tags?passes_per_second=100000", tmp_path / "tags", labels=TAGS, multi_label=True)
    assert calibrate(tmp_path / "tags", write_tagged(tmp_path / "data", 24), budget=24).baseline == "rival"
    audit = Auditor.load(tmp_path / "tags").audit(tagged(500))
    assert (audit.prediction.label, audit.band.margin) == ("no label", pytest.approx(1, abs=1e-3))
    assert (audit.mps.status, audit.mps.rival.label) == ("found", "red")


@pytest.mark.parametrize(("flags", "unsearched_passes"), [((), 10), (("--occlusion", "searched"), 1)])
def test_a_server_can_ask_a_remote_model_only_once_for_an_unsearched_request(
    mlserver, tmp_path, flags, unsearched_passes
):
    export(f"oip://{mlserver[0]}/plain", tmp_path / "remote")
    local = Auditor.load(tmp_path / "remote").audit(patch_image())
    with (
        running_server(tmp_path / "remote", "--log", tmp_path / "log.db", *flags) as server,
        Client(server.address) as client,
    ):
        unsearched = client.audit(patch_image(), sample_rate=0)
        assert server.metric("sufficio_batch_size_sum") == unsearched_passes
        searched = client.audit(patch_image())
    assert (unsearched.attribution.passes, len(unsearched.regions)) == ((0, 0) if flags else (9, 9))
    assert (searched.mps.area, searched.mps.passes, searched.attribution.passes) == (
        local.mps.area,
        local.mps.passes,
        9,
    )
    assert [region.ior for region in searched.regions] == pytest.approx([region.ior for region in local.regions])
