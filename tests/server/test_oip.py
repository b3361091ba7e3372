"""The Open Inference Protocol's front end, through the real tritonclient."""

import json
import subprocess

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool

from sufficio.oip.messages import SERVICE_NAME, message_class
from tests.support.images import BLUE, ROOT, encode, patch_image
from tests.support.servers import peer, running_server

IMAGES = patch_image(), patch_image(BLUE, top=20, left=4, side=20)


def test_tritonclient_gets_the_logits_and_the_audit(server, auditor, tmp_path):
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    for file, image in zip(files, IMAGES, strict=True):
        file.write_bytes(encode(image))
    command = [peer("python"), "-P", ROOT / "tests/support/triton_caller.py", server.address, *files]
    answers, local = json.loads(subprocess.check_output(command)), list(map(auditor.audit, IMAGES))
    assert (answers["ready"], answers["server"]) == ([True, True, True, False], "sufficio")
    assert (answers["metadata"]["logits"], answers["metadata"]["mps_mask"]) == ([-1, 3], [-1, 48, 48])
    named = answers["files"]
    assert (named["label"], named["mps_status"], named["band_flagged"]) == (["red", "blue"], ["found"] * 2, [False] * 2)
    assert np.allclose(named["logits"], [audit.logits for audit in local])
    assert named["mps_area"] == answers["tensors"]["mps_area"] == pytest.approx([audit.mps.area for audit in local])
    assert [json.loads(each)["request_id"] for each in named["audit"]] == ["batch/0", "batch/1"]
    assert answers["pixels"] == {"logits": named["logits"], "mps_mask": [audit.mps.mask.tolist() for audit in local]}
    assert (answers["no search"]["mps_status"], np.isnan(answers["no search"]["mps_area"])) == (["not_requested"], True)
    for refusal, expected in zip(
        answers["refusals"], ("NOT_FOUND", "must be [3, 48, 48]", "no output 'x'"), strict=True
    ):
        assert expected in refusal


@pytest.fixture
def small_queue(colours):
    with running_server(colours, "--max-queue", 4) as running:
        yield running


def test_a_batch_of_typed_contents_is_admitted_or_refused_whole(small_queue):
    server = small_queue

    def infer(*files):
        image = {"name": "any", "datatype": "BYTES", "shape": [len(files), 1], "contents": {"bytes_contents": files}}
        request = message_class("ModelInferRequest")(
            model_name="colours", inputs=[image], outputs=[{"name": "class_index"}]
        )
        with grpc.insecure_channel(server.address) as channel:
            answer = channel.unary_unary(f"/{SERVICE_NAME}/ModelInfer")(request.SerializeToString())
        return np.frombuffer(
            message_class("ModelInferResponse").FromString(answer).raw_output_contents[0], "<i8"
        ).tolist()

    assert infer(*map(encode, IMAGES * 5)) == [1, 2] * 5
    with pytest.raises(grpc.RpcError, match="not an image file"):
        infer(encode(IMAGES[0]), b"junk")
    assert server.metric("sufficio_mps_results_total") == 10
    with pytest.raises(grpc.RpcError, match="from 1 to 64"):
        infer(*[b"x"] * 65)


def test_our_copy_of_the_protocol_stays_out_of_the_default_pool():
    assert message_class("ModelInferRequest").DESCRIPTOR.full_name == "inference.ModelInferRequest"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("inference.ModelInferRequest")
