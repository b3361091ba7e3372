"""Reloads, canaries, shutdown and settings."""

import itertools
import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.bundle.writing import staged_bundle
from sufficio.server.settings import ServerSettings, flag_of
from sufficio_client import Client
from sufficio_export.options import PreprocessingOptions
from tests.support.images import BLUE, RED, ROOT, patch_image
from tests.support.logs import rows_of
from tests.support.models import LABELS, colour_model
from tests.support.servers import running_server, wait_until
from tests.support.traffic import scenes


@pytest.fixture(scope="module")
def second_version(make_bundle):
    return make_bundle(colour_model(), "colours", labels=LABELS, preprocessing=PreprocessingOptions(scale=1 / 250))


def replace_bundle(folder, source):
    with staged_bundle(folder) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True)


@contextmanager
def steady_load(client, **options):
    """Fails on leaving if any call failed, or got another's answer."""
    stop, answered = threading.Event(), []

    def call(colour, label):
        for index in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            answer = client.audit(patch_image(colour, seed=index), request_id=f"{label}{index}", **options)
            assert (answer.prediction.label, answer.request_id) == (label, f"{label}{index}")
            answered.append(answer)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call, RED, "red"), pool.submit(call, BLUE, "blue")]
        try:
            yield answered
        finally:
            stop.set()
            for caller in callers:
                caller.result()


def test_a_reload_a_broken_one_and_a_rollback_drop_no_call(calibrated, second_version, tmp_path):
    bundle, log = shutil.copytree(calibrated, tmp_path / "colours"), tmp_path / "log.db"
    old, new = open_bundle(bundle).version, open_bundle(second_version).version
    with running_server(bundle, "--reload-seconds", 0.1, "--log", log) as server, Client(server.address) as client:
        for image in scenes(2000, 30, "faded"):
            client.audit(image)
        assert server.metric("sufficio_drift_alarm", version=old, signal="mps_area") == 1
        with steady_load(client, budget=5) as answered:
            (bundle / "manifest.json").touch()
            wait_until(lambda: server.metric("sufficio_reloads_total", result="success") == 1)
            assert server.metric("sufficio_drift_alarm", version=old, signal="mps_area") == 1

            replace_bundle(bundle, second_version)
            wait_until(lambda: answered[-1].model.version == new)
            assert old not in server.metrics_text()

            for damage in (lambda: (bundle / "model.onnx").write_bytes(b"junk"), lambda: shutil.rmtree(bundle)):
                failures = server.metric("sufficio_reloads_total", result="failure")
                damage()
                wait_until(
                    lambda failures=failures: server.metric("sufficio_reloads_total", result="failure") > failures
                )
                assert (server.metric("sufficio_bundle_load_failed"), client.list_models()[0].version) == (1, new)

            replace_bundle(bundle, calibrated)
            wait_until(lambda: answered[-1].model.version == old)
        wait_until(lambda: server.metric("sufficio_bundle_load_failed") == 0)
        assert (server.metric("sufficio_drift_alarm"), server.metric("sufficio_reference_images")) == (0, 300)
    assert {row.request_id: row.version for row in rows_of(log)[30:]} == {
        a.request_id: a.model.version for a in answered
    }


def test_a_canary_comes_and_goes_in_a_folder_of_bundles(calibrated, second_version, tmp_path):
    shutil.copytree(calibrated, tmp_path / "colours")
    (tmp_path / "lost+found").mkdir()
    with running_server(tmp_path, "--reload-seconds", 0) as server, Client(server.address) as client:
        with steady_load(client, model="colours"):
            shutil.copytree(second_version, tmp_path / "canary")
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: len(client.list_models()) == 2)
            version = client.audit(patch_image(), model="canary").model.version
            assert server.metric("sufficio_requests_total", version=version) == 1
            assert version != client.audit(patch_image(), model="colours").model.version
            shutil.rmtree(tmp_path / "canary")
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "canary" not in server.metrics_text())
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            client.audit(patch_image(), model="canary")
        shutil.rmtree(tmp_path / "colours")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.metric("sufficio_bundle_load_failed", model="colours"))
        assert client.audit(patch_image()).prediction.label == "red"


def test_a_rolling_restart_loses_no_call_and_no_row(colours, tmp_path):
    arguments = colours, "--log", tmp_path / "log.db"
    with ExitStack() as stack:
        servers = [stack.enter_context(running_server(*arguments)) for _ in range(2)]
        client = stack.enter_context(Client([server.address for server in servers]))
        with steady_load(client, mode="background") as answered:
            for server in servers:
                wait_until(lambda server=server: server.metric("sufficio_requests_total") > 5)
                server.process.terminate()
                assert server.process.wait(60) == 0
                again = stack.enter_context(running_server(*arguments, "--grpc", server.address))
                wait_until(lambda again=again: again.metric("sufficio_requests_total") > 5)
    assert {row.request_id for row in rows_of(tmp_path / "log.db")} == {answer.request_id for answer in answered}


def test_the_log_opens_whole_after_a_kill(colours, tmp_path):
    with running_server(colours, "--log", tmp_path / "log.db") as server, Client(server.address) as client:
        while (written := server.metric("sufficio_log_written_total")) < 20:
            client.audit(patch_image())
        server.process.kill()
    assert len(rows_of(tmp_path / "log.db")) >= written


def test_settings_read_back_without_secrets_and_are_all_documented(colours):
    variables = {"SUFFICIO_TOKEN": "open-sesame", "SUFFICIO_MAX_QUEUE": "7"}
    with (
        running_server(colours, "--sample-rate", 0.5, environment=variables) as server,
        Client(server.address, token="open-sesame") as client,
    ):
        settings = client.get_settings().settings
    assert (settings["SUFFICIO_MAX_QUEUE"], settings["SUFFICIO_SAMPLE_RATE"]) == ("7", "0.5")
    assert "sesame" not in json.dumps(dict(settings))
    documented = (ROOT / "docs/serving.md").read_text()
    assert [name for name in ServerSettings.model_fields if f"`{flag_of(name)}`" not in documented] == []


def test_the_cuda_backend_never_falls_back(cli, colours):
    assert "[gpu] in place of [cpu]" in cli("serve", colours, "--backend", "cuda", "--log", "off").err
