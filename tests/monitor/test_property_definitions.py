"""Image properties keep the values that stored references and logs hold, however they are computed."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.decoding import open_image
from sufficio.inputs.tensors import decode_for, to_picture
from tests.support.images import encode

SIDES = st.integers(1, 5) | st.integers(6, 130)


def evenly(count, length):
    return (2 * np.arange(count) + 1) * length // (2 * count)


def mean(values):
    return values.sum() / max(values.size, 1)


def compression(picture):
    blocks = min(12, (min(picture.size) - 1) // 8)
    if blocks < 2:
        return 1
    side = 8 * blocks + 1
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    grey = np.asarray(picture.convert("L"), float)[top : top + side, left : left + side]
    by_phase = [np.sqrt(abs(np.diff(each, axis=0))).reshape(blocks, 8, -1).mean(axis=(0, 2)) for each in (grey, grey.T)]
    return np.mean([(steps.max() + 0.1) / (steps.mean() + 0.1) for steps in by_phase])


def by_definition(levels, picture):
    """Each property written out in double precision. `levels` is the model's input as channels × height × width."""
    colours, green = levels[:, evenly(56, levels.shape[1])][:, :, evenly(56, levels.shape[2])], len(levels) // 2
    light, warmth = colours.mean(axis=0), colours[0] - colours[-1]
    tint = colours[green] - (colours[0] + colours[-1]) / 2
    cell_light, cell_detail = (summary(light.reshape(8, 7, 8, 7), axis=(1, 3)) for summary in (np.mean, np.std))
    brightness, spread, detail = light.mean(), cell_light.std(), cell_detail.mean()
    lines = [each[evenly(24, len(each))] for each in (levels[green], levels[green].T)]
    bends = np.sort(np.concatenate([[0], *(abs(np.diff(each, 2)).ravel() for each in lines)]))
    noise = mean(bends[: len(bends) // 2])
    (across, down), wide = (
        [mean(np.maximum(abs(each[:, gap:] - each[:, :-gap]) - 3 * noise, 0)) for each in lines] for gap in (1, 4)
    )
    # On a threshold, rounding decides.
    assume(abs(np.append(cell_detail, [spread, cell_detail.max() / 2]) - 2).min() > 1e-4)
    is_blank = spread < 2 and cell_detail.max() < max(4, 1.5 * detail)
    properties = {
        "brightness": brightness,
        "contrast": (spread + detail) / (brightness + 1),
        "sharpness": (across + down + 0.1) / (sum(wide) + 0.4),
        "noise": noise,
        "warmth": warmth.mean(),
        "tint": tint.mean(),
        "saturation": abs(warmth).mean() + abs(tint).mean(),
        "compression": compression(picture),
        "size": (picture.width * picture.height) ** 0.5,
        "blankness": 1 if is_blank else min((cell_detail < 2).mean(), 0.99),
        "grain": (across + 0.1) / (down + 0.1),
    }
    slopes = {"light": (light, brightness), "warmth": (warmth, brightness), "detail": (cell_detail, detail)}
    for name, (values, scale) in slopes.items():
        for way, turned in (("down", values), ("across", values.T)):
            first, second = np.split(turned, 2)
            properties[f"{name}_{way}"] = (first.mean() - second.mean()) / (scale + 1)
    return properties


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    image_size=st.tuples(SIDES, SIDES),
    input_size=st.tuples(SIDES, SIDES),
    patches=st.integers(1, 9),
    noise=st.sampled_from([0, 1, 30]),
    channels=st.sampled_from(["grey", "rgb", "bgr"]),
)
def test_each_property_follows_its_definition(seed, image_size, input_size, patches, noise, channels):
    rng, count = np.random.default_rng(seed), 1 if channels == "grey" else 3
    scene = Image.fromarray(rng.integers(256, size=(patches, patches, 3), dtype=np.uint8)).resize(image_size)
    pixels = (np.asarray(scene) + rng.normal(0, noise, (*image_size[::-1], 3))).clip(0, 255).astype(np.uint8)
    normalisation = {"mean": (0.5, 0.4, 0.3)[:count], "std": (0.2, 0.3, 0.25)[:count]}
    preprocessing = Preprocessing(size=input_size, bgr=channels == "bgr", **normalisation)
    decoded = decode_for(open_image(encode(Image.fromarray(pixels), "PNG")), preprocessing)
    tensor = decoded.tensor(preprocessing)
    untouched = tensor.copy()

    measured = decoded.properties(tensor, preprocessing)

    levels = np.atleast_3d(np.asarray(to_picture(tensor, preprocessing), float)).transpose(2, 0, 1)
    assert asdict(measured) == pytest.approx(by_definition(levels, decoded.picture), rel=1e-3, abs=1e-4)
    assert {type(value) for value in asdict(measured).values()} == {float}
    assert np.array_equal(tensor, untouched)
