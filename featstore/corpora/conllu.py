"""CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from featstore.corpora.lines import Line, malformed, paragraphs
from featstore.corpora.sentence import NO_LABEL, RESERVED_COLUMNS, Multiword, Sentence

FIELDS = 10
COLUMNS = ("upos", "xpos", "lemma", "head", "deprel")

_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")
_NUMBER = re.compile(r"[0-9]{1,9}")


def read_conllu(path: Path, lines: Iterable[Line]) -> Iterator[Sentence]:
    sentence = Sentence()
    for paragraph in paragraphs(lines):
        words = _read_tokens(path, paragraph, sentence)
        # Comments that a blank line cuts off, such as newdoc, belong to the next sentence.
        if words:
            _read_labels(path, words, sentence)
            yield sentence
            sentence = Sentence()


def without_non_words(lines: Iterable[Line]) -> Iterator[Line]:
    """Drops multiword ranges and empty nodes, for a treebank that is read with `--columns`."""
    for number, line in lines:
        first = line.partition("\t")[0]
        if not (_RANGE.fullmatch(first) or _EMPTY_NODE.fullmatch(first)):
            yield number, line


def _read_tokens(
    path: Path, paragraph: list[Line], sentence: Sentence
) -> list[tuple[int, list[str]]]:
    """Fill in forms and spacing, and return the lines that are words."""
    words: list[tuple[int, list[str]]] = []
    multiword_end = multiword_line = 0
    for number, line in paragraph:
        if line.startswith("#"):
            sentence.read_comment(line)
            continue
        fields = line.split("\t")
        if " " in line:
            fields = [field.strip(" ") for field in fields]
        if len(fields) != FIELDS:
            problem = f"CoNLL-U has {FIELDS} tab-separated fields, but this line has {len(fields)}."
            raise malformed(path, number, f"{problem} Mend the line: {line[:80]!r}")
        if not fields[1]:
            raise malformed(path, number, "the word (field 2) is empty. Fill it in.")
        position, next_id = len(words), len(words) + 1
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
            raise malformed(
                path,
                number,
                f"word {next_id} should come next, but the id is {fields[0]!r}. "
                "Check for a missing line, or a missing blank line between sentences.",
            )
    if multiword_end > len(words):
        problem = "this multiword token runs past the end of its sentence. Add its missing words."
        raise malformed(path, multiword_line, problem)
    return words


def _read_labels(path: Path, words: list[tuple[int, list[str]]], sentence: Sentence) -> None:
    numbers, lines = zip(*words, strict=True)
    _, forms, lemmas, upos, xpos, features, heads, deprels, _, _ = zip(*lines, strict=True)
    labels, length = sentence.labels, len(words)
    for column, values in zip(COLUMNS, (upos, xpos, lemmas, heads, deprels), strict=True):
        labels[column] = [None if value in NO_LABEL else value for value in values]
    for position, number in enumerate(numbers):
        if forms[position] == lemmas[position] == "_" and upos[position] != "_":
            labels["lemma"][position] = "_"
        try:
            labels["head"][position] = _head(heads[position], length)
            for name, value in _features(features[position]):
                if name not in labels:
                    labels[name] = [None] * length
                labels[name][position] = value
        except ValueError as problem:
            raise malformed(path, number, str(problem)) from None


@lru_cache(maxsize=8192)
def _head(text: str, length: int) -> int | None:
    if text in NO_LABEL:
        return None
    if not _NUMBER.fullmatch(text) or int(text) > length:
        raise ValueError(
            f"the head must be a number from 0 to {length}, the words in this sentence, "
            f"not {text!r}. Mend it, or check that the sentence is whole."
        )
    return int(text)


@lru_cache(maxsize=8192)
def _features(text: str) -> tuple[tuple[str, str], ...]:
    pairs: dict[str, str] = {}
    for feature in () if text in NO_LABEL else text.split("|"):
        name, _, value = feature.partition("=")
        if not name or not value:
            raise ValueError(f"write the feature {feature!r} as Name=Value.")
        if name in RESERVED_COLUMNS or name in COLUMNS:
            raise ValueError(f"the feature {name!r} has the name of a column. Rename it.")
        if pairs.setdefault(name, value) != value:
            raise ValueError(f"the feature {name} is given twice. Write it as {name}=A,B.")
    return tuple(pairs.items())
