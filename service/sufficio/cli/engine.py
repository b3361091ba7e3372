"""`sufficio engine`."""

from pathlib import Path
from typing import Annotated

import typer

from sufficio.bundle.reading import open_bundle
from sufficio.errors import InvalidInputError, SetupError
from sufficio.files import write_atomically
from sufficio.progress import printable
from sufficio.runtime.backends import GPU_MAX_BATCH, BackendName, importing_for, require_local
from sufficio.runtime.device.engine_cache import cache_folder
from sufficio.stores.bundles import local_bundle


def engine(
    bundle: Annotated[str, typer.Argument(help="The bundle to build the engine for, or its URL.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PLAN", help="Also write a plan for trtexec or Triton, whose input is the image."
        ),
    ] = None,
    max_batch: Annotated[
        int,
        typer.Option(
            min=1,
            max=256,
            envvar="SUFFICIO_MAX_BATCH",
            help="The engine's largest batch. Give the server's --max-batch.",
        ),
    ] = GPU_MAX_BATCH,
) -> None:
    """Build and cache a bundle's TensorRT engine for this GPU, so that a server starts without building it."""
    opened = open_bundle(local_bundle(bundle))
    require_local(opened, BackendName.TENSORRT)
    # Before a build that takes minutes.
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise InvalidInputError(f"cannot write {output}; give -o a file's name, in a folder that exists")
    with importing_for(BackendName.TENSORRT):
        from sufficio.runtime.device.engines import build_plain_plan, load_engine
    loaded = load_engine(opened, max_batch)
    if loaded.file is None:
        raise SetupError(f"cannot write to {cache_folder()}; point XDG_CACHE_HOME at a folder with room")
    platform, signature = loaded.platform, loaded.signature
    lines = [
        f"{'Built' if loaded.was_built else 'Found'} the engine of {opened.name} (version {opened.version})",
        f"  {opened.manifest.precision}, batches of {signature.min_batch} to {signature.max_batch}",
        f"  For {platform.gpu}, with TensorRT {platform.tensorrt}",
        f"  In {loaded.file}",
    ]
    print("\n".join(map(printable, lines)), flush=True)
    if output:
        del loaded
        write_atomically(output, build_plain_plan(opened, max_batch))
        print(printable(f"Wrote {output}: input {opened.manifest.graph.input}; outputs {', '.join(signature.outputs)}"))
