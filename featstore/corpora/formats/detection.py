"""Tells a file's format: by its extension, or else by its start."""

import re
from dataclasses import replace
from pathlib import Path

from featstore.corpora.formats import conllu, text
from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.lines import Parser, Stream, split_words
from featstore.corpora.formats.sample import Sample, count_words, extension_of, share
from featstore.corpora.formats.trees import brackets, ccgbank, has_brackets, has_derivations
from featstore.corpora.options import SKIP, ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.corpora.tables.delimited import Delimited, is_delimited
from featstore.corpora.tables.records import arrow_kind, table_file
from featstore.errors import InputError, SettingError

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


def choose_parser(path: Path, options: ReadOptions) -> Parser:
    format, columns, extension = options.format, options.columns, extension_of(path)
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
        return conllu.treebank(sample, options.format)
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
    if (columns and (len(columns) == 1 or named == "conllu")) or options.text_column:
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


def _label_names(columns: tuple[str, ...] | None, format: str, *usual: str) -> tuple[str, ...]:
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
