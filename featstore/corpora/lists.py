"""Sentences given as Python objects. They keep their order, so rows match the caller's lists."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from featstore.corpora.columns import SKIP
from featstore.corpora.files import TWO_COLUMNS
from featstore.corpora.sentence import NO_LABEL, RESERVED_COLUMNS, Label, Sentence
from featstore.corpora.source import SPLIT_ORDER, SPLIT_WORDS, Source
from featstore.corpora.splitting import split_in_order
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ListFingerprint
from featstore.meta import plain_scalar

NAME = "sentences"
_WORD_KEYS = ("form", "tokens", "words")


@dataclass(frozen=True)
class SentenceList:
    name: str
    given: list[Sentence]
    note: str = ""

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
    files = ((split, SentenceList(f"<{split}>", each, note)) for split, each in splits.items())
    return Source(NAME, tuple(files))


def _size(sentence: Sentence) -> int:
    return sum(map(len, sentence.forms))


def _read(given: object, where: str, columns: tuple[str, ...] | None) -> list[Sentence]:
    if not _is_list(given):
        raise SettingError(
            f"Give {where} as a list of sentences, not as {type(given).__name__}. "
            "Paths and lists cannot be mixed."
        )
    sentences = []
    for number, each in enumerate(given):  # type: ignore[var-annotated, arg-type]
        try:
            sentences.append(_sentence(_columns(each, columns)))
        except ValueError as problem:
            raise InputError(f"Sentence {number} of {where}: {problem}") from None
    if not sentences:
        raise InputError(f"There are no sentences in {where}. Give at least one.")
    return sentences


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _columns(given: Any, columns: tuple[str, ...] | None) -> dict[str, list[Any]]:
    if isinstance(given, Mapping):
        key = next((key for key in _WORD_KEYS if _is_list(given.get(key))), None)
        if key is None:
            raise ValueError(f"a dict needs a list of words under one of: {listed(_WORD_KEYS)}.")
        # Other values, such as an id, are not per word.
        return {"form" if k == key else k: list(v) for k, v in given.items() if _is_list(v)}
    if not _is_list(given):
        raise ValueError(
            f"give a list of words, as in ['The', 'dog', '.'], not {given!r:.80}. "
            "Text is never split into words here."
        )
    words = list(given)
    if not any(map(_is_list, words)):
        return {"form": words}
    names = columns or TWO_COLUMNS
    if not all(_is_list(word) and len(word) == len(names) for word in words):
        raise ValueError(
            f"each word must be ({listed(names)}). Name other fields as in columns='form,pos,ner'."
        )
    return {name: [word[n] for word in words] for n, name in enumerate(names) if name != SKIP}


def _sentence(columns: dict[str, list[Any]]) -> Sentence:
    forms = columns.pop("form")
    if not forms:
        raise ValueError("it has no words. Leave it out.")
    for position, form in enumerate(forms):
        if not isinstance(form, str) or not form or form.encode(errors="replace").decode() != form:
            raise ValueError(f"word {position} must be non-empty Unicode text, not {form!r:.80}.")
    for name, values in columns.items():
        if not isinstance(name, str) or not name or name in RESERVED_COLUMNS:
            raise ValueError(f"a label column cannot be named {name!r}. Rename it.")
        if len(values) != len(forms):
            raise ValueError(f"it has {len(forms)} words, but {len(values)} values of {name}.")
    labels = {name: list(map(_label, values)) for name, values in columns.items()}
    return Sentence(list(map(str, forms)), labels)


def _label(given: Any) -> Label:
    value = plain_scalar(given)
    is_nan = value != value
    return None if value is None or is_nan or value in NO_LABEL else str(value)
