"""What the HTTP front ends share: a request's headers, and its body read within the bounds on uploads."""

from collections.abc import AsyncIterable, AsyncIterator, Collection
from contextlib import asynccontextmanager

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from sufficio.errors import InvalidInputError, TooLargeError
from sufficio.server.uploads import Upload, Uploads

_PART_CHUNK_BYTES = 2**16


def headers_of(request: web.Request) -> dict[str, str]:
    return {name.lower(): value for name, value in request.headers.items()}


class BodyReader:
    """Reads bodies of at most `most_bytes`. A larger one is refused with `advice`, unread if it states its size."""

    def __init__(self, uploads: Uploads, most_bytes: int, advice: str) -> None:
        self._uploads, self._most_bytes, self._advice = uploads, most_bytes, advice

    async def read(self, request: web.Request) -> bytes:
        async with self._receiving(request) as upload:
            return await self._gather(request.content.iter_any(), upload)

    async def read_form(self, request: web.Request, fields: Collection[str]) -> dict[str, bytes]:
        """The parts of a multipart form, by name. Each must be one of `fields`."""
        parts: dict[str, bytes] = {}
        async with self._receiving(request) as upload:
            async for part in await request.multipart():
                name = part.name if isinstance(part, BodyPartReader) else None
                if not isinstance(part, BodyPartReader) or name is None or name not in fields or name in parts:
                    raise InvalidInputError(
                        f"the form's field {str(name)[:100]!r} is unknown or repeated; name the fields "
                        f"{' and '.join(fields)}, and put options in the URL's query"
                    )
                parts[name] = await self._gather(_chunks_of(part), upload)
        return parts

    @asynccontextmanager
    async def _receiving(self, request: web.Request) -> AsyncIterator[Upload]:
        self._check_size(request.content_length or 0)
        async with self._uploads.receiving() as upload:
            try:
                yield upload
            except InvalidInputError:
                raise
            except (OSError, ValueError, web.RequestPayloadError, HttpProcessingError):
                raise InvalidInputError(
                    "the body did not arrive whole, or is not what its Content-Type and Content-Encoding say"
                ) from None

    async def _gather(self, chunks: AsyncIterable[bytes], upload: Upload) -> bytes:
        gathered = []
        try:
            async for chunk in chunks:
                self._check_size(upload.held + len(chunk))
                gathered.append(chunk)
                self._uploads.set_held(upload, upload.held + len(chunk))
                self._uploads.drop_excess()
            return b"".join(gathered)
        finally:
            # An error's traceback would keep them until the next collection of cycles.
            gathered.clear()

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise TooLargeError(f"the body is over the limit of {self._most_bytes / 2**20:g} MB; {self._advice}")


async def _chunks_of(part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await part.read_chunk(_PART_CHUNK_BYTES)
