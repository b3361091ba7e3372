"""Each image property moves with the fault that it is named for, on real photos, and is finite on anything."""

import io
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from sufficio.audit.input_features import InputFeatures
from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for
from tests.support.images import PHOTOS, encode

PLAIN = Preprocessing(size=(160, 160), mean=(0, 0, 0), std=(1, 1, 1))


def properties_of(pixels, preprocessing=PLAIN):
    decoded = decode_for(open_image(np.clip(pixels, 0, 255).astype(np.uint8)), preprocessing)
    return decoded.properties(decoded.tensor(preprocessing), preprocessing)


@pytest.fixture(params=["astronaut.png", "chelsea.png", "coffee.png"])
def photo(request):
    return np.asarray(Image.open(PHOTOS / request.param).convert("RGB").resize((200, 200), Image.Resampling.LANCZOS))


def test_each_property_moves_with_its_fault(photo):
    sound, grain = properties_of(photo), np.random.default_rng(0).normal(size=photo.shape)
    blurred = np.asarray(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(3)))
    compressed = np.asarray(Image.open(io.BytesIO(encode(photo, "JPEG", quality=10))))
    dark = properties_of(0.4 * photo)
    assert properties_of(blurred).sharpness < 0.8 * sound.sharpness
    # A sensor's noise comes after the lens.
    assert properties_of(blurred + 3 * grain).sharpness < 0.8 * sound.sharpness
    assert properties_of(photo + 20 * grain).noise > 2 * sound.noise
    assert (dark.brightness, dark.contrast) == pytest.approx((0.4 * sound.brightness, sound.contrast), rel=0.05)
    assert properties_of(0.5 * photo + 100).contrast < 0.5 * sound.contrast
    assert properties_of(photo[..., ::-1]).warmth == pytest.approx(-sound.warmth)
    assert properties_of(compressed).compression > 1.3 > 1.1 > sound.compression
    assert (sound.size, properties_of(photo[:50]).size) == (200, 100)
    assert [properties_of(each).is_blank for each in (photo, 0.1 * photo, 10 + 3 * grain, 0 * photo + 255)] == [
        0,
        0,
        1,
        1,
    ]


def test_they_do_not_depend_on_how_the_model_is_normalised(photo):
    caffe = Preprocessing(size=(160, 160), scale=1, mean=(124, 117, 104), std=(58, 57, 57), bgr=True)
    assert astuple(properties_of(photo, caffe)) == pytest.approx(astuple(properties_of(photo)), rel=0.01, abs=1e-3)


def test_a_small_part_on_a_plain_ground_is_not_blank():
    pixels = np.full((160, 160, 3), 200)
    pixels[70:80, 70:80] = 60
    assert not properties_of(pixels).is_blank


@given(st.tuples(*[st.integers(1, 40)] * 4), st.sampled_from([1, 3]), st.sampled_from([1, 2, 256]), st.integers(0, 9))
def test_they_are_finite_at_any_size(sides, channels, levels, seed):
    pixels = np.random.default_rng(seed).integers(levels, size=(*sides[:2], 3))
    properties = properties_of(pixels, Preprocessing(size=sides[2:], mean=(0.5,) * channels, std=(0.2,) * channels))
    broken = np.array([np.nan, np.inf, -1e30], np.float32)
    assert all(np.isfinite(each).all() for each in InputFeatures.of(properties, broken, broken).vectors.values())
