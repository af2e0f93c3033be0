"""Text files, plain or compressed, as a stream of numbered lines.

The limits bound how much of a file is held at once. Each is far above what real corpora need.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from featstore.corpus.sentences import BLANKS, BadLineError, Sentence
from featstore.errors import InputError

Line = tuple[int, str]
OnBytes = Callable[[int], None]

LINE_CHARACTERS = 4_000_000
SENTENCE_CHARACTERS = 16_000_000
SENTENCE_WORDS = 50_000
VALUE_CHARACTERS = 10_000
TREE_DEPTH = 1_000
COLUMNS = 200
SAMPLE_LINES = 20_000
IDLE_LINES = 2_000_000
"""That yield no word. A spreadsheet may export a million empty rows."""

_LINES_PER_WORD = 10
_BLOCK_BYTES = 1 << 16
_XZ_MEMORY = 256 << 20
"""Four times what `xz -9` needs."""
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_JOINED_MARK = re.compile("(?<![^\r\n])\ufeff(?![ \t])")
"""Of a file that was joined on, unless it is a word by itself."""


def malformed(path: object, number: int, problem: str, unit: str = "line") -> InputError:
    return InputError(f"{path}, {unit} {number}: {problem}")


@contextmanager
def blamed_on(path: object, unit: str = "line") -> Iterator[None]:
    try:
        yield
    except BadLineError as error:
        raise malformed(path, error.number, str(error), unit) from None


class ReadBudget:
    """Bounds what is read for the words that it yields, whatever the format makes of the rest."""

    def __init__(self) -> None:
        self.lines = self.characters = self._words = 0
        self._last_lines = self._last_characters = 0

    def earn(self, words: int) -> int:
        """At a sentence's end. Returns the characters that were read since the last one."""
        read = self.characters - self._last_characters
        self._words += words
        self._last_lines, self._last_characters = self.lines, self.characters
        return read

    def spend(self, lines: int, characters: int) -> None:
        self.lines += lines
        self.characters += characters
        idle = max(self.lines - self._last_lines, self.lines - _LINES_PER_WORD * self._words)
        if idle > IDLE_LINES:
            limit = f"{IDLE_LINES:,} blank lines, or others without words"
        elif self.characters - self._last_characters > SENTENCE_CHARACTERS:
            limit = f"{SENTENCE_CHARACTERS:,} characters without the end of a sentence"
        elif self.characters > 2 * SENTENCE_CHARACTERS + VALUE_CHARACTERS * self._words:
            limit = f"{VALUE_CHARACTERS:,} characters for each of its words"
        else:
            return
        advice = "Check for missing sentence breaks, and delete what holds no words."
        raise BadLineError(max(self.lines, 1), f"the file is over the limit of {limit}. {advice}")


def check_words(line: int, words: int) -> None:
    if words > SENTENCE_WORDS:
        problem = f"this sentence is over the limit of {SENTENCE_WORDS:,} words."
        raise BadLineError(line, f"{problem} Check for missing sentence breaks.")


def check_columns(line: int, count: int) -> None:
    if count > COLUMNS:
        problem = f"there are more columns than the limit of {COLUMNS}. Keep those that you need."
        raise BadLineError(line, problem)


