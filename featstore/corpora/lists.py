"""Sentences given as Python objects. They keep their order, so rows match the caller's lists."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from featstore.corpora.finding.split_names import SPLIT_ORDER, SPLIT_WORDS
from featstore.corpora.formats.objects import is_list, sentence_of, word_key
from featstore.corpora.options import SKIP, TWO_COLUMNS
from featstore.corpora.sentence import Sentence
from featstore.corpora.source import Source
from featstore.corpora.splitting import split_in_order
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ListFingerprint

NAME = "sentences"


@dataclass(frozen=True)
class SentenceList:
    name: str
    given: list[Sentence]
    note: str = ""
    doubts = ()

    def __str__(self) -> str:
        return self.name

    @property
    def identity(self) -> list[object]:
        content = ListFingerprint()
        for sentence in self.given:
            content.extend([sentence.forms, sentence.labels])
        return [self.name, self.note, content.result()]

    @property
    def size(self) -> int:
        return sum(map(_size, self.given))

    def describe(self) -> str:
        return f"Python lists{self.note}"

    def sentences(self, on_bytes: Callable[[int], None]) -> Iterator[Sentence]:
        for sentence in self.given:
            on_bytes(_size(sentence))
            yield sentence


def listed_source(given: Iterable[Any], columns: tuple[str, ...] | None) -> Source[SentenceList]:
    """`given` holds sentences, or maps each split to its sentences."""
    note = ""
    if isinstance(given, Mapping):
        names = {SPLIT_WORDS.get(key): key for key in given}
        if not names or None in names or len(names) < len(given):
            raise SettingError(
                f"A corpus given as a dict has the keys {listed(SPLIT_ORDER)}, or some of them, "
                f"each with a list of sentences. This one has: {listed(given)}."
            )
        splits = {s: _read(given[names[s]], s, columns) for s in SPLIT_ORDER if s in names}
    else:
        splits = split_in_order(_read(given, "the corpus", columns))
        if len(splits) > 1:
            note = ", split 80/10/10 in their order"
    _join_whole_numbers([sentence for each in splits.values() for sentence in each])
    files = ((split, SentenceList(f"<{split}>", each, note)) for split, each in splits.items())
    return Source(NAME, tuple(files))


def _join_whole_numbers(sentences: list[Sentence]) -> None:
    """In an array with a NaN, 1 has become 1.0. Where a column has both, they are one class."""
    for column in {column for sentence in sentences for column in sentence.labels}:
        lists = [each.labels[column] for each in sentences if column in each.labels]
        found = {str(label) for labels in lists for label in labels}
        whole = {f"{label}.0": label for label in found if label.lstrip("-").isdecimal()}
        for labels in lists if found & whole.keys() else []:
            labels[:] = [whole.get(str(label), label) for label in labels]


def _size(sentence: Sentence) -> int:
    return sum(map(len, sentence.forms))


def _read(given: object, where: str, columns: tuple[str, ...] | None) -> list[Sentence]:
    if not is_list(given):
        raise SettingError(
            f"Give {where} as a list of sentences, not as {type(given).__name__}. "
            "Paths and lists cannot be mixed."
        )
    sentences = []
    for number, each in enumerate(given):  # type: ignore[var-annotated, arg-type]
        try:
            labels = _columns(each, columns)
            sentences.append(sentence_of(labels.pop("form"), labels))
        except ValueError as problem:
            raise InputError(f"Sentence {number} of {where}: {problem}") from None
    if not sentences:
        raise InputError(f"There are no sentences in {where}. Give at least one.")
    return sentences


def _columns(given: Any, columns: tuple[str, ...] | None) -> dict[str, list[Any]]:
    if isinstance(given, Mapping):
        key = word_key(given)
        # Other values, such as an id, are not per word.
        return {"form" if k == key else k: list(v) for k, v in given.items() if is_list(v)}
    if not is_list(given):
        raise ValueError(
            f"give a list of words, as in ['The', 'dog', '.'], not {given!r:.80}. "
            "Text is never split into words here."
        )
    words = list(given)
    if not any(map(is_list, words)):
        return {"form": words}
    names = columns or TWO_COLUMNS
    if not all(is_list(word) and len(word) == len(names) for word in words):
        raise ValueError(
            f"each word must be ({listed(names)}). Name other fields as in columns='form,pos,ner'."
        )
    return {name: [word[n] for word in words] for n, name in enumerate(names) if name != SKIP}
