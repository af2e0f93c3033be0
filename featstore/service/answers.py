"""Answers that carry an ETag and a checksum."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from featstore.remote import routes
from featstore.storage.places import StorePath
from featstore.storage.records import crc32c

BYTES = "application/octet-stream"

_FRAGMENT_BYTES = 1 << 20
"""Sent one at a time, so that no copy of a whole body waits in a buffer for a slow client."""


def unchanged(request: Request, tag: str) -> Response | None:
    if any(
        routes.is_etag(each, tag) for each in request.headers.get("if-none-match", "").split(",")
    ):
        return Response(status_code=304, headers={"ETag": f'"{tag}"'})
    return None


def checked(data: Any, tag: str, media_type: str = BYTES) -> Response:
    """`data` is bytes, or an array of them."""
    view = memoryview(data)

    async def fragments() -> AsyncIterator[memoryview]:
        for start in range(0, len(view), _FRAGMENT_BYTES):
            yield view[start : start + _FRAGMENT_BYTES]

    return StreamingResponse(fragments(), 200, _headers(len(view), crc32c(data), tag), media_type)


def checked_file(path: StorePath, checksum: int, tag: str) -> Response:
    if not isinstance(path, Path):
        data = path.read_bytes()
        return Response(data, 200, _headers(len(data), checksum, tag), BYTES)
    return FileResponse(path, 200, _headers(path.stat().st_size, checksum, tag), BYTES)


def _headers(size: int, checksum: int, tag: str) -> dict[str, str]:
    return {"Content-Length": str(size), "ETag": f'"{tag}"', routes.CHECKSUM: f"{checksum:08x}"}
