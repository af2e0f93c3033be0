"""One corpus file, with any files that hold its labels, and its sentences."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import compress, zip_longest
from pathlib import Path

from featstore.corpora.formats.detection import choose_parser
from featstore.corpora.formats.limits import Allowance
from featstore.corpora.formats.lines import Parser, Stream, blamed_on, read_lines, split_words
from featstore.corpora.formats.text import PLAIN
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Sentence, as_labels
from featstore.errors import InputError, NotFoundError, listed
from featstore.fingerprints import file_fingerprint

# The names of stored corpora depend on this list, so it must not grow.
_EXTENSIONS = re.compile(
    r"(\.(conllu|conllup|conll|tsv|txt|tokens|tok|jsonl|mrg|auto))?(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)


@dataclass
class CorpusFile:
    path: Path
    parser: Parser
    options: ReadOptions
    label_files: tuple[tuple[str, Path], ...] = ()
    """Each with its column's name. Line for line, they have a tag for each word."""

    def __str__(self) -> str:
        return str(self.path)

    def __post_init__(self) -> None:
        self.name, self.unit = self.path.name, self.parser.unit
        self.description, self.notices = self.parser.description, list(self.parser.notices)
        if names := [name for name, _ in self.label_files]:
            self.description = f"words with files of labels ({listed(names)})"

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(path for _, path in self.label_files)]

    @property
    def is_plain(self) -> bool:
        return self.parser is PLAIN and not self.label_files

    @property
    def identity(self) -> list[object]:
        columns = [name for name, _ in self.label_files]
        return [self.name, asdict(self.options), columns, list(map(file_fingerprint, self.paths))]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def sentences(self, on_bytes: Callable[[int], None]) -> Iterator[Sentence]:
        stream = Stream(self.path, self.options.encoding, on_bytes)
        self.notices = list(self.parser.notices)
        with blamed_on(self.path, self.unit):
            sentences = self.parser.read(stream)
            for name, path in self.label_files:
                sentences = self._labelled(sentences, name, path, on_bytes)
            yield from with_words(self, sentences, stream.allowance, self.notices)

    def _labelled(
        self, sentences: Iterator[Sentence], name: str, path: Path, on_bytes: Callable[[int], None]
    ) -> Iterator[Sentence]:
        lines = read_lines(path, on_bytes, encoding=self.options.encoding)
        pairs = zip_longest(sentences, (line for line in lines if line[1]))
        for count, (sentence, line) in enumerate(pairs):
            if sentence is None or line is None:
                short, long = (path, self.path) if line is None else (self.path, path)
                raise InputError(
                    f"{short} ends after {count:,} sentences, but {long} goes on. Each line "
                    "of words needs its line of labels: check that the files are a pair."
                )
            if len(tags := split_words(line[1])) != len(sentence.forms):
                raise InputError(
                    f"{path}, line {line[0]}: there are {len(tags)} labels, but "
                    f"{len(sentence.forms)} words in line {sentence.line} of {self.path}. Give "
                    "each word one, with spaces between."
                )
            sentence.labels[name], sentence.starts_document = as_labels(tags), False
            yield sentence


def with_words(
    source: object, sentences: Iterable[Sentence], allowance: Allowance, notices: list[str]
) -> Iterator[Sentence]:
    """Empty words and texts are left out, and `notices` says so."""
    empty, first, found, opens = 0, None, False, None
    for sentence in sentences:
        if "" in (forms := sentence.forms) or not forms:
            empty, first = empty + max(forms.count(""), 1), first or sentence.line
            allowance.spend(0, 200)  # It costs about as much time as so many characters.
            sentence.forms = list(filter(None, forms))
            sentence.labels = {k: list(compress(v, forms)) for k, v in sentence.labels.items()}
        opens = sentence if sentence.starts_document else opens
        if sentence.forms:
            if opens:
                sentence.starts_document, sentence.document_id = True, opens.document_id
            sentence.characters, found, opens = allowance.earn(len(sentence.forms)), True, None
            yield sentence
    if not found:
        raise InputError(f"{source} holds no sentences. Check that it is the right one.")
    if empty:
        notices.append(f"Empty words or texts are left out: {empty:,}, from line {first} on.")


def without_extensions(name: str) -> str:
    return _EXTENSIONS.sub("", name, count=1) or name


def require_file(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file, as it is read several times.")
    return path


def inspect_file(path: Path, options: ReadOptions) -> CorpusFile:
    with blamed_on(path):
        return CorpusFile(path, choose_parser(require_file(path), options), options)
