"""A parsed corpus as one file, which a client sends to a service.

It has a JSON line for each sentence, and then one that describes them. It brings no id and no
table, so the service makes those itself, as it would from the corpus's own files.
"""

import json
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from featstore import progress
from featstore.corpus.lines import SENTENCE_CHARACTERS, OnBytes, check_words
from featstore.corpus.options import RESERVED_COLUMNS
from featstore.corpus.sentences import Multiword, Sentence
from featstore.corpus.source import Source
from featstore.corpus.splits import SPLIT_ORDER
from featstore.errors import InputError
from featstore.fingerprints import file_fingerprint
from featstore.shapes import fits, is_count, or_none

VERSION = 1
_MOST_HEADER_BYTES = 16 << 20
_MALFORMED = "This is not a corpus as this featstore sends it. Install the service's version."
_SPLIT = (None, *SPLIT_ORDER).__contains__
_HEADER = {
    **{"version": VERSION.__eq__, "settings": dict, "name": str, "keeps_order": bool},
    "files": [
        {"split": _SPLIT, "notices": [str], "needs_texts": bool}
        | dict.fromkeys(["name", "description", "unit"], str)
        | dict.fromkeys(["size", "sentences", "words"], is_count)
    ],
}
_FIELDS: dict[str, Any] = {
    **{"forms": [str], "labels": {str: [lambda label: isinstance(label, str | int | None)]}},
    **{"features": [[[str]]], "no_space_after": [is_count], "multiwords": {str: list}},
    **dict.fromkeys(["id", "document_id", "text"], or_none(str)),
    **dict.fromkeys(["starts_document", "has_own_labels"], bool),
    **{"line": is_count, "split": _SPLIT, "text_columns": [str]},
    **{"cells": or_none(dict), "messages": or_none([{"role": str, "content": str}])},
}


class Header(NamedTuple):
    settings: dict[str, Any]
    name: str
    keeps_order: bool
    files: list[dict[str, Any]]

    def total(self, of: str) -> int:
        """Its size in bytes, its sentences or its words."""
        return sum(file[of] for file in self.files)


def write_upload(
    source: Source, settings: dict[str, Any], out: IO[bytes], check: Callable[[int, int], None]
) -> None:
    """`check` gets the bytes and the words so far, and may raise."""
    files, words, blank = [], 0, Sentence()
    size = sum(file.size for _, file in source.files)
    with progress.track(f"Reading {source.name}", size, "bytes") as bar:
        for split, file in source.files:
            start, first, count = out.tell(), words, 0
            for sentence in file.sentences(bar.advance):
                own = {name: getattr(sentence, name) for name in _FIELDS}
                out.write(_line({k: v for k, v in own.items() if v != getattr(blank, k)}))
                words, count = words + len(sentence.forms), count + 1
                check(out.tell(), words)
            facts = ("name", "description", "unit", "notices", "needs_texts")
            counts = {"size": out.tell() - start, "sentences": count, "words": words - first}
            files.append(
                {"split": split, **{name: getattr(file, name) for name in facts}, **counts}
            )
    header = Header(settings, source.name, source.keeps_order, files)
    out.write(_line({"version": VERSION, **header._asdict()}))
    check(out.tell(), words)


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_plain).encode() + b"\n"


def _plain(value: Any) -> object:
    if isinstance(value, set | range):
        return sorted(value)
    if isinstance(value, bytes):  # It is no text, and must not become one.
        return {}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def read_header(path: Path) -> Header:
    if not (size := path.stat().st_size):
        raise InputError(_MALFORMED)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        start = whole.rfind(b"\n", max(size - _MOST_HEADER_BYTES, 0), size - 1) + 1
        if size - start > _MOST_HEADER_BYTES:
            raise InputError("A request can list about 90,000 files. Join them into fewer.")
        line = whole[start:-1]
    said = _parsed(line)
    if not (fits(said, _HEADER) and said["version"] == VERSION and said["files"]):
        raise InputError(_MALFORMED)
    header = Header(*(said[name] for name in Header._fields))
    is_split = {file["split"] is not None for file in header.files}
    if header.total("size") + len(line) + 1 != size or len(is_split) > 1:
        raise InputError(_MALFORMED)
    return header


def source_of(path: Path, header: Header) -> Source:
    files, start, content = [], 0, file_fingerprint(path)
    for each in header.files:
        facts = {name: each[name] for name in ("name", "description", "unit", "needs_texts")}
        counts = {name: each[name] for name in ("size", "words", "notices")}
        files.append((each["split"], ReceivedFile(path, content, start, **facts, **counts)))
        start += each["size"]
    return Source(header.name, files, header.keeps_order)


@dataclass
class ReceivedFile:
    """Stands in for the client's `CorpusFile`."""

    path: Path
    content: str
    start: int
    name: str
    description: str
    unit: str
    needs_texts: bool
    size: int
    words: int
    notices: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.name

    @property
    def identity(self) -> list[object]:
        return ["upload", self.content, self.start]

    def sentences(self, on_bytes: OnBytes) -> Iterator[Sentence]:
        words = 0
        with self.path.open("rb") as file:
            file.seek(self.start)
            while file.tell() < self.start + self.size:
                sentence = _sentence(line := file.readline(16 * SENTENCE_CHARACTERS))
                check_words(sentence.line, len(sentence.forms))
                if (words := words + len(sentence.forms)) > self.words:
                    raise InputError(_MALFORMED)
                on_bytes(len(line))
                yield sentence
        if not words:
            raise InputError(_MALFORMED)


def _sentence(line: bytes) -> Sentence:
    said = _parsed(line)
    if not (
        isinstance(said, dict) and all(fits(v, _FIELDS.get(k, bytes)) for k, v in said.items())
    ):
        raise InputError(_MALFORMED)
    sentence = Sentence(**said, characters=len(line))
    try:
        sentence.features = [tuple((k, v) for k, v in word) for word in sentence.features]
        sentence.no_space_after = set(sentence.no_space_after)
        sentence.multiwords = {int(n): Multiword(*m) for n, m in said.get("multiwords", {}).items()}
    except (TypeError, ValueError):
        raise InputError(_MALFORMED) from None
    places = range(len(sentence.forms))
    lengths = {*map(len, sentence.labels.values()), len(sentence.features or places)}
    names = {*sentence.labels, *(name for word in sentence.features for name, _ in word)}
    if (
        not (places and all(sentence.forms))
        or lengths != {len(places)}
        or not all(place in places for place in (*sentence.no_space_after, *sentence.multiwords))
        or names & RESERVED_COLUMNS
    ):
        raise InputError(_MALFORMED)
    return sentence


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(_MALFORMED) from None
