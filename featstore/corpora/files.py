"""One corpus file, with any files that hold its labels, and its sentences."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from featstore.corpora.formats.detection import choose_parser
from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.lines import blamed_on, malformed, read_lines
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.plain import Plain
from featstore.corpora.formats.sample import Sample
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Sentence, as_labels
from featstore.errors import InputError, NotFoundError, listed
from featstore.fingerprints import file_fingerprint

OnBytes = Callable[[int], None]

# The names of stored corpora depend on this list, so it must not grow.
_EXTENSIONS = re.compile(
    r"(\.(conllu|conllup|conll|tsv|txt|tokens|tok|jsonl|mrg|auto))?(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    parser: Parser
    encoding: str | None = None
    label_files: tuple[tuple[str, Path], ...] = ()
    """Each with its column's name. Line for line, they have a tag for each word."""
    doubts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(path for _, path in self.label_files)]

    @property
    def is_plain(self) -> bool:
        return isinstance(self.parser, Plain) and not self.label_files

    @property
    def identity(self) -> list[object]:
        reading = [type(self.parser).__name__, asdict(self.parser), self.encoding, self.doubts]
        columns = [name for name, _ in self.label_files]
        return [self.name, reading, columns, list(map(file_fingerprint, self.paths))]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def describe(self) -> str:
        if self.label_files:
            return f"words with files of labels ({listed(name for name, _ in self.label_files)})"
        return self.parser.describe()

    def sentences(self, on_bytes: OnBytes) -> Iterator[Sentence]:
        keep_tabs, found = self.parser.keeps_tabs, False
        lines = read_lines(self.path, on_bytes, encoding=self.encoding, keep_tabs=keep_tabs)
        with closing(lines), blamed_on(self.path):
            sentences = self.parser.read(lines)
            for name, path in self.label_files:
                sentences = self._labelled(sentences, name, path, on_bytes)
            for sentence in sentences:
                found = True
                yield sentence
        if not found:
            raise InputError(f"{self.path} holds no sentences. Check that it is the right file.")

    def _labelled(
        self, sentences: Iterator[Sentence], name: str, path: Path, on_bytes: OnBytes
    ) -> Iterator[Sentence]:
        with closing(read_lines(path, on_bytes, encoding=self.encoding)) as lines:
            pairs = zip_longest(sentences, (line for line in lines if line[1]))
            for count, (sentence, line) in enumerate(pairs):
                if sentence is None or line is None:
                    short, long = (path, self.path) if line is None else (self.path, path)
                    raise InputError(
                        f"{short} ends after {count:,} sentences, but {long} goes on. Each line "
                        "of words needs its line of labels: check that the files are a pair."
                    )
                if len(tags := split_words(line[1])) != len(sentence.forms):
                    raise malformed(
                        path,
                        line[0],
                        f"there are {len(tags)} labels, but {len(sentence.forms)} words in line "
                        f"{sentence.line} of {self.path}. Give each word one, with spaces between.",
                    )
                sentence.labels[name], sentence.starts_document = as_labels(tags), False
                yield sentence


def without_extensions(name: str) -> str:
    return _EXTENSIONS.sub("", name, count=1) or name


def require_file(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file, as it is read several times.")
    return path


def sample_of(path: Path, encoding: str | None) -> Sample:
    with closing(read_lines(require_file(path), encoding=encoding)) as lines:
        return Sample.of(path.name, lines)


def inspect_file(path: Path, options: ReadOptions) -> CorpusFile:
    sample = sample_of(path, options.encoding)
    with blamed_on(path):
        parser = choose_parser(sample, options)
    doubts = (f"{path.name} is read as {parser.describe()}, but {d}" for d in sample.doubts)
    misread = _encoding_doubts(sample, options.encoding)
    return CorpusFile(path, parser, options.encoding, doubts=(*misread, *doubts))


def _encoding_doubts(sample: Sample, encoding: str | None) -> list[str]:
    """One flag covers all files, and some of them may be UTF-8 after all."""
    text = "\n".join(line for _, line in sample.rows)
    with suppress(UnicodeError):
        if encoding and not encoding.startswith("utf") and text.encode(encoding).decode() != text:
            advice = "If it is, save all the files as UTF-8, and leave out --encoding."
            return [f"{sample.name} is read as {encoding}, but looks like UTF-8. {advice}"]
    return []
