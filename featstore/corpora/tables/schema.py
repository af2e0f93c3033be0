"""Which column of a table is which, and whether a row is a word or a whole text."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from featstore.corpora.finding.split_names import marked_split
from featstore.corpora.formats.limits import BadLineError, check_columns
from featstore.corpora.formats.lines import split_words
from featstore.corpora.formats.sample import NUMBER, are_tags, count_words, share
from featstore.corpora.options import NOT_LABELS, SKIP, ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import listed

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


class Head(NamedTuple):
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

    def name_of(self, column: str) -> str:
        return self.names[self.columns.index(column)][:80] if self.names else column

    def describe(self, container: str) -> str:
        kind = "a word a row" if self.is_word_a_row else "a sentence a row" if self.tags else None
        labels = listed((name for name in self.columns if name not in NOT_LABELS), 12)
        return f"{container} with {kind or OF_TEXTS} in {self.name_of('form')}, and labels {labels}"


def key(name: str) -> str:
    return re.sub(r"[ _#:.-]", "", name[:100].lower())


def role(name: str) -> str:
    """One of NOT_LABELS, or for a label its name as typed."""
    found = next((role for role, names in _ROLES.items() if names.fullmatch(key(name))), None)
    return found or (SKIP if name in RESERVED_COLUMNS else name)


def schema_of(head: Head, options: ReadOptions, given: Sequence[str] | None = None) -> Schema:
    """`given` has a name for each column, as from --columns."""
    roles = list(given or _roles(head, form_column(head, options)))
    if options.split_column:
        roles = [SKIP if role == "split" else role for role in roles]
        roles[head.find(options.split_column, "--split-column")] = "split"
        if "form" not in roles:
            raise head.choose("the texts cannot be the splits", "--split-column")
    check_columns(head.line, len(roles) - roles.count(SKIP))
    column = head.columns[form := roles.index("form")]
    name = "text" if options.text_column else "form" if given else key(head.names[form])
    texts = _texts(column)
    tags = [] if options.format == "sentences" else _tag_columns(head, roles, column)
    for cells in (head.columns[roles.index(name)] for name in ("form", *tags)):
        if share(map(_LIST.fullmatch, _texts(cells))) > 0.5:
            problem = "words or tags are written as lists. Save the table as JSON Lines or Parquet."
            raise BadLineError(head.line, problem)
    repeat = len(set(texts)) < 0.9 * len(texts)  # As words do, and short texts do not.
    has_breaks = head.has_gaps and (repeat or any(are_tags(_texts(c)) for c in head.columns))
    has_breaks |= "sentence" in roles or options.format == "punctuated"
    if options.format == "sentences" or list in map(type, column):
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
    return Schema(roles, head.names, False, tags, notices)


def form_column(head: Head, options: ReadOptions) -> int:
    if options.text_column:
        return head.find(options.text_column, "--text-column")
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
        raise head.choose(f"each of {listed(head.names[n][:30] for n in found)} could be the text")
    raise head.choose("no column has a text in each row, or a list of words")


def is_running(values: Sequence[str], least_words: int = 4) -> bool:
    """Not a few long names of classes, nor the tags of a sentence's words."""
    is_long = share(count_words(value) >= least_words for value in values) > 0.5
    return is_long and len(set(values)) > min(len(values) / 4, 20) and not are_tags(_items(values))


def _roles(head: Head, form: int) -> list[str]:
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


def _tag_columns(head: Head, roles: list[str], texts: Column) -> list[str]:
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
