"""CoNLL-U, the format of Universal Dependencies, with CoNLL-U Plus and the older CoNLL-X."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from featstore.corpora.formats import limits
from featstore.corpora.formats.limits import BadLineError
from featstore.corpora.formats.lines import Line, paragraphs
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample
from featstore.corpora.sentence import NO_LABEL, RESERVED_COLUMNS, Multiword, Sentence, as_labels

FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
COLUMNS = ("upos", "xpos", "lemma", "head", "deprel")

_SHORT_CONLLX = 8
_DECLARATION = re.compile(r"# *global\.columns *=(.*)")
_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")
_NUMBER = re.compile(r"[0-9]{1,9}")

_Word = tuple[int, list[str]]


@dataclass(frozen=True)
class Conllu(Parser):
    fields: tuple[str, ...] = FIELDS
    is_x: bool = False
    """Then features need not be Name=Value, and the whole field is the column `feats`."""

    @classmethod
    def of(cls, sample: Sample, format: str | None) -> "Conllu":
        if declared := _declared_fields(sample):
            return cls(declared)
        rows = [line.split("\t") for _, line in sample.rows]
        width = len(rows[0]) if rows else len(FIELDS)
        signs = (
            len(row) == len(FIELDS) and (row[8].isdigit() or _has_bare_feature(row[5]))
            for row in rows
        )
        looks_x = ".conllu" not in sample.name.lower() and (width == _SHORT_CONLLX or any(signs))
        if format == "conllx" or (format is None and looks_x):
            return cls(FIELDS[:_SHORT_CONLLX] if width == _SHORT_CONLLX else FIELDS, is_x=True)
        return cls()

    def describe(self) -> str:
        return "CoNLL-X" if self.is_x else "CoNLL-U" if self.fields == FIELDS else "CoNLL-U Plus"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        sentence = Sentence()
        for paragraph in paragraphs(lines):
            words = self._read_tokens(paragraph, sentence)
            # Comments that a blank line cuts off, such as newdoc, belong to the next sentence.
            if words:
                self._read_labels(words, sentence)
                yield sentence
                sentence = Sentence()

    @cached_property
    def _extras(self) -> list[str]:
        return [name for name in self.fields if name not in FIELDS]

    def _split(self, number: int, line: str, next_id: int) -> list[str]:
        """The ten usual fields, then the others."""
        fields = line.split("\t")
        if " " in line:
            fields = [field.strip(" ") for field in fields]
        if len(fields) != len(self.fields):
            raise BadLineError(
                number,
                f"{self.describe()} has {len(self.fields)} tab-separated fields, but this line "
                f"has {len(fields)}. Mend the line: {line[:80]!r}",
            )
        if len(line) > limits.VALUE_CHARACTERS:
            limits.check_values(number, fields)
        if self.fields == FIELDS:
            return fields
        named = {"ID": str(next_id)} | dict(zip(self.fields, fields, strict=True))
        return [named.get(name, "_") for name in (*FIELDS, *self._extras)]

    def _read_tokens(self, paragraph: list[Line], sentence: Sentence) -> list[_Word]:
        """Fill in forms and spacing, and return the lines that are words."""
        words: list[_Word] = []
        multiword_end = multiword_line = 0
        for number, line in paragraph:
            if line.startswith("#") and (self.fields[0] == "ID" or _is_comment(line, self.fields)):
                sentence.read_comment(line)
                continue
            position, next_id = len(words), len(words) + 1
            fields = self._split(number, line, next_id)
            if not fields[1]:
                raise BadLineError(number, "the word (FORM) is empty. Fill it in.")
            glued = "SpaceAfter=No" in fields[9].split("|")
            if fields[0] == str(next_id):
                words.append((number, fields))
                sentence.forms.append(fields[1])
                if glued:
                    sentence.no_space_after.add(position)
            elif (span := _RANGE.fullmatch(fields[0])) and (
                multiword_end < next_id == int(span[1]) <= int(span[2]) < next_id + len(paragraph)
            ):
                multiword_end, multiword_line = int(span[2]), number
                sentence.multiwords[position] = Multiword(fields[1], multiword_end - position)
                sentence.no_space_after.update(range(position, multiword_end - (not glued)))
            elif not _EMPTY_NODE.fullmatch(fields[0]):
                raise BadLineError(
                    number,
                    f"word {next_id} should come next, but the id is {fields[0][:80]!r}. "
                    "Check for a missing line, or a missing blank line between sentences.",
                )
        if multiword_end > len(words):
            problem = "this multiword token runs past the end of its sentence."
            raise BadLineError(multiword_line, f"{problem} Add its missing words.")
        return words

    def _read_labels(self, words: list[_Word], sentence: Sentence) -> None:
        numbers, lines = zip(*words, strict=True)
        sentence.line = numbers[0]
        limits.check_size(numbers[0], len(words))
        _, forms, lemmas, upos, xpos, features, heads, deprels, _, _, *extras = zip(
            *lines, strict=True
        )
        labels, length = sentence.labels, len(words)
        names, columns = (*COLUMNS, *self._extras), (upos, xpos, lemmas, heads, deprels, *extras)
        labels.update(zip(names, map(as_labels, columns), strict=True))
        if self.is_x:
            labels["feats"] = as_labels(features)
        for position, number in enumerate(numbers):
            if forms[position] == lemmas[position] == "_" and upos[position] != "_":
                labels["lemma"][position] = "_" if "LEMMA" in self.fields else None
            try:
                labels["head"][position] = _head(heads[position], length)
                pairs = _features(features[position], self.is_x, self.fields)
            except ValueError as problem:
                raise BadLineError(number, str(problem)) from None
            for name, value in pairs:
                if name not in labels:
                    labels[name] = [None] * length
                    limits.check_columns(number, len(labels))
                labels[name][position] = value


def has_treebank(sample: Sample) -> bool:
    if any(_DECLARATION.match(line) for _, line in sample.comments):
        return True
    if not re.match(r"(1|1-\d+|0\.1) *\t", sample.first):
        return False
    fields = sample.first.split("\t")
    return len(fields) == len(FIELDS) or (len(fields) == _SHORT_CONLLX and fields[6].isdigit())


def is_not_a_word(id: str) -> bool:
    """Multiword ranges and empty nodes."""
    return bool(_RANGE.fullmatch(id) or _EMPTY_NODE.fullmatch(id))


def _declared_fields(sample: Sample) -> tuple[str, ...] | None:
    for number, line in sample.comments:
        if match := _DECLARATION.match(line):
            names = tuple(n.upper() if n.upper() in FIELDS else n for n in match[1].split())
            limits.check_columns(number, len(names))
            if "FORM" not in names or len(set(names)) < len(names) or RESERVED_COLUMNS & set(names):
                problem = "global.columns needs FORM, and names that are new and differ."
                raise BadLineError(number, f"{problem} Mend it, or give --columns.")
            return names
    return None


def _has_bare_feature(text: str) -> bool:
    return text not in NO_LABEL and any("=" not in feature for feature in text.split("|"))


def _is_comment(line: str, fields: Sequence[str]) -> bool:
    """Where the word comes first, and may itself begin with #."""
    return line.count("\t") != len(fields) - 1 or (len(fields) == 1 and line.startswith("# "))


