"""What every objective's data has in common."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from encoders.text.numbered import NumberedText, Padded
from featstore.storage.writing.requests import UNKNOWN_ID

_LEAST_STEPS = 40
"""A small text gets smaller batches, so that an epoch still has about this many."""
_USUAL_STEPS = 800
_USUAL_SIZES = (16, 128)
_STAND_IN_EVERY = 4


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


class Batches(Protocol):
    size: int
    """Sequences in a full batch."""
    words: int
    """Predicted in an epoch."""
    batch_words: float
    """Predicted in an average full batch."""

    def shuffled(self, seed: int, epoch: int, skip: int) -> Iterator[TextBatch]:
        """An epoch's batches, less the first `skip`. The same arguments give the same batches."""

    def in_order(self) -> Iterator[TextBatch]:
        """For scoring: each word once."""


def with_stand_ins(padded: Padded, text: NumberedText, turn: int) -> Padded:
    """In a text without unknown words, those seen once take turns at standing in for them.

    Otherwise a build would give unknown words an embedding that was never trained.
    """
    if text.counts[UNKNOWN_ID]:
        return padded
    ids = padded.ids
    chosen = (text.counts[ids] == 1) & (ids > 1) & ((ids + turn) % _STAND_IN_EVERY == 0)
    return Padded(np.where(chosen, UNKNOWN_ID, ids), padded.lengths)
