"""Surprisal from a model of tokens: which predictions it needs, and how they make rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from encoders.models.packing import Prefix
from encoders.models.passes import Pass, Sequences, TokenBatch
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


Predict = Callable[[TokenBatch, Queries], tuple[Floats, Floats]]
Work = Callable[[Pass], None]
Begin = Callable[[Prefix, torch.device], None]
InPasses = Callable[[Sequences, Sequences, Work, Begin], None]
"""Has the work done on all these sequences, with these types, after that on any prefix."""


def blank_scores(inputs: Iterable[Input], edits: int) -> dict[Input, TokenScores]:
    return {
        each: TokenScores(np.full((1 + edits, size), np.nan), np.full((size, 3), np.nan))
        for each in inputs
        for size in [len(each.ids)]
    }


def score_causally(
    scores: dict[Input, TokenScores], predict: Predict, in_passes: InPasses, *, word_ends: bool
) -> None:
    # What follows the last token matters only for where its word ends.
    stop = None if word_ends else -1
    inputs = [each for each in scores if each.ids[:stop]]

    def begin(prefix: Prefix, device: torch.device) -> None:
        places = np.arange(prefix.length)
        queries = Queries(places, places, np.array(prefix.ids[1:]), word_ends)
        nats, chances = prefix.run(lambda batch: predict(batch, queries), device)
        for each in inputs:
            scores[each].nats[:, places + 1], scores[each].chances[places] = nats, chances

    def work(own: Pass) -> None:
        chosen, sizes = [inputs[n] for n in own.places], list(map(len, own.places.values()))
        # In a tree, several sequences have the same place.
        places, nodes = np.unique(np.concatenate([*own.places.values()]), return_inverse=True)
        paths, start = np.split(nodes, np.cumsum(sizes)[:-1]), own.batch.start
        owners = [path[: len(e.ids) - 1 - start] for e, path in zip(chosen, paths, strict=True)]
        targets = np.array([token for each in chosen for token in each.ids[start + 1 :]], int)
        nats, chances = predict(
            own.batch, Queries(places, np.concatenate(owners), targets, word_ends)
        )
        parts = np.split(nats, np.cumsum(list(map(len, owners)))[:-1], axis=1)
        for each, path, part in zip(chosen, paths, parts, strict=True):
            scores[each].nats[:, start + 1 :] = part
            scores[each].chances[start : start + len(path)] = chances[path]

    ids, types = ([each[side][:stop] for each in inputs] for side in (0, 1))
    in_passes(ids, types, work, begin)


def score_masked(
    scores: dict[Input, TokenScores],
    predict: Predict,
    in_passes: InPasses,
    mask: int,
    special: set[int],
) -> None:
    """Pseudo-log-likelihood (Salazar et al. 2020): each token is masked in a pass of its own."""
    masked = [
        (each, n) for each in scores for n, token in enumerate(each.ids) if token not in special
    ]

    def work(own: Pass) -> None:
        chosen = [masked[number] for number in own.places]
        places = np.array([path[masked[number][1]] for number, path in own.places.items()])
        targets = np.array([each.ids[position] for each, position in chosen])
        ids = own.batch.ids.flatten().index_fill(0, own.batch.ids.new_tensor(places), mask)
        batch = own.batch._replace(ids=ids.view_as(own.batch.ids))
        nats, _ = predict(batch, Queries(places, np.arange(len(places)), targets, False))
        for (each, position), part in zip(chosen, nats.T, strict=True):
            scores[each].nats[:, position] = part

    ids, types = ([each[side] for each, _ in masked] for side in (0, 1))
    in_passes(ids, types, work, lambda *_: None)  # Only a causal model has a prefix.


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
