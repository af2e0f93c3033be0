"""Surprisal from a model of tokens: which predictions it needs, and how they make rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from encoders.models.protocol import Surprisals
from encoders.tokens.batching import Window
from encoders.tokens.pooling import row_count, with_first_rows
from featstore.results.predictions import Floats
from featstore.rows import Indices, Vectors, spread
from featstore.storage.entry_rows import TokenizedText

Ids = tuple[int, ...]


class Input(NamedTuple):
    ids: Ids
    types: Ids = ()


class Queries(NamedTuple):
    places: Indices
    """Of the states that the head reads, among all of a padded batch."""
    owners: Indices
    """For each target, its index in `places`."""
    targets: Indices
    with_word_ends: bool


class TokenScores(NamedTuple):
    nats: Floats
    """(1 + edits, tokens). NaN for a token that has no score."""
    chances: Floats
    """(tokens, 3): that the next token is of each kind that `word_marks` has."""


Predict = Callable[[list[Input], Queries], tuple[Floats, Floats]]
InBatches = Callable[[list[int], Callable[[Indices], None]], None]
"""Has the work done on all sequences of these lengths."""


def blank_scores(inputs: Iterable[Input], edits: int) -> dict[Input, TokenScores]:
    return {
        each: TokenScores(np.full((1 + edits, size), np.nan), np.full((size, 3), np.nan))
        for each in inputs
        for size in [len(each.ids)]
    }


def score_causally(
    scores: dict[Input, TokenScores], predict: Predict, in_batches: InBatches, *, word_ends: bool
) -> None:
    """The head reads each distinct beginning in a batch once. Minimal pairs share many."""
    # What follows the last token matters only for where its word ends.
    stop = None if word_ends else -1
    inputs = sorted(each for each in scores if each.ids[:stop])

    def work(numbers: Indices) -> None:
        chosen = [inputs[number] for number in numbers]
        read = [Input(each.ids[:stop], each.types[:stop]) for each in chosen]
        longest, nodes = max(len(each.ids) for each in read), dict[object, int]()
        places, paths = list[int](), []
        for number, (ids, types) in enumerate(read):
            path = [-1]
            for position, token in enumerate(ids):
                path.append(nodes.setdefault((path[-1], token, types[position:][:1]), len(nodes)))
                places += [number * longest + position] * (path[-1] == len(places))
            paths.append(path[1:])
        targets = [each.ids[1:] for each in chosen]
        owners = np.array(
            [n for path, own in zip(paths, targets, strict=True) for n in path[: len(own)]], int
        )
        flat = np.array([token for own in targets for token in own], int)
        nats, chances = predict(read, Queries(np.array(places), owners, flat, word_ends))
        parts = np.split(nats, np.cumsum(list(map(len, targets)))[:-1], axis=1)
        for each, path, own in zip(chosen, paths, parts, strict=True):
            scores[each].nats[:, 1:], scores[each].chances[: len(path)] = own, chances[path]

    in_batches([len(each.ids[:stop]) for each in inputs], work)


def score_masked(
    scores: dict[Input, TokenScores],
    predict: Predict,
    in_batches: InBatches,
    mask: int,
    special: set[int],
) -> None:
    """Pseudo-log-likelihood (Salazar et al. 2020): each token is masked in a pass of its own."""
    passes = [
        (each, n) for each in scores for n, token in enumerate(each.ids) if token not in special
    ]

    def work(numbers: Indices) -> None:
        chosen = [passes[number] for number in numbers]
        read = [Input((*each.ids[:n], mask, *each.ids[n + 1 :]), each.types) for each, n in chosen]
        owners, longest = np.arange(len(chosen)), max(len(each.ids) for each in read)
        places, targets = np.array([(n, each.ids[n]) for each, n in chosen]).T
        nats, _ = predict(read, Queries(owners * longest + places, owners, targets, False))
        for (each, position), own in zip(chosen, nats.T, strict=True):
            scores[each].nats[:, position] = own

    in_batches([len(each.ids) for each, _ in passes], work)


def of_words(
    scores: dict[Input, TokenScores],
    windows: dict[Ids, list[Window]],
    lengths: Sequence[int],
    before: int,
    marks: Vectors | None,
) -> Surprisals:
    """`lengths` counts each sentence's words, and `before` the special tokens that open one."""
    edges, variants = np.cumsum(lengths), len(next(iter(scores.values())).nats)
    found = Surprisals(np.empty(edges[-1]), np.zeros((variants, len(edges))), np.zeros_like(edges))
    for ids, uses in windows.items():
        nats, chances = scores[Input(ids)]
        for window in uses:
            starts, stops = window.starts + before, window.stops + before
            values = np.add.reduceat(
                nats[0, spread(starts, stops)], np.cumsum([0, *(stops - starts)[:-1]])
            )
            if marks is not None:
                values += _moved_spaces(
                    marks[list(ids)], chances, starts, stops, before, before + len(window.ids)
                )
            found.rows[window.words] = values
            text = int(np.searchsorted(edges, window.words[0], side="right"))
            _add(found, text, nats, spread(starts, stops))
    return found


def _moved_spaces(
    marks: Vectors, chances: Floats, starts: Indices, stops: Indices, first: int, end: int
) -> Floats:
    """Pimentel and Meister (2024): that a word is over belongs to it, and not to the next one.

    Between words with no space, as before a comma, there is nothing to move.
    """
    is_over = -np.log(chances[:, :2].sum(axis=1).clip(min=1e-300))
    is_spaced = np.append(marks[:, 0], 0) > 0
    gained = np.where(is_spaced[stops] | (stops == end), is_over[stops - 1], 0)
    lost = np.where(is_spaced[starts], is_over[starts - 1], 0)
    if first and not is_spaced[first]:
        # A text's first word has no space, so it is chosen among the tokens without one.
        lost[starts == first] = -np.log(chances[first - 1, 1:].sum())
    return np.asarray(gained - lost)


def of_texts(scores: Sequence[Floats], batch: Sequence[TokenizedText]) -> Surprisals:
    """`scores` has each text's nats."""
    rows = np.full(sum(map(row_count, batch)), np.nan)
    found = Surprisals(rows, np.zeros((len(scores[0]), len(batch))), np.zeros(len(batch), int))
    firsts = (row for _, row in with_first_rows(batch))
    for number, (text, nats) in enumerate(zip(batch, scores, strict=True)):
        if text.pooled:
            sums = np.array([nats[0, tokens].sum() for tokens in text.pooled])
            rows[next(firsts) :][: row_count(text)] = sums.reshape(-1, text.side_by_side).sum(
                axis=1
            )
            _add(found, number, nats, np.concatenate(text.pooled))
    return found


def _add(found: Surprisals, text: int, nats: Floats, tokens: Indices) -> None:
    """A token that two rows share counts once."""
    scored = [token for token in np.unique(tokens) if not np.isnan(nats[0, token])]
    found.totals[:, text] += nats[:, scored].sum(axis=1)
    found.tokens[text] += len(scored)
