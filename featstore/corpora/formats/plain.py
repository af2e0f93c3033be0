"""Tokenised text without labels: a sentence a line, and a blank line between documents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.sentence import Sentence


@dataclass(frozen=True)
class Plain(Parser):
    def describe(self) -> str:
        return "plain text without labels"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        after_blank = False
        for number, line in lines:
            if line:
                yield Sentence(split_words(line), starts_document=after_blank, line=number)
            after_blank = not line
