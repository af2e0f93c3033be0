"""CoNLL-U, the format of Universal Dependencies, with its extensions and the older CoNLL-X."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import compress, count, islice
from typing import Any

from featstore.corpus.lines import (
    COLUMNS,
    SENTENCE_WORDS,
    Line,
    Parser,
    Stream,
    check_columns,
    paragraphs,
)
from featstore.corpus.options import RESERVED_COLUMNS
from featstore.corpus.sample import Sample, share
from featstore.corpus.sentences import NO_LABEL, BadLineError, Multiword, Sentence, as_labels

FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_LABELS = ("upos", "xpos", "lemma", "head", "deprel")
_SHORT_CONLLX = 8
_DECLARATION = re.compile(r"# *global\.columns *=(.*)")
_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")
_NUMBER = re.compile(r"[0-9]{1,9}")
_BARE = re.compile(r"(^|\|)(?!_$)[^=|]+(\||$)")
_TAGS = ("LEMMA", "UPOS", "XPOS", "DEPREL")
_NUMBERS = {str(number): number for number in range(1000)}
_IDS = list(_NUMBERS)[1:]


def treebank(sample: Sample, format: str | None) -> Parser:
    rows = [line.split("\t") for line in sample.lines]
    width = len(rows[0]) if rows else len(FIELDS)
    signs = (len(r) == len(FIELDS) and (r[8].isdigit() or _BARE.search(r[5])) for r in rows)
    looks_x = sample.extension != "conllu" and (width == _SHORT_CONLLX or any(signs))
    if declared := _declared_fields(sample):
        reader = _Treebank("CoNLL-U Plus", declared)
    elif format == "conllx" or (format is None and looks_x):
        reader = _Treebank("CoNLL-X", FIELDS[:width] if width == _SHORT_CONLLX else FIELDS)
    elif share(len(row) > len(FIELDS) for row in rows) > 0.5 and (fields := _of_roles(sample)):
        reader = _Treebank("CoNLL-U with propositions", fields)
    else:
        reader = _Treebank("CoNLL-U", FIELDS)
    return Parser(reader.name, reader.read)


class _Treebank:
    def __init__(self, name: str, fields: tuple[str, ...]) -> None:
        self.name, self.fields = name, fields
        # There features need not be Name=Value, and the whole field is the column `feats`.
        self.is_x = name == "CoNLL-X"
        # A further column for each of a sentence's predicates.
        self.has_roles = name == "CoNLL-U with propositions"
        taken = {*RESERVED_COLUMNS, *_LABELS, *fields} - {*FIELDS}
        self._features = lru_cache(2048)(partial(_features, self.is_x, taken))

    def read(self, stream: Stream) -> Iterator[Sentence]:
        sentence, width = Sentence(), len(self.fields)
        for first, lines in paragraphs(stream.lines()):
            start = 0
            while start < len(lines) and self._is_comment(lines[start]):
                sentence.read_comment(lines[start])
                start += 1
            numbers: Sequence[int] = range(first + start, first + len(lines))
            cells = (joined := "\t".join(lines[start:])).split("\t")
            # Most sentences are only words, which need not be looked at one by one.
            is_usual = len(cells) == width * len(numbers) and cells[::width] == _IDS[: len(numbers)]
            if not is_usual or " " in joined:
                numbers, cells = self._words(zip(numbers, lines[start:], strict=True), sentence)
            # Comments that a blank line cuts off, such as newdoc, belong to the next sentence.
            if numbers:
                columns = {name: cells[n::width] for n, name in enumerate(self.fields)}
                self._fill(sentence, numbers, columns)
                yield sentence
                sentence = Sentence()

    def _is_comment(self, line: str) -> bool:
        """Where the word comes first, it may itself begin with #."""
        return line[0] == "#" and (
            self.fields[0] == "ID" or line[1:2] == " " or line.count("\t") != len(self.fields) - 1
        )

    def _words(self, lines: Iterable[Line], sentence: Sentence) -> tuple[list[int], list[str]]:
        """Takes in multiword tokens, and returns the numbers and cells of the lines of words."""
        numbers, cells, width, end, end_line = list[int](), list[str](), len(self.fields), 0, 0
        ids = self.fields.index("ID") if "ID" in self.fields else None
        for number, line in (each for each in lines if not self._is_comment(each[1])):
            fields, position = line.split("\t"), len(numbers)
            fields = [field.strip(" ") for field in fields] if " " in line else fields
            if self.has_roles and len(fields) >= width - 1:
                fields = [*fields, *"_" * width][:width]
            if len(fields) != width:
                problem = f"{self.name} has {width} tab-separated fields, but this line has"
                advice = f"Mend the line, or name the fields with --columns: {line[:80]!r}"
                raise BadLineError(number, f"{problem} {len(fields)}. {advice}")
            if ids is None or fields[ids] == str(position + 1):
                numbers.append(number)
                cells += fields
            elif (span := _RANGE.fullmatch(fields[ids])) and (
                end <= position == int(span[1]) - 1 < int(span[2]) <= SENTENCE_WORDS
            ):
                named = dict(zip(self.fields, fields, strict=True))
                end, end_line, is_glued = int(span[2]), number, _glues(named.get("MISC", ""))
                sentence.multiwords[position] = Multiword(named["FORM"], end - position)
                sentence.no_space_after.update(range(position, end - 1 + is_glued))
            elif not _EMPTY_NODE.fullmatch(fields[ids]):
                problem = f"word {position + 1} should come next, not {fields[ids][:80]!r}."
                advice = "Check for a missing line, or a missing blank line between sentences."
                raise BadLineError(number, f"{problem} {advice}")
        if end > len(numbers):
            problem = "this multiword token runs past the end of its sentence."
            raise BadLineError(end_line, f"{problem} Add its missing words.")
        return numbers, cells

    def _fill(self, sentence: Sentence, lines: Sequence[int], columns: dict[str, Any]) -> None:
        forms, labels, sentence.line = columns["FORM"], sentence.labels, lines[0]
        # An empty word stays, as UD's mark for one, since heads count it.
        sentence.forms = [form or "_" for form in forms] if "" in forms else forms
        for name, values in columns.items():
            if name in _TAGS or name not in FIELDS or (self.is_x and name == "FEATS"):
                labels[name.lower() if name in FIELDS else name] = as_labels(values)
        if "_" in forms and "lemma" in labels and "upos" in labels:
            for place in (n for n, form in enumerate(forms) if form == columns["LEMMA"][n] == "_"):
                labels["lemma"][place] = labels["upos"][place] and "_"
        sentence.no_space_after.update(compress(count(), map(_glues, columns.get("MISC", ()))))
        if "HEAD" in columns:
            labels["head"] = _heads(columns["HEAD"], lines)
        try:
            sentence.features.extend(map(self._features, columns.get("FEATS", ())))
        except ValueError as problem:
            raise BadLineError(lines[len(sentence.features)], str(problem)) from None


