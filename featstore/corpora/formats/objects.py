"""A sentence from Python's lists and dicts, whether a caller or JSON made them."""

from collections.abc import Iterable, Mapping
from typing import Any

from featstore.corpora.sentence import NO_LABEL, RESERVED_COLUMNS, Label, Sentence
from featstore.errors import listed
from featstore.meta import plain_scalar

WORD_KEYS = ("form", "tokens", "words")


def is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def word_key(given: Mapping[Any, Any]) -> str:
    key = next((key for key in WORD_KEYS if is_list(given.get(key))), None)
    if key is None:
        raise ValueError(f"it needs a list of words under one of: {listed(WORD_KEYS)}.")
    return key


def sentence_of(forms: list[Any], columns: Mapping[str, list[Any]]) -> Sentence:
    """Raises ValueError, to which the caller adds the place."""
    if not forms:
        raise ValueError("it has no words. Leave it out.")
    for position, form in enumerate(forms):
        if not is_text(form):
            raise ValueError(f"word {position} must be non-empty Unicode text, not {form!r:.80}.")
    for name, values in columns.items():
        if not is_text(name) or name in RESERVED_COLUMNS:
            raise ValueError(f"a label column cannot be named {name!r}. Rename it.")
        if len(values) != len(forms):
            raise ValueError(f"it has {len(forms)} words, but {len(values)} values of {name}.")
    labels = {name: list(map(_label, values)) for name, values in columns.items()}
    return Sentence(list(map(str, forms)), labels)


def is_text(value: object) -> bool:
    """Not empty, and without half of a surrogate pair, which cannot be stored."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value != ""


def _label(given: Any) -> Label:
    value = plain_scalar(given)
    is_nan = value != value
    if value is None or is_nan or value in NO_LABEL:
        return None
    if not is_text(label := str(value)):
        raise ValueError(f"the label {label!r:.80} is not Unicode text.")
    return label
