"""S3 and Google Cloud Storage. Credentials come from the environment, as for those clouds' own tools."""

import os
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import SplitResult

from sufficio.bundle.reading import MANIFEST_FILE
from sufficio.errors import InvalidInputError, needing
from sufficio.stores.store import STAT_SECONDS, AccessDeniedError, RemoteFile, Store
from sufficio.urls import without_secrets

_LIST_SECONDS = 60
# Every look must ask the store.
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}


class _Bucket(Store):
    def __init__(self, filesystem: Any, url: SplitResult, endpoint: object) -> None:
        self._bucket, self._was_asked = url.netloc, False
        super().__init__(filesystem, f"{url.scheme}://{url.netloc}", repr(endpoint))

    def stat(self, key: PurePosixPath) -> RemoteFile | None:
        self._was_asked = True
        with self._explained(key), suppress(FileNotFoundError):
            info = self._filesystem.info(self._address(key), timeout=STAT_SECONDS)
            return self._file(info) if info["type"] == "file" else None
        return None

    def files_under(self, key: PurePosixPath) -> list[RemoteFile]:
        if not self._was_asked:
            # A listing is given long, so a short question first tells whether the store is down.
            with suppress(AccessDeniedError):
                self.stat(key / MANIFEST_FILE)
        with self._explained(key), suppress(FileNotFoundError):
            found = self._filesystem.find(self._address(key), detail=True, timeout=_LIST_SECONDS)
            files = (self._file(info) for name, info in found.items() if info["type"] == "file" and name[-1] != "/")
            return [file for file in files if key in file.key.parents]
        return []

    def _address(self, key: PurePosixPath) -> str:
        return "/".join((self._bucket, *key.parts))

    def _file(self, info: dict[str, Any]) -> RemoteFile:
        version = next((info[name] for name in ("ETag", "md5Hash", "crc32c", "generation") if info.get(name)), "")
        # What is stored compressed arrives expanded.
        size = None if info.get("contentEncoding") else info["size"]
        return RemoteFile(PurePosixPath(info["name"].partition("/")[2]), size, str(version))


class S3Bucket(_Bucket):
    access_advice = "give AWS credentials that may list and read it, or set FSSPEC_S3_ANON=true for a public bucket"

    def __init__(self, url: SplitResult) -> None:
        _check(url)
        with needing("cpu,s3"):
            from fsspec.config import conf
            from s3fs import S3FileSystem
        configured = conf.get("s3", {})
        # By default s3fs tries five times, and botocore five times for each of those.
        config = {"retries": {"total_max_attempts": 1}, **configured.get("config_kwargs", {})}
        filesystem = S3FileSystem(config_kwargs=config, **_UNCACHED)
        filesystem.retries = 3
        endpoint = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE")]
        super().__init__(filesystem, url, [*endpoint, filesystem.endpoint_url, filesystem.client_kwargs])

    def _is_denial(self, error: Exception) -> bool:
        return super()._is_denial(error) or type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError")


class GcsBucket(_Bucket):
    access_advice = "give Google credentials that may list and read it, as in GOOGLE_APPLICATION_CREDENTIALS"

    def __init__(self, url: SplitResult) -> None:
        _check(url)
        with needing("cpu,gcs"):
            # Not the package's default class, which also calls a control API that a reader may have no right to.
            from gcsfs.core import GCSFileSystem
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        super().__init__(None, url, emulator)
        with self._explained(PurePosixPath()):
            # As with Google's own client, an emulator is sent no credentials, and none are looked for.
            self._filesystem = GCSFileSystem(**({"token": "anon"} if emulator else {}), **_UNCACHED)

    def _is_denial(self, error: Exception) -> bool:
        return getattr(error, "code", None) in (401, 403) or str(error).startswith("Forbidden")


def _check(url: SplitResult) -> None:
    if "@" in url.netloc or ":" in url.netloc or url.query or url.fragment:
        raise InvalidInputError(
            f"write {without_secrets(url.geturl())} as {url.scheme}://BUCKET/PATH, with no user, port or query; "
            "credentials and the endpoint come from the environment, and a signed URL starts with https://"
        )
