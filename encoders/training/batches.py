"""The batches of every objective, as a function of the seed and the epoch."""

import heapq
import logging
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from encoders.models.lstm.vocabulary import Padded
from encoders.training.dataset import NumberedSplit, NumberedText
from featstore.errors import InputError
from featstore.rows import Indices, spread
from featstore.storage.writing.requests import UNKNOWN_ID

log = logging.getLogger(__name__)

_LEAST_STEPS = 40
"""A small text gets smaller batches, so that an epoch still has about this many."""
_USUAL_STEPS = 800
_USUAL_SIZES = (16, 128)
_STAND_IN_EVERY = 4

STEP_WORDS = 32
"""How far gradients reach back. The state itself is carried on."""
_MOST_SCORED_STREAMS = 32
_LEAST_SCORED_WORDS = 2_000

POOL_SENTENCES = 1 << 17
"""Batches are made from this many at a time."""
MOST_PADDING = 0.08
_SCORED_BATCH = 64
_BLOCK_SENTENCES = 256
"""A pool is drawn in blocks of neighbours, so that an epoch's order is a short list."""


def fitting_size(asked: int, sequences: int) -> int:
    """Of a batch, if an epoch has so many sequences. Unless `asked`, it grows with the text."""
    size = asked or np.clip(sequences // _USUAL_STEPS, *_USUAL_SIZES)
    return int(np.clip(sequences // _LEAST_STEPS, 1, size))


class TextBatch(NamedTuple):
    source: Padded | None
    target: Padded
    """Every id but the first of each sequence is predicted."""
    share: float = 0.0
    """Of an epoch."""

    @property
    def words(self) -> int:
        return int((self.target.lengths - 1).clip(0).sum())

    @property
    def places(self) -> tuple[int, int]:
        """How many are padding, and how many there are."""
        sides = [side for side in (self.source, self.target) if side is not None]
        total = sum(side.ids.size for side in sides)
        return total - sum(int(side.lengths.sum()) for side in sides), total


def with_stand_ins(padded: Padded, text: NumberedText, turn: int) -> Padded:
    """In a text without unknown words, those seen once take turns at standing in for them.

    Otherwise a build would give unknown words an embedding that was never trained.
    """
    if text.counts[UNKNOWN_ID]:
        return padded
    ids = padded.ids
    chosen = (text.counts[ids] == 1) & (ids > 1) & ((ids + turn) % _STAND_IN_EVERY == 0)
    return Padded(np.where(chosen, UNKNOWN_ID, ids), padded.lengths)


class StreamBatches:
    """For a language model: parallel streams of running text, which need no padding."""

    def __init__(self, text: NumberedText, batch_size: int = 1, *, backward: bool) -> None:
        self._text, self._step = text, -1 if backward else 1
        self._ring = text.words + text.sentences
        self.size = fitting_size(batch_size, self._ring // STEP_WORDS)
        self._length = -(-self._ring // self.size)
        self.words = self._length * self.size
        self.batch_words = float(self.size * min(STEP_WORDS, self._length))

    def shuffled(self, seed: int, epoch: int, skip: int) -> Iterator[TextBatch]:
        """The text as a ring, read from evenly spaced places that change each epoch."""
        first = np.random.default_rng([seed, epoch]).integers(self._ring)
        starts = first + np.arange(self.size) * self._length
        for offset in range(skip * STEP_WORDS, self._length, STEP_WORDS):
            count = min(STEP_WORDS, self._length - offset)
            places = (starts + np.arange(offset, offset + count + 1)[:, None]) % self._ring
            ids = self._text.ids[:: self._step][places].astype(np.int64)
            target = Padded(ids, np.full(self.size, count + 1))
            yield TextBatch(None, with_stand_ins(target, self._text, epoch), count / self._length)

    def in_order(self) -> Iterator[TextBatch]:
        """A long text is cut into streams at sentence boundaries."""
        streams = int(np.clip(self._ring // _LEAST_SCORED_WORDS, 1, _MOST_SCORED_STREAMS))
        boundaries = self._text.starts
        cuts = np.linspace(0, self._ring, streams + 1).astype(np.int64)
        edges = np.unique(boundaries[np.searchsorted(boundaries, cuts)])
        if self._step < 0:
            edges = self._ring - edges[::-1]
        sizes = np.diff(edges)
        for offset in range(0, sizes.max(), STEP_WORDS):
            lengths = (sizes - offset).clip(0, STEP_WORDS) + 1
            ids = self._text.ids[:: self._step]
            yield TextBatch(None, Padded.cut_from(ids, edges[:-1] + offset, lengths))


class PairBatches:
    """For an encoder-decoder: pairs of sentences of like lengths, in bounded memory."""

    def __init__(
        self, split: NumberedSplit, batch_size: int = 1, max_length: int | None = None
    ) -> None:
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


Batches = StreamBatches | PairBatches
"""An epoch predicts `words`, and a full batch has `size` sequences and about `batch_words`.

`shuffled` gives an epoch's batches less the first `skip`, the same for the same arguments.
`in_order` is for scoring, and predicts each word once.
"""


def batches_of(
    split: NumberedSplit, size: int = 1, max_length: int | None = None, *, backward: bool
) -> Batches:
    """The defaults are for held-out text, of which no pair is too long."""
    if not split.objective.decodes:
        return StreamBatches(split.source, size, backward=backward)
    pairs = PairBatches(split, size, max_length)
    if not pairs.pairs:
        raise InputError(
            f"All pairs have a sentence of more than {max_length} words. Give a sentence a "
            "line, or raise --max-length."
        )
    if pairs.too_long:
        too_long = f"{pairs.too_long:,} of {pairs.too_long + pairs.pairs:,} pairs"
        log.warning("Left out %s, for more than %s words.", too_long, max_length)
    return pairs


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
