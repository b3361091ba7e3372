"""Saves bundles in BentoML's model store, and writes the project that serves them."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.references import references_for
from sufficio.bundle.versions import ServedName
from sufficio.errors import InvalidInputError, needing
from sufficio.progress import say

_SERVICE = """\
import sufficio
from bentoml.images import Image

Sufficio = sufficio.bento_service(
    {tags!r},
    image=Image(lock_python_packages=False){requirements},
)
"""
# BentoML installs before it copies the project in, unless a file is included. It also rewrites PATH[EXTRAS] with a
# space, so the extras go on a second line, which the wheel satisfies.
_WHEEL = """
    .build_include("wheels")
    .python_packages("./wheels/{name}", "sufficio[cpu,postgres]=={version}")"""


def write_project(bundles: Sequence[Path], output: Path, wheel: Path | None) -> list[str]:
    """Saves the bundles in the model store, writes the project's `service.py`, and returns the bundles' tags."""
    service = output / "service.py"
    if service.exists():
        raise InvalidInputError(f"{service} exists, and may have your edits; delete it, or name another folder")
    requirements = ""
    if wheel:
        wheel_name, version = _identify(wheel)
        requirements = _WHEEL.format(name=wheel_name, version=version)
    # A Bento never changes, so it gets each name's live version and no candidate.
    opened = {name.name: open_bundle(name.folder(name.read().live)) for name in map(ServedName.at, bundles)}
    if len(opened) < len(bundles):
        raise InvalidInputError("two bundles have one name; a model's name is its folder's, so rename one")
    tags = [_save(name, bundle) for name, bundle in opened.items()]
    output.mkdir(parents=True, exist_ok=True)
    if wheel:
        (output / "wheels").mkdir(exist_ok=True)
        with suppress(shutil.SameFileError):
            shutil.copyfile(wheel, output / "wheels" / wheel_name)
    else:
        # Naming it as a requirement would fetch whatever an index has under that name.
        say("Without --wheel, the Bento runs only where Sufficio is already installed.")
    service.write_text(_SERVICE.format(tags=tags, requirements=requirements), encoding="utf-8")
    return tags


def _identify(wheel: Path) -> tuple[str, str]:
    """The wheel's proper file name and its version, from its contents, since installers refuse a renamed wheel."""
    fix = "`pip wheel --no-deps .` in a clone makes one"
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = archive.namelist()
    except OSError as error:
        raise InvalidInputError(f"cannot read the wheel {wheel}: {error.strerror}; {fix}") from error
    except zipfile.BadZipFile as error:
        raise InvalidInputError(f"{wheel} is not a wheel; {fix}") from error
    for member in members:
        if found := re.fullmatch(r"sufficio-([\w.+!]+)\.dist-info/WHEEL", member):
            return f"sufficio-{found[1]}-py3-none-any.whl", found[1]
    raise InvalidInputError(f"{wheel} is not a wheel of Sufficio; {fix}")


def _save(model: str, bundle: Bundle) -> str:
    with needing("cpu,bento"):
        from sufficio.server.bento import bentoml  # type: ignore[attr-defined]
    metadata = {"version": bundle.version, "references": sorted(references_for(bundle))}
    name = re.sub(r"[^a-z0-9]+", "-", model.lower())[:60].strip("-") or "bundle"
    with bentoml.models.create(name, metadata=metadata) as stored:
        # In a folder of the model's name.
        shutil.copytree(bundle.folder, Path(stored.path, model), ignore=shutil.ignore_patterns(".*"))
    return str(stored.tag)
