"""One corpus file: its format, told from its content, and its sentences."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, cast

from featstore.corpora import conllu
from featstore.corpora.columns import is_comment, read_columns
from featstore.corpora.lines import Line, malformed, read_lines
from featstore.corpora.plain import read_plain
from featstore.corpora.sentence import Sentence
from featstore.errors import InputError, NotFoundError
from featstore.fingerprints import file_fingerprint

TWO_COLUMNS = ("form", "label")

_LINES_TO_INSPECT = 50
_EXTENSIONS = re.compile(r"(\.(conllu|conll|tsv|txt|tokens|tok))?(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    format: Literal["conllu", "columns", "text"]
    columns: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def identity(self) -> list[object]:
        return [self.name, self.format, self.columns, file_fingerprint(self.path)]

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def describe(self) -> str:
        if self.columns:
            return f"tab-separated columns {','.join(self.columns)}"
        return "CoNLL-U" if self.format == "conllu" else "plain text without labels"

    def sentences(self, on_bytes: Callable[[int], None]) -> Iterator[Sentence]:
        lines = read_lines(self.path, on_bytes, keep_tabs=bool(self.columns))
        if self.columns:
            words = conllu.without_non_words(lines) if self.format == "conllu" else lines
            sentences = read_columns(self.path, words, self.columns)
        elif self.format == "conllu":
            sentences = conllu.read_conllu(self.path, lines)
        else:
            sentences = read_plain(lines)
        first = next(sentences, None)
        if first is None:
            raise InputError(f"{self.path} holds no sentences. Check that it is the right file.")
        yield first
        yield from sentences


def without_extensions(name: str) -> str:
    return _EXTENSIONS.sub("", name, count=1) or name


def require_file(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file, as it is read several times.")
    return path


def inspect_file(path: Path, columns: tuple[str, ...] | None = None) -> CorpusFile:
    require_file(path)
    with closing(cast(Generator[Line], read_lines(path))) as lines:
        content = (line for line in lines if line[1] and not is_comment(line[1]))
        sample = list(islice(content, _LINES_TO_INSPECT))
    looks_conllu = bool(sample) and _starts_conllu(sample[0][1])
    if columns:
        return CorpusFile(path, "conllu" if looks_conllu else "columns", columns)
    if looks_conllu or ".conllu" in path.name.lower():
        return CorpusFile(path, "conllu")
    tabbed = [line for line in sample if "\t" in line[1].lstrip()]
    if 2 * len(tabbed) <= len(sample) and not re.search(r"\.(tsv|conll)\b", path.name.lower()):
        return CorpusFile(path, "text")
    if not sample:
        return CorpusFile(path, "columns", TWO_COLUMNS)
    number, line = (tabbed or sample)[0]
    fields = line.split("\t")
    if len(fields) != len(TWO_COLUMNS):
        raise malformed(
            path,
            number,
            f"cannot tell which of the {len(fields)} tab-separated columns is which in "
            f"{line[:80]!r}. Name them, as in --columns form,_,pos (_ skips a column).",
        )
    firsts, seconds = ({row.split("\t")[n] for _, row in tabbed} for n in (0, -1))
    if len(seconds) > 1.5 * len(firsts):
        raise InputError(
            f"{path} has more different values in its second column than in its first, so the "
            "words may come second. Give --columns label,form, or else --columns form,label."
        )
    return CorpusFile(path, "columns", TWO_COLUMNS)


def _starts_conllu(line: str) -> bool:
    return line.count("\t") == conllu.FIELDS - 1 and bool(re.match(r"(1|1-\d+|0\.1) *\t", line))
