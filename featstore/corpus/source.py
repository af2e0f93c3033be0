"""A corpus as the caller gives it: files, or Python objects, which keep their order."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from featstore.corpus.files import with_words
from featstore.corpus.folders import find_files, name_of
from featstore.corpus.lines import OnBytes, ReadBudget, blamed_on, split_words
from featstore.corpus.options import (
    RESERVED_COLUMNS,
    SKIP,
    TWO_COLUMNS,
    Columns,
    CorpusSpec,
    ReadOptions,
    TextOptions,
)
from featstore.corpus.sentences import Sentence, is_unicode, label_of
from featstore.corpus.splits import SPLIT_ORDER, SPLIT_WORDS
from featstore.corpus.tables import NamedRow, batch_rows, reader_of
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ListFingerprint, fingerprint

READER_VERSION = 5
"""Raise it when the same file would be read differently: stored corpora are then read again."""

_NAME = "sentences"
_WHOLE = "the corpus"
_STRINGS = "a list of texts"
_WORD_KEYS = ("form", "tokens", "words")
_LIKE_A_PATH = re.compile(
    r"[!-~]*[/*][!-~]*|.*\.(conll[upx]*|[ct]sv|jsonl?|parquet|arrow|txt|mrg|auto|gz|bz2|xz)",
    re.IGNORECASE,
)
_LOOKED_AT = 100
_AS_A_DICT = "Give words and their tags as {'form': words, 'label': tags}."


@dataclass
class SentenceList:
    """Sentences in memory, which stand in for a `CorpusFile`."""

    name: str
    given: list[Sentence]
    description: str = "Python lists"
    notices: list[str] = field(default_factory=list)
    unit: str = "row"
    needs_texts: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def identity(self) -> list[object]:
        content = ListFingerprint()
        for s in self.given:
            content.extend([s.forms, s.labels, s.text, s.split, s.id, s.document_id])
        return [self.name, self.description, content.result()]

    @property
    def size(self) -> int:
        return len(self.given)

    def sentences(self, on_bytes: OnBytes) -> Iterator[Sentence]:
        on_bytes(self.size)
        return iter(self.given)


class SentenceFile(Protocol):
    """A file, sentences in memory, or what a client has sent of either."""

    name: str
    description: str
    notices: list[str]
    unit: str
    needs_texts: bool

    @property
    def identity(self) -> list[object]: ...

    @property
    def size(self) -> int: ...

    def sentences(self, on_bytes: OnBytes) -> Iterator[Sentence]: ...


@dataclass(frozen=True)
class Source:
    name: str
    files: Sequence[tuple[str | None, SentenceFile]]
    """Each with its split, in row order. None marks files that are yet to be split."""
    keeps_order: bool = False
    """Then the rows of such a file stay as they are, and its splits lie among each other."""

    @property
    def is_of_strings(self) -> bool:
        return any(file.description == _STRINGS for _, file in self.files)

    @property
    def needs_texts(self) -> bool:
        return any(file.needs_texts for _, file in self.files)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for sources that would be read into the same tables."""
        files = [[split, *file.identity] for split, file in self.files]
        return fingerprint({"reader": READER_VERSION, "files": files})


def open_source(spec: CorpusSpec, texts: TextOptions | None = None) -> Source:
    """Finds the files and their formats. Only their starts are read.

    `texts` is given where the model is to read whole texts, and not words.
    """
    if isinstance(spec.corpus, Source):
        return spec.corpus
    named = {"corpus": spec.corpus, "train": spec.train, "dev": spec.dev, "test": spec.test}
    given = {key: value for key, value in named.items() if value is not None}
    options = replace(spec.reading, texts=texts)
    paths = {key: _paths(value) for key, value in given.items() if _is_paths(value, bool(texts))}
    if len(paths) == len(given):
        corpus = paths.pop("corpus", [])
        files = find_files(corpus, paths, options, _paths(spec.labels or []))
        return Source(name_of(corpus or next(iter(paths.values())), is_whole=bool(corpus)), files)
    if "corpus" in given and len(given) > 1:
        raise SettingError("Give either corpus, or the splits one by one: train, dev, test.")
    is_of_files = options.corpus_format not in (None, "sentences", "punctuated")
    if spec.labels or options.encoding or is_of_files:
        raise SettingError("labels, corpus_format and encoding are for files. Leave them out.")
    # As with files, train alone is split.
    whole = spec.train if list(given) == ["train"] else given.get("corpus", given)
    return _in_memory(whole, options)


