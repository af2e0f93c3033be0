"""A language model's batches: parallel streams of running text, which need no padding."""

from collections.abc import Iterator

import numpy as np

from encoders.text.batches import TextBatch, fitting_size, with_stand_ins
from encoders.text.numbered import NumberedText, Padded

STEP_WORDS = 32
"""How far gradients reach back. The state itself is carried on."""

_MOST_SCORED_STREAMS = 32
_LEAST_SCORED_WORDS = 2_000


class Streams:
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
