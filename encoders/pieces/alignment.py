"""Gives every word of a sentence a run of one or more pieces."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from encoders.pieces.splitter import Split, Splitter
from featstore.corpus.sentences import Sentence
from featstore.errors import InputError


@dataclass
class Pieces:
    """Word i has ids[starts[i]:stops[i]]. Neither starts nor stops ever fall."""

    ids: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)
    audit: Counter[str] = field(default_factory=Counter)


def align_words(sentences: Sequence[Sentence], splitter: Splitter) -> list[Pieces]:
    """Each word is split on its own, so none can take or lose a neighbour's pieces."""
    words = list(dict.fromkeys(form for sentence in sentences for form in sentence.forms))
    splits = dict(zip(words, splitter.split_words(words), strict=True))
    aligned = []
    for sentence in sentences:
        aligned.append(pieces := Pieces())
        for form in sentence.forms:
            split = splits[form]
            pieces.starts.append(len(pieces.ids))
            pieces.ids += split.ids or [_unknown_piece(splitter, form, pieces, words=1)]
            pieces.stops.append(len(pieces.ids))
            if split.spells_special:
                pieces.audit["special_words"] += 1
    return aligned


def align_text(sentences: Sequence[Sentence], splitter: Splitter) -> list[Pieces]:
    """The natural text is split whole, and a word gets every piece that touches its token."""
    written = [sentence.written() for sentence in sentences]
    splits = splitter.split_texts([text for text, _ in written])
    return [
        _align_tokens(text, Counter(spans), split, splitter)
        for (text, spans), split in zip(written, splits, strict=True)
    ]


def _align_tokens(
    text: str, words_of: Counter[tuple[int, int]], split: Split, splitter: Splitter
) -> Pieces:
    tokens = list(words_of)
    pieces, used = Pieces(), 0
    for token, run in zip(tokens, _runs_of_tokens(tokens, split.offsets), strict=True):
        words = words_of[token]
        if run is None:
            pieces.ids.append(_unknown_piece(splitter, text[slice(*token)], pieces, words))
            length = 1
        else:
            pieces.ids += split.ids[used : run.stop]
            used, length = run.stop, len(run)
        pieces.starts += [len(pieces.ids) - length] * words
        pieces.stops += [len(pieces.ids)] * words
    if split.spells_special:
        alone = splitter.split_words([text[slice(*token)] for token in tokens])
        # One at least: glued tokens can spell what none of them does.
        pieces.audit["special_words"] = max(1, sum(each.spells_special for each in alone))
    return pieces


def _runs_of_tokens(
    tokens: list[tuple[int, int]], offsets: Sequence[tuple[int, int]]
) -> list[range | None]:
    starts, stops = zip(*tokens, strict=True)
    runs: list[range | None] = [None] * len(tokens)
    last = 0
    for piece, (start, stop) in enumerate(offsets):
        # A piece that is only the space before a token belongs to that token.
        first = min(max(bisect_right(stops, start), last), len(tokens) - 1)
        last = max(bisect_left(starts, stop) - 1, first)
        for token in range(first, last + 1):
            earlier = runs[token]
            runs[token] = range(earlier.start if earlier else piece, piece + 1)
    return runs


def _unknown_piece(splitter: Splitter, form: str, pieces: Pieces, words: int) -> int:
    if splitter.unknown is None:
        raise InputError(
            f"The tokenizer gives no piece for the word {form!r}, and has no unknown piece to "
            "stand in. Set its unk_token, or pass unknown= to TappedModel."
        )
    pieces.audit["words_without_pieces"] += words
    return splitter.unknown
