"""One corpus file: its format, detected by extension or else by content, and its sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress, zip_longest
from pathlib import Path

from featstore.corpus import conllu, text
from featstore.corpus.delimited import Delimited, is_delimited
from featstore.corpus.lines import (
    OnBytes,
    Parser,
    ReadBudget,
    Stream,
    blamed_on,
    read_lines,
    split_words,
)
from featstore.corpus.options import RESERVED_COLUMNS, SKIP, Columns, ReadOptions
from featstore.corpus.sample import Sample, count_words, extension_of, share
from featstore.corpus.sentences import BadLineError, Sentence, as_labels
from featstore.corpus.tables import arrow_kind, table_file
from featstore.corpus.trees import brackets, ccgbank, has_brackets, has_derivations
from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.fingerprints import file_fingerprint

# The names of stored corpora depend on this list, so it must not grow.
_EXTENSIONS = re.compile(
    r"(\.(conllu|conllup|conll|tsv|txt|tokens|tok|jsonl|mrg|auto))?(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)

_BY_EXTENSION = {"conllu": "conllu", "conllup": "conllu", "csv": "csv", "tsv": "csv"}
_BY_EXTENSION |= {"mrg": "ptb", "prd": "ptb", "auto": "ccgbank"}
_PACKED = ("zip", "tar", "tgz", "zst", "7z", "xlsx", "xls", "ods", "docx")
_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:')
_JOINED_TAG = re.compile(r".[:#\\^+=][A-Z.,]+$")
_CLASS = r"(-?[0-9]{1,2}|[A-Z]{2,20}(?::\w+)?)"
_CLASS_MARKS = [
    re.compile(x)
    for x in (f"^{_CLASS}[ ,;]", f" {_CLASS}$", r"[,;@|] ?(\w{1,20})$", r"^\S+ +(\S+)$")
]
"""A label before a text, after it, after a separator, or after one word."""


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
        self.needs_texts = self.parser.needs_texts
        self.description, self.notices = self.parser.description, list(self.parser.notices)
        if names := [name for name, _ in self.label_files]:
            self.description = f"words with files of labels ({listed(names)})"

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(path for _, path in self.label_files)]

    @property
    def is_plain(self) -> bool:
        return self.parser is text.PLAIN and not self.label_files

    @property
    def identity(self) -> list[object]:
        """Everything that decides what `sentences` yields."""
        columns = [name for name, _ in self.label_files]
        # A template or --chat may choose the text's column, which the description names.
        options = asdict(replace(self.options, texts=None)), self.description
        return [self.name, options, columns, list(map(file_fingerprint, self.paths))]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def sentences(self, on_bytes: OnBytes = lambda _: None) -> Iterator[Sentence]:
        """Once it has ended, `notices` says what was left out."""
        stream = Stream(self.path, self.options.encoding, on_bytes)
        self.notices = list(self.parser.notices)
        with blamed_on(self.path, self.unit):
            sentences = self.parser.read(stream)
            for name, path in self.label_files:
                sentences = self._labelled(sentences, name, path, on_bytes)
            yield from with_words(self, sentences, stream.budget, self.notices)

    def _labelled(
        self, sentences: Iterator[Sentence], name: str, path: Path, on_bytes: OnBytes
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
    source: object, sentences: Iterable[Sentence], budget: ReadBudget, notices: list[str]
) -> Iterator[Sentence]:
    """Empty words and texts are left out, and `notices` says so."""
    empty, first, found, opens = 0, None, False, None
    for sentence in sentences:
        if "" in (forms := sentence.forms) or not forms:
            empty, first = empty + max(forms.count(""), 1), first or sentence.line
            budget.spend(0, 200)  # It costs about as much time as so many characters.
            sentence.forms = list(filter(None, forms))
            sentence.labels = {k: list(compress(v, forms)) for k, v in sentence.labels.items()}
        opens = sentence if sentence.starts_document else opens
        if sentence.forms:
            if opens:
                sentence.starts_document, sentence.document_id = True, opens.document_id
            sentence.characters, found, opens = budget.earn(len(sentence.forms)), True, None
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
        return CorpusFile(path, _choose_parser(require_file(path), options), options)


def _choose_parser(path: Path, options: ReadOptions) -> Parser:
    format, columns, extension = options.corpus_format, options.columns, extension_of(path)
    if extension in _PACKED:
        raise InputError(f"{path} is an archive or a workbook. Unpack it, or save it as CSV.")
    if format == "parquet" or extension in ("parquet", "arrow") or arrow_kind(path):
        return table_file(path, options, is_json=False)
    start = next(Stream(path, options.encoding).blocks(), "")
    is_json = extension in ("json", "jsonl", "ndjson") or _OBJECT.match(start)
    if format == "jsonl" or (format in (None, "sentences") and is_json):
        return table_file(path, options, is_json=True)
    sample = Sample(path, options.encoding)
    format = format or _format_of(sample, options)
    if format in ("columns", "punctuated", "csv", "sentences"):
        return Delimited(sample, options).parser
    if options.text_column or options.split_column:
        raise SettingError(f"{path} is no table, but {format}, so it has no columns to choose.")
    if format in ("conllu", "conllx"):
        if columns:
            return Delimited(sample, replace(options, header=False), is_treebank=True).parser
        return conllu.treebank(sample, options.corpus_format)
    if format in text.JOINERS:
        tags = ["label"] if columns is None or len(columns) < 3 else columns[1:]
        return text.tagged(sample, format, _label_names(columns, format, *tags))
    if format == "ccgbank":
        return ccgbank(_label_names(columns, format, "ccg", "pos"))
    if format == "ptb":
        return brackets(*_label_names(columns, format, "pos"))
    if format == "fasttext":
        return text.fasttext(*_label_names(columns, format, "label"))
    _label_names(columns, format)
    return text.PLAIN


def _format_of(sample: Sample, options: ReadOptions) -> str:
    columns, named = options.columns, _BY_EXTENSION.get(sample.extension)
    if conllu.has_treebank(sample):
        return "conllu"
    if (columns and (len(columns) == 1 or named == "conllu")) or options.named_columns:
        return "columns"
    if named:
        return named
    if has_derivations(sample):
        return "ccgbank"
    if has_brackets(sample):
        return "ptb"
    if share(text.FASTTEXT_LABEL in line for line in sample.lines) > 0.5:
        return "fasttext"
    if sample.has_document_mark or share("\t" in line.lstrip() for line in sample.lines) > 0.5:
        return "columns"
    if tagging := text.find_tagging(sample, len(columns or ()) - 1):
        return tagging
    lines = [split_words(line.partition("\t")[0] or line) for line in sample.lines]
    are_words = all(len(words) == 1 and count_words(words[0]) < 3 for words in lines)
    is_table = columns or options.header or sample.extension == "conll"
    if is_table or (are_words and sample.has_breaks and len(lines) > 3) or is_delimited(sample):
        return "columns"
    _require_plain(sample, lines, are_words)
    return "text"


def _require_plain(sample: Sample, lines: list[list[str]], has_a_word_a_line: bool) -> None:
    """Plain text is what nothing contradicts."""
    words = [word for line in lines for word in line[:20]]
    marks = [[match and match[1] for match in map(x.search, sample.lines)] for x in _CLASS_MARKS]
    if not lines and sample.comments:
        problem = "each line begins with #, up to the limit of what is looked at."
    elif share(map(_JOINED_TAG.search, words)) > 0.8:
        problem = f"{words[0][:80]!r} and its like look like tagged words. Write them as word/TAG."
    elif len(lines) > 3 and (has_a_word_a_line or _are_classes(marks[-1])):
        problem = "each line may be a word, but no blank line ends a sentence. If . ! and ? end "
        problem += "them, give --corpus-format punctuated."
    elif sample.has_breaks and len(lines) > 10 and {*map(len, lines)} in ({2}, {3}, {4}, {5}):
        flag = f"--columns form,{'_,' * (len(lines[0]) - 2)}label"[:200]
        problem = f"each line has {len(lines[0])} fields. If they are columns, name them: {flag}."
    elif len(lines) > 3 and (labels := next(filter(_are_classes, marks[:-1]), None)):
        problem = f"{labels[0]!r} and its like in each line look like labels. Set them off by tabs."
    else:
        return
    first = (sample.rows or sample.comments)[0][0]
    raise BadLineError(first, f"{problem} If each line is a text, give --corpus-format text.")


def _are_classes(values: list[str | None]) -> bool:
    return all(values) and 1 < len(set(values)) <= len(values) / 2


def _label_names(columns: Columns, format: str, *usual: str) -> Sequence[str]:
    """In a format with fixed columns, `--columns` only renames."""
    if columns is None:
        return usual
    names = columns[1:]
    if len(names) != len(usual) or {SKIP, *RESERVED_COLUMNS} & set(names):
        raise SettingError(
            f"The format {format} has the columns {','.join(['form', *usual])}, and --columns can "
            "only rename its labels. If the file is a table, give --corpus-format columns."
        )
    return names
