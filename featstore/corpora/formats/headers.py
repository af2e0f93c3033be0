"""Finds a table's header, and what its names mean."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.sample import are_tags, is_tag, share
from featstore.corpora.options import SKIP
from featstore.corpora.sentence import RESERVED_COLUMNS

Cells = list[str]
Row = tuple[int, Cells]

_MOST_TITLES = 8
_NUMBER = "(id|idx|index|no|nr|num|number)"
_WORDS = ("form", "word", "token", "wordform", "forms", "words", "tokens", "text")
_LABELS = re.compile(
    r"(pos|upos|xpos|cpos|sem|ccg|ner|chunk|super|bio|iob)?(tag|label)?s?|class|lemma|deprel"
)
_SENTENCE_IDS = re.compile(rf"s(ent(ence)?)?{_NUMBER}")
_ROLES = {
    "sentence": re.compile(rf"{_SENTENCE_IDS.pattern}|sent(ences?)?"),
    "document": re.compile(rf"doc(ument)?{_NUMBER}?"),
    "split": re.compile("split"),
    "position": re.compile("position"),
    SKIP: re.compile(rf"(word|token|row)?{_NUMBER}|unnamed[0-9]*|"),
}


class Header(NamedTuple):
    line: int
    cells: tuple[str, ...]
    titles: tuple[int, ...]


def find_header(rows: Sequence[Row], given: Sequence[str] = ()) -> Header | None:
    """Its cells name the words and at least one thing more, and are not like the rows below."""
    given_names = {name.lower() for name in given} - {"form", SKIP}
    for place, (number, typed) in enumerate(rows[: _MOST_TITLES + 1]):
        below = [row for _, row in rows[place + 1 :] if row != typed]
        cells = ["", *typed] if _have_row_names(below, len(typed)) else typed
        above = [row for _, row in rows[:place]]
        if _heads(cells, above, below, given_names):
            return Header(number, tuple(cells), tuple(line for line, _ in rows[:place]))
    return None


def possible_header(rows: Sequence[Row]) -> Row | None:
    """One of the first rows, where `find_header` found none."""
    lasts = Counter(row[-1] for _, row in rows)
    for number, cells in rows[: min(_MOST_TITLES + 1, len(rows) - 1)]:
        if len(cells) > 1 and cells[-1] and lasts[cells[-1]] > 1:
            break
        named = any(_LABELS.fullmatch(_key(c)) and len(c) > 2 and not is_tag(c) for c in cells[1:])
        by_default = cells[:2] in (["0", "1"], ["V1", "V2"], ["X1", "X2"])
        if len(cells) > 1 and (_key(cells[0]) in _WORDS[:3] or named or by_default):
            return number, cells
    return None


def names_all(header: Header) -> bool:
    """No cell could be a word of a sentence that happens to hold "word" or "text"."""
    form = _form_index(header.cells)
    others = [cell for n, cell in enumerate(header.cells) if n != form and cell]
    return all(map(_is_name, others)) and any(_LABELS.fullmatch(_key(cell)) for cell in others)


def names_sentences(cell: str) -> bool:
    return _key(cell) == "sentence"


def names_ids(cell: str) -> bool:
    return _key(cell).endswith("id")


def word_ids(header: Header) -> int | None:
    """The column that may number a sentence's words, as in CoNLL-U."""
    keys = [_key(cell) for cell in header.cells]
    return next((keys.index(k) for k in ("tokenid", "wordid", "id") if k in keys), None)


def column_names(header: Header) -> tuple[str, ...]:
    """A label keeps its name as typed. Columns that only count rows or words are skipped."""
    form, names = _form_index(header.cells), list[str]()
    # Ids tell sentences apart that their text does not.
    has_ids = any(_SENTENCE_IDS.fullmatch(_key(cell)) for cell in header.cells)
    for place, cell in enumerate(header.cells):
        role = "form" if place == form else _role(cell)
        if role is None:
            role = SKIP if cell in RESERVED_COLUMNS else cell
        elif role in names or (role == "sentence" and has_ids and names_sentences(cell)):
            role = SKIP
        names.append(role)
    for name, count in Counter(names).items():
        if count > 1 and name != SKIP:
            problem = f"the header has {name[:80]!r} twice. Name the columns with --columns."
            raise BadLineError(header.line, problem)
    return tuple(names)


def _heads(cells: Cells, above: list[Cells], below: list[Cells], given: set[str]) -> bool:
    form = _form_index(cells)
    others = [n for n, cell in enumerate(cells) if n != form and cell]
    if form is None or not others or share(len(r) > len(cells) for r in below) > 0.5:
        return False
    fitting = [row for row in below if len(row) == len(cells)]
    columns = {n: [row[n] for row in fitting] for n in others}
    named = [n for n in others if _is_name(cells[n]) or cells[n].lower() in given]
    if any(cells[n] in columns[n] for n in others) and (above or named != others):
        return False
    has_tags = any(is_tag(cells[n]) for n in others)
    if not named:
        unlike = any(len(cells[n]) > 3 and fitting and are_tags(columns[n]) for n in others)
        under_titles = all(sum(map(bool, row)) == 1 for row in above)
        several = len(others) > 1 and not given and not above
        return not has_tags and ((unlike and under_titles) or several)
    lasts = [row[-1] for row in above if len(row) == len(cells) and row[-1]]
    is_sure = named == others and not has_tags
    return not any(
        last in columns.get(len(cells) - 1, ()) or (is_tag(last) and not is_sure) for last in lasts
    )


def _have_row_names(rows: Sequence[Cells], width: int) -> bool:
    """R numbers the rows in a first column, which has no cell in the header."""
    names = {row[0] for row in rows if len(row) == width + 1 and row[0].isdigit()}
    return len(names) == len(rows) > 0


def _form_index(cells: Sequence[str]) -> int | None:
    """Without a column of words, one named sentence holds them."""
    keys = [_key(cell) for cell in cells]
    return next((keys.index(name) for name in (*_WORDS, "sentence") if name in keys), None)


def _key(cell: str) -> str:
    return re.sub(r"[ _#:.-]", "", cell[:100].lower())


def _role(cell: str) -> str | None:
    return next((role for role, names in _ROLES.items() if names.fullmatch(_key(cell))), None)


def _is_name(cell: str) -> bool:
    key = _key(cell)
    return len(key) > 1 and bool(_LABELS.fullmatch(key) or _role(cell))
