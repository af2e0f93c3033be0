"""Groups sequences so that padding is small, and so that a batch fits in memory."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from featstore.errors import OutOfMemoryError
from featstore.rows import Indices

log = logging.getLogger(__name__)

T = TypeVar("T")

_COST_OF_A_BATCH = 1 / 16
"""Reading the weights once more costs as much as this share of a full batch."""

# torch's CPU allocator, cuBLAS and cuDNN raise plain RuntimeErrors.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


class Batcher:
    """Padded, a batch holds at most `budget` items. Unless `pads`, its lengths are equal."""

    def __init__(self, budget: int, *, pads: bool = True) -> None:
        self._budget, self._pads = budget, pads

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
                self._budget = min(self._budget, padded // 2)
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


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


@contextmanager
def memory_explained(job_and_advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(f"There is too little memory for {job_and_advice}") from error
