"""Tells a file's format from its start. Its extension counts only where the start says nothing."""

from featstore.corpora.formats import conllu, layouts
from featstore.corpora.formats.brackets import Brackets, has_brackets
from featstore.corpora.formats.ccgbank import Ccgbank, has_derivations
from featstore.corpora.formats.fields import SPACE, TAB
from featstore.corpora.formats.jsonl import JsonLines, has_objects, json_object
from featstore.corpora.formats.layouts import COMMAS, is_tabbed, table_of
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.plain import Plain
from featstore.corpora.formats.sample import Sample
from featstore.corpora.formats.sentence_labels import (
    SENTEVAL,
    LabelledObjects,
    LabelledRows,
    has_texts,
    is_senteval,
    plain_keys,
)
from featstore.corpora.formats.table import Table
from featstore.corpora.formats.tagged import JOINERS, Tagged, find_tagging
from featstore.corpora.options import SKIP, ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import SettingError

_BY_EXTENSION = {
    "conllu": ("conllu", "conllup"),
    "jsonl": ("jsonl", "ndjson"),
    "ptb": ("mrg",),
    "ccgbank": ("auto",),
    "columns": ("tsv", "conll"),
}


def choose_parser(sample: Sample, options: ReadOptions) -> Parser:
    columns, format = options.columns, options.format or _format_of(sample, options.columns)
    if format != "text" or options.format:
        sample.doubts.clear()
    if format in ("conllu", "conllx"):
        if columns:
            return table_of(sample, TAB, columns, has_ids=True)
        return conllu.Conllu.of(sample, options.format)
    if format == "sentences" or (format == "jsonl" and has_texts(sample)):
        return _labelled_sentences(sample, columns)
    if format == "jsonl":
        return _json_lines(sample, columns)
    if format == "ccgbank":
        return Ccgbank(_label_names(columns, format, "ccg", "pos"))
    if format == "ptb":
        return Brackets(*_label_names(columns, format, "pos"))
    if format in JOINERS:
        return Tagged.of(sample, format, *_label_names(columns, format, "label"))
    if format == "text":
        _label_names(columns, format)
        return Plain()
    return table_of(sample, _separator(sample, format, columns), columns)


def _format_of(sample: Sample, columns: tuple[str, ...] | None) -> str:
    if conllu.has_treebank(sample):
        return "conllu"
    if columns and len(columns) == 1:
        return "columns"
    if is_senteval(sample) and not columns:
        return "sentences"
    for format, found in (
        ("jsonl", has_objects),
        ("ccgbank", has_derivations),
        ("ptb", has_brackets),
    ):
        if found(sample):
            return format
    named = next(
        (name for name, ends in _BY_EXTENSION.items() if sample.has_extension(*ends)), None
    )
    if named == "conllu":
        return "columns" if columns else named
    if is_tabbed(sample) or sample.has_document_mark:
        return "columns"
    if tagging := find_tagging(sample):
        return tagging
    if layouts.plain_separator(sample, COMMAS):
        return "csv"
    if layouts.plain_separator(sample, [SPACE]) or columns:
        return "columns"
    if sample.has_extension("json") and sample.first.lstrip().startswith(("[", "{")):
        return "jsonl"
    if sample.has_extension("csv"):
        sample.doubts[:] = ["it has no header. If it is a table, name its columns with --columns."]
    return named or "text"


def _json_lines(sample: Sample, columns: tuple[str, ...] | None) -> Parser:
    parser = JsonLines.of(sample, columns)
    has_only_words = sample.rows and len(parser.keys) == 1 and not columns
    if has_only_words and (keys := plain_keys(json_object(*sample.rows[0]))):
        sample.doubts.append(
            f"if {keys[0][:80]} is a label for each sentence, give --corpus-format sentences."
        )
    return parser


def _labelled_sentences(sample: Sample, columns: tuple[str, ...] | None) -> Parser:
    if has_objects(sample):
        return LabelledObjects.of(sample, columns)
    if is_senteval(sample):
        return LabelledRows(Table(TAB, columns or SENTEVAL))
    return table_of(sample, _separator(sample, "csv", columns), columns, of_sentences=True)


def _separator(sample: Sample, format: str, columns: tuple[str, ...] | None) -> str:
    if is_tabbed(sample) or not sample.rows or (columns and len(columns) == 1):
        return TAB
    choices = COMMAS if format == "csv" else (TAB, *COMMAS, SPACE)
    return layouts.likeliest_separator(sample, choices, len(columns) if columns else None)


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
