"""The API, over a real channel to a real server process."""

import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from sufficio.server.audit_service import encode_mask, to_response
from sufficio_client import audit_request, decode_mask
from sufficio_client.v1 import audit_pb2 as pb
from tests.support.images import BLUE, RED, encode, patch_image, png_claiming

IMAGE = encode(patch_image())


def test_the_default_is_the_full_audit_and_equals_the_local_one(client, auditor):
    response = client.audit(IMAGE, model="colours")
    assert response == to_response(replace(auditor.audit(IMAGE), request_id=response.request_id))
    assert (response.prediction.label, response.mps.status, len(response.regions)) == ("red", pb.MPS_STATUS_FOUND, 9)
    assert response.request_id not in ("", client.audit(IMAGE, model="colours").request_id)
    assert not response.mps.HasField("mask")
    assert not response.attribution.HasField("heat_map")


def test_options(client):
    response = client.audit(
        patch_image(), model="black-box", request_id="r1", top_k=2, budget=40, baseline="mean", search="reference",
        region_mask=np.eye(48, dtype=np.uint8), region_names=["off", "on"],
    )  # fmt: skip
    assert (response.request_id, [top.label for top in response.top_classes]) == ("r1", ["red", "nothing"])
    assert response.model.search_id == "reference2-b40-w1-mean-fp32"
    assert response.attribution.method == pb.ATTRIBUTION_METHOD_OCCLUSION
    assert ([region.name for region in response.regions], response.region_source) == (
        ["off", "on"],
        pb.REGION_SOURCE_MASK,
    )


def test_zero_is_a_value_and_missing_is_missing(client):
    skipped = client.audit(IMAGE, model="colours", budget=0, top_k=0)
    assert (skipped.mps.status, skipped.mps.HasField("area"), len(skipped.top_classes)) == (
        pb.MPS_STATUS_NOT_REQUESTED,
        False,
        0,
    )
    empty = client.audit(patch_image(None), model="colours").mps
    assert (empty.status, empty.HasField("area"), empty.area) == (pb.MPS_STATUS_BASELINE_SUFFICES, True, 0)


def test_the_server_caps_budgets(client):
    mps = client.audit(IMAGE, model="colours", budget=4_000_000_000).mps
    assert mps.passes <= mps.budget == 256


def test_mask_and_heat_map_lead_back_to_the_original_image(client):
    image = patch_image(RED, top=120, left=40, side=80, size=(240, 320))
    response = client.audit(image, model="colours", return_mask=True, return_heat_map=True)
    mask, box = np.frombuffer(decode_mask(response.mps.mask), np.uint8).reshape(48, 48), response.geometry
    assert np.count_nonzero(mask) / mask.size == response.mps.area
    heat = np.frombuffer(response.attribution.heat_map.data, np.uint8).reshape(48, 48)
    for rows, columns in (np.nonzero(mask), np.nonzero(heat == 255)):
        y = box.crop_top + (rows + 0.5) * box.crop_height / box.input_height
        x = box.crop_left + (columns + 0.5) * box.crop_width / box.input_width
        assert (image[y.astype(int), x.astype(int)] == RED).all(axis=1).mean() > 0.9


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_masks_survive_the_wire(mask):
    assert decode_mask(encode_mask(mask)) == (mask.astype(np.uint8) * 255).tobytes()


def test_model_list(client):
    black_box, colours = client.list_models()
    answer = client.audit(IMAGE, model="colours").model
    assert (colours.name, colours.version, colours.search_id) == (answer.name, answer.version, answer.search_id)
    assert (colours.labels, colours.input_width, colours.max_budget) == (["nothing", "red", "blue"], 48, 256)
    assert black_box.default_search.budget > colours.default_search.budget


def test_an_eleven_megabyte_photo_works_with_both_ends_defaults(client):
    photo = encode(patch_image(RED, left=0, side=700, size=(2000, 2000)), "BMP")
    assert len(photo) > 11 * 2**20
    assert client.audit(photo, model="colours").prediction.label == "red"


@pytest.mark.parametrize(
    ("image", "options", "code", "message"),
    [
        (b"", {}, "INVALID_ARGUMENT", "empty"),
        (IMAGE[:900], {}, "INVALID_ARGUMENT", "truncated"),
        (b"%PDF-1.7", {}, "INVALID_ARGUMENT", "not an image"),
        (bytes(33 * 2**20), {}, "INVALID_ARGUMENT", "32 MB"),
        (png_claiming(12_000, 12_000), {}, "INVALID_ARGUMENT", "100 megapixels"),
        (np.zeros((4, 4, 2), np.uint8), {}, "INVALID_ARGUMENT", "1, 3 or 4 channels"),
        (IMAGE, {"request_id": "x" * 257}, "INVALID_ARGUMENT", "request_id"),
        (IMAGE, {"model": ""}, "INVALID_ARGUMENT", "black-box, colours"),
        (IMAGE, {"model": "other" * 9999}, "NOT_FOUND", "black-box, colours"),
    ],
    ids=range(9),
)
def test_refusals(client, image, options, code, message):
    with pytest.raises(grpc.RpcError) as refusal:
        client.audit(image, **({"model": "colours"} | options))
    assert refusal.value.code().name == code
    assert message in refusal.value.details()


def test_a_stream_keeps_order_and_survives_bad_requests(client):
    requests = [audit_request(IMAGE, model="colours", request_id=str(n), budget=(20 - n) * 3) for n in range(20)]
    requests[3].image = b"junk"
    requests[4].pixels.CopyFrom(pb.RawImage(width=9, height=9, channels=3, data=b"short"))
    requests[5].search.baseline = 99
    results = list(client.audit_stream(requests))
    assert [result.response.request_id or result.error.request_id for result in results] == list(map(str, range(20)))
    assert [result.error.code for result in results] == [0] * 3 + [3] * 3 + [0] * 14
    assert "raw pixels" in results[4].error.message


def test_a_stream_answers_before_the_next_request_is_sent(client):
    outbox = queue.Queue()
    results = client.audit_stream(iter(outbox.get, None), model="colours", timeout=30)
    for colour, label in ((RED, "red"), (BLUE, "blue")):
        outbox.put(encode(patch_image(colour)))
        assert next(results).response.prediction.label == label
    outbox.put(None)
    assert list(results) == []


def test_concurrent_callers_share_batches_and_get_their_own_answers(client, server):
    def call(n):
        image = b"junk" if n % 7 == 0 else patch_image((RED, BLUE)[n % 2], top=n % 30, left=n % 29, seed=n)
        try:
            return client.audit(
                image, model=("colours", "colours", "black-box")[n % 3], request_id=str(n), return_mask=True
            )
        except grpc.RpcError as error:
            return error.code()

    def totals():
        return np.array([server.metric(f"sufficio_batch_size_{part}", model="colours") for part in ("sum", "count")])

    alone, before = list(map(call, range(48))), totals()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(48))) == alone
    passes, batches = totals() - before
    assert passes / batches > 1.5
