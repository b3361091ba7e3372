"""`sufficio demo`."""

import os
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

from sufficio.bundle.references import reference_files
from sufficio.cli.audit import audit
from sufficio.cli.demo_drift import show_drift
from sufficio.cli.export import export
from sufficio.cli.report import report
from sufficio.errors import MissingExtraError, SetupError
from sufficio.inputs.datasets import find_images
from sufficio.progress import say

_SOURCE = "timm:resnet18.a1_in1k"
# Shipped inside scikit-image; each is CC0 or in the public domain.
_SAMPLES = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg")
_MOST_PHOTOS = 24


def demo(
    photos: Annotated[Path | None, typer.Argument(help="Your own folder of photos. Default: five samples.")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to work in.")] = Path("sufficio-demo"),
    quick: Annotated[bool, typer.Option("--quick", help="Stop after the first audits.")] = False,
) -> None:
    """Export ResNet-18, serve it, audit some photos, then calibrate it and raise a drift alarm."""
    files = _own_photos(photos, output) if photos else _sample_photos(output / "photos")
    bundle, overlays, log = output / "resnet18", output / "overlays", output / "demo-log.db"
    export(_SOURCE, bundle)
    # An earlier demo's reference and traffic would spoil this one's story.
    for leftover in (*output.glob(f"{log.name}*"), *reference_files(bundle)):
        leftover.unlink()
    say("Starting the server ...")
    with _server(bundle, log) as (address, metrics_url):
        audit(paths=files, server=address, overlays=overlays, unmonitored=True)
        print("MPS area: the share of the image that is enough for the same prediction.")
        print(f"Pictures: {overlays}/", flush=True)
        if not quick:
            show_drift(files, bundle, address, metrics_url)
    if not quick:
        report(str(log), output=output / "report.html")
    print(f"To serve this model yourself: sufficio serve {shlex.quote(str(bundle))}")


def _own_photos(path: Path, output: Path) -> list[Path]:
    if not path.exists():
        raise SetupError(f"there is no folder {path}")
    files = find_images(path) if path.is_dir() else [path]
    ours = {(output / name).resolve() for name in ("overlays", "reference-views")}
    files = [file for file in files if ours.isdisjoint(file.resolve().parents)]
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
def _server(bundle: Path, log: Path) -> Iterator[tuple[str, str]]:
    """Runs `sufficio serve` on free loopback ports, and yields its address and its metrics' URL."""
    command = [sys.executable, "-m", "sufficio", "serve", str(bundle.absolute())]
    command += ["--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--log", str(log), "--log-images", "originals"]
    command += ["--log-level", "error", "--log-format", "text", "--reload-seconds", "0.5", "--max-search-wait", "600"]
    # The user's own server settings must not reach this one.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SUFFICIO_")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            ready = process.stdout.readline() if process.stdout else ""
            address = re.search(r"gRPC on (\S+), metrics on (\S+)", ready)
            if address is None:
                raise SetupError("the server did not start; its own message is above")
            say(ready.strip())
            yield address[1], address[2]
        finally:
            process.terminate()
