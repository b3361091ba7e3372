"""A bundle's backgrounds for the rival baseline: a folder of PNG files, with an index."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from sufficio.audit.backgrounds import Background
from sufficio.audit.probes import Pixels
from sufficio.bundle.formats import refuse_newer_format
from sufficio.bundle.manifest import Manifest, describe_errors
from sufficio.errors import BundleError, first_line
from sufficio.files import replacing

FORMAT_VERSION = 1
BACKGROUNDS_FOLDER = "backgrounds"
INDEX_FILE = f"{BACKGROUNDS_FOLDER}/index.json"
MOST_BACKGROUNDS = 128

_ID = "[0-9a-f]{12}"
_FIX = "Copy the whole bundle, or run `sufficio calibrate` with --new-backgrounds"


class _Versioned(BaseModel):
    format_version: int


class _Index(_Versioned):
    model_version: str
    class_count: int
    multi_label: bool
    classes_by_id: Annotated[
        dict[Annotated[str, Field(pattern=f"^{_ID}$")], tuple[int, ...]], Field(max_length=MOST_BACKGROUNDS)
    ]


@dataclass(frozen=True)
class StoredBackgrounds:
    """The backgrounds that were chosen for one version of a model."""

    model_version: str
    pictures: tuple[Background, ...]

    @property
    def classes(self) -> set[int]:
        return {index for each in self.pictures for index in each.classes}

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(str([(each.id, each.classes) for each in self.pictures]).encode()).hexdigest()[:8]


def background_of(pixels: Pixels, classes: Iterable[int]) -> Background:
    """A background, with its pixels' hash as its id."""
    return Background(hashlib.sha256(pixels.tobytes()).hexdigest()[:12], tuple(sorted(classes)), pixels)


def read_backgrounds(bundle_folder: Path, manifest: Manifest) -> StoredBackgrounds | None:
    """None if there are none, or if they were left by an export with another input or other classes."""
    if (index := _read_index(bundle_folder / INDEX_FILE)) is None:
        return None
    if (index.class_count, index.multi_label) != (len(manifest.labels), manifest.multi_label):
        return None
    preprocessing, pictures = manifest.preprocessing, []
    for name, classes in index.classes_by_id.items():
        file = bundle_folder / BACKGROUNDS_FOLDER / f"{name}.png"
        try:
            with Image.open(file, formats=["PNG"]) as picture:
                if (picture.size[::-1], len(picture.getbands())) != (preprocessing.size, preprocessing.channels):
                    return None
                pictures.append(background_of(np.asarray(picture), classes))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise BundleError(f"cannot read {file}: {first_line(error)}. {_FIX}") from error
        if pictures[-1].id != name:
            raise BundleError(f"{file} has been changed since it was chosen. {_FIX}")
    return StoredBackgrounds(index.model_version, tuple(pictures))


def _read_index(file: Path) -> _Index | None:
    try:
        content = file.read_text(encoding="utf-8-sig")
        refuse_newer_format(_Versioned.model_validate_json(content).model_dump(), FORMAT_VERSION, file)
        return _Index.model_validate_json(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        raise BundleError(f"{file} is damaged: {describe_errors(error)}. {_FIX}") from error
    except (OSError, UnicodeError) as error:
        raise BundleError(f"cannot read {file}: {error}. {_FIX}") from error


def write_backgrounds(bundle_folder: Path, manifest: Manifest, backgrounds: StoredBackgrounds) -> None:
    """Replaces the bundle's backgrounds in one step. Other files in their folder stay."""
    index = _Index(
        format_version=FORMAT_VERSION,
        model_version=backgrounds.model_version,
        class_count=len(manifest.labels),
        multi_label=manifest.multi_label,
        classes_by_id={each.id: each.classes for each in backgrounds.pictures},
    )
    with replacing(target := bundle_folder / BACKGROUNDS_FOLDER) as folder:
        folder.mkdir()
        if target.exists():
            shutil.copytree(target, folder, symlinks=True, ignore=_our_files, dirs_exist_ok=True)
        for each in backgrounds.pictures:
            Image.fromarray(each.pixels).save(folder / f"{each.id}.png")
        (folder / Path(INDEX_FILE).name).write_text(index.model_dump_json(indent=2) + "\n", encoding="utf-8")


def delete_backgrounds(bundle_folder: Path) -> None:
    """Leaves any file of the user's own in their folder."""
    folder = bundle_folder / BACKGROUNDS_FOLDER
    if (bundle_folder / INDEX_FILE).exists():
        for name in _our_files(folder, [file.name for file in folder.iterdir()]):
            (folder / name).unlink()
        if not any(folder.iterdir()):
            folder.rmdir()


def _our_files(folder: object, names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if re.fullmatch(rf"index\.json|{_ID}\.png", name)), reverse=True)
