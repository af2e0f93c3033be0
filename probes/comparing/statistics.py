"""Tests of a difference between two sides, and Holm's correction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.results.intervals import Variance, bootstrap_variance
from featstore.rows import Indices

TRIALS = 10_000
SMALLEST_LEVEL = 0.001
FEW_TRAIN_WORDS = 2000
"""With fewer, another training set can move a score by points."""

_TRIALS_AT_ONCE = 1 << 20


class Difference(NamedTuple):
    value: float
    variance: Variance

    @classmethod
    def of(cls, counts: NDArray[Any], words: Indices, train_words: float) -> "Difference":
        """`counts` is (seeds, clusters), and `train_words` is what all seeds saw together.

        Seeds cannot show the luck of training words that they share. So training counts as at
        least as noisy as a test on so many words.
        """
        total = int(words.sum())
        # As Agresti and Min (2005), with one more word of disagreement: a few may show none.
        unseen = 1 / total**2
        of_one = np.mean([bootstrap_variance(each[None], words).value for each in counts]) + unseen
        variance = bootstrap_variance(counts, words, float(of_one * total / train_words))
        value = float(counts.sum(axis=1).mean() / total)
        return cls(value, variance._replace(value=variance.value + unseen))

    @property
    def interval(self) -> tuple[float, float]:
        margin = self.variance.margin
        return max(self.value - margin, -1), min(self.value + margin, 1)

    @property
    def p(self) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self.variance.degrees, -abs(self.value) / self.variance.value**0.5))


def trials_for(comparisons: int) -> int:
    """Enough that the smallest p, once corrected for the family, is below SMALLEST_LEVEL."""
    return max(TRIALS, comparisons * round(1 / SMALLEST_LEVEL))


def randomization_p(differences: Indices, trials: int) -> float:
    """Two-sided. `differences` are whole numbers, one for each cluster, so ties are exact.

    A trial swaps the two sides of each cluster with probability 1/2.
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
