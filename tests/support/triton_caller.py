"""Run in the peers' environment: calls a server with an unmodified tritonclient, and prints what came back."""

import json
import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

client, files = triton.InferenceServerClient(sys.argv[1]), [Path(name) for name in sys.argv[2:]]
pixels = np.stack([Image.open(file) for file in files])


def infer(array, model="colours", outputs=(), **options):
    given = triton.InferInput("image", list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
    try:
        result = client.infer(model, [given], outputs=[*map(triton.InferRequestedOutput, outputs)], **options)
    except InferenceServerException as error:
        return f"{error.status()}: {error.message()}"
    return {each.name: result.as_numpy(each.name).tolist() for each in result.get_response().outputs}


encoded = np.array([file.read_bytes() for file in files], object)
answers = {
    "ready": [client.is_server_live(), client.is_server_ready(), *map(client.is_model_ready, ("colours", "other"))],
    "server": client.get_server_metadata().name,
    "metadata": {each.name: list(each.shape) for each in client.get_model_metadata("colours").outputs},
    "files": infer(encoded, request_id="batch"),
    "pixels": infer(pixels, outputs=["logits", "mps_mask"]),
    "tensors": infer(pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255, outputs=["mps_area"]),
    "no search": infer(encoded[:1], parameters={"budget": 0}),
    "refusals": [infer(encoded, "other"), infer(np.zeros((1, 3, 9, 9), np.float32)), infer(encoded, outputs=["x"])],
}
print(json.dumps(answers, default=bytes.decode))
