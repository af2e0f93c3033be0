"""Penn Treebank brackets and CCGbank derivations. The leaves are the words, but for traces."""

import re
from collections.abc import Iterator, Sequence

from featstore.corpus.lines import TREE_DEPTH, Line, Parser, Stream, check_words
from featstore.corpus.sample import Sample, share
from featstore.corpus.sentences import BadLineError, Sentence, as_labels

_TRACE = "-NONE-"
_TOKEN = re.compile(r"[()]|[^ \t()]+")
_BETWEEN_TREES = ("*x*", "#", ";;", "<")
"""Copyright banners, comments, and the Chinese Treebank's markup."""
_TREE = re.compile(r"(\(\s*)?\(([A-Z0-9][-A-Z0-9=+$]*)\s*(\(|\s[^\s()]+\s*\)\s*([()]|$))")
_ID = re.compile(r"ID=([^ ,]+)")
# A leaf has its category, the corrected and the original POS tag, the word, and its arguments.
_NODE = re.compile(
    r"[ \t]*+(?:\(<L (?P<ccg>[^ ]++) [^ ]++ (?P<pos>[^ ]++) (?P<form>[^ ]++) [^ >]++>\)"
    r"|(?P<opens>\(<T [^ ]++ [^>]{1,40}>)|\))"
)


def brackets(column: str) -> Parser:
    def read(stream: Stream) -> Iterator[Sentence]:
        forms, tags, depth, first = list[str](), list[str](), 0, 0
        opened: list[str] | None = None  # What the last bracket holds, until it closes.
        for number, line in stream.lines():
            is_between = not depth and line.lstrip().startswith(_BETWEEN_TREES)
            for token in () if is_between else _TOKEN.findall(line):
                if token == "(" and len(opened or ()) < 2:
                    if opened == [] and forms:
                        problem = f"a tree begins, but that of line {first} is still open."
                        raise BadLineError(number, f"{problem} Add its ).")
                    first, depth, opened = first if depth else number, _deeper(number, depth), []
                elif not depth:
                    problem = f"{token[:80]!r} stands outside a tree. Check the brackets."
                    raise BadLineError(number, problem)
                elif token == ")" and (opened is None or len(opened) == 2):
                    if opened and opened[0] != _TRACE:
                        tags.append(opened[0])
                        forms.append(opened[1])
                        check_words(number, len(forms))
                    depth, opened = depth - 1, None
                    if forms and not depth:
                        yield Sentence(forms, {column: as_labels(tags)}, line=first)
                        forms, tags = [], []
                elif token not in "()" and opened is not None and len(opened) < 2:
                    opened.append(token)
                else:
                    raise BadLineError(
                        number,
                        f"{' '.join([*(opened or []), token])[:80]!r} is not a (TAG word) leaf. "
                        "Give each word its own brackets, as the Penn Treebank's .mrg files do and "
                        "its .prd files do not, and write a bracket in a word as -LRB- or -RRB-.",
                    )
        if depth:
            raise BadLineError(
                first, "this tree is never closed. Add its ), or get the whole file."
            )

    return Parser("Penn Treebank brackets", read)


def _deeper(line: int, depth: int) -> int:
    if depth >= TREE_DEPTH:
        problem = f"this tree is deeper than the limit of {TREE_DEPTH:,}."
        raise BadLineError(line, f"{problem} Check for missing closing brackets.")
    return depth + 1


def has_brackets(sample: Sample) -> bool:
    """With tags or without: either way, the names of phrases are no words."""
    rows = [line.strip() for line in sample.lines if not line.lstrip().startswith(_BETWEEN_TREES)]
    return bool(_TREE.match(" ".join(rows[:2]))) and share(row[0] in "()" for row in rows) > 0.5


def ccgbank(columns: Sequence[str]) -> Parser:
    """`columns` name the supertag and the POS tag."""

    def read(stream: Stream) -> Iterator[Sentence]:
        waiting: Line | None = None
        document = None
        for number, line in stream.lines():
            if heading := _ID.match(line):
                _refuse_unparsed(waiting)
                waiting = number, heading[1]
            elif line:
                sentence = _derivation(number, line, columns)
                if waiting:
                    sentence.id, name = waiting[1], waiting[1].rpartition(".")[0] or None
                    sentence.starts_document = name != document
                    sentence.document_id = document = name
                waiting = None
                yield sentence
        _refuse_unparsed(waiting)

    return Parser("CCGbank derivations", read)


def _derivation(number: int, line: str, columns: Sequence[str]) -> Sentence:
    leaves: list[tuple[str, ...]] = []
    depth = place = 0
    while (depth or not place) and (node := _NODE.match(line, place)):
        if node["form"]:
            leaves.append(node.group("form", "ccg", "pos"))
        else:
            depth = _deeper(number, depth) if node["opens"] else depth - 1
        place = node.end()
    if depth or place < len(line) or not leaves:
        found = repr(line[place : place + 60]) if place < len(line) else "the line's end"
        raise BadLineError(
            number,
            f"this is not a whole CCGbank derivation: it breaks off at {found}. A word is "
            "written as (<L NP NNP NNP Ada NP>). Mend the line, or get the file again.",
        )
    forms, *tags = zip(*leaves, strict=True)
    labels = dict(zip(columns, map(as_labels, tags), strict=True))
    return Sentence(list(forms), labels, line=number)


def has_derivations(sample: Sample) -> bool:
    return any(line.lstrip().startswith(("(<T ", "(<L ")) for _, line in sample.rows[:2])


def _refuse_unparsed(heading: Line | None) -> None:
    if heading:
        problem = f"{heading[1][:80]} has no derivation. Add it, or delete this line."
        raise BadLineError(heading[0], problem)
