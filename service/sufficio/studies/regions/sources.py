"""Decides where each image's regions come from."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sufficio.audit.regions import FACE_NAMES
from sufficio.auditing.request import AuditRequest
from sufficio.bundle.manifest import Regions
from sufficio.errors import InvalidInputError
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.part_masks import CELEBA_FOLDER, merge_parts, part_files


class MaskSource:
    """Finds each image's region mask: in `folder`, or else in the data set. With no `names`, the bundle's apply."""

    def __init__(self, rows: Sequence[Row], folder: Path | None, names: Sequence[str], *, upright: bool) -> None:
        self._folder, self._names, self._upright = folder, tuple(names), upright
        files = {row.file.absolute() for row in rows}
        self._root = Path(os.path.commonpath({file.parent for file in files}))
        self._repeated_stems = {stem for stem, count in Counter(file.stem for file in files).items() if count > 1}

    def usable(self, rows: Sequence[Row], schemes: Sequence[Regions]) -> Sequence[Row]:
        """The rows whose regions can be ranked together, given each bundle's own."""
        masked = [row for row in rows if self._label_map(row) or self._parts(row)]
        parsers = [scheme for scheme in schemes if scheme.parser]
        if masked:
            is_one_scheme = len(parsers) == len(schemes) and all(self._names in ((), each.names) for each in parsers)
            return rows if is_one_scheme else masked
        if self._folder:
            raise InvalidInputError(
                f"{self._folder} has no mask for any image; it should hold {rows[0].file.stem}.png, or parts such as "
                f"{rows[0].file.stem}_hair.png"
            )
        fix = "give the data set a column named 'mask', or add --region-masks"
        if 0 < len(parsers) < len(schemes):
            raise InvalidInputError(f"only one of the bundles has a parser, so their regions would differ; {fix}")
        if self._names and not parsers:
            raise InvalidInputError(f"no image has a mask for --region-names to name; {fix}")
        return rows

    def request(self, row: Row) -> AuditRequest:
        image = read_image_file(row.file)
        if file := self._label_map(row):
            mask = read_image_file(file, "region mask")
            return AuditRequest(image, region_mask=mask, region_names=self._names, region_mask_upright=self._upright)
        if parts := self._parts(row):
            return AuditRequest(
                image, region_mask=merge_parts(parts), region_names=FACE_NAMES, region_mask_upright=self._upright
            )
        return AuditRequest(image)

    def _label_map(self, row: Row) -> Path | None:
        if self._folder is None:
            return row.mask
        mirrored = self._folder / row.file.absolute().relative_to(self._root).with_suffix(".png")
        if mirrored.is_file():
            return mirrored
        flat = self._folder / mirrored.name
        if flat.is_file() and row.file.stem in self._repeated_stems:
            raise InvalidInputError(
                f"{flat} would serve several images of that name; put this one's mask at {mirrored}"
            )
        return flat if flat.is_file() else None

    def _parts(self, row: Row) -> dict[int, Path]:
        folder = self._folder or row.file.absolute().parent.parent / CELEBA_FOLDER
        return part_files(folder, row.file) if folder.is_dir() else {}


def mask_identity(request: AuditRequest) -> tuple[object, ...]:
    mask = request.region_mask
    content = (mask.shape, mask.tobytes()) if isinstance(mask, np.ndarray) else (mask,)
    return *content, tuple(request.region_names), request.region_mask_upright
