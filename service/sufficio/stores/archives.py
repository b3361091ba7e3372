"""Unpacks a bundle from a zip or tar archive."""

import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath
from typing import IO, Any

from sufficio.bundle.backgrounds import BACKGROUNDS_FOLDER
from sufficio.bundle.reading import MANIFEST_FILE
from sufficio.bundle.references import REFERENCES_FOLDER
from sufficio.errors import BundleError, first_line
from sufficio.stores.store import check_size
from sufficio.stores.verification import is_bundle_file

ARCHIVE_SUFFIX = re.compile(r"(?i)(?<=.)\.(zip|tgz|tar(\.(gz|bz2|xz))?)$")

# RuntimeError is for a zip with a password, or with a compression that Python lacks.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, BadGzipFile, EOFError, RuntimeError)

# Each plain file's size and a way to open it, by its path.
_Members = dict[PurePosixPath, tuple[int, Callable[[], Any]]]


def unpack_bundle(archive: Path, folder: Path, url: str) -> None:
    """Writes only a bundle's own files, so no path or link in the archive can lead out of the folder."""
    try:
        with archive.open("rb") as stream, _members(stream, url) as (members, links):
            roots = [path.parent for path in {*members, *links} if path.name == MANIFEST_FILE]
            roots = [root for root in roots if len(root.parts) == min(len(each.parts) for each in roots)]
            _refuse_links(links, roots, url)
            if len(roots) != 1:
                raise BundleError(f"{url} holds {len(roots)} bundles; make an archive of one bundle's folder")
            names = {str(path.relative_to(roots[0])): path for path in members if roots[0] in path.parents}
            wanted = {name: members[path] for name, path in names.items() if is_bundle_file(name)}
            check_size(url, sum(size for size, _ in wanted.values()))
            for name, (_, open_member) in wanted.items():
                (folder / name).parent.mkdir(exist_ok=True)
                with open_member() as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except _DAMAGE as error:
        raise BundleError(f"cannot unpack {url}: {first_line(error)}. Upload the whole archive again") from error


def _refuse_links(links: list[PurePosixPath], roots: list[PurePosixPath], url: str) -> None:
    """Refuses a link that stands for a part of a bundle, or, where none is found, perhaps for all of it."""
    for link in links:
        names = (str(link.relative_to(root)) for root in roots if root in link.parents)
        if not roots or any(is_bundle_file(name) or name in (REFERENCES_FOLDER, BACKGROUNDS_FOLDER) for name in names):
            raise BundleError(
                f"{link} in {url} is a link, and links are not followed; pack the files themselves, with `tar -h` "
                "(and --hard-dereference for a hard link), or with `zip` without -y"
            )


@contextmanager
def _members(stream: IO[bytes], url: str) -> Iterator[tuple[_Members, list[PurePosixPath]]]:
    """Yields the files, and the paths of the links."""
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if is_zip:
        with zipfile.ZipFile(stream) as zipped:
            # Windows PowerShell writes backslashes.
            files = {each.filename.replace("\\", "/"): each for each in zipped.infolist() if not each.is_dir()}
            links = [PurePosixPath(name) for name, each in files.items() if stat.S_ISLNK(each.external_attr >> 16)]
            yield (
                {PurePosixPath(name): (each.file_size, partial(zipped.open, each)) for name, each in files.items()},
                links,
            )
        return
    if not tarfile.is_tarfile(stream):
        raise BundleError(
            f"{url} is not a bundle's folder, or a whole zip or tar of one. If it is a model, give it to `sufficio "
            "export` first"
        )
    with tarfile.open(fileobj=stream) as tar:
        plain = [each for each in tar if each.isfile()]
        links = [PurePosixPath(each.name) for each in tar if each.issym() or each.islnk()]
        # tarfile takes a missing header for the end, and stops before the compression's own checksum.
        rest: Any = tar.fileobj
        rest.seek(tar.offset)
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short")
        rest.read(2**20)
        yield {PurePosixPath(each.name): (each.size, partial(tar.extractfile, each)) for each in plain}, links
