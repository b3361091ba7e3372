"""The file `NAME.versions.toml`, which says what bundle answers to a name, and what candidate is being tried."""

import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from sufficio.bundle.formats import refuse_newer_format
from sufficio.bundle.manifest import describe_errors
from sufficio.bundle.reading import MANIFEST_FILE
from sufficio.errors import BundleError, InvalidInputError
from sufficio.files import write_atomically
from sufficio.text_decoding import decode_text

FORMAT_VERSION = 1
VERSIONS_SUFFIX = ".versions.toml"
DEFAULT_SHARE = 0.1

_HEADER = "# Which bundle answers to this name. `sufficio version` rewrites this file, and keeps no other comment.\n"
_SEE_FORMAT = "docs/versions.md has the format"

_Folder = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00-\x1f\x7f]*$")]
_Folders = Annotated[tuple[_Folder, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Versions(BaseModel):
    """The bundles of one name, as paths from the file's own folder.

    `previous` were live before, the latest first. `withdrawn` were rolled back, or tried and not promoted.
    """

    # A misspelt key must not silently leave a default in force.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)]
    live: _Folder
    candidate: Annotated[_Folder | None, BeforeValidator(lambda value: None if value == "" else value)] = None
    share: Annotated[float, Field(ge=0, le=1)] = DEFAULT_SHARE
    previous: _Folders = ()
    withdrawn: _Folders = ()

    @model_validator(mode="after")
    def _check_candidate(self) -> Self:
        if self.candidate and Path(self.candidate) == Path(self.live):
            raise ValueError(f"{self.live} is both live and the candidate; once it is live, delete the line candidate")
        return self

    @property
    def folders(self) -> list[str]:
        return [each for each in (self.live, self.candidate, *self.previous, *self.withdrawn) if each]


@dataclass(frozen=True)
class ServedName:
    """The path of what is served, such as `models/washers`: a bundle, a versions file beside it, or both."""

    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """Takes the name's path, or its versions file's. A symbolic link's own name is the model's."""
        return cls(Path(os.path.abspath(path).removesuffix(VERSIONS_SUFFIX)))  # noqa: PTH100

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def file(self) -> Path:
        return Path(f"{self.path}{VERSIONS_SUFFIX}")

    @property
    def has_file(self) -> bool:
        # A link to nothing is a broken file. Taking it for no file would put an old bundle back.
        return os.path.lexists(self.file)

    @property
    def exists(self) -> bool:
        return self.has_file or (self.path / MANIFEST_FILE).is_file()

    def folder(self, written: str) -> Path:
        """Where a bundle that the file names is."""
        return Path(os.path.normpath(self.path.parent / written))

    def read(self) -> Versions:
        """With no file, the bundle of this name is live."""
        if not self.has_file:
            return Versions(format_version=1, live=self.name)
        try:
            return parse_versions(self.file.read_bytes(), self.file)
        except OSError as error:
            raise BundleError(f"cannot read {self.file}: {error.strerror}") from error

    def write(self, versions: Versions) -> None:
        """Replaces the file in one step. If it is a link, as into a repository, the link stays."""
        fields = versions.model_dump(exclude=None if versions.candidate else {"share"})
        # JSON's strings, numbers and lists of them are also TOML's.
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in fields.items()
            if value not in (None, ())
        )
        try:
            write_atomically(self.file.resolve(), (_HEADER + "".join(lines)).encode())
        except OSError as error:
            raise BundleError(
                f"cannot write {self.file}: {error.strerror}. If it is mounted or deployed, change the original"
            ) from error


def file_that_serves(bundle: Path) -> Path | None:
    """The versions file beside a bundle, if any, that has it as live, as the candidate, or to roll back to."""
    for name in map(ServedName.at, bundle.parent.glob(f"*{VERSIONS_SUFFIX}") if bundle.exists() else ()):
        versions = name.read()
        in_use = filter(None, (versions.live, versions.candidate, *versions.previous))
        if bundle.resolve() in {name.folder(each).resolve() for each in in_use}:
            return name.file
    return None


def parse_versions(content: bytes, origin: Path | str) -> Versions:
    """Reads a versions file's bytes. `origin` names it in errors."""
    fields = _parse_toml(content, origin)
    refuse_newer_format(fields, FORMAT_VERSION, origin)
    try:
        return Versions.model_validate(fields)
    except ValidationError as error:
        raise BundleError(f"{origin}: {describe_errors(error)}. {_SEE_FORMAT}") from error


def _parse_toml(content: bytes, origin: Path | str) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(decode_text(content, str(origin)).replace("\xa0", " ").splitlines()))
    except InvalidInputError as error:
        raise BundleError(str(error)) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BundleError(
            f'{origin} is not valid TOML: {error}. Write lines such as live = "washers" and share = 0.1, with straight '
            "quotes, and / in a path"
        ) from error
