"""Sentences given as Python objects. They keep their order, so rows match the caller's lists."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from featstore.corpora.finding.split_names import SPLIT_ORDER, SPLIT_WORDS
from featstore.corpora.formats.objects import is_list, sentence_of, word_key
from featstore.corpora.options import SKIP, TWO_COLUMNS
from featstore.corpora.sentence import Sentence
from featstore.corpora.source import Source
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ListFingerprint

NAME = "sentences"

_WHOLE = "the corpus"
_AS_A_DICT = "Give words and their tags as {'form': words, 'label': tags}."


@dataclass(frozen=True)
class SentenceList:
    name: str
    given: list[Sentence]
    doubts = ()

    def __str__(self) -> str:
        return self.name

    @property
    def identity(self) -> list[object]:
        content = ListFingerprint()
        for sentence in self.given:
            content.extend([sentence.forms, sentence.labels])
        return [self.name, content.result()]

    @property
    def size(self) -> int:
        return sum(map(_size, self.given))

    def describe(self) -> str:
        return "Python lists"

    def sentences(self, on_bytes: Callable[[int], None]) -> Iterator[Sentence]:
        for sentence in self.given:
            on_bytes(_size(sentence))
            yield sentence


def listed_source(given: Iterable[Any], columns: tuple[str, ...] | None) -> Source[SentenceList]:
    """`given` holds sentences, or maps each split to its sentences."""
    splits: dict[str | None, object] = {None: given}
    if isinstance(given, Mapping):
        names = {SPLIT_WORDS.get(key): key for key in given}
        if not names or None in names or len(names) < len(given):
            raise SettingError(
                f"A corpus given as a dict has the keys {listed(SPLIT_ORDER)}, or some of them, "
                f"each with a list of sentences. This one has: {listed(given)}."
            )
        splits = {split: given[names[split]] for split in SPLIT_ORDER if split in names}
    items = {split: _items(each, split or _WHOLE) for split, each in splits.items()}
    _refuse_lookalikes([item for each in items.values() for item in each])
    read = {split: _read(each, split or _WHOLE, columns) for split, each in items.items()}
    _join_whole_numbers([sentence for each in read.values() for sentence in each])
    files = ((split, SentenceList(f"<{split or NAME}>", each)) for split, each in read.items())
    return Source(NAME, tuple(files), keeps_order=True)


def _items(given: Any, where: str) -> list[Any]:
    """Each sentence in a form that can be looked at twice."""
    if not is_list(given):
        raise SettingError(
            f"Give {where} as a list of sentences, not as {type(given).__name__}. "
            "Paths and lists cannot be mixed."
        )
    return [list(each) if is_list(each) and not isinstance(each, tuple) else each for each in given]


def _refuse_lookalikes(items: list[Any]) -> None:
    """A text with its label passes for two words, and two words with two tags for two pairs."""
    if not items or not all(isinstance(each, list | tuple) and len(each) > 1 for each in items):
        return
    if len({len(each) for each in items}) > 1:
        return
    is_flat = not any(is_list(field) for each in items for field in each)
    texts = (
        sum(isinstance(field, str) and " " in field.strip() for field in column)
        for column in zip(*items, strict=True)
    )
    are_records = all(isinstance(each, tuple) and len(each) == 2 for each in items)
    if is_flat and (are_records or 2 * max(texts) > len(items)):
        raise InputError(
            f"The corpus has items such as {items[0]!r:.80}, which look like a text and its label. "
            "Save those with pandas.DataFrame(items, columns=['text', 'label']).to_csv(path, "
            "index=False), and build that file. If they are words, give each as {'form': words}."
        )
    fields = [field for each in items for field in each]
    are_pairs = all(isinstance(e, list) for e in items) and all(type(f) is tuple for f in fields)
    if not are_pairs and all(is_list(f) and len(f) == len(items[0]) for f in fields):
        raise InputError(
            f"The corpus has sentences such as {items[0]!r:.80}, which could be words and then "
            f"their tags, or a word and its tag each. {_AS_A_DICT}"
        )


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


def _read(given: list[Any], where: str, columns: tuple[str, ...] | None) -> list[Sentence]:
    sentences = []
    for number, each in enumerate(given):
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
            f"each word must be ({listed(names)}). Name other fields as in columns='form,pos,ner'. "
            + _AS_A_DICT
        )
    return {name: [word[n] for word in words] for n, name in enumerate(names) if name != SKIP}
