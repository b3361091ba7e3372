"""The demo on the user's own photos, with an ImageNet model."""

import shlex
from pathlib import Path

from sufficio.cli.audit import audit
from sufficio.cli.demo.factory import BUNDLE, MPS_AREA, OVERLAYS, PICTURE, REFERENCE
from sufficio.cli.demo.server import running_server
from sufficio.cli.export import export
from sufficio.errors import SetupError
from sufficio.inputs.datasets import find_images
from sufficio.progress import say

_SOURCE = "timm:resnet18.a1_in1k"
_MOST_PHOTOS = 24


def show_photos(photos: Path, output: Path) -> None:
    files, bundle = _photos_in(photos, output), output / "resnet18"
    export(_SOURCE, bundle)
    with running_server(bundle, log=None) as server:
        audit(paths=files, server=server.address, overlays=output / OVERLAYS)
    print(MPS_AREA)
    print(f"Pictures: {output / OVERLAYS}/")
    print(f"To serve this model yourself: sufficio serve {shlex.quote(str(bundle))}")


def _photos_in(path: Path, output: Path) -> list[Path]:
    if not path.exists():
        raise SetupError(f"there is no folder {path}")
    files = find_images(path) if path.is_dir() else [path]
    ours = {(output / name).resolve() for name in (BUNDLE, OVERLAYS, PICTURE, REFERENCE)}
    files = [file for file in files if ours.isdisjoint([file.resolve(), *file.resolve().parents])]
    if len(files) > _MOST_PHOTOS:
        say(f"Using the first {_MOST_PHOTOS} of {len(files)} photos; `sufficio audit` takes any number.")
    return files[:_MOST_PHOTOS]
