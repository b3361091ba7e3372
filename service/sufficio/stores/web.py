"""A web server as a store. It cannot list a folder, so a bundle's files are asked for by name."""

import errno
import hashlib
import html
import logging
import re
import ssl
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import SplitResult, parse_qsl, quote, unquote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from sufficio.bundle.backgrounds import BACKGROUNDS_FOLDER, INDEX_FILE
from sufficio.bundle.checksums import CHECKSUMS_FILE
from sufficio.bundle.reading import EARLY_LAYERS_FILES, EXPORTED_FILES, MANIFEST_FILE, MODEL_FILE
from sufficio.bundle.references import REFERENCES_FOLDER
from sufficio.stores.store import STAT_SECONDS, AccessDeniedError, RemoteFile, Store

_log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=30)
# How long a file is taken to be unchanged, if its server gives neither ETag nor Last-Modified.
_UNVERSIONED_SECONDS = 300
# The parts of a query that sign it for S3, Google, CloudFront or Azure. Any other part may choose the file.
_SIGNATURE = re.compile(
    r"(?i)x-(amz|goog)-.*|signature|expires|policy|key-pair-id|(aws|google)access(key)?id|(access_|private_)?token"
    r"|s(ig|e|t|p|v|r|s|i|rt|pr|ip|k\w+)"
)


class WebServer(Store):
    """A URL's user, password and query go with the request for each of its files."""

    access_advice = "check the URL's password, or that its signature has not expired"

    def __init__(self, url: SplitResult) -> None:
        self._url = url
        self._warned: set[PurePosixPath] = set()
        self._early_layers: dict[PurePosixPath, tuple[RemoteFile, list[str]]] = {}
        filesystem = HTTPFileSystem(
            # A signature covers the URL as it was written.
            encoded=True,
            skip_instance_cache=True,
            client_kwargs={"timeout": _TIMEOUT, "trust_env": True, "headers": {"Accept-Encoding": "identity"}},
            ssl=ssl.create_default_context(),
        )
        choices = [pair for pair in parse_qsl(url.query, keep_blank_values=True) if not _SIGNATURE.fullmatch(pair[0])]
        super().__init__(filesystem, f"{url.scheme}://{url.netloc.rpartition('@')[2]}", repr(choices))

    def stat(self, key: PurePosixPath) -> RemoteFile | None:
        with self._explained(key):
            try:
                info = self._filesystem.info(self._address(key), timeout=STAT_SECONDS)
            except FileNotFoundError as error:
                # fsspec raises this whatever went wrong.
                if getattr(error.__cause__, "status", None) in (404, 410):
                    return None
                raise error.__cause__ or error from None
        # A folder's index, a login page, or a site's answer to every unknown path.
        if info.get("mimetype") == "text/html":
            return None
        version = info.get("ETag") or info.get("Last-Modified") or f"as of {time.time() // _UNVERSIONED_SECONDS}"
        return RemoteFile(key, info["size"], version)

    def files_under(self, key: PurePosixPath) -> list[RemoteFile]:
        """The files of the bundle in this folder, if there is one."""
        if not (manifest := self.stat(key / MANIFEST_FILE)):
            return []
        lists = [self._stat_if_there(key / name) for name in (CHECKSUMS_FILE, INDEX_FILE)]
        small = [manifest, *filter(None, lists)]
        texts = {file.key: self.read(file).decode(errors="replace") for file in small}
        checksums, index = texts.get(key / CHECKSUMS_FILE, ""), texts.get(key / INDEX_FILE, "")
        weights = re.findall(r"[\w-]+\.(?:onnx|safetensors)", checksums or " ".join(EXPORTED_FILES))
        references = list(filter(None, (self._stat_if_there(key / name) for name in self._references(key))))
        names = dict.fromkeys([MODEL_FILE, *weights, *(n for each in references for n in self._early_layers_of(each))])
        files = []
        for file in (*small, *references, *filter(None, (self._stat_if_there(key / name) for name in names))):
            # Last-Modified has only whole seconds, and some servers give no version at all.
            listed = (line for line in checksums.splitlines() if line.endswith(f" {file.key.name}"))
            known = hashlib.sha256((texts.get(file.key) or next(listed, "")).encode()).hexdigest()[:16]
            files.append(replace(file, version=f"{file.version} {known}"))
        # A background's name is its hash.
        pictures = re.findall(r'"([0-9a-f]{12})"\s*:', index)
        return files + [RemoteFile(key / BACKGROUNDS_FOLDER / f"{name}.png", None, name) for name in pictures]

    def _references(self, key: PurePosixPath) -> list[str]:
        """Their names cannot be guessed, so they are read from the index page of their folder."""
        links = []
        with suppress(AccessDeniedError), self._explained(key / REFERENCES_FOLDER), suppress(FileNotFoundError):
            page = self._filesystem.cat_file(self._address(key / REFERENCES_FOLDER, "/")).decode(errors="replace")
            links = re.findall(r"""(?i)href=["']([^"'?]+\.json)["'?]""", page)
        if not links and key not in self._warned:
            self._warned.add(key)
            advice = "so it has none here. If it is calibrated, publish it as one .zip or .tar.gz"
            _log.warning("no index page lists the references of %s, %s", self.url(key), advice)
        return sorted({f"{REFERENCES_FOLDER}/{unquote(html.unescape(link)).rpartition('/')[2]}" for link in links})

    def _early_layers_of(self, reference: RemoteFile) -> list[str]:
        """That file is named by the model's version, which without checksums only a reference tells."""
        seen, names = self._early_layers.get(reference.key, (None, []))
        if seen != reference:
            versions = re.findall(rb'"model_version"\s*:\s*"(\w+)"', self.read(reference))
            names = [EARLY_LAYERS_FILES.replace("*", each.decode()) for each in versions]
            self._early_layers[reference.key] = reference, names
        return names

    def _stat_if_there(self, key: PurePosixPath) -> RemoteFile | None:
        # A site in front of a bucket answers 403 for a file that it lacks.
        with suppress(AccessDeniedError):
            return self.stat(key)
        return None

    def _address(self, key: PurePosixPath, ending: str = "") -> str:
        is_as_given = not ending and key == PurePosixPath(unquote(self._url.path).strip("/"))
        path = quote(self._url.path, safe="/%:@!$&'()*+,;=") if is_as_given else quote(f"/{key}{ending}", safe="/@")
        return self._url._replace(path=path, fragment="").geturl()

    def _is_denial(self, error: Exception) -> bool:
        return getattr(error, "status", None) in (401, 403)

    def _reason(self, error: Exception) -> str:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = getattr(error.certificate_error, "verify_message", "")
            return f"its certificate is not trusted: {problem}. SSL_CERT_FILE names your own authority"
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
            reason = "the connection was refused" if cause.errno == errno.ECONNREFUSED else cause.strerror
            return f"cannot connect: {reason or type(cause).__name__}"
        if isinstance(error, aiohttp.ClientResponseError):
            return f"HTTP {error.status}" if error.status else "too many redirects"
        if isinstance(error, aiohttp.ClientPayloadError):
            return "the download was cut short"
        # Any other may quote the URL in part, where its secrets cannot be told from the rest.
        is_safe = isinstance(error, FileNotFoundError | TimeoutError)
        return super()._reason(error) if is_safe else type(error).__name__
