"""An 8-bit picture to a model's input tensor."""

import numpy as np
from PIL import Image

from sufficio.audit.probes import Floats
from sufficio.bundle.manifest import Preprocessing
from sufficio.inputs.framing import Frame


def to_tensor(picture: Image.Image, preprocessing: Preprocessing) -> Floats:
    """Channels × height × width, from an upright picture in mode `RGB` or `L`."""
    if preprocessing.channels == 1 and picture.mode != "L":
        picture = picture.convert("L")
    framed = Frame.plan(picture.size, preprocessing).apply(picture, preprocessing.interpolation)
    pixels = np.atleast_3d(np.asarray(framed, np.float32)).transpose(2, 0, 1)
    mean, std = (np.array(row, np.float32)[:, None, None] for row in (preprocessing.mean, preprocessing.std))
    # Dividing by 255 rounds as torchvision does; multiplying by its inverse would not.
    tensor = (pixels / np.float32(1 / preprocessing.scale) - mean) / std
    return np.ascontiguousarray(tensor[::-1] if preprocessing.bgr else tensor)
