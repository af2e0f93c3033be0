"""An encoder-decoder's batches: pairs of sentences of like lengths, in bounded memory."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from encoders.text.batches import TextBatch, fitting_size, with_stand_ins
from encoders.text.splits import Split
from featstore.errors import InputError
from featstore.rows import Indices, spread

POOL_SENTENCES = 1 << 17
"""Batches are made from this many at a time."""
MOST_PADDING = 0.08

_SCORED_BATCH = 64
_BLOCK_SENTENCES = 256
"""A pool is drawn in blocks of neighbours, so that an epoch's order is a short list."""


class Pairs:
    def __init__(self, split: Split, batch_size: int = 1, max_length: int | None = None) -> None:
        self._split, self._max_length = split, max_length
        self._shift = int(split.objective.next_sentence)
        self._closed = not split.objective.tags
        self._candidates = split.source.sentences - self._shift
        self._blocks = np.arange(0, self._candidates, _BLOCK_SENTENCES)
        self.pairs = self.words = self.too_long = 0
        for blocks in self._pools(self._blocks):
            sentences, lengths, too_long = self._usable(blocks)
            self.pairs += len(sentences)
            self.words += int(lengths[:, 1].sum()) + self._closed * len(sentences)
            self.too_long += too_long
        if not self.pairs + self.too_long:
            raise InputError(
                f"No sentence of the {split.name} text follows another in the same document, so "
                "there is nothing to predict. Keep blank lines for the ends of documents."
            )
        self.size = fitting_size(batch_size, self.pairs)
        self.batch_words = self.size * self.words / max(self.pairs, 1)

    def shuffled(self, seed: int, epoch: int, skip: int) -> Iterator[TextBatch]:
        for sentences in islice(self._drawn(np.random.default_rng([seed, epoch])), skip, None):
            source, target, _ = self._batch(sentences)
            assert source is not None
            if not self._split.objective.tags:
                target = with_stand_ins(target, self._split.target, epoch)
            source = with_stand_ins(source, self._split.source, epoch)
            yield TextBatch(source, target, len(sentences) / self.pairs)

    def in_order(self) -> Iterator[TextBatch]:
        for blocks in self._pools(self._blocks):
            sentences, lengths, _ = self._usable(blocks)
            for group in alike_groups(lengths, _SCORED_BATCH):
                yield self._batch(sentences[group])

    def _drawn(self, random: np.random.Generator) -> Iterator[Indices]:
        for blocks in self._pools(random.permutation(self._blocks)):
            sentences, lengths, _ = self._usable(blocks)
            order = random.permutation(len(sentences))
            groups = alike_groups(lengths[order], self.size)
            yield from (sentences[order[groups[n]]] for n in random.permutation(len(groups)))

    def _pools(self, blocks: Indices) -> list[Indices]:
        return np.array_split(blocks, max(-(-self._candidates // POOL_SENTENCES), 1))

    def _usable(self, blocks: Indices) -> tuple[Indices, Indices, int]:
        """The pairs' source sentences, their (pairs, 2) lengths, and how many were too long."""
        split = self._split
        sentences = spread(blocks, np.minimum(blocks + _BLOCK_SENTENCES, self._candidates))
        if self._shift:
            sentences = sentences[split.follows[sentences + 1]]
        sides = split.source.lengths(sentences), split.target.lengths(sentences + self._shift)
        lengths = np.stack(sides, axis=1)
        fits = (lengths <= (self._max_length or np.inf)).all(axis=1)
        return sentences[fits], lengths[fits], int((~fits).sum())

    def _batch(self, sentences: Indices) -> TextBatch:
        target = self._split.target.padded(sentences + self._shift, closed=self._closed)
        return TextBatch(self._split.source.padded(sentences), target)


def alike_groups(lengths: Indices, size: int) -> list[Indices]:
    """Groups of at most `size` rows of `lengths`, smaller only where padding would be too much.

    Sorting by one side would leave the other ragged, so each cut is on the side that varies more.
    """

    def halves(rows: Indices, unit: int) -> list[Indices]:
        chosen = lengths[rows]
        side = chosen.var(axis=0).argmax()
        order = np.lexsort((chosen[:, 1 - side], chosen[:, side]))
        return np.split(rows[order], [unit * (-(-len(rows) // unit) // 2)])

    def entry(rows: Indices) -> tuple[int, int, Indices]:
        return int((lengths[rows] - lengths[rows].max(axis=0)).sum()), int(rows[0]), rows

    uncut, groups = [np.arange(len(lengths))] if len(lengths) else [], []
    while uncut:
        if len(rows := uncut.pop()) > size:
            uncut += halves(rows, size)
        else:
            groups.append(entry(rows))
    heapq.heapify(groups)  # The most padding first.
    padding, allowed = -sum(group[0] for group in groups), MOST_PADDING * lengths.sum()
    while padding > allowed:
        worst = heapq.heappop(groups)
        padding += worst[0]
        for group in map(entry, halves(worst[2], 1)):
            heapq.heappush(groups, group)
            padding -= group[0]
    return [rows for _, _, rows in groups]
