"""Text files, plain or compressed, as a stream of numbered lines."""

import codecs
import io
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from featstore.corpora.formats import compression
from featstore.corpora.formats.limits import BLANK_LINES, LINE_CHARACTERS, BadLineError, check_size
from featstore.errors import InputError

Line = tuple[int, str]

_LINES_PER_REPORT = 4096
_MARKS = {
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
    codecs.BOM_UTF8: "utf-8-sig",
}
_AS_NUL = "featstore.nul"
# Text is decoded ahead of the line being read. As a NUL, a bad byte is found on its own line.
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))


def malformed(path: Path, number: int, problem: str) -> InputError:
    return InputError(f"{path}, {BadLineError(number, problem)}")


@contextmanager
def blamed_on(path: object) -> Iterator[None]:
    try:
        yield
    except BadLineError as error:
        raise InputError(f"{path}, {error}") from None


def read_lines(
    path: Path,
    on_bytes: Callable[[int], None] = lambda _: None,
    *,
    encoding: str | None = None,
    keep_tabs: bool = False,
    lone_cr_is_space: bool = False,
    has_encoding_flag: bool = True,
) -> Generator[Line]:
    """Lines end only at CR and LF, and lose their trailing spaces and tabs.

    With `keep_tabs`, only a blank line loses its tabs. With `lone_cr_is_space`, a file that has
    LF ends its lines only there, as line-aligned tools count them.
    """
    number = reported = last_with_text = 0
    with path.open("rb") as raw, blamed_on(path):
        try:
            with _decoded(raw, encoding or "utf-8", lone_cr_is_space) as text:
                for number, line in enumerate(iter(partial(text.readline, LINE_CHARACTERS), ""), 1):
                    if "\0" in line or not (line.isascii() or _is_valid(line)):
                        raise UnicodeError
                    if len(line) == LINE_CHARACTERS and not line.endswith("\n"):
                        problem = f"this line is over the limit of {LINE_CHARACTERS:,} characters."
                        raise BadLineError(number, f"{problem} Put each sentence on a new line.")
                    # The mark of a file that was joined on, unless it is a word by itself.
                    if line[0] == "\ufeff" and line[1:2] not in " \t":
                        line = line[1:]
                    if lone_cr_is_space:
                        line = line.replace("\r", " ")
                    if line.isspace() and not line.strip(" \t\r\n\f\v"):
                        if number - last_with_text > BLANK_LINES:
                            problem = f"over the limit of {BLANK_LINES:,} blank lines in a row."
                            raise BadLineError(number, f"this is {problem} Delete them.")
                        yield number, ""
                    else:
                        last_with_text = number
                        yield number, line.rstrip(" \r\n" if keep_tabs else " \t\r\n")
                    if number % _LINES_PER_REPORT == 0:
                        on_bytes(raw.tell() - reported)
                        reported = raw.tell()
                on_bytes(raw.tell() - reported)
        except UnicodeError:
            flag = ", or name its encoding, as in --encoding cp1252 or --encoding utf-16-le"
            problem = f"this is not {encoding or 'UTF-8'} text. Save the file as UTF-8"
            raise BadLineError(max(number, 1), f"{problem}{flag * has_encoding_flag}.") from None
        except compression.DAMAGE as error:
            problem = f"the compressed data is cut short or damaged ({error}). Get the file again."
            raise BadLineError(number + 1, problem) from None


def paragraphs(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Runs of lines between blank ones."""
    run: list[Line] = []
    characters = 0
    for line in lines:
        if line[1]:
            run.append(line)
            # Half, since comments, ranges and empty nodes are lines but not words.
            check_size(line[0], len(run) // 2, characters := characters + len(line[1]))
        elif run:
            yield run
            run, characters = [], 0
    if run:
        yield run


def _decoded(raw: io.BufferedReader, encoding: str, prefer_lf: bool) -> io.TextIOWrapper:
    stream = compression.decompressed(raw)
    start = stream.peek(1)
    if kind := compression.packed_as(start):
        raise InputError(f"{raw.name} is {kind}. Unpack it, or save it as text, first.")
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
    # Python's csv module on Windows often ends lines with CR CR LF.
    only_lf = b"\r\r\n" in start or (prefer_lf and (b"\n" in start or b"\r" not in start))
    newline = "\n" if only_lf else None
    return io.TextIOWrapper(stream, encoding, _AS_NUL, newline)


def _is_valid(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
