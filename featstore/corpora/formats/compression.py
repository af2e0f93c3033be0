"""gzip, bzip2 and xz, told by their first bytes."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)

_XZ_MEMORY = 256 << 20
"""Four times what `xz -9` needs."""
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_PACKED = {b"PK\x03\x04": "a zip archive or a workbook", b"\x28\xb5\x2f\xfd": "zstd data"}


def decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    start = raw.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return io.BufferedReader(gzip.GzipFile(fileobj=raw))
    if start.startswith(b"\xfd7zXZ\0"):
        return io.BufferedReader(_Streams(raw, partial(lzma.LZMADecompressor, memlimit=_XZ_MEMORY)))
    return io.BufferedReader(_Streams(raw, bz2.BZ2Decompressor)) if _BZIP2.match(start) else raw


def packed_as(start: bytes) -> str | None:
    """What a file is that must be unpacked or exported first."""
    if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]:
        return "a tar archive"
    return next((kind for magic, kind in _PACKED.items() if start.startswith(magic)), None)


class _Streams(io.RawIOBase):
    """bz2.open and lzma.open take a damaged later stream for the end of the file, silently."""

    def __init__(self, raw: io.BufferedReader, new_stream: Callable[[], Any]) -> None:
        self._raw, self._new_stream, self._stream = raw, new_stream, new_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data.lstrip(b"\0")  # xz allows padding.
                while not data:
                    if not (block := self._raw.read(io.DEFAULT_BUFFER_SIZE)):
                        return 0
                    data = block.lstrip(b"\0")
                self._stream = self._new_stream()
            elif self._stream.needs_input and not (data := self._raw.read(io.DEFAULT_BUFFER_SIZE)):
                raise EOFError("it ends too early")
            try:
                plain = self._stream.decompress(data, len(buffer))
            except OSError as error:
                raise EOFError(error) from None
            if plain:
                buffer[: len(plain)] = plain
                return len(plain)