def _paths(given: Any) -> list[Path]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    if not all(isinstance(each, str | os.PathLike) for each in several):
        raise SettingError("Give labels as the path of a file, or as a list of paths.")
    return [Path(each).expanduser() for each in several]


def _is_paths(value: object, expects_texts: bool) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return isinstance(value, str | os.PathLike)
    if not all(isinstance(each, str | os.PathLike) for each in value):
        return False
    if not all(isinstance(each, str) for each in value):
        return True
    first = value[:_LOOKED_AT]
    signs = [os.path.exists(each) or _LIKE_A_PATH.fullmatch(each) for each in first]  # noqa: PTH110
    # A mistyped path must not be encoded as a text.
    are_names = all(each.isascii() and len(each.split()) == 1 for each in first)
    return all(signs) or (
        not expects_texts and (are_names or 2 * sum(map(bool, signs)) >= len(first))
    )


def _in_memory(given: Any, options: ReadOptions) -> Source:
    """`given` holds sentences or is a table, or maps each split to one of those."""
    splits: dict[str | None, object] = {None: given}
    if isinstance(given, Mapping):
        names = {SPLIT_WORDS.get(key): key for key in given}
        if not names or None in names or len(names) < len(given):
            raise SettingError(
                f"A corpus given as a dict has the keys {listed(SPLIT_ORDER)}, or some of them, "
                f"each with a list of sentences or a table. This one has: {listed(given)}."
            )
        splits = {split: given[names[split]] for split in SPLIT_ORDER if split in names}
    tables = {split: _records(each) for split, each in splits.items()}
    lists = {s: _items(each, s or _WHOLE) for s, each in splits.items() if tables[s] is None}
    _refuse_lookalikes([item for each in lists.values() for item in each])
    files = []
    for split, records in tables.items():
        name, items = f"<{split or _NAME}>", lists.get(split, [])
        if items and all(isinstance(each, Mapping) for each in items):
            has_own = any(isinstance(items[0].get(x), str | int) for x in ("label", "split"))
            records = _of_dicts(items) if has_own or not any(map(_word_key, items)) else None
        elif items and all(_is_chat(each) for each in items):
            records = _of_dicts([{"messages": each} for each in items])
        if items and all(isinstance(each, str) for each in items):
            files.append((split, _of_strings(name, items, options)))
        elif records is None:
            files.append((split, SentenceList(name, _read(items, split or _WHOLE, options))))
        else:
            files.append((split, _of_table(name, list(records), options)))
    return Source(_NAME, files, keeps_order=True)


def _records(given: Any) -> Iterable[NamedRow] | None:
    """Of a DataFrame, a datasets.Dataset or an Arrow table. Their libraries are not imported."""
    if hasattr(given, "itertuples"):
        if given.columns.has_duplicates:
            raise InputError("The DataFrame has two columns of one name. Rename one.")
        short = dict.fromkeys(given.select_dtypes("float32"), str)  # Or 0.1 would gain digits.
        frame = given.astype(short).astype(object).where(given.notna(), None)
        return _of_dicts(frame.to_dict("records"))
    if hasattr(given, "with_format") and hasattr(given, "features"):
        # Its `data` would lack the effect of select, filter and shuffle.
        tables = given.with_format("arrow").iter(1000)
        schema = given.features.arrow_schema if given.features else pa.schema([])
        return batch_rows((batch for each in tables for batch in each.to_batches()), schema)
    if hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"):
        return batch_rows((table := pa.table(given)).to_batches(), table.schema)
    return None


def _of_dicts(rows: list[Any]) -> Iterable[NamedRow]:
    return enumerate({str(k): list(v) if _is_list(v) else v for k, v in r.items()} for r in rows)


def _of_table(name: str, records: list[NamedRow], options: ReadOptions) -> SentenceList:
    with blamed_on(name, "row"):
        schema, read = reader_of(records, options)
        notices = list(schema.notices)
        sentences = list(with_words(name, read(records), ReadBudget(), notices))
    description = schema.describe("a table in memory")
    return SentenceList(name, sentences, description, notices, needs_texts=schema.needs_texts)


def _of_strings(name: str, texts: list[str], options: ReadOptions) -> SentenceList:
    if replace(options, texts=None) != ReadOptions():
        raise SettingError("A list of texts has no columns, format or header. Leave those out.")
    sentences = [Sentence(split_words(text), text=str(text), has_own_labels=True) for text in texts]
    for number, sentence in enumerate(sentences):
        # Leaving it out, as from a file, would shift the rows against the list.
        if not sentence.forms or not is_unicode(texts[number]):
            raise InputError(f"{name}, row {number}: give a text, and not {texts[number]!r:.80}.")
    return SentenceList(name, sentences, _STRINGS)


