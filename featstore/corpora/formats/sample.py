"""The start of a file, from which its format is told."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from featstore.corpora.formats.fields import DOCUMENT_MARK, TAB, is_comment
from featstore.corpora.formats.lines import Line

ROWS = 200

_CHARACTERS = 1 << 20
_COMMENTS = 50
_MOST_COMMENTS_PASSED = 20_000
_SPAN_TAG = re.compile(r"[BIESLU]-.")
_CCG_FEATURE = re.compile(r"\[[a-z]{1,9}\]")


@dataclass
class Sample:
    name: str
    rows: list[Line] = field(default_factory=list)
    """The lines that are neither blank nor like a comment."""
    comments: list[Line] = field(default_factory=list)
    has_breaks: bool = False
    """A blank line stands between two of the rows."""
    has_document_mark: bool = False
    doubts: list[str] = field(default_factory=list)
    """Where another reading is possible, for the user to be told."""

    @classmethod
    def of(cls, name: str, lines: Iterable[Line]) -> "Sample":
        sample, characters, comments, after_blank = cls(name), 0, 0, False
        for number, line in lines:
            if not line:
                after_blank = bool(sample.rows)
            elif line.startswith(DOCUMENT_MARK):
                sample.has_document_mark = True
            elif line[0] in '#"' and is_comment(line, TAB):
                if len(sample.comments) < _COMMENTS:
                    sample.comments.append((number, line[:10_000]))
                if (comments := comments + 1) == _MOST_COMMENTS_PASSED:
                    sample.doubts.append(
                        "its first lines nearly all begin with #. If those are comments, give "
                        "--corpus-format."
                    )
                    break
            else:
                sample.rows.append((number, line))
                sample.has_breaks |= after_blank
                characters += len(line)
                if len(sample.rows) == ROWS or characters > _CHARACTERS:
                    break
        # Every sentence may begin with a hashtag.
        sample.rows = sample.rows or [row for row in sample.comments if row[1][:2] != "# "]
        return sample

    @property
    def first(self) -> str:
        return self.rows[0][1] if self.rows else ""

    def has_extension(self, *extensions: str) -> bool:
        return bool(re.search(rf"\.({'|'.join(extensions)})\b", self.name.lower()))


def share(flags: Iterable[object]) -> float:
    given = list(map(bool, flags))
    return sum(given) / max(len(given), 1)


def is_tag(value: str) -> bool:
    """As NN, B-person and S[dcl]\\NP are written, and few words."""
    return _CCG_FEATURE.sub("", value).isupper() or bool(_SPAN_TAG.match(value))


def are_tags(values: Sequence[str]) -> bool:
    # Punctuation is often its own tag, so it says nothing.
    lettered = [value for value in values if any(map(str.isalpha, value[:20]))]
    return 3 * len(lettered) >= len(values) and share(map(is_tag, lettered)) >= 0.8
