"""The start of a file, from which its format is detected, and what its values look like."""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from pathlib import Path

from featstore.corpus.lines import SAMPLE_LINES, Line, Stream, split_words

ROWS = 200
CHARACTERS = 1 << 20
DOCUMENT_MARK = "-DOCSTART-"

SPAN_TAG = re.compile(r"[BIESLU]-.+")
NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-2]?[0-9]{1,2})?")
"""Not 007, nor an id with more digits than a float holds."""

_CCG_FEATURE = re.compile(r"\[[a-z]{1,9}\]")
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""


class Sample:
    """Its `rows` are the lines that are neither blank nor like a comment."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding
        self.rows, self.comments = list[Line](), list[Line]()
        self.has_breaks = self.has_document_mark = False
        self.extension = extension_of(self.path)
        self.is_table = self.extension in ("csv", "tsv")
        characters, after_blank = 0, False
        for number, line in islice(self.stream().lines(), SAMPLE_LINES):
            if not line:
                after_blank = bool(self.rows)
            elif line.startswith(DOCUMENT_MARK):
                self.has_document_mark = True
            elif line[0] == "#" and (line[1:2] == " " or "\t" not in line):
                self.comments.append((number, line))
            else:
                self.rows.append((number, line))
                self.has_breaks |= after_blank  # Between two rows.
            if is_full(self.rows, characters := characters + len(line)):
                break
        # Every sentence may begin with a hashtag.
        self.rows = self.rows or [row for row in self.comments if row[1][:2] != "# "][:ROWS]

    def stream(self) -> Stream:
        return Stream(self.path, self.encoding)

    @property
    def lines(self) -> Iterator[str]:
        return (line for _, line in self.rows)


def is_full(rows: Sized, characters: int) -> bool:
    return len(rows) == ROWS or characters > CHARACTERS


def extension_of(path: Path) -> str:
    return Path(re.sub(r"(\.(gz|bz2|xz))$", "", path.name.lower())).suffix[1:]


def share(flags: Iterable[object]) -> float:
    given = list(map(bool, flags))
    return sum(given) / max(len(given), 1)


def is_tag(value: str) -> bool:
    """As NN, B-person and S[dcl]\\NP are written, and few words."""
    return _CCG_FEATURE.sub("", value).isupper() or bool(SPAN_TAG.match(value))


def are_tags(values: Sequence[str]) -> bool:
    # Punctuation is often its own tag, so it says nothing.
    lettered = [value for value in values if has_letter(value)]
    return 3 * len(lettered) >= len(values) and share(map(is_tag, lettered)) >= 0.8


def has_letter(value: str) -> bool:
    return any(map(str.isalpha, value[:20]))


def count_words(value: str) -> int:
    """Roughly, in the start of a text. Where a script has no spaces, two letters make one."""
    spaced = sum(map(has_letter, split_words(value[:200])))
    return max(spaced, len(_UNSPACED.findall(value[:200])) // 2)
