"""Finds a table's header, and what its names mean."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.sample import are_tags, is_tag, share
from featstore.corpora.options import SKIP
from featstore.corpora.sentence import RESERVED_COLUMNS

Row = tuple[int, list[str]]

_MOST_TITLES = 8
_NUMBER = "(id|idx|index|no|nr|num|number)"
_WORDS = ("form", "word", "token", "wordform", "forms", "words", "tokens", "text")
_LABELS = re.compile(
    r"(pos|upos|xpos|cpos|sem|ccg|ner|chunk|super|bio|iob)?(tag|label)?s?|class|lemma|deprel"
)
_ROLES = {
    "sentence": re.compile(rf"s(ent(ence)?)?{_NUMBER}|sent(ences?)?"),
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
    for place, (number, cells) in enumerate(rows[: _MOST_TITLES + 1]):
        below = [row for _, row in rows[place + 1 :] if row != cells]
        fitting = [row for row in below if len(row) == len(cells)]
        form = _form_index(cells)
        if (
            form is None
            or len(cells) < 2
            or share(len(r) <= len(cells) for r in below) < 0.5 * bool(below)
        ):
            continue
        others = [n for n, cell in enumerate(cells) if n != form and cell]
        columns = {n: [row[n] for row in fitting] for n in others}
        named = [
            n for n in others if _is_name(cells[n]) or cells[n].lower() in map(str.lower, given)
        ]
        recurring = [n for n in others if cells[n] in columns[n]]
        if not others or (recurring and (place or len(named) < len(others))):
            continue
        unlike = [n for n in others if fitting and are_tags(columns[n]) and not is_tag(cells[n])]
        if named or (place == 0 and (unlike or len(others) > 1)):
            above = [row for _, row in rows[:place]]
            last = {row[-1] for row in fitting}
            if not any(len(r) == len(cells) and (r[-1] in last or is_tag(r[-1])) for r in above):
                return Header(number, tuple(cells), tuple(line for line, _ in rows[:place]))
    return None


def could_be_header(rows: Sequence[Row]) -> bool:
    """The first row, where `find_header` found none."""
    if len(rows) < 2 or len(cells := rows[0][1]) < 2 or _key(cells[0]) not in _WORDS[:3]:
        return False
    return all(row[-1] != cells[-1] for _, row in rows[1:])


def column_names(header: Header) -> tuple[str, ...]:
    """A label keeps its name as typed. Columns that only count rows or words are skipped."""
    form, names = _form_index(header.cells), list[str]()
    for place, cell in enumerate(header.cells):
        role = "form" if place == form else _role(cell)
        if role is None:
            role = SKIP if cell in RESERVED_COLUMNS else cell
        elif role in names:
            role = SKIP
        names.append(role)
    for name, count in Counter(names).items():
        if count > 1 and name != SKIP:
            problem = f"the header has {name[:80]!r} twice. Name the columns with --columns."
            raise BadLineError(header.line, problem)
    return tuple(names)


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
