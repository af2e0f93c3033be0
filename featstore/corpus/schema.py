"""Which column of a table is which, and whether a row is a word or a whole text.

A delimited table's columns get their names from its header, or else from a known layout.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from featstore.corpus.chats import CHAT_COLUMNS
from featstore.corpus.lines import check_columns, split_words
from featstore.corpus.options import (
    NOT_LABELS,
    OWN_TEXT,
    RESERVED_COLUMNS,
    SKIP,
    TWO_COLUMNS,
    ReadOptions,
    TextOptions,
)
from featstore.corpus.sample import NUMBER, SPAN_TAG, are_tags, count_words, is_tag, share
from featstore.corpus.sentences import BadLineError
from featstore.corpus.splits import marked_split
from featstore.errors import listed

Row = tuple[int, list[str]]
"""The number of its line, and its cells."""
Column = Sequence[Any]
"""Its values in the first rows: text, lists, or None."""

OF_TEXTS = "a text a row"
WORDS = ("form", "word", "token", "tok", "wordform", "forms", "words", "tokens")
TEXTS = ("text", "sentence", "statement", "prompt")
LABELS = re.compile(
    r"(?=..)((u|x|c)?pos|sem|ccg|ner?|chunk|super|bio|iob)?(tag|label)?s?|class|lemma|deprel|gold"
    r"|(word|token)(tag|label)s"
)
_MAYBE_TEXTS = re.compile(
    r"(text|sent(ence)?)([0-9ab]|pair)|question|answer|response|context|passage|premise|hypothesis"
    r"|claim|review|tweet|utterance|content|comment"
)
"""These count only above running text: an answer may be yes or no."""
_ID = "(id|idx|index|no|nr|num|number)"
_ROLES = {
    "sentence": re.compile(rf"s(ent(ence)?)?{_ID}|sent(ences?)?"),
    "document": re.compile(rf"doc(ument)?{_ID}?"),
    "split": re.compile("split"),
    "position": re.compile("position"),
    SKIP: re.compile(rf"(?!number)(word|token|row)?{_ID}|(unnamed|indexlevel)[0-9]*|"),
}
_LIST = re.compile(r"""\[['"0-9].*\]""", re.DOTALL)
_ITEM = re.compile(r"[^\s,;|]+")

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


class TableHead(NamedTuple):
    """The first rows of a table."""

    line: int
    names: Sequence[str]
    """Empty without a header."""
    columns: Sequence[Column]
    has_gaps: bool = False

    def choose(self, problem: str, flag: str = "--text-column") -> BadLineError:
        choices = listed((name[:30] for name in self.names if name), 20)
        return BadLineError(self.line, f"{problem}. Give {flag} one of: {choices}.")

    def find(self, name: str, flag: str) -> int:
        if name not in self.names:
            raise self.choose(f"there is no column {name!r}", flag)
        return self.names.index(name)


class Schema(NamedTuple):
    columns: list[str]
    """For each column, one of NOT_LABELS or the name of its labels."""
    names: Sequence[str]
    is_word_a_row: bool
    tags: Sequence[str] = ()
    """In a row that is a sentence, the columns that have a label for each word."""
    notices: Sequence[str] = ()
    texts: Sequence[str] = ()
    """In a row that is a text, the columns that make it up. The first is the one named form."""
    cells: Sequence[str] = ()
    """The columns that are also needed exactly as written."""
    has_chats: bool = False
    """The text's column holds messages."""
    text_is_label: bool = False
    """The first of `texts` is only a name or a number, around which a template writes the text."""

    @property
    def needs_texts(self) -> bool:
        return self.has_chats or len(self.texts) > 1

    def name_of(self, column: str) -> str:
        return self.names[self.columns.index(column)][:80] if self.names else column

    def describe(self, container: str) -> str:
        kind = "a word a row" if self.is_word_a_row else "a sentence a row" if self.tags else None
        labels = listed((name for name in self.columns if name not in NOT_LABELS), 12)
        texts = " and ".join(self.texts) if self.texts[1:] else self.name_of("form")
        return f"{container} with {kind or OF_TEXTS} in {texts}, and labels {labels}"


def key(name: str) -> str:
    return re.sub(r"[ _#:.-]", "", name[:100].lower())


def role(name: str) -> str:
    """One of NOT_LABELS, or for a label its name as typed."""
    found = next((role for role, names in _ROLES.items() if names.fullmatch(key(name))), None)
    return found or (SKIP if name in RESERVED_COLUMNS else name)


def schema_of(head: TableHead, options: ReadOptions, given: Sequence[str] | None = None) -> Schema:
    """`given` has a name for each column, as from --columns."""
    if given and len(options.text_column or ()) > 1:
        raise BadLineError(head.line, "--columns names one text. Leave it out to read a pair.")
    places = [given.index("form")] if given else text_columns(head, options)
    roles = list(given or _roles(head, places[0]))
    names, cells = list(head.names or roles), _needed_cells(head, roles, places, options)
    is_filled_in = not (given or options.text_column) and names[places[0]] in cells
    is_filled_in = is_filled_in and places != [_usual_column(head)]
    # A template's city or year is a label too. Running text never is.
    stay = [n for n in places if is_filled_in and not is_running(_texts(head.columns[n]))]
    roles = [SKIP if n in places[1:] and n not in stay else role for n, role in enumerate(roles)]
    has_chats = not places[1:] and _holds_chats(names[places[0]], head.columns[places[0]])
    is_whole = options.corpus_format == "sentences" or has_chats or is_filled_in or places[1:]
    if options.split_column:
        roles = [SKIP if role == "split" else role for role in roles]
        roles[head.find(options.split_column, "--split-column")] = "split"
        if "form" not in roles:
            raise head.choose("the texts cannot be the splits", "--split-column")
    check_columns(head.line, len(roles) - roles.count(SKIP))
    column = head.columns[form := roles.index("form")]
    name = "text" if options.text_column else "form" if given else key(head.names[form])
    texts = _texts(column)
    tags = [] if is_whole else _tag_columns(head, roles, column)
    for values in (head.columns[roles.index(name)] for name in ("form", *tags)):
        if share(map(_LIST.fullmatch, _texts(values))) > 0.5:
            problem = "words or tags are written as lists. Save the table as JSON Lines or Parquet."
            raise BadLineError(head.line, problem)
    repeat = len(set(texts)) < 0.9 * len(texts)  # As words do, and short texts do not.
    has_breaks = head.has_gaps and (repeat or any(are_tags(_texts(c)) for c in head.columns))
    has_breaks |= "sentence" in roles or options.corpus_format == "punctuated"
    if is_whole or list in map(type, column):
        is_word_a_row = False
    elif share(count_words(text) > 1 for text in texts) <= 0.5:
        is_word_a_row = name in WORDS or (name == "text" and has_breaks)
    else:
        is_word_a_row = name in WORDS and head.has_gaps and not (tags or is_running(texts))
    for place in (n for n, each in enumerate(head.names) if key(each) in ("id", "idx")):
        repeats = any(a == b for a, b in pairwise(head.columns[place])) and not head.has_gaps
        if not given and "sentence" not in roles and (repeats or not is_word_a_row):
            roles[place] = "sentence"
    if is_word_a_row:
        return Schema(roles, head.names, True)
    labels = {role: head.columns[n] for n, role in enumerate(roles) if role not in NOT_LABELS}
    marks = [name for name, cells in labels.items() if cells and marked_split(name, str(cells[0]))]
    notices = [f"To split by {x}, give --split-column {x}." for x in marks if "split" not in roles]
    if tags and (others := [x for x in labels if x not in tags and any(labels[x])]):
        notices.append(f"These have no label for each word, and are left out: {listed(others)}.")
        roles = [SKIP if role in others else role for role in roles]
    own = [names[n] for n in places]
    return Schema(roles, head.names, False, tags, notices, own, cells, has_chats, form in stay)


def text_columns(head: TableHead, options: ReadOptions) -> list[int]:
    """Those whose words the model reads, so that a split keeps equal inputs together."""
    texts, keys = options.texts or TextOptions(), list(map(key, head.names))
    if named := tuple(options.text_column or ()):
        with_commas = [tuple(map(str.strip, name.split(","))) for name in head.names]
        if named[1:] and named in with_commas:
            return [with_commas.index(named)]
        return [head.find(name, "--text-column") for name in named]
    if texts.chat and (chats := [keys.index(name) for name in CHAT_COLUMNS if name in keys]):
        return chats[:1]
    filled = texts.template_columns
    if filled and (OWN_TEXT in head.names or OWN_TEXT not in filled):
        places = [head.find(name, "--template") for name in filled]
        return [usual] if (usual := _usual_column(head)) in places else places
    return [_form_column(head)]


def _usual_column(head: TableHead) -> int:
    with suppress(BadLineError):
        return _form_column(head)
    return -1


def _needed_cells(
    head: TableHead, roles: list[str], places: list[int], options: ReadOptions
) -> list[str]:
    texts, head = options.texts or TextOptions(), head._replace(names=head.names or roles)
    filled = [name for name in texts.template_columns if name != OWN_TEXT or name in head.names]
    places = [
        *(places if places[1:] else []),
        *(head.find(name, "--template") for name in filled),
        *(head.find(name, "--span") for name in texts.span_columns),
    ]
    return [head.names[n] for n in dict.fromkeys(places)]


def _holds_chats(name: str, column: Column) -> bool:
    firsts = (value[0] for value in column if value and isinstance(value, list))
    is_written_out = key(name) in CHAT_COLUMNS and any(v[:2] == "[{" for v in _texts(column))
    return is_written_out or any(isinstance(first, dict) for first in firsts)


def _form_column(head: TableHead) -> int:
    keys, texts = list(map(key, head.names)), list(map(_texts, head.columns))
    size = len(head.columns[0]) if keys else 0
    filled = [n for n, v in enumerate(texts) if keys[n] in TEXTS or 2 * len(v) > size]
    places = [n for n in filled if not all(map(NUMBER.fullmatch, texts[n]))]
    places = [n for n in places if not LABELS.fullmatch(keys[n])]
    running = [n for n in places if is_running(texts[n])]
    named = [n for n in places if keys[n] in TEXTS]
    named = [n for n in named if keys[n] == "text"] or named
    maybe = [n for n in places if _MAYBE_TEXTS.fullmatch(keys[n])]
    # In a table of words, the text of a sentence stands beside each of them.
    runs = ([text for text, _ in groupby(texts[n])][:-1] for n in named + maybe)
    has_more_words = any(len(_items(each)) > 1.3 * size for each in runs)
    for n in (keys.index(name) for name in WORDS if name in keys):
        is_count = running and texts[n] and n not in places
        if list in map(type, head.columns[n]) or n in running or not (has_more_words or is_count):
            return n
    pair = [n for n in maybe if n in running and ("text" not in keys or "text" in keys[n])]
    others = [n for n in running if set(named).isdisjoint(running) and "text" not in keys]
    short = [n for n in places if len(keys) == 1 or is_running(texts[n], 2)]
    found = sorted({*named, *pair, *others} if named else {*pair} or {*running} or {*short})
    if len(found) == 1:
        return found[0]
    if found:
        candidates = listed(head.names[n][:30] for n in found)
        raise head.choose(f"each of {candidates} could be the text, or as in a,b two a pair")
    if chats := [name for name in head.names if key(name) in CHAT_COLUMNS]:
        raise BadLineError(head.line, f"{chats[0]} may hold chats. If so, give --chat.")
    raise head.choose("no column has a text in each row, or a list of words")


def is_running(values: Sequence[str], least_words: int = 4) -> bool:
    """Not a few long names of classes, nor the tags of a sentence's words."""
    is_long = share(count_words(value) >= least_words for value in values) > 0.5
    return is_long and len(set(values)) > min(len(values) / 4, 20) and not are_tags(_items(values))


def _roles(head: TableHead, form: int) -> list[str]:
    roles = ["form" if n == form else role(name) for n, name in enumerate(head.names)]
    # Ids tell sentences apart that their text does not, so they come first.
    for place in sorted(range(len(roles)), key=lambda n: key(head.names[n]) != "sentence"):
        if roles[place] != SKIP and roles.count(roles[place]) > 1:
            if roles[place] not in _ROLES:
                problem = f"the header has {roles[place][:80]!r} twice."
                raise BadLineError(head.line, f"{problem} Name the columns with --columns.")
            roles[place] = SKIP
    return roles


def _texts(column: Column) -> list[str]:
    return [value for value in column if isinstance(value, str) and value]


def _items(cells: Sequence[str]) -> list[str]:
    return [item for cell in cells for item in split_words(cell[:200])]


def _length(value: Any) -> int | None:
    """Of words, or of their labels. A list of lists or of objects holds spans or relations."""
    if isinstance(value, list):
        return None if any(isinstance(each, list | dict) for each in value) else len(value)
    return len(split_words(value)) if isinstance(value, str) else None


def _tag_columns(head: TableHead, roles: list[str], texts: Column) -> list[str]:
    """Tags that do not fit their words become an error, unless the table has others that do."""
    are_lists, lengths, found, meant = list in map(type, texts), list(map(_length, texts)), [], []
    for name, column in zip(roles, head.columns, strict=True):
        rows = [(n, v) for n, v in zip(lengths, column, strict=True) if n and _length(v)]
        rows = [(n, v) for n, v in rows if isinstance(v, list) or (n > 1 and not are_lists)]
        cells, is_named = _texts([value for _, value in rows]), LABELS.fullmatch(key(name))
        # Minimal pairs have as many words as each other, and so may a class and a short text.
        items, varies = _items(cells), len({length for length, _ in rows}) > 1
        like_tags = are_tags(items) or (varies and 5 * len({*items}) <= len(items))
        like_tags = like_tags or bool(is_named and (varies or not cells))
        several = share(len(_ITEM.findall(cell)) > 2 for cell in cells) > 0.5
        if name in NOT_LABELS or not rows:
            continue
        if share(_length(value) == n for n, value in rows) > 0.5 and (are_lists or like_tags):
            found.append(name)
        elif is_named and (are_lists or (several and 2 * len({*cells}) > len(cells) > 4)):
            meant.append(name)
    return found or meant


class _HeaderRow:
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
        self.is_named = bool(is_named or {*options.named_columns} & {*cells})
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


def _candidates(rows: Sequence[Row], options: ReadOptions, expected: bool) -> Iterator[_HeaderRow]:
    """Down to the first row of data, less those that are too narrow to be more than titles."""
    for place in range(min(len(rows), _MOST_TITLES + 1)):
        if not (row := _HeaderRow(rows[place:], options, expected)).is_title:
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
            if _HeaderRow([(line, cells), *rows], options, False).is_named:
                return line, cells
    if first.may_be_header:
        raise header_question(first.line, first.cells)
    return None


def header_question(line: int, cells: list[str]) -> BadLineError:
    question = f"is {' '.join(cells)[:80]!r} a header?"
    return BadLineError(line, f"{question} If so, give --header, and else --no-header.")


def unnamed_columns(head: TableHead) -> tuple[str, ...]:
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
