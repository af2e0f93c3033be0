"""What one pass over the training words tells of each unit, and two rankings of the units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.results.tasks import Task
from featstore.rows import Indices, Rows, within
from featstore.storage.chunks import LayerReader
from featstore.storage.records import Record
from probes.running.jobs import Job
from probes.tasks.inputs import pooled_rows

TOP_WORDS = 5

_ROWS = 2048
_NOISE = 1e-6

Values = NDArray[Any]


@dataclass(frozen=True)
class UnitStatistics:
    mean: Values
    spread: Values
    """0 for a unit that is constant but for rounding."""
    class_means: Values
    """(classes, units), in spreads from the mean."""
    class_words: Indices
    extreme_rows: Indices
    """(2, TOP_WORDS, units): of the highest values, and of the lowest, each of another type."""


def measure_units(reader: LayerReader, task: Task, types: Values) -> UnitStatistics:
    """`types` numbers each training row's form, or sentence: a column for each word in a vector."""
    rows, labels, width = task.train.rows, task.train.labels, reader.generation.width
    sums, squares = np.zeros((len(task.classes), width)), np.zeros(width)
    shift, extremes = reader.read(rows[:1]).astype(np.float64)[0], [_Highest(width) for _ in "+-"]
    with progress.track("Reading", len(rows), "words") as bar:
        for start in range(0, len(rows), _ROWS):
            span = slice(start, start + _ROWS)
            block = reader.read(rows[span]) - shift
            for label in np.unique(labels[span]):
                sums[label] += block[labels[span] == label].sum(axis=0)
            squares += np.einsum("ij,ij->j", block, block)
            for sign, highest in zip((1, -1), extremes, strict=True):
                highest.add(sign * block, rows[span], types[span])
            bar.advance(len(block))
    counts, offset = np.bincount(labels), sums.sum(axis=0) / len(rows)
    spread = np.sqrt((squares / len(rows) - offset**2).clip(min=0))
    spread[spread <= _NOISE * np.abs(offset + shift)] = 0
    means = (sums / counts[:, None] - offset) / np.where(spread > 0, spread, np.inf)
    return UnitStatistics(
        offset + shift, spread, means, counts, np.stack([e.rows for e in extremes])
    )


class _Highest:
    """For each unit, the highest rows of distinct types. Otherwise one word would fill the list."""

    def __init__(self, width: int) -> None:
        self._values = np.full((TOP_WORDS, width), -np.inf)
        self.rows, self._types = np.full((2, TOP_WORDS, width), -1, np.int64)

    def add(self, block: Values, rows: Indices, types: Values) -> None:
        if not len(units := np.flatnonzero(block.max(axis=0) > self._values[-1])):
            return
        wide = (len(rows), len(units))
        values = np.concatenate([self._values[:, units], block[:, units]])
        rows = np.concatenate([self.rows[:, units], np.broadcast_to(rows[:, None], wide)])
        own = types[:, units * types.shape[1] // block.shape[1]]
        types = np.concatenate([self._types[:, units], own])
        for place in range(TOP_WORDS):
            best = values.argmax(axis=0), np.arange(len(units))
            self._values[place, units], self._types[place, units] = values[best], types[best]
            self.rows[place, units] = np.where(np.isfinite(values[best]), rows[best], -1)
            values[types == types[best]] = -np.inf


def by_weights(weights: Values, tag: int | None) -> tuple[Indices, Values, Values]:
    """The order, each unit's score, and its weights. `weights` is (classes, units), standardised.

    As Dalvi et al. (2019): a unit is needed once a class's larger weights fall short of a share of
    that class's weight mass, and units rank by the least such share.
    """
    sizes = np.abs(weights if tag is None else weights[tag : tag + 1])
    shares = sizes / sizes.sum(axis=1, keepdims=True).clip(min=1e-30)
    order, before = np.argsort(-shares, axis=1, kind="stable"), np.empty_like(shares)
    ordered = np.take_along_axis(shares, order, axis=1)
    np.put_along_axis(before, order, ordered.cumsum(axis=1) - ordered, axis=1)
    scores = np.where(shares > 0, 1 - before, 0).max(axis=0)
    return np.lexsort([-shares.max(axis=0), -scores]), scores, weights


def by_means(statistics: UnitStatistics, tag: int | None) -> tuple[Indices, Values, Values]:
    """As `by_weights`. The score is the mean gap between two classes, or a tag's from the rest."""
    means, counts = statistics.class_means, statistics.class_words
    if tag is None:
        classes = len(means)
        gaps = (2 * np.arange(classes) - classes + 1) @ np.sort(means, axis=0)
        scores = gaps / (classes * (classes - 1) / 2)
    else:  # All words together have the mean 0.
        scores = np.abs(means[tag]) * counts.sum() / (counts.sum() - counts[tag])
    return np.argsort(-scores, kind="stable"), scores, means


_REACH = 12
"""Words on each side of a top word."""
_WORDS_FOR_A_SCALE = 4096


def examples(
    job: Job, unit: int, rows: Indices, statistics: UnitStatistics, *, is_low: bool
) -> Iterator[Record]:
    """Values are in spreads from the unit's mean."""
    corpus, reader, pooling = job.entry.table, job.entry.reader(job.layers[0]), job.spec.pooling
    column, mean, spread = (
        unit % reader.generation.width,
        statistics.mean[unit],
        statistics.spread[unit],
    )
    pooled = pooled_rows(job.entry, job.spec, job.selection.rows) if pooling else None
    if pooling:  # `statistics` are those of pooled vectors, and what is shown are words.
        some = reader.read(corpus.rows[:_WORDS_FOR_A_SCALE])[:, column].astype(np.float64)
        mean, spread = some.mean(), some.std()
    for row, number in zip(rows.tolist(), corpus.sentence_numbers(rows).tolist(), strict=True):
        span: Rows = corpus.rows_of(range(number, number + 1))
        if pooled is not None:
            span = within(pooled, span)
        values = (reader.read(span)[:, column] - mean) / (spread or np.inf)
        position = {
            None: int(row - span[0]),
            "mean": int(values.argmin() if is_low else values.argmax()),
            "max": int(values.argmax()),
            "last": len(span) - 1,
        }[pooling]
        near = slice(max(position - _REACH, 0), position + _REACH + 1)
        yield {
            **{"unit": unit, "sentence": number, "position": position - near.start},
            "words": corpus.column("form", span[near]).to_pylist(),
            "values": values[near].round(2).tolist(),
        }
