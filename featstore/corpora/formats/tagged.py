"""A sentence a line, each word joined to its tag: word/TAG or word_TAG."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample, are_tags
from featstore.corpora.sentence import Sentence, as_labels

JOINERS = {"slash": "/", "underscore": "_"}

_WORDS_TO_INSPECT = 2_000


@dataclass(frozen=True)
class Tagged(Parser):
    joiner: str
    column: str

    def describe(self) -> str:
        return f"word{self.joiner}TAG lines"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        for number, line in lines:
            tokens = split_words(line)
            check_size(number, len(tokens))
            pairs = [_split(token, self.joiner) for token in tokens]
            for token, pair in zip(tokens, pairs, strict=True):
                if not all(pair):
                    raise BadLineError(
                        number,
                        f"{token[:80]!r} is not word{self.joiner}TAG. Give it a tag, or _ for "
                        "none. If the file has no tags, give --corpus-format text.",
                    )
            if pairs:
                forms, tags = zip(*pairs, strict=True)
                yield Sentence(list(forms), {self.column: as_labels(tags)}, line=number)


def find_tagging(sample: Sample) -> str | None:
    """The name of the joiner that nearly every word has."""
    words = chain.from_iterable(split_words(line) for _, line in sample.rows)
    tokens, found = list(islice(words, _WORDS_TO_INSPECT)), {}
    for name, joiner in JOINERS.items():
        pairs = (_split(token, joiner) for token in tokens)
        tags = [tag for form, tag in pairs if form and tag]
        if len(tags) >= 0.9 * len(tokens) > 0 and (
            are_tags(tags) or 2 * len(set(tags)) < len(tags)
        ):
            found[name] = tags
        elif 2 * len(tags) > len(tokens):
            sample.doubts.append(
                f"most words look like word{joiner}TAG. If they are, give --corpus-format {name}."
            )
    if len(found) > 1:
        raise BadLineError(
            sample.rows[0][0],
            f"{tokens[0][:80]!r} and the other words have both / and _, so either could begin "
            "the tag. Give --corpus-format slash or underscore.",
        )
    return next(iter(found), None)


def _split(token: str, joiner: str) -> tuple[str, str]:
    """At the last joiner that leaves a tag, so that 1/2/CD is 1/2, and dog__ has the tag _."""
    form, _, tag = token[:-1].rpartition(joiner)
    if token[-1] == joiner and (tag or joiner != "_"):
        return token, ""
    return form, tag + token[-1]