def _is_chat(item: object) -> bool:
    return isinstance(item, list) and bool(item) and all(isinstance(x, Mapping) for x in item)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _word_key(given: Mapping[Any, Any]) -> str | None:
    return next((key for key in _WORD_KEYS if _is_list(given.get(key))), None)


def _items(given: Any, where: str) -> list[Any]:
    """Each sentence in a form that can be looked at twice."""
    if not _is_list(given):
        raise SettingError(
            f"Give {where} as a list of sentences or a table, not as {type(given).__name__}. "
            "Paths and lists cannot be mixed."
        )
    return [list(x) if _is_list(x) and not isinstance(x, tuple) else x for x in given]


def _refuse_lookalikes(items: list[Any]) -> None:
    """A text with its label passes for two words, and two words with two tags for two pairs."""
    lengths = {len(each) if isinstance(each, list | tuple) else 0 for each in items}
    if len(lengths) != 1 or min(lengths) < 2:
        return
    is_flat = not any(_is_list(cell) for each in items for cell in each)
    texts = (
        sum(isinstance(cell, str) and " " in cell.strip() for cell in column)
        for column in zip(*items, strict=True)
    )
    are_records = all(isinstance(each, tuple) and len(each) == 2 for each in items)
    if is_flat and (are_records or 2 * max(texts) > len(items)):
        raise InputError(
            f"The corpus has items such as {items[0]!r:.80}, which look like a text and its label. "
            "Give those as pandas.DataFrame(items, columns=['text', 'label']). If they are words, "
            "give each as {'form': words}."
        )
    cells = [cell for each in items for cell in each]
    are_pairs = all(isinstance(e, list) for e in items) and all(type(c) is tuple for c in cells)
    if not are_pairs and all(_is_list(c) and len(c) == len(items[0]) for c in cells):
        raise InputError(
            f"The corpus has sentences such as {items[0]!r:.80}, which could be words and then "
            f"their tags, or a word and its tag each. {_AS_A_DICT}"
        )


def _read(given: list[Any], where: str, options: ReadOptions) -> list[Sentence]:
    if options != ReadOptions(columns=options.columns, texts=options.texts):
        raise SettingError("Lists of words take columns, and no other setting. Leave it out.")
    sentences = []
    for number, each in enumerate(given):
        try:
            labels = _columns(each, options.columns)
            sentences.append(_sentence(labels.pop("form"), labels))
        except ValueError as problem:
            raise InputError(f"Sentence {number} of {where}: {problem}") from None
    if not sentences:
        raise InputError(f"There are no sentences in {where}. Give at least one.")
    return sentences


def _columns(given: Any, columns: Columns) -> dict[str, list[Any]]:
    if isinstance(given, Mapping):
        if (key := _word_key(given)) is None:
            raise ValueError(f"it needs a list of words under one of: {listed(_WORD_KEYS)}.")
        # Other values, such as an id, are not per word.
        return {"form" if k == key else k: list(v) for k, v in given.items() if _is_list(v)}
    if not _is_list(given):
        raise ValueError(
            f"give a list of words, as in ['The', 'dog', '.'], not {given!r:.80}. "
            "Texts and lists of words cannot be mixed."
        )
    words = list(given)
    if not any(map(_is_list, words)):
        return {"form": words}
    names = columns or TWO_COLUMNS
    if not all(_is_list(word) and len(word) == len(names) for word in words):
        raise ValueError(
            f"each word must be ({listed(names)}). Name other fields as in columns='form,pos,ner'. "
            + _AS_A_DICT
        )
    return {name: [word[n] for word in words] for n, name in enumerate(names) if name != SKIP}


def _sentence(forms: list[Any], columns: Mapping[str, list[Any]]) -> Sentence:
    if not forms:
        raise ValueError("it has no words. Leave it out.")
    for position, form in enumerate(forms):
        if not (isinstance(form, str) and form and is_unicode(form)):
            raise ValueError(f"word {position} must be non-empty Unicode text, not {form!r:.80}.")
    for name, values in columns.items():
        if not (isinstance(name, str) and name and is_unicode(name)) or name in RESERVED_COLUMNS:
            raise ValueError(f"a label column cannot be named {name!r}. Rename it.")
        if len(values) != len(forms):
            raise ValueError(f"it has {len(forms)} words, but {len(values)} values of {name}.")
    return Sentence(list(map(str, forms)), {k: list(map(label_of, v)) for k, v in columns.items()})