@dataclass
class Stream:
    """One pass over a file. Whoever finds words in it tells the budget."""

    path: Path
    encoding: str | None = None
    on_bytes: OnBytes = lambda _: None
    budget: ReadBudget = field(default_factory=ReadBudget)

    def blocks(self) -> Iterator[str]:
        name, number, reported = self.encoding or "utf-8", 1, 0
        with self.path.open("rb") as raw:
            data = iter(partial(_decompressed(raw).read, _BLOCK_BYTES), b"")
            usual = webencodings.Encoding(name, codecs.lookup(name))
            try:
                for block in webencodings.iter_decode(data, usual, "strict")[0]:
                    number += block.partition("\0")[0].count("\n")
                    if "\0" in block:
                        raise UnicodeError
                    self.on_bytes(raw.tell() - reported)
                    reported = raw.tell()
                    yield block
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    number += error.object[: error.start].count(b"\n")
                problem = f"this is not {self.encoding or 'UTF-8'} text. Save it as UTF-8, or name "
                problem += "a corpus's encoding, as in --encoding cp1252 or --encoding utf-16-le."
                raise malformed(self.path, number, problem) from None
            except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
                problem = f"the compressed data is cut short or damaged ({error})."
                raise malformed(self.path, number, f"{problem} Get the file again.") from None

    def lines(self, blanks: str = BLANKS, lone_cr_is_space: bool = False) -> Iterator[Line]:
        """They end at CR, LF or both, and lose any of `blanks` at their end."""
        exact = chain.from_iterable(self._runs(lone_cr_is_space))
        return enumerate(map(str.rstrip, exact, repeat(blanks)), 1)

    def _runs(self, lone_cr_is_space: bool) -> Iterator[list[str]]:
        """The whole lines of each block."""
        rest, has_lf = "", False
        for block in chain(self.blocks(), [""]):
            text = rest + block
            has_lf = has_lf or "\n" in block
            stop = text.rfind("\n") + 1
            if not (has_lf and lone_cr_is_space):
                stop = max(stop, text.rfind("\r", 0, -2) + 1)
            text, rest = (text[:stop], text[stop:]) if block else (text, "")
            # Python's csv module on Windows often ends lines with CR CR LF.
            text = text.replace("\r\r\n", "\r\n")
            if has_lf and lone_cr_is_space:
                text = text.replace("\r", " ")
            text = _JOINED_MARK.sub("", text) if "\ufeff" in text else text
            lines = io.StringIO(text, newline="").readlines()
            if max(len(rest), len("".join(lines[:1])) - 1) > LINE_CHARACTERS:
                problem = f"this line is over the limit of {LINE_CHARACTERS:,} characters."
                raise BadLineError(self.budget.lines + 1, f"{problem} Break it up.")
            self.budget.spend(len(lines), len(text))
            yield lines


class Parser(NamedTuple):
    """What each format gives for a file."""

    description: str
    read: Callable[[Stream], Iterator[Sentence]]
    """Raises BadLineError. An empty word or sentence is yielded as it is."""
    notices: Sequence[str] = ()
    unit: str = "line"
    """What the number of a BadLineError counts."""
    needs_texts: bool = False
    """Its lines are pairs or chats, which have no rows of words."""


def read_lines(
    path: Path,
    on_bytes: OnBytes = lambda _: None,
    *,
    encoding: str | None = None,
    lone_cr_is_space: bool = False,
) -> Iterator[Line]:
    """Of a file in which every line counts, but for blank ones.

    With `lone_cr_is_space`, a file that has LF ends its lines only there, as aligners count them.
    """
    stream = Stream(path, encoding, on_bytes)
    with blamed_on(path):
        for number, line in stream.lines(BLANKS, lone_cr_is_space):
            if line:
                stream.budget.earn(1 + line.count(" "))
            yield number, line


def split_words(text: str) -> list[str]:
    spaced = text.replace("\t", " ").replace("\n", " ").replace("\r", " ")
    return list(filter(None, spaced.split(" ")))


def paragraphs(lines: Iterable[Line]) -> Iterator[tuple[int, list[str]]]:
    """Runs of lines between blank ones, each with the number of its first."""
    run: list[str] = []
    number = 0
    for number, line in lines:
        if line:
            run.append(line)
            if not number & 4095:
                # Half, since comments, ranges and empty nodes are lines but not words.
                check_words(number, len(run) // 2)
        elif run:
            yield number - len(run), run
            run = []
    if run:
        yield number + 1 - len(run), run


def _decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    start = raw.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return io.BufferedReader(gzip.GzipFile(fileobj=raw))
    if start.startswith(b"\xfd7zXZ\0"):
        return io.BufferedReader(_Streams(raw, partial(lzma.LZMADecompressor, memlimit=_XZ_MEMORY)))
    return io.BufferedReader(_Streams(raw, bz2.BZ2Decompressor)) if _BZIP2.match(start) else raw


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
