"""The HTTP port: our own routes, the Open Inference Protocol's REST form, and their description."""

import asyncio
import io
import json
import math
import re
import socket
import ssl
import subprocess

import aiohttp
import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from prometheus_client import CollectorRegistry

from sufficio.server.http_port import http_port
from sufficio.server.metrics_endpoint import metrics_application
from sufficio.server.oip_outputs import OUTPUTS
from sufficio.server.oip_protocol import InferenceProtocol
from sufficio.server.openapi import openapi_document
from sufficio.server.rest import rest_application
from sufficio.server.rest_messages import AuditQuery
from sufficio_client._requests import AuditOptions
from tests.support.certificates import Authority
from tests.support.events import BODIES, TEXT, as_bytes, v2
from tests.support.gates import Gate
from tests.support.images import ROOT, encode, patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.servers import fetch, peer, program, running_server, wait_until
from tests.support.stalling import stall_http

IMAGE, TOKEN = encode(patch_image()), {"Authorization": "Bearer sesame"}
INFER = "/v2/models/colours/infer"
LOOPBACK = "127.0.0.1:0"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("rest") / "log.db"


@pytest.fixture(scope="module")
def address(colours, log):
    with running_server(colours, "--http", LOOPBACK, "--log", log, "--token", "sesame") as server:
        yield server.ports["HTTP"]


@pytest.fixture(scope="module")
def call(address):
    def request(path, body=None, headers=TOKEN):
        status, text = fetch(f"http://{address}{path}", None if body is None else as_bytes(body), headers)
        return status, json.loads(text, parse_constant=pytest.fail)

    return request


