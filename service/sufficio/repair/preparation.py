"""What every repair does before its long work: checks the paths, and opens the old bundle and the cache."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from sufficio.auditing.options import ModelOptions
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.bundle.versions import file_that_serves
from sufficio.bundle.writing import check_destination
from sufficio.errors import InvalidInputError
from sufficio.offline.cache import MeasurementCache
from sufficio.progress import say
from sufficio.repair.encoding import Workspace


def cache_folder(given: Path | None, output: Path) -> Path:
    return given or output.absolute().parent / ".sufficio-repair"


def open_for_repair(
    bundle: Path, output: Path, model: ModelOptions, *, written: Mapping[str, Path], read: Mapping[str, Path]
) -> Bundle:
    """`written` and `read` have the command's other paths, by the name that the user knows each by."""
    old = open_bundle(bundle)
    old.refuse_multi_label("a repair")
    old_folder, new_folder = old.folder.resolve(), output.resolve()
    if old_folder.is_relative_to(new_folder) or new_folder.is_relative_to(old_folder):
        raise InvalidInputError(
            "-o would change the old bundle, which a repair leaves as it is; name a folder apart from it"
        )
    for name, path in {**written, **read}.items():
        if path.resolve().is_relative_to(new_folder) or (name in written and path.resolve().is_relative_to(old_folder)):
            raise InvalidInputError(f"{name} is {path}, inside a bundle; name a place outside both bundles")
    if file := file_that_serves(output):
        raise InvalidInputError(
            f"{output} is a version that {file} has as live, on trial or kept for a rollback; name a new folder with -o"
        )
    check_destination(output)
    model.search_settings(old)
    return old


@contextmanager
def open_workspace(folder: Path, threads: int) -> Iterator[Workspace]:
    """Opens the cache through which a repair resumes."""
    if folder.is_file():
        raise InvalidInputError(f"--cache is {folder}, which is a file; a repair needs a folder")
    with closing(MeasurementCache(folder / "measures.db")) as cache, threadpool_limits(threads):
        yield Workspace(folder, cache)
        if cache.reused:
            say(f"Reused {cache.reused:,} of {cache.reused + cache.measured:,} measurements from {folder}.")