@lru_cache(maxsize=8192)
def _head(text: str, length: int) -> int | None:
    if text in NO_LABEL:
        return None
    if not _NUMBER.fullmatch(text) or int(text) > length:
        raise ValueError(
            f"the head must be a number from 0 to {length}, the words in this sentence, "
            f"not {text[:80]!r}. Mend it, or check that the sentence is whole."
        )
    return int(text)


@lru_cache(maxsize=2048)
def _features(text: str, is_x: bool, fields: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    pairs: dict[str, str] = {}
    for feature in () if text in NO_LABEL else text.split("|", limits.COLUMNS):
        name, _, value = feature.partition("=")
        is_taken = (
            name in RESERVED_COLUMNS or name in COLUMNS or (name in fields and name not in FIELDS)
        )
        if is_x:
            if name and value and not is_taken and name != "feats":
                pairs[name] = f"{pairs[name]},{value}" if pairs.get(name, value) != value else value
        elif not name or not value:
            raise ValueError(
                f"write the feature {feature[:80]!r} as Name=Value, or give --corpus-format conllx."
            )
        elif is_taken:
            raise ValueError(f"the feature {name!r} has the name of a column. Rename it.")
        elif pairs.setdefault(name, value) != value:
            raise ValueError(f"the feature {name} is given twice. Write it as {name}=A,B.")
    return tuple(pairs.items())