def assert_described(answer, path, method):
    """Strictly: a field that the description lacks is an error too."""
    document = json.loads(
        json.dumps(openapi_document()).replace('"properties"', '"additionalProperties": false, "properties"')
    )
    schema = document["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answer, schema | {"components": document["components"]})


def test_curl_gets_the_json_of_the_audit_command(address, colours, cli, tmp_path):
    (file := tmp_path / "photo.png").write_bytes(IMAGE)
    local = json.loads(cli("audit", colours, file, "--json").out)
    for sending in (["--data-binary", f"@{file}"], ["-F", f"image=@{file}"], ["-T", file, "-X", "POST"]):
        command = [
            program("curl"),
            "-sf",
            "--noproxy",
            "*",
            "--oauth2-bearer",
            "sesame",
            *sending,
            f"{address}/v1/audit",
        ]
        answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert answer | {"file": str(file), "request_id": ""} == local


def test_every_option_of_the_client_is_a_query_parameter(call, log):
    assert set(AuditQuery.model_fields) - {"timeout"} == AuditOptions.__optional_keys__ - {"region_mask"}
    returned = "&".join(f"return_{name}=true" for name in ("mask", "heat_map", "logits", "evidence"))
    options = (
        "model=colours&source=B%C3%BChne+1&request_id=r1&top_k=2&budget=9&baseline=mean&search=fast&mode=inline&target="
    )
    status, answer = call(f"/v1/audit?{options}&sample_rate=1&timeout=600&{returned}", IMAGE)
    mps = answer["mps"]
    assert (status, len(answer["top_classes"]), mps["budget"], mps["baseline"]) == (200, 2, 9, "BASELINE_MEAN")
    assert (sum(mps["mask"]["runs"]), mps["evidence"]["width"], len(answer["logits"])) == (48 * 48, 48, 3)
    assert_described(answer, "/v1/audit", "post")
    assert call("/v1/feedback", {"request_id": "r1", "label": 2, "random": True}) == (200, {})
    (row,) = wait_until(lambda: [row for row in rows_of(log) if row.request_id == "r1" and row.true_label])
    assert (row.source, row.true_label) == ("Bühne 1", "2")


async def test_a_form_brings_a_region_mask(address):
    halves, form = np.zeros((48, 48), np.uint8), aiohttp.FormData()
    halves[:, 24:] = 1
    form.add_field("image", io.BytesIO(IMAGE))
    form.add_field("region_mask", io.BytesIO(encode(halves)))
    url = f"http://{address}/v1/audit?region_names=left,+near&region_names=right"
    async with aiohttp.request("POST", url, data=form, headers=TOKEN) as answer:
        assert [region["name"] for region in (await answer.json())["regions"]] == ["left, near", "right"]


def test_the_description_is_valid_and_has_every_route(call):
    status, document = call("/openapi.json", headers={})
    validate(document)
    routes = rest_application(InferenceProtocol(None), None, None).router.routes()
    described = {(method.upper(), path) for path, item in document["paths"].items() for method in item}
    assert {(each.method, each.resource.canonical) for each in routes if each.method != "HEAD"} == {
        each for each in described if each[0] != "PARAMETERS"
    }
    version = call("/v1/models")[1]["models"][0]["version"]
    for path in (path for method, path in described if method == "GET" and path != "/openapi.json"):
        status, answer = call(url := path.format(model="colours", version=version))
        assert (status, call(url, headers={})[0]) == (200, 200 if "/health/" in path else 401)
        assert_described(answer, path, "get")
    assert_described(call(INFER, BODIES["v2 bytes"])[1], "/v2/models/{model}/infer", "post")


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "message"),
    [
        ("/v1/audit", IMAGE, {"Authorization": "Bearer no"}, 401, "valid token"),
        ("/v1/audit", b"", {}, 400, "--data-binary"),
        ("/v1/audit", {"image": TEXT}, {}, 400, "--data-binary"),
        ("/v1/audit", IMAGE[:200], {}, 400, "image"),
        ("/v1/audit", IMAGE, {"Content-Encoding": "gzip"}, 400, "Content-Encoding"),
        ("/v1/audit", IMAGE, {"Content-Type": "multipart/form-data"}, 400, "Content-Type"),
        ("/v1/audit", IMAGE, {"Content-Type": "multipart/form-data; boundary=x"}, 400, "Content-Type"),
        ("/v1/audit", bytes(33 * 2**20), {}, 413, "32 MB"),
        ("/v1/audit?bugdet=1", IMAGE, {}, 400, "no option 'bugdet'"),
        ("/v1/audit?budget=-1", IMAGE, {}, 400, "budget: "),
        ("/v1/audit?baseline=black", IMAGE, {}, 400, "'zero'"),
        ("/v1/audit?sample_rate=nan", IMAGE, {}, 400, "sample_rate: "),
        ("/v1/audit?model=other", IMAGE, {}, 404, "colours"),
        ("/v1/audit", None, {}, 405, "takes POST"),
        ("/audit", IMAGE, {}, 404, "/v1/audit"),
        ("/v1/feedback", {"request_id": "1"}, {}, 400, "label: field required"),
        ("/v1/feedback", {"request_id": "1", "label": "green"}, {}, 400, "green"),
        ("/v1/feedback", b"[]", {}, 400, "not a JSON object"),
        ("/v2/models/colours/versions/1/infer", BODIES["v2 bytes"], {}, 404, "is served at version"),
        (INFER, {"instances": [TEXT]}, {}, 400, '"inputs"'),
        (INFER, BODIES["v2 binary"], {}, 400, "Inference-Header-Content-Length"),
        (INFER, BODIES["v2 bytes"], {"Inference-Header-Content-Length": "99999"}, 400, "the body has only"),
        (INFER, v2("BYTES", [2], data=[TEXT, "bm8="]), {}, 400, "image"),
        (INFER, BODIES["v2 bytes"] | {"outputs": [{"name": "x"}]}, {}, 400, "no output 'x'"),
        (INFER, BODIES["v2 bytes"] | {"parameters": {"budget": []}}, {}, 400, "must be a number"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(call, path, body, headers, status, message):
    answer = call(path, body, TOKEN | headers)
    assert (answer[0], message in answer[1]["error"]) == (status, True), answer


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "\0", "label", "BYTES", TEXT]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "parameters", "budget", "source"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.sampled_from(["id", "inputs", "outputs", "parameters", "datatype", "shape", "data"]), JSON)
def test_no_value_in_an_inference_request_is_an_internal_error(call, key, value):
    body = json.loads(json.dumps(BODIES["v2 bytes"] | {"parameters": {"budget": 0}}))
    (body["inputs"][0] if key in body["inputs"][0] else body)[key] = value
    assert call(INFER, body)[0] in (200, 400)


