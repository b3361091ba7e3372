"""`sufficio demo`."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from sufficio.cli.audit import audit
from sufficio.cli.export import run_export
from sufficio.cli.terminal import say
from sufficio.errors import MissingExtraError, SetupError
from sufficio.inputs.datasets import find_images
from sufficio_export.options import ExportOptions

_SOURCE = "timm:resnet18.a1_in1k"
# Shipped inside scikit-image; each is CC0 or in the public domain.
_SAMPLES = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg")
_MOST_PHOTOS = 24


def demo(
    photos: Annotated[Path | None, typer.Argument(help="Your own folder of photos. Default: five samples.")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to work in.")] = Path("sufficio-demo"),
) -> None:
    """Export ResNet-18, serve it, and audit some photos over gRPC."""
    files = _own_photos(photos, output) if photos else _sample_photos(output / "photos")
    bundle, overlays = output / "resnet18", output / "overlays"
    run_export(_SOURCE, bundle, ExportOptions(), [])
    say("Starting the server ...")
    with _server(bundle) as address:
        audit(files, server=address, overlays=overlays)
    print("MPS area: the share of the image that is enough for the same prediction.")
    print(f"Pictures: {overlays}/")
    print(f"To serve this model yourself: sufficio serve {shlex.quote(str(bundle))}")


def _own_photos(path: Path, output: Path) -> list[Path]:
    if not path.exists():
        raise SetupError(f"there is no folder {path}")
    files = find_images(path) if path.is_dir() else [path]
    files = [file for file in files if (output / "overlays").resolve() not in file.resolve().parents]
    if len(files) > _MOST_PHOTOS:
        say(f"Using the first {_MOST_PHOTOS} of {len(files)} photos; `sufficio audit` takes any number.")
    return files[:_MOST_PHOTOS]


def _sample_photos(folder: Path) -> list[Path]:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise MissingExtraError("skimage", "cpu,export")
    folder.mkdir(parents=True, exist_ok=True)
    return [Path(shutil.copyfile(Path(package.origin).parent / "data" / name, folder / name)) for name in _SAMPLES]


@contextmanager
def _server(bundle: Path) -> Iterator[str]:
    """Runs `sufficio serve` on free loopback ports, and yields its address."""
    command = [sys.executable, "-m", "sufficio", "serve", str(bundle.absolute())]
    command += ["--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = process.stdout.readline() if process.stdout else ""
            address = re.search(r"gRPC on (\S+),", ready)
            if address is None:
                raise SetupError("the server did not start; its own message is above")
            say(ready.strip())
            yield address[1]
        finally:
            process.terminate()
