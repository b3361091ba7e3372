"""Keeps TensorRT's engines and timings on disk, outside the bundle."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from sufficio.files import cache_root, write_atomically


def cache_folder() -> Path:
    return cache_root() / "engines"


@dataclass(frozen=True)
class GpuPlatform:
    """A GPU and a TensorRT version. An engine or a timing holds only for the pair that made it."""

    gpu: str
    tensorrt: str


@dataclass(frozen=True)
class EngineKey:
    """What a cached engine depends on. `graph` hashes all that TensorRT gets: weights, operators and input shapes."""

    graph: str
    precision: str
    profiles: tuple[range, ...]
    platform: GpuPlatform


class CacheEntry:
    """A file that holds its key on one line, its content's hash on the next, and then the content."""

    def __init__(self, key: EngineKey | GpuPlatform) -> None:
        self._key = json.dumps(asdict(key), sort_keys=True, default=lambda span: [span[0], span[-1]]).encode()
        suffix = "engine" if isinstance(key, EngineKey) else "timings"
        self.file = cache_folder() / f"{hashlib.sha256(self._key).hexdigest()[:24]}.{suffix}"

    def read(self) -> bytes | None:
        """The content, or None if the file is missing, damaged or for another key. TensorRT must never get those."""
        try:
            key, digest, content = self.file.read_bytes().split(b"\n", 2)
        except (OSError, ValueError):
            return None
        return content if (key, digest) == (self._key, _digest(content)) else None

    def write(self, content: bytes) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.file, b"\n".join([self._key, _digest(content), content]))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
