"""Names the likely cause of a change in a source's inputs, from how its image properties have moved."""

from enum import StrEnum

import numpy as np

from sufficio.audit.image_properties import PROPERTY_NAMES
from sufficio.audit.input_features import Vector
from sufficio.audit.input_normals import SourceNormal


class Cause(StrEnum):
    BLUR = "blur"
    NOISE = "noise"
    DARK = "dark"
    BRIGHT = "bright"
    CONTRAST = "contrast"
    COLOUR = "colour"
    COMPRESSION = "compression"
    SIZE = "size"
    BLANK = "blank"
    FROZEN = "frozen"
    SHORTCUT = "shortcut"
    CONTENT = "content"


# A change of this much, mostly as a logarithm, is about equally plain to the eye in each property.
_PLAIN_CHANGE = {
    "sharpness": 0.13,
    "noise": 0.5,
    "brightness": 0.18,
    "contrast": 0.2,
    "warmth": 0.08,
    "tint": 0.08,
    "saturation": 0.12,
    "compression": 0.04,
    "size": 0.1,
    "blankness": 0.08,
}
# A smaller change than this share of a property's normal spread may be the scenes' own doing.
_LEAST_SPREADS = 0.6
# In the logarithm of the noise, which is read from the picture's calmer half. A flat patch over 7% moves it so far.
_MOST_NOISE_CHANGE_BY_A_PATCH = 0.25
_NOISE = PROPERTY_NAMES.index("noise")


def noise_has_moved(means: Vector, normal: SourceNormal) -> bool:
    """Whether recent frames' noise has risen or fallen further than their scenes or a small patch would take it."""
    change = abs(float(means[_NOISE]) - normal.property_means[_NOISE])
    return change > max(_MOST_NOISE_CHANGE_BY_A_PATCH, normal.property_spreads[_NOISE])


def likely_causes(means: Vector, normal: SourceNormal, least: float = 1) -> list[Cause]:
    """The likeliest first. `means` are of recent frames' property vectors. `CONTENT` is what no property explains.

    A cause needs its property to have moved by `least` times a plain change.
    """
    changes = zip(
        PROPERTY_NAMES, (means - np.array(normal.property_means)).tolist(), normal.property_spreads, strict=True
    )
    moved = {
        name: change / max(_PLAIN_CHANGE[name], _LEAST_SPREADS * spread)
        for name, change, spread in changes
        if name in _PLAIN_CHANGE
    }
    # Most faults flatten some of the picture too, but a cover alone adds contrast as it does so.
    is_covered = (
        moved["blankness"] > 1 and moved["contrast"] > 0.5 and moved["brightness"] < 0 and moved["compression"] < 2
    )
    # Blur takes some contrast with it, and haze a little sharpness.
    is_blurred = moved["sharpness"] < min(-1, 0.35 * moved["contrast"])
    contrast = max(moved["contrast"], 0.9 * moved["sharpness"]) if is_blurred else moved["contrast"]
    scores = {
        Cause.BLUR: -moved["sharpness"],
        Cause.NOISE: moved["noise"],
        Cause.DARK: -moved["brightness"],
        Cause.BRIGHT: moved["brightness"],
        Cause.CONTRAST: abs(contrast),
        # Noise is colourful, so saturation counts only beyond it.
        Cause.COLOUR: max(abs(moved["warmth"]), abs(moved["tint"]), abs(moved["saturation"]) - max(moved["noise"], 0)),
        Cause.COMPRESSION: moved["compression"],
        Cause.SIZE: abs(moved["size"]),
    }
    found = sorted((cause for cause, score in scores.items() if score >= least), key=scores.__getitem__, reverse=True)
    return [Cause.BLANK] * is_covered + found + [Cause.CONTENT]