@pytest.mark.external
@pytest.mark.parametrize("client", ["tritonclient", "kserve"])
def test_the_peers_own_clients(client, address, auditor, tmp_path):
    images = [patch_image(seed=seed) for seed in (0, 1)]
    for index, image in enumerate(images):
        (tmp_path / f"{index}.png").write_bytes(encode(image))
    command = [
        peer("python", "kserve" if client == "kserve" else "peers"),
        ROOT / "tests/support/rest_callers.py",
        client,
        address,
        "sesame",
        *sorted(tmp_path.iterdir()),
    ]
    answers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    assert answers["ready"] == [True, True, True, False][: len(answers["ready"])]
    assert answers.get("outputs", list(OUTPUTS)) == list(OUTPUTS)
    files, tensors = answers["files"], answers["binary"]
    assert (files["id"], files["label"]) == ("batch", ["red", "red"])
    assert files["mps_area"] == pytest.approx([auditor.audit(image).mps.area for image in images])
    assert (tensors["label"], math.isnan(tensors["error_risk"][0])) == (["blue"], True)
    assert np.mean(tensors["mps_mask"]) == pytest.approx(tensors["mps_area"][0])
    assert {json.dumps(answers[form]) for form in ("binary", "json", "gzip", "deflate") if form in answers} == {
        json.dumps(tensors)
    }
    assert answers["no search"] == ["not_requested"]
    assert re.fullmatch(r"404: .*other.*\n400: .*\[3, 48, 48\].*\n401: .*token.*", "\n".join(answers["refusals"]))


async def test_it_demands_the_same_client_certificates_as_grpc(colours, tmp_path):
    ours, theirs = Authority(tmp_path, "ours"), Authority(tmp_path, "theirs")
    for authority, name in ((ours, "server"), (ours, "friend"), (theirs, "stranger")):
        authority.issue(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
    tls = {"tls_cert": tmp_path / "server.crt", "tls_key": tmp_path / "server.key", "tls_client_ca": ours.file}
    async with served([colours], "off", http=LOOPBACK, **tls) as (_, server):

        async def status(name):
            context = ssl.create_default_context(cafile=ours.file)
            if name:
                context.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
            url = f"https://{server.addresses['http']}/v1/audit"
            async with aiohttp.ClientSession() as session, session.post(url, data=IMAGE, ssl=context) as answer:
                return answer.status

        assert await status("friend") == 200
        for name in ("stranger", None):
            with pytest.raises(aiohttp.ClientError):
                await status(name)


async def test_a_full_queue_refuses_unread_and_a_stopping_server_answers_its_callers(colours, monkeypatch):
    gate = Gate(monkeypatch, searches=False)
    async with served([colours], "off", http=LOOPBACK, max_queue=1) as (_, server):
        admitted = asyncio.create_task(asyncio.to_thread(fetch, f"http://{server.addresses['http']}/v1/audit", IMAGE))
        await gate.reached_by(1)
        for path in ("/v1/audit", INFER):
            unsent = await stall_http(server.addresses["http"], 0, 1000, path)
            assert re.match(rb"HTTP/1.1 429 .*Retry-After: 1.*add replicas", await unsent.answer, re.S)
            unsent.close()
        assert metric(server, "sufficio_requests_total", model="colours", code="RESOURCE_EXHAUSTED") == 2
        asyncio.get_running_loop().call_later(0.2, gate.open.set)
    assert (await admitted)[0] == 200


async def test_a_caller_that_hangs_up_gives_up_its_place(colours, monkeypatch):
    gate = Gate(monkeypatch, searches=False)
    async with served([colours], "off", http=LOOPBACK) as (_, server), aiohttp.ClientSession() as session:
        waiting = asyncio.ensure_future(session.post(f"http://{server.addresses['http']}/v1/audit", data=IMAGE))
        await gate.reached_by(1)
        waiting.cancel()
        await until(lambda: metric(server, "sufficio_requests_total", code="CANCELLED") == 1)
        assert metric(server, "sufficio_queued_predictions") == 0
        gate.open.set()


async def test_a_stopping_server_takes_the_rest_of_an_upload(colours):
    async with served([colours], "off", http=LOOPBACK) as (_, server):
        slow = await stall_http(server.addresses["http"], 0, len(IMAGE))
        await until(lambda: metric(server, "sufficio_uploads") == 1)
        asyncio.get_running_loop().call_later(0.2, slow.writer.write, IMAGE)
    assert (await slow.answer).startswith(b"HTTP/1.1 200")
    slow.close()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
async def test_the_address_of_any_ipv6_interface_takes_ipv4_too():
    async with http_port("metrics", "[::]:0", metrics_application(CollectorRegistry())) as bound:
        assert (await asyncio.to_thread(fetch, f"http://127.0.0.1:{bound.port}/metrics"))[0] == 200
