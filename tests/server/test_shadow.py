"""KServe's payload-logger events."""

import base64
import json
import ssl

import pytest

from tests.support.certificates import Authority
from tests.support.events import BODIES, HEADERS, PIXELS, TEXT, as_bytes, v2
from tests.support.logs import rows_of
from tests.support.servers import fetch, running_server, wait_until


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
