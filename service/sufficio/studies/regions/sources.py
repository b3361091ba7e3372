"""Decides where each image's regions come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sufficio.audit.regions import FACE_NAMES
from sufficio.inputs.datasets import Row
from sufficio.inputs.decoding import read_image_file
from sufficio.inputs.part_masks import CELEBA_FOLDER, merge_parts, part_files
from sufficio.pipeline.jobs import Job


@dataclass(frozen=True)
class MaskSource:
    """With no `folder`, the data set's own masks are used. With no `names`, the bundle's are."""

    folder: Path | None = None
    names: Sequence[str] = ()
    upright: bool = False

    def has_mask(self, row: Row) -> bool:
        return bool(self._label_map(row) or self._parts(row))

    def job(self, row: Row) -> Job:
        image = read_image_file(row.file)
        if file := self._label_map(row):
            mask = read_image_file(file, "region mask")
            return Job(image, region_mask=mask, region_names=self.names, region_mask_upright=self.upright)
        if parts := self._parts(row):
            return Job(image, region_mask=merge_parts(parts), region_names=FACE_NAMES, region_mask_upright=self.upright)
        return Job(image)

    def _label_map(self, row: Row) -> Path | None:
        if self.folder is None:
            return row.mask
        file = self.folder / f"{row.file.stem}.png"
        return file if file.is_file() else None

    def _parts(self, row: Row) -> dict[int, Path]:
        folder = self.folder or row.file.absolute().parent.parent / CELEBA_FOLDER
        return part_files(folder, row.file) if folder.is_dir() else {}


def mask_identity(job: Job) -> tuple[object, ...]:
    mask = job.region_mask
    content = (mask.shape, mask.tobytes()) if isinstance(mask, np.ndarray) else (mask,)
    return *content, tuple(job.region_names), job.region_mask_upright
