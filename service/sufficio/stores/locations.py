"""Turns a URL into its store and its key."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import SplitResult, unquote, urlsplit

from sufficio.errors import InvalidInputError
from sufficio.stores.buckets import GcsBucket, S3Bucket
from sufficio.stores.cache import cache_folder
from sufficio.stores.store import Store, is_plain
from sufficio.urls import without_secrets


def _web_server(url: SplitResult) -> Store:
    # Imported late, since aiohttp would slow the start of every command.
    from sufficio.stores.web import WebServer

    return WebServer(url)


STORES: dict[str, Callable[[SplitResult], Store]] = {
    "s3": S3Bucket,
    "gs": GcsBucket,
    "https": _web_server,
    "http": _web_server,
}
_OTHER_SCHEMES = {
    "file": "write its path without file://",
    **dict.fromkeys(
        ("models", "runs", "oip", "oips"),
        "only the SOURCE of `sufficio export` may be written so. Give a bundle or any other file as a path, or as an "
        "s3://, gs:// or https:// URL",
    ),
}


@dataclass(frozen=True)
class Location:
    """A file or a folder in a store. As text, it is its URL without secrets."""

    store: Store
    key: PurePosixPath

    @classmethod
    def of(cls, url: str) -> Self:
        scheme, shown = url.partition(":")[0], without_secrets(url)
        if scheme not in STORES:
            known = ", ".join(f"{each}://" for each in STORES)
            advice = _OTHER_SCHEMES.get(scheme, f"they are {known}, so use one of those or copy it here")
            raise InvalidInputError(f"{shown} is in no kind of store that Sufficio reads; {advice}")
        try:
            parts = urlsplit(url)
            # They differ where the host may be a user's name, and the port the start of a password.
            is_clear = urlsplit(shown).netloc == parts.netloc.rpartition("@")[2]
            is_valid = is_clear and parts.port != 0 and re.fullmatch(r"[\w:][\w.:-]*", parts.hostname or "")
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InvalidInputError(
                f"{shown} is not a valid URL; check its host or bucket, and percent-encode any password in it, "
                "and an @ in its path (%40)"
            )
        key = PurePosixPath((unquote(parts.path) if scheme.startswith("http") else parts.path).strip("/"))
        if not is_plain(key):
            raise InvalidInputError(f"{shown} has .. or a backslash in its path; write it without")
        return cls(STORES[scheme](parts), key)

    @property
    def name(self) -> str:
        return self.cached.name

    @property
    def cached(self) -> Path:
        """Where its copy is. The cache is laid out as the store is, so that a versions file's paths hold in both."""
        scheme, _, host = self.store.root.partition("://")
        return cache_folder().joinpath(f"{scheme}-{self.digest()}", re.sub(r"[^\w.-]", "_", host), *self.key.parts)

    def digest(self, key: object = "") -> str:
        """A name for the store, or for one key in it."""
        return hashlib.sha256(f"{self.store.root} {self.store.identity} {key}".encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return self.store.url(self.key)
