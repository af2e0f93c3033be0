"""Groups sequences so that padding is small, and so that a batch fits in memory."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from featstore.errors import OutOfMemoryError
from featstore.rows import Indices

log = logging.getLogger(__name__)

T = TypeVar("T")

# torch's CPU allocator, cuBLAS and cuDNN raise plain RuntimeErrors.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


class Batcher:
    """Padded, a batch holds at most `budget` items. Unless `pads`, its lengths are equal."""

    def __init__(self, budget: int, *, pads: bool = True) -> None:
        self._budget, self._pads = budget, pads

    def map(self, lengths: Sequence[int], work: Callable[[Indices], T]) -> Iterator[T]:
        """`work` gets each batch's sequence numbers, longest first."""
        sizes = np.asarray(lengths)
        left = np.argsort(-sizes, kind="stable")
        while len(left):
            longest = int(sizes[left[0]])
            batch = left[: max(1, self._budget // longest)]
            if not self._pads:
                batch = batch[sizes[batch] == longest]
            try:
                done = work(batch)
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self._budget = longest * (len(batch) // 2)
                log.warning("Out of memory with a batch of %s. Trying half as many.", len(batch))
                continue
            left = left[len(batch) :]
            yield done


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


@contextmanager
def memory_explained(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(
            f"There is too little memory for {model}, and smaller batches do not help. Finished "
            "parts are kept: free some memory or choose another --device, and run the build "
            "again. Fewer --layers or, for long sentences, a smaller --window need less."
        ) from error
