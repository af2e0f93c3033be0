"""CCGbank's .auto files: a line with an id, then a line with its derivation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from featstore.corpora.formats.limits import TREE_DEPTH, BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample
from featstore.corpora.sentence import Sentence, as_labels

_ID = re.compile(r"ID=([^ ,]+)")
# A leaf has its category, the corrected and the original POS tag, the word, and its arguments.
_NODE = re.compile(
    r"[ \t]*+(?:\(<L (?P<ccg>[^ ]++) [^ ]++ (?P<pos>[^ ]++) (?P<form>[^ ]++) [^ >]++>\)"
    r"|(?P<opens>\(<T [^ ]++ [^>]{1,40}>)|\))"
)


@dataclass(frozen=True)
class Ccgbank(Parser):
    columns: tuple[str, ...]
    """The names of the supertag and of the POS tag."""

    def describe(self) -> str:
        return "CCGbank derivations"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        waiting: Line | None = None
        document = None
        for number, line in lines:
            if heading := _ID.match(line):
                _refuse_unparsed(waiting)
                waiting = number, heading[1]
            elif line:
                sentence = self._derivation(number, line)
                if waiting:
                    sentence.id, name = waiting[1], waiting[1].rpartition(".")[0] or None
                    sentence.starts_document = name != document
                    sentence.document_id = document = name
                waiting = None
                yield sentence
        _refuse_unparsed(waiting)

    def _derivation(self, number: int, line: str) -> Sentence:
        leaves: list[tuple[str, ...]] = []
        depth = place = 0
        while (depth or not place) and (node := _NODE.match(line, place)):
            if node["form"]:
                leaves.append(node.group("form", "ccg", "pos"))
                check_size(number, len(leaves))
            elif (depth := depth + (1 if node["opens"] else -1)) > TREE_DEPTH:
                problem = f"this derivation is deeper than the limit of {TREE_DEPTH:,}."
                raise BadLineError(number, f"{problem} Check for missing closing brackets.")
            place = node.end()
        if depth or place < len(line) or not leaves:
            found = repr(line[place : place + 60]) if place < len(line) else "the line's end"
            raise BadLineError(
                number,
                f"this is not a whole CCGbank derivation: it breaks off at {found}. A word is "
                "written as (<L NP NNP NNP Ada NP>). Mend the line, or get the file again.",
            )
        forms, *tags = zip(*leaves, strict=True)
        labels = dict(zip(self.columns, map(as_labels, tags), strict=True))
        return Sentence(list(forms), labels, line=number)


def has_derivations(sample: Sample) -> bool:
    return any(line.lstrip().startswith(("(<T ", "(<L ")) for _, line in sample.rows[:2])


def _refuse_unparsed(heading: Line | None) -> None:
    if heading:
        problem = f"{heading[1][:80]} has no derivation. Add it, or delete this line."
        raise BadLineError(heading[0], problem)
