"""The names of a delimited table's columns: from its header, or else from a known layout."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.sample import NUMBER, SPAN_TAG, are_tags, count_words, is_tag, share
from featstore.corpora.options import SKIP, TWO_COLUMNS, ReadOptions
from featstore.corpora.tables.cells import Row
from featstore.corpora.tables.schema import LABELS, TEXTS, WORDS, Head, is_running, key, role

_MOST_TITLES = 8
_PMB_LAYER = re.compile(r"([a-z]{3}):(gold|silver|bronze)")
_PMB_NAMES = {"tok": SKIP, "cat": "ccg", "sns": "sense", "rol": "roles"}
_NAME = re.compile(r"\S*[^\s.!?。]")
_CHUNK = re.compile(r".-(NP|VP|PP|NC|VC|PC)")
_SHARED_TASKS = (
    ("form", "pos", "chunk"),  # CoNLL-2000
    ("form", "pos", "ner"),  # CoNLL-2002
    ("form", "pos", "chunk", "ner"),  # CoNLL-2003
    ("form", "lemma", "pos", "chunk", "ner"),  # The same in German
    ("form", SKIP, SKIP, "ner"),  # MultiCoNER
)


class _Candidate:
    """A row, judged against the values under each of its cells."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions, is_expected: bool) -> None:
        self.line, typed = rows[0]
        below = [row for _, row in rows[1:] if row != typed]
        # R numbers the rows in a first column, which has no cell in the header.
        has_numbers = len({row[0] for row in below if row[0].isdigit()}) == len(below) > 1
        is_short = len(typed) > 1 and max(map(len, below), default=0) == len(typed) + 1
        self.cells = cells = ["", *typed] if has_numbers and is_short and typed[0] else typed
        under = {c: [r[n] for r in below if r[n:] and r[n]] for n, c in enumerate(cells) if c}
        text = next((cell for cell in cells if key(cell) in (*WORDS, *TEXTS)), None)
        known = [c for c in under if LABELS.fullmatch(key(c)) or (key(c)[1:] and role(c) != c)]
        known += [cell for cell in under if cell.lower() in (options.columns or ())]
        known = [cell for cell in known if text or cell not in under[cell]]  # As pos and neg do.
        unknown = {c: values for c, values in under.items() if c != text and c not in known}
        self.is_title = share(len(row) > len(cells) for row in below) > 0.5
        self.is_title |= len(under) == 1 < len(cells)
        tagged = {cell: is_tag(cell) for cell, values in unknown.items() if are_tags(values)}
        is_unlike = any(len(cell) > 2 and not alike for cell, alike in tagged.items())
        is_unlike |= any(map(_are_numbers, unknown.values()))
        leasts = (2, 4) if is_expected or len(cells) > 2 else (4,)
        over = {c for c in under for n in leasts if count_words(c) < n and is_running(under[c], n)}
        is_sure = text and (text in over or any(LABELS.fullmatch(c) for c in known))
        recurs = (c in v or SPAN_TAG.match(c) or _are_numbers([c, *v]) for c, v in unknown.items())
        self.is_data = any(recurs) and not is_sure
        has_one_style = is_expected and cells[0].islower() == cells[-1].islower()
        is_backed = has_one_style or is_unlike or over or {*known} - {text}
        is_named = is_sure or (text and is_backed and not (any(tagged.values()) or self.is_data))
        self.is_named = bool(is_named or options.text_column in cells)
        self.is_plain = all(map(_NAME.fullmatch, under))
        self.is_header = bool(over and (self.is_plain or is_unlike or known) and cells[1:])
        self.is_header &= not self.is_data and all(count_words(c) < 4 for c in cells if " " in c)
        lasts, last = under.get(cells[-1], []), cells[-1]
        is_alone = len(lasts) >= 8 * (1 + list(Counter(lasts).values()).count(1))
        signs = (
            text == cells[0] or is_unlike or any(c in known and not is_tag(c) for c in cells[1:]),
            all(c[2:] and c.isupper() for c in cells) and not are_tags(under[cells[0]]),
            is_alone and last[0].isalpha() and not is_tag(last),
        )
        is_odd = bool(below and (over or (cells[1:] and any(signs))) and not self.is_data)
        by_default = cells[:2] in (["0", "1"], ["V1", "V2"], ["X1", "X2"])
        is_lower = cells[0] in WORDS and len(cells) > 1 and last.islower()
        self.may_be_header = is_odd or by_default or is_lower


