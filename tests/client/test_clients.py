import pickle
import subprocess
import sys

import numpy as np
import pytest

from sufficio_client import AsyncClient, audit_request
from tests.support.images import BLUE, encode, patch_image


async def test_both_clients_agree_on_bytes_paths_and_arrays(server, client, tmp_path):
    (path := tmp_path / "a.png").write_bytes(encode(patch_image()))
    options = {"model": "colours", "request_id": "same"}
    expected = client.audit(path.read_bytes(), **options)
    assert client.audit(str(path), **options) == pickle.loads(pickle.dumps(expected))
    async with AsyncClient(server.address) as other:
        assert await other.audit(path, **options) == expected
        assert await other.audit(np.asfortranarray(patch_image()), **options) == expected
        assert await other.list_models() == client.list_models()


async def test_the_async_stream_takes_either_kind_of_iterable(server):
    images = [patch_image(), b"junk", patch_image(BLUE)]

    async def arriving():
        for image in images:
            yield image

    async with AsyncClient(server.address) as client:
        for source in (images, arriving()):
            labels = [r.response.prediction.label async for r in client.audit_stream(source, model="colours")]
            assert labels == ["red", "", "blue"]


async def test_a_missing_file_in_a_stream_raises_after_the_earlier_answers(server, client):
    images = [patch_image(), "missing.png"]
    results = client.audit_stream(images, model="colours")
    assert next(results).response.prediction.label == "red"
    with pytest.raises(FileNotFoundError):
        next(results)
    async with AsyncClient(server.address) as other:
        results = other.audit_stream(images, model="colours")
        assert (await anext(results)).response.prediction.label == "red"
        with pytest.raises(FileNotFoundError):
            await anext(results)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((4, 4, 3)), {}, "uint8 array"),
        (b"", {"budgte": 1}, "unknown option"),
        (b"", {"baseline": "x"}, "zero, mean"),
    ],
)
def test_mistakes_are_caught_before_sending(image, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audit_request(image, **options)


def test_the_client_and_the_package_import_nothing_heavy():
    code = "import sys, sufficio, sufficio_client; print({'numpy', 'PIL', 'typer'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
