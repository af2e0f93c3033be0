"""Penn Treebank brackets. The leaves are the words, but for traces."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from featstore.corpora.formats.limits import TREE_DEPTH, BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample, is_tag, share
from featstore.corpora.sentence import Sentence, as_labels

_TRACE = "-NONE-"
_TOKEN = re.compile(r"[()]|[^ \t()]+")
_BETWEEN_TREES = ("*x*", "#", ";;", "<")
"""Copyright banners, comments, and the Chinese Treebank's markup."""
_FIRST_LEAF = re.compile(r"(?:\( *)?(?:\([^ ()]+ *)*\(([^ ()]+) +[^ ()]+ *\)")


@dataclass(frozen=True)
class Brackets(Parser):
    column: str

    def describe(self) -> str:
        return "Penn Treebank brackets"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        tree = None
        for number, line in lines:
            if tree is None and line.lstrip().startswith(_BETWEEN_TREES):
                continue
            for match in _TOKEN.finditer(line):
                if tree is None:
                    if match[0] != "(":
                        raise BadLineError(
                            number, f"{match[0][:80]!r} stands outside a tree. Check the brackets."
                        )
                    tree = _Tree(number)
                elif tree.take(number, match[0]):
                    if tree.forms:
                        yield Sentence(
                            tree.forms, {self.column: as_labels(tree.tags)}, line=tree.line
                        )
                    tree = None
        if tree:
            problem = "this tree is never closed. Add the missing ), or get the whole file."
            raise BadLineError(tree.line, problem)


class _Tree:
    def __init__(self, line: int) -> None:
        self.line = line
        self.forms: list[str] = []
        self.tags: list[str] = []
        self._depth, self._characters = 1, 0
        self._opened: list[str] | None = []
        """What stands in the last bracket that opened, or None once it has closed."""

    def take(self, line: int, token: str) -> bool:
        """True when the tree is whole."""
        opened = self._opened
        if token == "(" and len(opened or ()) < 2:
            if opened == [] and self.forms:
                problem = f"a tree begins, but that of line {self.line} is still open. Add its )."
                raise BadLineError(line, problem)
            self._depth, self._opened = self._depth + 1, []
            if self._depth > TREE_DEPTH:
                problem = f"this tree is deeper than the limit of {TREE_DEPTH:,}."
                raise BadLineError(line, f"{problem} Check for missing closing brackets.")
        elif token == ")" and (opened is None or len(opened) == 2):
            if opened and opened[0] != _TRACE:
                self.tags.append(opened[0])
                self.forms.append(opened[1])
                self._characters += len(opened[0]) + len(opened[1])
                check_size(line, len(self.forms), self._characters)
            self._depth, self._opened = self._depth - 1, None
        elif token not in "()" and opened is not None and len(opened) < 2:
            opened.append(token)
        else:
            raise BadLineError(
                line,
                f"{' '.join([*(opened or []), token])[:80]!r} is not a (TAG word) leaf. Give each "
                "word its own brackets, and write a bracket in a word as -LRB- or -RRB-.",
            )
        return self._depth == 0


def has_brackets(sample: Sample) -> bool:
    rows = [line.strip() for _, line in sample.rows if not line.lstrip().startswith(_BETWEEN_TREES)]
    leaf = _FIRST_LEAF.match(" ".join(row[:10_000].replace("\t", " ") for row in islice(rows, 20)))
    bracketed = share(row.startswith(("(", ")")) for row in rows)
    if leaf and (is_tag(leaf[1]) or not leaf[1][0].isalnum()) and bracketed > 0.9:
        return True
    if bracketed > 0.5 and any(row.count("(") > 1 or ")" not in row for row in rows):
        sample.doubts.append(
            "most lines begin with a bracket. If they are trees, each leaf must be (TAG word), as "
            "in the Penn Treebank's .mrg files; then give --corpus-format ptb."
        )
    return False
