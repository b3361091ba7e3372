"""A large JPEG is decoded at a fraction of its size, and the model must hardly notice."""

import io

import numpy as np
import pytest
from PIL import Image

from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from tests.support.images import PHOTOS, encode

PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}
STEPS = Preprocessing(size=(56, 56), resize={"size": (64, 64), "mode": "short_side"}, **PLAIN)


def large_jpeg(size, orientation=None):
    return encode(Image.open(PHOTOS / "coffee.png").resize(size), "JPEG", orientation, quality=92)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(2048, 1536), (1601, 1545), (2001, 401)])
def test_it_gives_the_full_decode_s_input_and_geometry(size, orientation):
    data = large_jpeg(size, orientation)
    reduced, full = (decode_for(open_image(source), STEPS) for source in (data, Image.open(io.BytesIO(data))))
    assert reduced.picture.width < full.picture.width
    assert reduced.frame(STEPS) == full.frame(STEPS)
    assert np.abs(reduced.tensor(STEPS) - full.tensor(STEPS)).mean() < 0.6 / 255


def test_the_caller_s_own_picture_is_left_whole():
    picture = Image.open(io.BytesIO(large_jpeg((2048, 1536))))
    decode_for(open_image(picture), STEPS)
    assert picture.size == (2048, 1536)


def test_a_photo_near_the_model_s_size_or_the_parser_s_is_decoded_whole():
    assert decode_for(open_image(large_jpeg((500, 376))), STEPS).picture.size == (500, 376)
    parser = Preprocessing(size=(512, 512), **PLAIN)
    assert decode_for(open_image(large_jpeg((2048, 1536))), STEPS, parser).picture.size == (2048, 1536)
