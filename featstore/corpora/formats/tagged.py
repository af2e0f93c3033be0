"""A sentence a line, each word joined to its tag: word/TAG or word_TAG."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise, starmap

from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line, paragraphs
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import Sample, are_tags, is_tag
from featstore.corpora.sentence import Sentence, as_labels

JOINERS = {"slash": "/", "underscore": "_"}

_WORDS_TO_INSPECT = 2_000


@dataclass(frozen=True)
class Tagged(Parser):
    joiner: str
    column: str
    word_a_line: bool
    """Then a blank line ends a sentence."""

    @classmethod
    def of(cls, sample: Sample, format: str, column: str) -> "Tagged":
        alone = all(len(split_words(line)) == 1 for _, line in sample.rows)
        runs = any(b[0] == a[0] + 1 for a, b in pairwise(sample.rows))
        if alone and len(sample.rows) > 5 and not sample.has_breaks:
            sample.doubts.append(
                "each line has one word, which is then a sentence. Put a blank line after each "
                "sentence, or give each sentence one line."
            )
        return cls(JOINERS[format], column, alone and runs and sample.has_breaks)

    def describe(self) -> str:
        return f"word{self.joiner}TAG lines" + ", a word a line" * self.word_a_line

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        runs = paragraphs(lines) if self.word_a_line else ([line] for line in lines if line[1])
        for run in runs:
            forms, tags = zip(*chain.from_iterable(starmap(self._pairs, run)), strict=True)
            yield Sentence(list(forms), {self.column: as_labels(tags)}, line=run[0][0])

    def _pairs(self, number: int, line: str) -> Iterator[tuple[str, str]]:
        tokens = split_words(line)
        check_size(number, len(tokens))
        if self.word_a_line and len(tokens) > 1:
            problem = "this line has several words, but the first lines have one each."
            raise BadLineError(number, f"{problem} Give a line to each word, or to each sentence.")
        for token in tokens:
            if not all(pair := _split(token, self.joiner)):
                raise BadLineError(
                    number,
                    f"{token[:80]!r} is not word{self.joiner}TAG. Give it a tag, or _ for none. "
                    "If the file has no tags, give --corpus-format text.",
                )
            yield pair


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
    for name in found:
        _refuse_several_tags(sample.rows[0][0], tokens, name)
    return next(iter(found), None)


def _refuse_several_tags(line: int, tokens: list[str], format: str) -> None:
    """As in word/POS/IOB, or with the slashes of CCG categories."""
    joiner = JOINERS[format]
    inner = {token: _split(_split(token, joiner)[0] or token[0], joiner) for token in tokens}
    twice = [token for token in tokens if all(inner[token])]
    tag_like = [token for token in twice if is_tag(inner[token][1])]
    if len(twice) > max(2, 0.9 * len(tokens)) or len(tag_like) > max(2, 0.1 * len(tokens)):
        raise BadLineError(
            line,
            f"{(tag_like or twice)[0][:80]!r} and many others have {joiner} twice, so it is not "
            "clear where the word ends. Save words and tags in columns, or give --corpus-format "
            f"{format} if the tag is only what follows the last {joiner}.",
        )


def _split(token: str, joiner: str) -> tuple[str, str]:
    """At the last joiner that leaves a tag, so that 1/2/CD is 1/2, and dog__ has the tag _."""
    form, _, tag = token[:-1].rpartition(joiner)
    if token[-1] == joiner and (tag or joiner != "_"):
        return token, ""
    return form, tag + token[-1]
