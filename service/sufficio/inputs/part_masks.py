"""Finds an image's regions in a folder: a label map, or CelebAMask-HQ's one file for each part."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sufficio.audit.regions import FACE_NAMES
from sufficio.errors import InvalidInputError
from sufficio.inputs.decoding import open_image

CELEBA_FOLDER = "CelebAMask-HQ-mask-anno"
# In the order of the face regions from 1. Parts overlap, and a later one lies on top.
_PARTS = (
    "skin", "nose", "eye_g", "l_eye", "r_eye", "l_brow", "r_brow", "l_ear", "r_ear", "mouth", "u_lip", "l_lip", "hair",
    "hat", "ear_r", "neck_l", "neck", "cloth",
)  # fmt: skip
_IMAGES_IN_A_SUBFOLDER = 2000


def with_face_names(names: Sequence[str]) -> tuple[str, ...]:
    """Replaces CelebAMask-HQ's part names, which face parsers use, by our face regions. Others are left alone."""
    ours = dict(zip(("background", *_PARTS), FACE_NAMES, strict=True))
    return tuple(ours[name] for name in names) if set(names) == set(ours) else tuple(names)


def part_files(folder: Path, image: Path) -> dict[int, Path]:
    """An image's part masks, by region index.

    Image 12's hair is `12_hair.png` or `00012_hair.png`, in the folder or in its subfolder 0.
    """
    prefixes = [folder / image.stem]
    if image.stem.isascii() and image.stem.isdigit():
        number = int(image.stem)
        prefixes += [place / f"{number:05}" for place in (folder, folder / str(number // _IMAGES_IN_A_SUBFOLDER))]
    files = ((index, Path(f"{prefix}_{part}.png")) for index, part in enumerate(_PARTS, 1) for prefix in prefixes)
    return {index: file for index, file in files if file.is_file()}


def merge_parts(files: dict[int, Path]) -> NDArray[np.uint8]:
    parts = {
        index: np.asarray(open_image(file, "region mask").decode()[0].convert("L")) for index, file in files.items()
    }
    if len({part.shape for part in parts.values()}) > 1:
        raise InvalidInputError(f"the part masks beside {next(iter(files.values()))} differ in size; give them one")
    labels = np.zeros(next(iter(parts.values())).shape, np.uint8)
    for index, part in sorted(parts.items()):
        # Some are saved as 0 and 1, and some with soft edges.
        labels[part > part.max() // 2] = index
    return labels
