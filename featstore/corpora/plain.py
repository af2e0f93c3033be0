"""Tokenised text without labels: a sentence a line, and a blank line between documents."""

from collections.abc import Iterable, Iterator

from featstore.corpora.lines import Line
from featstore.corpora.sentence import Sentence


def read_plain(lines: Iterable[Line]) -> Iterator[Sentence]:
    after_blank = False
    for _, line in lines:
        if line:
            yield Sentence(split_words(line), starts_document=after_blank)
        after_blank = not line


def split_words(line: str) -> list[str]:
    # str.split() would also cut words at no-break spaces.
    return list(filter(None, line.replace("\t", " ").split(" ")))