def has_treebank(sample: Sample) -> bool:
    if any(_DECLARATION.match(line) for _, line in sample.comments):
        return True
    fields = next(sample.lines, "").split("\t")
    if not re.fullmatch(r"(1|1-\d+|0\.1) *", fields[0]) or len(fields) < _SHORT_CONLLX:
        return False
    if len(fields) > len(FIELDS):
        return fields[6].isdigit() and bool(_of_roles(sample))
    return len(fields) == len(FIELDS) or (len(fields) == _SHORT_CONLLX and fields[6].isdigit())


def is_not_a_word(id: str) -> bool:
    """Multiword ranges and empty nodes."""
    return bool(_RANGE.fullmatch(id) or _EMPTY_NODE.fullmatch(id))


def _declared_fields(sample: Sample) -> tuple[str, ...] | None:
    for number, line in sample.comments:
        if match := _DECLARATION.match(line):
            names = tuple(n.upper() if n.upper() in FIELDS else n for n in match[1].split())
            check_columns(number, len(names))
            if "FORM" not in names or len(set(names)) < len(names) or RESERVED_COLUMNS & set(names):
                problem = "global.columns needs FORM, and names that are new and differ."
                raise BadLineError(number, f"{problem} Mend it, or give --columns.")
            return names
    return None


def _of_roles(sample: Sample) -> tuple[str, ...] | None:
    """The fields up to the one that has as many predicates as there are columns after it."""
    runs = islice(paragraphs(sample.stream().lines()), 50)
    tables = [[line.split("\t") for line in run if line[0] != "#"] for _, run in runs]

    def fits(rows: list[list[str]], place: int) -> bool:
        found = sum(row[place:][:1] not in ([], ["_"]) for row in rows)
        return len(rows[-1]) - place - 1 in (found, max(found, 1))

    # Universal Propositions has them after MISC in English, and in its stead elsewhere.
    for place in (len(FIELDS), len(FIELDS) - 1):
        if share(fits(rows, place) for rows in tables if rows) >= 0.8:
            return (*FIELDS[:place], "predicate")
    return None


@lru_cache(maxsize=256)
def _glues(misc: str) -> bool:
    return "SpaceAfter=No" in misc.split("|")


def _heads(texts: list[str], lines: Sequence[int]) -> list[Any]:
    heads: list[Any] = list(map(_NUMBERS.get, texts))
    if None not in heads and max(heads) <= len(heads):
        return heads
    for line, text in zip(lines, texts, strict=True):
        if text not in NO_LABEL and (not _NUMBER.fullmatch(text) or int(text) > len(texts)):
            problem = f"the head must be a number from 0 to {len(texts)}, not {text[:80]!r}."
            raise BadLineError(line, f"{problem} Mend it, or check that the sentence is whole.")
    return [None if text in NO_LABEL else int(text) for text in texts]


def _features(is_x: bool, taken: set[str], text: str) -> tuple[tuple[str, str], ...]:
    pairs: dict[str, str] = {}
    for feature in () if text in NO_LABEL else text.split("|", COLUMNS):
        name, _, value = feature.partition("=")
        if is_x:
            if name and value and name not in (*taken, "feats"):
                pairs[name] = f"{pairs[name]},{value}" if pairs.get(name, value) != value else value
        elif not name or not value:
            problem = f"write the feature {feature[:80]!r} as Name=Value"
            raise ValueError(f"{problem}, or give --corpus-format conllx.")
        elif name in taken:
            raise ValueError(f"the feature {name!r} has the name of a column. Rename it.")
        elif pairs.setdefault(name, value) != value:
            raise ValueError(f"the feature {name} is given twice. Write it as {name}=A,B.")
    return tuple(pairs.items())
