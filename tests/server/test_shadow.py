"""KServe's payload-logger events."""

import asyncio
import base64
import json
import re
import ssl
import sys
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from sufficio.errors import InvalidInputError
from sufficio.server.cloud_events import CloudEvent
from sufficio.server.settings import ServerSettings
from sufficio_client import AsyncClient
from tests.support.certificates import Authority
from tests.support.events import BODIES, HEADERS, PIXELS, TEXT, as_bytes, v2
from tests.support.gates import Gate
from tests.support.in_process import served
from tests.support.logs import rows_of
from tests.support.servers import fetch, running_server, wait_until
from tests.support.stalling import stall_http


def post(url, body, event_id="1", headers=None, **options):
    return fetch(url, as_bytes(body), HEADERS | {"Ce-Id": event_id} | (headers or {}), **options)


@pytest.fixture(scope="module")
def shadow(colours, black_box, tmp_path_factory):
    log = tmp_path_factory.mktemp("shadow") / "log.db"
    with running_server(colours, black_box, "--shadow", "127.0.0.1:0", "--log", log, "--max-queue", 8) as server:
        yield (
            f"http://{server.ports['shadow']}",
            lambda name: [r for r in rows_of(log) if r.request_id.startswith(name)],
        )


@pytest.mark.parametrize("form", BODIES)
def test_every_form_gives_the_same_audit(shadow, auditor, form):
    url, rows = shadow
    assert post(url, BODIES[form], form)[0] == 200
    (row,), local = wait_until(lambda: rows(form)), auditor.audit(PIXELS)
    assert (row.model, row.source, row.area, row.margin) == (
        "colours",
        "shop/colours/predictor",
        local.mps.area,
        local.band.margin,
    )


def test_batches_paths_structured_events_and_responses(shadow):
    url, rows = shadow
    assert (
        "ignored"
        in post(url, {"predictions": [1]}, "answer", {"Ce-Type": "org.kubeflow.serving.inference.response"})[1]
    )
    post(f"{url}/models/black-box", {"instances": [TEXT, TEXT]}, "pair")
    event = {"id": "whole", "type": HEADERS["Ce-Type"], "inferenceservicename": "colours", "data": BODIES["v2 bytes"]}
    fetch(url, json.dumps(event).encode(), {"Content-Type": "application/cloudevents+json; charset=utf-8"})
    wait_until(lambda: len(rows("pair")) == 2 and rows("whole"))
    assert {(row.request_id, row.model) for row in rows("pair")} == {("pair/0", "black-box"), ("pair/1", "black-box")}
    assert rows("answer") == []


def test_an_accepted_event_is_audited_whole_even_if_it_is_larger_than_the_queue(shadow):
    url, rows = shadow
    assert post(url, {"instances": [TEXT] * 20}, "many")[0] == 200
    wait_until(lambda: len(rows("many")) == 20)


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{not json", {}, 400, "not valid JSON"),
        ({"instances": [[6.8, 2.8, 4.8, 1.4]]}, {}, 400, "is not images"),
        (v2("FP32", [1, 3, 48, 48], data=[0.5]), {}, 400, "needs 6,912 values"),
        (v2("FP32", [1, 3, 2, 2], data=[0.5] * 12), {}, 400, "must be [3, 48, 48]"),
        (BODIES["file"], {"Ce-Inferenceservicename": "other"}, 404, "choose from"),
        (BODIES["file"], {"Ce-Type": ""}, 400, "not a CloudEvent"),
    ],
    ids=range(6),
)
def test_a_bad_event_is_refused_with_its_cause(shadow, body, headers, status, message):
    answer = post(shadow[0], body, headers=headers)
    assert (answer[0], message in answer[1]) == (status, True), answer


def test_it_takes_tls_and_a_token_as_a_password(colours, tmp_path):
    authority = Authority(tmp_path, "ours")
    authority.issue(tmp_path / "crt", tmp_path / "key")
    arguments = (
        "--shadow",
        "127.0.0.1:0",
        "--token",
        "sesame",
        "--tls-cert",
        tmp_path / "crt",
        "--tls-key",
        tmp_path / "key",
    )
    with running_server(colours, *arguments) as server:
        url, context = f"https://{server.ports['shadow']}", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(authority.file)
        assert post(url, BODIES["file"], context=context)[0] == 401
        password = {"Authorization": f"Basic {base64.b64encode(b'kserve:sesame').decode()}"}
        assert post(url, BODIES["file"], headers=password, context=context)[0] == 200


