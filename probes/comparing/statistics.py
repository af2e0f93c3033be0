"""The approximate randomization test, and Holm's correction."""

from collections.abc import Sequence

import numpy as np

from featstore.rows import Indices

TRIALS = 10_000
SMALLEST_LEVEL = 0.001

_TRIALS_AT_ONCE = 1 << 20


def trials_for(comparisons: int) -> int:
    """Enough that the smallest p, once corrected for the family, is below SMALLEST_LEVEL."""
    return max(TRIALS, comparisons * round(1 / SMALLEST_LEVEL))


def randomization_p(differences: Indices, trials: int) -> float:
    """Two-sided. `differences` are whole numbers, one for each sentence, so ties are exact.

    A trial swaps the two sides of each sentence with probability 1/2.
    """
    # Of k sentences that differ by the same amount, only the number swapped matters, and that is
    # binomial. So a trial takes a draw for each distinct amount, and not for each sentence.
    amounts, sentences = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    random, observed, as_large = np.random.default_rng(0), abs(int(differences.sum())), 0
    for done in range(0, trials, _TRIALS_AT_ONCE):
        totals = np.zeros(min(_TRIALS_AT_ONCE, trials - done), np.int64)
        for amount, k in zip(amounts, sentences, strict=True):
            totals += amount * (k - 2 * random.binomial(k, 0.5, len(totals)))
        as_large += int(np.count_nonzero(np.abs(totals) >= observed))
    return (as_large + 1) / (trials + 1)


def holm(ps: Sequence[float]) -> list[float]:
    order, corrected = np.argsort(ps, kind="stable"), np.empty(len(ps))
    corrected[order] = np.maximum.accumulate(np.asarray(ps)[order] * np.arange(len(ps), 0, -1))
    return list(np.minimum(corrected, 1).tolist())
