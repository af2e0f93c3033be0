"""Cuts sentences into windows, and groups sequences into batches."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from encoders.tokens.alignment import Alignment, Tokenizer
from featstore.compute.devices import is_out_of_memory
from featstore.rows import Indices

log = logging.getLogger(__name__)

T = TypeVar("T")

_COST_OF_A_BATCH = 1 / 16
"""Reading the weights once more costs as much as this share of a full batch."""


class Window(NamedTuple):
    ids: tuple[int, ...]
    words: Indices
    """The words of the sentence that are taken from this window."""
    starts: Indices
    """Where their tokens are in `ids`."""
    stops: Indices


def distinct_windows(
    sentences: Sequence[Alignment], tokenizer: Tokenizer, room: int, causal: bool
) -> dict[tuple[int, ...], list[Window]]:
    """By their ids with the special tokens, so that a repeated sentence is encoded once.

    Their words are counted through all the sentences.
    """
    windows, first_word = defaultdict(list), 0
    for aligned in sentences:
        for window in cut_windows(aligned, room, causal):
            sequence = (*tokenizer.before, *window.ids, *tokenizer.after)
            windows[sequence].append(window._replace(words=window.words + first_word))
        first_word += len(aligned.starts)
    return windows


def cut_windows(aligned: Alignment, room: int, causal: bool) -> list[Window]:
    """Windows of at most `room` tokens, between which every word is taken exactly once.

    A word comes from where it has the most tokens on its shorter side or, for a model that
    cannot look ahead, before it. A word that no window can hold keeps its first tokens.
    """
    starts, stops = np.array(aligned.starts), np.array(aligned.stops)
    if len(aligned.ids) <= room:
        return [Window(tuple(aligned.ids), np.arange(len(starts)), starts, stops)]
    stops = np.minimum(stops, starts + room)
    spans = _spans(starts, stops, room)
    best, chosen = np.full(len(starts), -1), np.zeros(len(starts), np.int64)
    for number, (first, last) in enumerate(spans):
        words = slice(first, last + 1)
        left, right = starts[words] - starts[first], stops[last] - stops[words]
        context = left if causal else np.minimum(left, right) * room + left + right
        chosen[words] = np.where(context > best[words], number, chosen[words])
        best[words] = np.maximum(context, best[words])
    windows = []
    for number, (first, last) in enumerate(spans):
        if len(taken := first + np.flatnonzero(chosen[first : last + 1] == number)):
            ids, offset = tuple(aligned.ids[starts[first] : stops[last]]), starts[first]
            windows.append(Window(ids, taken, starts[taken] - offset, stops[taken] - offset))
    return windows


def _spans(starts: Indices, stops: Indices, room: int) -> list[tuple[int, int]]:
    """Each window's first and last word. They begin half a window apart, and the last is full."""
    final = int(np.searchsorted(starts, stops[-1] - room))
    spans, first = [], 0
    while True:
        last = int(np.searchsorted(stops, starts[first] + room, side="right")) - 1
        spans.append((first, last))
        if first == final:
            return spans
        halfway = int(np.searchsorted(starts, starts[first] + max(room // 2, 1)))
        first = min(halfway, last + 1, final)


class Batcher:
    """Padded, a batch holds at most `budget` items. Unless `pads`, its lengths are equal."""

    def __init__(self, budget: int, *, pads: bool = True) -> None:
        self._budget, self._pads = budget, pads

    def limit(self, budget: int) -> None:
        self._budget = min(self._budget, budget)

    def map(
        self,
        lengths: Sequence[int],
        work: Callable[[Indices], T],
        run_each: Callable[[Callable[[Indices], list[T]], list[Indices]], Iterable[list[T]]] = map,
    ) -> Iterator[T]:
        """`work` gets each batch's sequence numbers, longest first."""
        sizes = np.asarray(lengths)

        def attempt(batch: Indices) -> list[T]:
            padded = len(batch) * int(sizes[batch[0]])
            if len(batch) == 1 or padded <= self._budget:
                try:
                    return [work(batch)]
                except Exception as error:
                    if len(batch) == 1 or not is_out_of_memory(error):
                        raise
                self.limit(padded // 2)
                log.warning("Out of memory with a batch of %s. Trying half as many.", len(batch))
            return [done for half in np.array_split(batch, 2) for done in attempt(half)]

        # One batch late, so that a GPU works on the next while the caller takes this one.
        held: list[T] = []
        for results in run_each(attempt, self._batches(sizes)):
            yield from held
            held = results
        yield from held

    def _batches(self, sizes: Indices) -> list[Indices]:
        """The cheapest cut of the sorted sequences, largest first so that threads end together."""
        order = np.argsort(-sizes, kind="stable")
        falling = sizes[order]
        # Of the first n sequences: their least cost, and where their last batch then starts.
        costs, starts = np.zeros(len(order) + 1), [0]
        for stop, shortest in enumerate(falling, 1):
            firsts = np.arange(max(stop - max(self._budget // shortest, 1), 0), stop)
            padded = falling[firsts] * (stop - firsts)
            allowed = (padded <= self._budget) & (self._pads | (falling[firsts] == shortest))
            allowed[-1] = True
            totals = np.where(allowed, costs[firsts] + padded, np.inf)
            costs[stop] = totals.min() + _COST_OF_A_BATCH * self._budget
            starts.append(firsts[totals.argmin()])
        batches, stop = [], len(order)
        while stop:
            batches.append(order[starts[stop] : stop])
            stop = starts[stop]
        return sorted(batches, key=lambda batch: -len(batch) * sizes[batch[0]])
