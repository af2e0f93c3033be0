"""Running text: plain, after a label as in fastText, or with a tag joined to each word."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from featstore.corpus.lines import Line, Parser, Stream, paragraphs, split_words
from featstore.corpus.sample import Sample, are_tags, is_tag
from featstore.corpus.sentences import BadLineError, Sentence, as_labels

JOINERS = {"slash": "/", "underscore": "_", "pipe": "|"}
FASTTEXT_LABEL = "__label__"

_WORDS_TO_INSPECT = 2_000
_CHUNKING = re.compile(r"^(={5,}|\*x\*.*)$|(?<![^ \t])[][](?![^ \t])")
"""What the Penn Treebank's .pos files have beside words: rules, a banner, and noun phrases."""


def _plain(stream: Stream) -> Iterator[Sentence]:
    after_blank = False
    for number, line in stream.lines():
        if line:
            words = split_words(line)
            exact = line if "  " in line or "\t" in line else None
            yield Sentence(words, starts_document=after_blank, line=number, text=exact)
        after_blank = not line


PLAIN = Parser("plain text without labels", _plain)


def fasttext(column: str) -> Parser:
    def read(stream: Stream) -> Iterator[Sentence]:
        for number, line in (each for each in stream.lines() if each[1]):
            words = split_words(line)
            labels = [word for word in words if word.startswith(FASTTEXT_LABEL)]
            if len(labels) != 1:
                problem = f"this line has {len(labels)} words that begin with {FASTTEXT_LABEL}."
                raise BadLineError(number, f"{problem} Give each text one label.")
            words.remove(label := labels[0])
            own = {column: as_labels([label.removeprefix(FASTTEXT_LABEL)]) * len(words)}
            text = line.replace(label, "", 1).strip(" \t")
            yield Sentence(words, own, text=text, line=number, has_own_labels=True)

    return Parser("texts with fastText's labels", read)


def tagged(sample: Sample, format: str, columns: Sequence[str]) -> Parser:
    joiner = JOINERS[format]
    alone = all(len(split_words(line)) == 1 for line in sample.lines)
    if alone and len(sample.rows) > 5 and not sample.has_breaks:
        problem = "each line has one word, and no blank line ends a sentence."
        raise BadLineError(sample.rows[0][0], f"{problem} Put one after each sentence.")
    runs = sample.has_breaks and any(b[0] == a[0] + 1 for a, b in pairwise(sample.rows))
    is_chunked = any(map(_CHUNKING.search, sample.lines))

    def words(number: int, line: str) -> Iterator[list[str]]:
        tokens = split_words(line)
        if alone and runs and len(tokens) > 1:
            problem = "this line has several words, but the first lines have one each."
            raise BadLineError(number, f"{problem} Give a line to each word, or to each sentence.")
        for token in tokens:
            fields = [token]
            for _ in columns:
                fields[:1] = _split(fields[0], joiner)
                if not all(fields):
                    problem = f"{token[:80]!r} is not word{f'{joiner}TAG' * len(columns)}."
                    advice = "Give it a tag, or _ for none. Text needs --corpus-format text."
                    raise BadLineError(number, f"{problem} {advice}")
            yield fields

    def read(stream: Stream) -> Iterator[Sentence]:
        lines: Iterable[Line] = stream.lines()
        if is_chunked:
            lines = ((number, _CHUNKING.sub("", line)) for number, line in lines)
        each_line = ((number, [line]) for number, line in lines if line)
        for first, run in paragraphs(lines) if is_chunked or (alone and runs) else each_line:
            if rows := [word for line in enumerate(run, first) for word in words(*line)]:
                forms, *tags = zip(*rows, strict=True)
                labels = dict(zip(columns, map(as_labels, tags), strict=True))
                yield Sentence(list(forms), labels, line=first)

    kind = ", in chunks" if is_chunked else ", a word a line" * (alone and runs)
    return Parser(f"word{joiner}TAG lines{kind}", read)


def find_tagging(sample: Sample, tags_named: int) -> str | None:
    """The name of the joiner that most words have."""
    words = chain.from_iterable(split_words(_CHUNKING.sub("", line)) for line in sample.lines)
    tokens, shares = list(islice(words, _WORDS_TO_INSPECT)), {}
    for name, joiner in JOINERS.items():
        tags = [tag for form, tag in (_split(token, joiner) for token in tokens) if form and tag]
        if 2 * len(tags) > len(tokens) and (are_tags(tags) or 2 * len(set(tags)) < len(tags)):
            shares[name] = len(tags) / len(tokens)
    if not shares:
        return None
    name, *others = [name for name in shares if shares[name] >= 0.9] or list(shares)
    # As in word/POS/IOB, or with the slashes of CCG categories.
    joiner = JOINERS[name]
    inner = [_split(_split(token, joiner)[0] or token[0], joiner) for token in tokens]
    twice = [tag for form, tag in inner if form and tag and tags_named < 2]
    if others:
        problem = f"both {joiner} and {JOINERS[others[0]]}"
        advice = f"Give --corpus-format {name} or {others[0]}."
    elif len(twice) > max(2, 0.9 * len(tokens)):
        problem, advice = f"{joiner} twice", "Name both tags, as in --columns form,pos,ner."
    elif sum(map(is_tag, twice)) > max(2, 0.1 * len(tokens)):
        problem = f"{joiner} twice"
        advice = f"If it ends at the last {joiner}, give --corpus-format {name}. Else use columns."
    else:
        return name
    problem = f"many words have {problem}, so it is not clear where a word ends."
    raise BadLineError(sample.rows[0][0], f"{problem} {advice}")


def _split(token: str, joiner: str) -> tuple[str, str]:
    """At the last joiner that leaves a tag, so that 1/2/CD is 1/2, and dog__ has the tag _."""
    form, _, tag = token[:-1].rpartition(joiner)
    if token[-1] == joiner and (tag or joiner != "_"):
        return token, ""
    return form, tag + token[-1]
