"""What each format must do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from featstore.corpora.formats.lines import Line
from featstore.corpora.sentence import Sentence


@dataclass(frozen=True)
class Parser:
    """Its fields are all that was decided about a file, and so are part of a fingerprint."""

    keeps_tabs: ClassVar[bool] = False
    """Whether trailing tabs stand for empty fields."""

    def describe(self) -> str:
        raise NotImplementedError

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        """Raises BadLineError."""
        raise NotImplementedError
