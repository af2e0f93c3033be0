"""Groups sentences so that padding is small."""

from collections.abc import Iterator, Sequence

import numpy as np

from featstore.rows import Indices


def batches_by_length(lengths: Sequence[int], budget: int) -> Iterator[Indices]:
    """Sentence numbers, longest first; padded, a batch holds at most `budget` words."""
    order = np.argsort(-np.asarray(lengths), kind="stable")
    start = 0
    while start < len(order):
        stop = start + max(1, budget // lengths[order[start]])
        yield order[start:stop]
        start = stop
