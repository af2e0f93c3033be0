"""Which column of a table is which, where the user has not said."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from featstore.corpora.formats.conllu import is_not_a_word
from featstore.corpora.formats.fields import SEPARATOR_NAMES, TAB
from featstore.corpora.formats.headers import (
    Header,
    Row,
    column_names,
    word_ids,
)
from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.sample import Sample, are_tags, share
from featstore.corpora.formats.table import Table
from featstore.corpora.options import NOT_LABELS, TWO_COLUMNS

_SPAN = re.compile(r"O|[BIESLU]-.+")
_CHUNK = re.compile(r".-(NP|VP|PP|NC|VC|PC)")
_SHARED_TASKS = {
    "CoNLL-2000": ("form", "pos", "chunk"),
    "CoNLL-2002": ("form", "pos", "ner"),
    "CoNLL-2003": ("form", "pos", "chunk", "ner"),
    "the German CoNLL-2003": ("form", "lemma", "pos", "chunk", "ner"),
}


def with_names(table: Table, sample: Sample, rows: Sequence[Row], header: Header | None) -> Table:
    if header:
        names = column_names(header)
        labels = [name for name in names if name not in NOT_LABELS]
        if len(names) == 2 and labels:
            # With or without a header, the second of two columns is `label`.
            twin = "" if labels == ["label"] else labels[0]
            return replace(
                table, columns=tuple("label" if n == twin else n for n in names), twin=twin
            )
        return replace(table, columns=names, ids=_numbering(header, rows))
    width = commonest_width(rows)
    fitting = [(line, row) for line, row in rows if len(row) == width]
    columns = list(zip(*(row for _, row in fitting), strict=True))
    if width <= 2:
        if width == 2:
            _check_order(sample, table.separator, fitting[0][0], *columns)
        return replace(table, columns=TWO_COLUMNS)
    if name := shared_task(columns):
        return replace(table, columns=_SHARED_TASKS[name], known_as=name)
    number = fitting[0][0]
    raise BadLineError(
        number,
        f"cannot tell which of the {width} {SEPARATOR_NAMES[table.separator]}-separated columns is "
        f"which in {dict(sample.rows)[number][:80]!r}. Name them, as in --columns form,_,pos (_ "
        "skips a column). If it is no table, give --corpus-format.",
    )


def shared_task(columns: Sequence[Sequence[str]]) -> str | None:
    for name, names in _SHARED_TASKS.items():
        if len(names) == len(columns) and all(map(_holds, names, columns)):
            return name
    return None


def _holds(name: str, values: Sequence[str]) -> bool:
    are_spans = share(map(_SPAN.fullmatch, values)) > 0.95
    if name in ("chunk", "ner"):
        return are_spans and any(map(_CHUNK.fullmatch, values)) == (name == "chunk")
    if name == "pos":
        few = 2 * len(set(values)) < len(values) and share(v[:1].isupper() for v in values) > 0.9
        return not are_spans and (are_tags(values) or few)
    return not are_spans and share(map(str.isdigit, values)) < 0.9


def _numbering(header: Header, rows: Sequence[Row]) -> int | None:
    if (place := word_ids(header)) is None:
        return None
    ids = [row[place] for _, row in rows if len(row) > place and not is_not_a_word(row[place])]
    return place if 2 * len(ids) > len(rows) and ids[0] == "1" else None


def _check_order(
    sample: Sample, separator: str, line: int, firsts: Sequence[str], seconds: Sequence[str]
) -> None:
    has_more = len(set(seconds[:50])) > 1.5 * len(set(firsts[:50]))
    if has_more:
        sign = "the second column has more different values than the first"
    elif are_tags(firsts) and not are_tags(seconds):
        sign = "the first column looks like tags"
    elif all(map(str.isdigit, firsts)):
        sign = "the first column holds only numbers"
    else:
        return
    advice = "Give --columns label,form, or else --columns form,label."
    problem = f"{sign}, so the words may come second. {advice}"
    if has_more or separator != TAB:
        raise BadLineError(line, problem)
    sample.doubts.append(problem)


def commonest_width(rows: Sequence[Row]) -> int:
    """A row whose last labels are empty may have lost those fields."""
    widths = Counter(len(row) for _, row in rows)
    several = [width for width, _ in widths.most_common() if width > 1]
    return several[0] if several else 1
