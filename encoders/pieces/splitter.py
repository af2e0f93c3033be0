"""What alignment needs from a tokenizer."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from featstore.errors import InputError, SettingError


class Split(NamedTuple):
    ids: Sequence[int]
    offsets: Sequence[tuple[int, int]] = ()
    """Each piece's characters. Only a split of natural text has them."""
    spells_special: bool = False
    """Whether the plain tokenizer would have found a special token here."""


class Splitter(Protocol):
    @property
    def before(self) -> Sequence[int]:
        """The special pieces that open a sentence."""

    @property
    def after(self) -> Sequence[int]: ...

    @property
    def unknown(self) -> int | None: ...

    @property
    def limit(self) -> int | None:
        """The most pieces that the tokenizer says its model takes."""

    def split_words(self, words: list[str]) -> list[Split]:
        """Each as it would be split after a space."""

    def split_texts(self, texts: list[str]) -> list[Split]: ...


@dataclass(frozen=True)
class LookupSplitter:
    """A user's dict or function from a word to its id or ids."""

    lookup: Mapping[str, Any] | Callable[[str], Any]
    before: Sequence[int]
    after: Sequence[int]
    unknown: int | None
    limit: None = None

    def split_words(self, words: list[str]) -> list[Split]:
        return [Split(self._ids(word)) for word in words]

    def split_texts(self, texts: list[str]) -> list[Split]:
        raise SettingError("input='text' needs a Hugging Face tokenizer, which gives offsets.")

    def _ids(self, word: str) -> list[int]:
        lookup = self.lookup
        found: Any = lookup.get(word) if isinstance(lookup, Mapping) else lookup(word)
        found = found.tolist() if hasattr(found, "tolist") else found
        ids = () if found is None else found if isinstance(found, Iterable) else [found]
        try:
            return [operator.index(piece) for piece in ids]
        except TypeError:
            raise InputError(
                f"The tokenizer gave {found!r:.80} for the word {word!r}. It must give a whole "
                "number, a list of them, or None."
            ) from None