def _candidates(rows: Sequence[Row], options: ReadOptions, expected: bool) -> Iterator[_Candidate]:
    """Down to the first row of data, less those that are too narrow to be more than titles."""
    for place in range(min(len(rows), _MOST_TITLES + 1)):
        if not (row := _Candidate(rows[place:], options, expected)).is_title:
            yield row
            expected = False
            if row.is_data:
                return


def has_named_header(rows: Sequence[Row]) -> bool:
    return any(row.is_named for row in _candidates(rows, ReadOptions(), False))


def find_header(
    rows: Sequence[Row], comments: Sequence[Row], options: ReadOptions, is_expected: bool
) -> Row | None:
    """`is_expected` says that the file's extension is that of a table."""
    candidates = [] if options.header is False else list(_candidates(rows, options, is_expected))
    if not candidates:
        return None
    # A title with a comma has spaces, and the header under it seldom does.
    plain = (row for row in candidates[:2] if row.is_header and row.is_plain)
    named = (row for row in candidates if row.is_named)
    first = next(named, None) or next(plain, None) or candidates[0]
    if first.is_named or first.is_header or options.header or options.text_column:
        return first.line, first.cells
    for line, cells in comments:
        if line < first.line and len(cells) == len(first.cells) > 1 and "=" not in cells:
            layers = [match[1] for match in map(_PMB_LAYER.fullmatch, cells) if match]
            if len(layers) == len(cells) and layers[0] == "tok":
                return line, ["form", *(_PMB_NAMES.get(name, name) for name in layers[1:])]
            if _Candidate([(line, cells), *rows], options, False).is_named:
                return line, cells
    if first.may_be_header:
        raise header_question(first.line, first.cells)
    return None


def header_question(line: int, cells: list[str]) -> BadLineError:
    question = f"is {' '.join(cells)[:80]!r} a header?"
    return BadLineError(line, f"{question} If so, give --header, and else --no-header.")


def unnamed_columns(head: Head) -> tuple[str, ...]:
    if len(columns := head.columns) == 1:
        return ("form",)
    if len(columns) == 2:
        firsts, seconds = columns
        if is_running(firsts) != is_running(seconds):
            return TWO_COLUMNS if is_running(firsts) else TWO_COLUMNS[::-1]
        has_more = len(set(seconds[:50])) > 1.5 * len(set(firsts[:50]))
        has_tags = all(map(str.isdigit, firsts)) or (are_tags(firsts) and not are_tags(seconds))
        if not (has_more or has_tags or is_running(firsts)):
            return TWO_COLUMNS
        advice = "Give --columns label,form, or else --columns form,label."
        raise BadLineError(head.line, f"the words may come second. {advice}")
    if names := shared_task(columns):
        return names
    first, flag = " ".join(c[0] for c in columns), f"form,{'_,' * (len(columns) - 2)}label"
    problem = f"cannot tell which of the {len(columns)} columns is which in {first[:80]!r}."
    advice = f"Name them, as in --columns {flag} (_ skips one). Text needs --corpus-format text."
    raise BadLineError(head.line, f"{problem} {advice}")


def shared_task(columns: Sequence[Sequence[str]]) -> tuple[str, ...] | None:
    fitting = (names for names in _SHARED_TASKS if len(names) == len(columns))
    return next((names for names in fitting if all(map(_holds, names, columns))), None)


def _holds(name: str, values: Sequence[str]) -> bool:
    are_spans = share(value == "O" or SPAN_TAG.match(value) for value in values) > 0.95
    if name in ("chunk", "ner"):
        return are_spans and any(map(_CHUNK.fullmatch, values)) == (name == "chunk")
    if name == "pos":
        few = 2 * len(set(values)) < len(values) and share(v[:1].isupper() for v in values) > 0.9
        return not are_spans and (are_tags(values) or few)
    is_blank = set(values) == {SKIP}
    return is_blank if name == SKIP else not are_spans and share(map(str.isdigit, values)) < 0.9


def _are_numbers(values: Sequence[str]) -> bool:
    return len(values) > 1 and all(map(NUMBER.fullmatch, values))
