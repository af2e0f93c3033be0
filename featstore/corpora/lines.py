"""Text files, plain or gzip, as a stream of numbered lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from featstore.errors import InputError

Line = tuple[int, str]

_LINES_PER_REPORT = 4096
_BYTES_TO_INSPECT = 4096


def malformed(path: Path, number: int, problem: str) -> InputError:
    return InputError(f"{path}, line {number}: {problem}")


def read_lines(
    path: Path,
    on_bytes: Callable[[int], None] = lambda _: None,
    *,
    keep_tabs: bool = False,
    lone_cr_is_space: bool = False,
) -> Iterator[Line]:
    """Lines end only at CR and LF, and lose their trailing spaces and tabs.

    With `keep_tabs`, only a blank line loses its tabs. With `lone_cr_is_space`, a file that has
    LF ends its lines only there, as line-aligned tools count them.
    """
    number = reported = 0
    with path.open("rb") as raw, _decoded(raw, lone_cr_is_space) as text:
        try:
            for number, line in enumerate(text, 1):
                if "\0" in line or not (line.isascii() or _is_valid(line)):
                    raise UnicodeError
                if lone_cr_is_space:
                    line = line.replace("\r", " ")
                stripped = line.rstrip(" \t\n")
                yield number, line.rstrip(" \n") if keep_tabs and stripped else stripped
                if number % _LINES_PER_REPORT == 0:
                    on_bytes(raw.tell() - reported)
                    reported = raw.tell()
        except UnicodeError:
            problem = "this is not UTF-8 text. Save the file as UTF-8, plain or with gzip."
            raise malformed(path, max(number, 1), problem) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            problem = f"the gzip data is cut short or damaged ({error}). Get the file again."
            raise malformed(path, number + 1, problem) from None
        on_bytes(raw.tell() - reported)


def paragraphs(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Runs of lines between blank ones."""
    run: list[Line] = []
    for line in lines:
        if line[1]:
            run.append(line)
        elif run:
            yield run
            run = []
    if run:
        yield run


def _decoded(raw: io.BufferedReader, prefer_lf: bool) -> io.TextIOWrapper:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    try:
        start = stream.peek(_BYTES_TO_INSPECT)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{raw.name}: the gzip data is damaged. Get the file again.") from None
    encoding = (
        "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    )
    newline = "\n" if prefer_lf and (b"\n" in start or b"\r" not in start) else None
    # Bad bytes are let through as surrogates, so that the error can name their line.
    return io.TextIOWrapper(stream, encoding, "surrogateescape", newline)


def _is_valid(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
