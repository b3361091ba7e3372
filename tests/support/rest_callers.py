"""Run in a peer's environment: calls the REST port with an unmodified client, and prints what came back."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import numpy as np

CLIENT, ADDRESS, TOKEN, *NAMES = sys.argv[1:]
FILES, HEADERS = [Path(name).read_bytes() for name in NAMES], {"Authorization": f"Bearer {TOKEN}"}
TENSORS = np.zeros((1, 3, 48, 48), np.float32)
TENSORS[0, 2, 10:30, 10:30] = 1


def with_tritonclient():
    import tritonclient.http as triton
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

    client = triton.InferenceServerClient(ADDRESS)

    def infer(array, binary=True, outputs=(), model="colours", **options):
        given = triton.InferInput("image", list(array.shape), np_to_triton_dtype(array.dtype))
        given.set_data_from_numpy(array, binary_data=binary)
        asked = [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs] or None
        try:
            result = client.infer(model, [given], outputs=asked, **{"headers": dict(HEADERS)} | options)
        except InferenceServerException as error:
            return f"{error.status()}: {error.message()}"
        response = result.get_response()
        return {"id": response["id"]} | {o["name"]: result.as_numpy(o["name"]).tolist() for o in response["outputs"]}

    files, wanted = np.array(FILES, object), ["label", "mps_area", "error_risk", "mps_mask", "band_flagged"]
    return {
        "ready": [
            client.is_server_live(),
            client.is_server_ready(),
            *(client.is_model_ready(name, headers=HEADERS) for name in ("colours", "other")),
        ],
        "outputs": [each["name"] for each in client.get_model_metadata("colours", headers=HEADERS)["outputs"]],
        "files": infer(files, request_id="batch"),
        "binary": infer(TENSORS, True, wanted, request_id="same"),
        "json": infer(TENSORS, False, wanted, request_id="same"),
        "gzip": infer(TENSORS, True, wanted, request_id="same", request_compression_algorithm="gzip"),
        "deflate": infer(TENSORS, False, wanted, request_id="same", request_compression_algorithm="deflate"),
        "no search": infer(files[:1], parameters={"budget": 0})["mps_status"],
        "refusals": [infer(files, model="other"), infer(TENSORS[..., :9]), infer(files, headers={})],
    }


async def with_kserve():
    import httpx
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
    from kserve.protocol.infer_type import RequestedOutput

    client, url = InferenceRESTClient(RESTConfig(protocol="v2", timeout=60)), f"http://{ADDRESS}"

    async def infer(array, datatype, binary, outputs=(), model="colours", headers=HEADERS, **options):
        given = InferInput("image", list(array.shape), datatype)
        given.set_data_from_numpy(array, binary_data=binary)
        asked = [RequestedOutput(name, {"binary_data": binary}) for name in outputs] or None
        request = InferRequest(model, [given], request_outputs=asked, **options)
        try:
            response = await client.infer(url, request, model_name=model, headers=dict(headers))
        except httpx.HTTPStatusError as error:
            return f"{error.response.status_code}: {error.response.json()['error']}"
        return {"id": response.id} | {each.name: each.as_numpy().tolist() for each in response.outputs}

    files, wanted = np.array(FILES, object), ["label", "mps_area", "error_risk", "mps_mask", "band_flagged"]
    texts = np.array([base64.b64encode(file) for file in FILES], object)
    return {
        "ready": [
            await client.is_server_live(url),
            await client.is_server_ready(url),
            await client.is_model_ready(url, "colours", HEADERS),
        ],
        "files": await infer(files, "BYTES", True, request_id="batch"),
        "binary": await infer(TENSORS, "FP32", True, wanted, request_id="same"),
        "json": await infer(TENSORS, "FP32", False, wanted, request_id="same"),
        "no search": (await infer(texts[:1], "BYTES", False, parameters={"budget": 0}))["mps_status"],
        "refusals": [
            await infer(files, "BYTES", True, model="other"),
            await infer(TENSORS[..., :9], "FP32", True),
            await infer(files, "BYTES", True, headers={}),
        ],
    }


answers = with_tritonclient() if CLIENT == "tritonclient" else asyncio.run(with_kserve())
print(json.dumps(answers, default=bytes.decode))