def test_the_id_in_a_v2_body_wins_over_the_events(shadow):
    url, rows = shadow
    post(url, BODIES["v2 bytes"] | {"id": "id-of-caller"}, "id-of-logger")
    post(url, v2("BYTES", [2], data=[TEXT, TEXT]) | {"id": "id-of-batch"}, "id-of-logger")
    for unusable in ("", None, "x" * 300):
        post(url, BODIES["v2 bytes"] | {"id": unusable}, "id-of-event")
    wait_until(lambda: len(rows("id-of")) == 6)
    expected = {"id-of-caller", "id-of-batch/0", "id-of-batch/1", "id-of-event"}
    assert {row.request_id for row in rows("id-of")} == expected


async def test_the_shadow_token_opens_the_shadow_port_alone(colours):
    ports = {"shadow": "127.0.0.1:0", "http": "127.0.0.1:0"}
    async with served([colours], "off", token="general", shadow_token="logged", **ports) as (_, server):

        async def statuses(token):
            urls = f"http://{server.addresses['shadow']}/", f"http://{server.addresses['http']}/v1/audit"
            headers = {"Authorization": f"Bearer {token}"}
            return [(await asyncio.to_thread(post, url, BODIES["file"], "1", headers))[0] for url in urls]

        assert (await statuses("logged"), await statuses("general")) == ([200, 401], [401, 200])
        async with AsyncClient(str(server.addresses["grpc"]), token="logged") as client:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                await client.list_models()
    with pytest.raises(InvalidInputError, match="must differ"):
        ServerSettings.of(token="same", shadow_token="same")


async def test_an_event_that_would_not_fit_is_refused_before_it_is_sent(colours, monkeypatch):
    gate = Gate(monkeypatch, searches=False)
    async with served([colours], "off", shadow="127.0.0.1:0", max_queue=3) as (_, server):
        address = server.addresses["shadow"]
        assert (await asyncio.to_thread(post, f"http://{address}/", {"instances": [TEXT] * 2}))[0] == 200
        unsent = await stall_http(address, 0, 10**6, "/", HEADERS | {"Ce-Id": "2"})
        assert re.match(rb"HTTP/1.1 429 .*Connection: close", await unsent.answer, re.S)
        unsent.close()
        gate.open.set()


async def test_parsing_leaves_time_in_which_to_refuse(colours, monkeypatch):
    clock, read = SimpleNamespace(now=1.0, monotonic=lambda: clock.now), CloudEvent.read

    def read_for_a_minute(*arguments):
        clock.now += 60
        return read(*arguments)

    monkeypatch.setattr("sufficio.server.shadow.time", clock)
    monkeypatch.setattr(CloudEvent, "read", read_for_a_minute)
    async with served([colours], "off", shadow="127.0.0.1:0") as (_, server):
        address = server.addresses["shadow"]
        assert (await asyncio.to_thread(post, f"http://{address}/", BODIES["v2 flat"]))[0] == 200
        unsent = await stall_http(address, 0, 10**6, "/", HEADERS | {"Ce-Id": "2"})
        assert b"faster than they can be parsed" in await unsent.answer
        unsent.close()
        clock.now += 60
        assert (await asyncio.to_thread(post, f"http://{address}/", BODIES["v2 flat"]))[0] == 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_logger_that_abandons_its_https_connections_leaves_none_open(colours, tmp_path):
    authority = Authority(tmp_path, "ours")
    authority.issue(tmp_path / "crt", tmp_path / "key")
    tls, secure = (
        ssl.create_default_context(cafile=authority.file),
        {"tls_cert": tmp_path / "crt", "tls_key": tmp_path / "key"},
    )
    async with served([colours], "off", shadow="127.0.0.1:0", **secure) as (_, server):
        address, abandoned = server.addresses["shadow"], []
        for kind in (HEADERS["Ce-Type"], "a response"):
            abandoned.append(each := await stall_http(address, 10, 10, "/", {"Ce-Id": "1", "Ce-Type": kind}, tls))
            each.writer.transport.pause_reading()

        def held_by_the_server():
            sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
            # Not the listening socket, nor one that has been closed and so has no inode.
            return [
                row for row in sockets if row[1].endswith(f":{address.port:04X}") and row[3] != "0A" and row[9] != "0"
            ]

        assert len(held_by_the_server()) > 0
        await asyncio.to_thread(wait_until, lambda: not held_by_the_server(), 20)
        for each in abandoned:
            each.close()
