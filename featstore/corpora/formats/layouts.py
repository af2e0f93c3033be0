"""Whether a file is a table, what parts its fields, and where its header is."""

import re
from collections.abc import Sequence
from dataclasses import replace

from featstore.corpora.formats.columns import commonest_width, shared_task, with_names
from featstore.corpora.formats.fields import SEPARATOR_NAMES, SPACE, TAB, is_quoted, split_fields
from featstore.corpora.formats.headers import (
    Header,
    Row,
    find_header,
    names_all,
    names_ids,
    possible_header,
)
from featstore.corpora.formats.limits import COLUMNS, check_columns
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import ROWS, Sample, are_tags, share
from featstore.corpora.formats.sentence_labels import LabelledRows
from featstore.corpora.formats.sentence_rows import by_what_rows_hold
from featstore.corpora.formats.table import Table
from featstore.corpora.options import SKIP

COMMAS = (",", ";")

_PMB_LAYER = re.compile(r"([a-z]{3}):(gold|silver|bronze)")
_PMB_NAMES = {"tok": SKIP, "cat": "ccg", "sns": "sense", "rol": "roles"}


def is_tabbed(sample: Sample) -> bool:
    return share(TAB in line.lstrip() for _, line in sample.rows) > 0.5


def plain_separator(sample: Sample, separators: Sequence[str]) -> str | None:
    """The first that gives a table beyond doubt. A sentence of text has spaces and commas too."""
    for separator in separators:
        rows = _rows(sample, separator)
        header = find_header(rows)
        below = [row for line, row in rows if not header or line > header.line]
        width = len(header.cells) if header else commonest_width(rows)
        fitting = [row for row in below if len(row) == width]
        if width < 2 or len(fitting) < 0.9 * len(below) - 1 or 2 * len(fitting) < len(below):
            continue
        if header and (separator != SPACE or _is_quoted(sample, SPACE)):
            return separator
        if not fitting or width > COLUMNS:
            continue
        columns = list(zip(*fitting, strict=True))
        tags = [are_tags(column) and len(set(column)) > 1 for column in columns]
        if header and (names_all(header) or (any(tags) and len(fitting) > 3)):
            return separator
        few_labels = width == 2 and 2 * len(set(columns[1])) < len(set(columns[0]))
        if (
            separator != SPACE
            and share(cell.count(SPACE) > 1 for row in fitting for cell in row) > 0.25
        ):
            continue
        # Without a blank line, short lines of text that have capitals look just like rows.
        is_one_sentence = len(rows) < ROWS and (
            separator != SPACE or tags == [False, True] or shared_task(columns)
        )
        if any(tags) and not all(map(are_tags, columns)) and (sample.has_breaks or is_one_sentence):
            return separator
        if (sample.has_breaks and few_labels) or (width == 2 and set(columns[1]) == {"O"}):
            return separator
        if len(fitting) == len(below) >= 20 or (
            sample.has_breaks and len(fitting) == len(below) > 3
        ):
            sample.doubts.append(
                f"its first lines all have {width} {SEPARATOR_NAMES[separator]}-separated fields. "
                "If they are columns, name them, as in --columns form,pos."
            )
    return None


def likeliest_separator(sample: Sample, separators: Sequence[str], width: int | None) -> str:
    """For a file that is known to be a table."""

    def fit(separator: str) -> float:
        rows = _rows(sample, separator)
        wanted = width or max(commonest_width(rows), 2)
        return share(len(row) == wanted for _, row in rows)

    return max(separators, key=fit)


def table_of(
    sample: Sample,
    separator: str,
    given: tuple[str, ...] | None,
    *,
    has_ids: bool = False,
    of_sentences: bool = False,
) -> Parser:
    rows = _rows(sample, separator)
    header = None if has_ids else find_header(rows, given or ())
    if header and given and len(header.cells) != len(given):
        header = header._replace(cells=(*header.cells, *[""] * len(given))[: len(given)])
    if header:
        rows = [row for row in rows if row[0] > header.line]
    table = Table(separator, given or (), ids=0 if has_ids else None)
    if header:
        table = replace(table, header=header.cells, heading=(*header.titles, header.line))
    if not given:
        table = with_names(
            table, sample, rows, header or _commented_header(sample, separator, rows)
        )
    check_columns(rows[0][0] if rows else 1, len(table.columns))
    table = replace(table, quoted=_words_are_quoted(sample, table))
    if of_sentences:
        return LabelledRows.of(table, rows, sample.doubts)
    if separator == SPACE and not table.quoted:
        parser: Parser = replace(table, last_values=tuple(sorted({row[-1] for _, row in rows})))
    else:
        parser = by_what_rows_hold(table, rows, sample.doubts)
    if not (header or isinstance(parser, LabelledRows)) and (row := possible_header(rows)):
        sample.doubts.append(
            f"line {row[0]} is read as the word {row[1][0][:80]!r}. If it is a header, delete it "
            "and any lines above it, and name the columns with --columns."
        )
    if isinstance(parser, Table) and "sentence" not in table.columns and not sample.has_breaks:
        _doubt_lone_sentence(sample, table, rows)
    return parser


def _rows(sample: Sample, separator: str) -> list[Row]:
    quoted = _is_quoted(sample, separator)
    rows = ((number, split_fields(line, separator, quoted)) for number, line in sample.rows)
    return [(number, fields[: COLUMNS + 1]) for number, fields in rows if any(fields)]


def _is_quoted(sample: Sample, separator: str) -> bool:
    cells = (line.split(separator, COLUMNS) for _, line in sample.rows)
    if separator == SPACE:
        # Text quotes a word here and there.
        return (
            share(
                share(is_quoted(c) or c.isdigit() for c in r) > 0.5 and any(map(is_quoted, r))
                for r in cells
            )
            > 0.8
        )
    return share(any(map(is_quoted, row)) for row in cells) > 0.8


def _doubt_lone_sentence(sample: Sample, table: Table, rows: Sequence[Row]) -> None:
    form = table.columns.index("form")
    if share(SPACE in row[form] for _, row in rows if len(row) > form) > 0.5:
        sample.doubts.append(
            "each row is one word. If it is a text, give --corpus-format sentences."
        )
    for place, cell in enumerate(table.header):
        values = [row[place] for _, row in rows if len(row) > place]
        if names_ids(cell) and 1 < len(set(values)) < len(values):
            sample.doubts.append(
                f"its rows are one sentence. If {cell[:80]} tells sentences apart, name that "
                "column sentence with --columns."
            )


def _words_are_quoted(sample: Sample, table: Table) -> bool:
    form = table.columns.index("form")
    rows = [line.split(table.separator) for n, line in sample.rows if n not in table.heading]
    return share(len(row) > form and is_quoted(row[form].strip()) for row in rows) > 0.8


def _commented_header(sample: Sample, separator: str, rows: Sequence[Row]) -> Header | None:
    for number, line in sample.comments:
        cells = split_fields(line.lstrip("# "), separator)
        if (
            rows
            and number < rows[0][0]
            and len(cells) == commonest_width(rows)
            and "=" not in cells
        ):
            layers = [_PMB_LAYER.fullmatch(cell) for cell in cells]
            if all(layers) and cells[0].startswith("tok"):
                names = (_PMB_NAMES.get(layer[1], layer[1]) for layer in layers[1:] if layer)
                return Header(number, ("form", *names), ())
            if header := find_header([(number, cells), *rows]):
                return header
    return None
