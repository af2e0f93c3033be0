"""Tests of a difference between two sides, and Holm's correction."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.results.intervals import Variance, bootstrap_variance
from featstore.results.result import row_metrics
from featstore.rows import Indices
from featstore.storage.records import Record
from featstore.wording import whole_number
from probes.statistics.runs import Pair, Runs
from probes.stored.rows import spread
from probes.tasks.spec import TaskSpec
from probes.wording import marks

log = logging.getLogger(__name__)

TRIALS = 10_000
SMALLEST_LEVEL = 0.001
FEW_TRAIN_WORDS = 2000
"""With fewer, another training set can move a score by points."""

NEEDS_SEEDS = (
    f"One seed on fewer than {FEW_TRAIN_WORDS:,} training words gets no marks, as it cannot show "
    "the luck of its training. Run featstore probe for both sides with --seed 0,1,2,3,4."
)

_MOST_TRIALS_DRAWN = 100_000
"""Each test of a family has more trials the more tests there are, which would take their square."""
_DESCRIBING = (
    *("model", "corpus", "rows", "site", "test_corpus", "layer", "layers", "task", "selection"),
    *TaskSpec().columns(),
    *("probe", "probe_options", "metric", "algorithm"),
)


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
        return self.value - self.variance.margin, self.value + self.variance.margin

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
    observed = abs(int(differences.sum()))
    if trials > _MOST_TRIALS_DRAWN:
        return (trials * _share_as_large(amounts, sentences, observed) + 1) / (trials + 1)
    random, totals = np.random.default_rng(0), np.zeros(trials, np.int64)
    for amount, k in zip(amounts, sentences, strict=True):
        totals += amount * (k - 2 * random.binomial(k, 0.5, trials))
    return (int(np.count_nonzero(np.abs(totals) >= observed)) + 1) / (trials + 1)


def _share_as_large(amounts: Indices, sentences: Indices, observed: int) -> float:
    """Of all possible trials. The sum that is swapped is a convolution of binomials."""
    total = int(amounts @ sentences)
    size = 1 << total.bit_length()
    turns = np.exp(-2j * np.pi * np.outer(amounts, np.arange(size // 2 + 1)) / size)
    spectrum = np.prod(((1 + turns) / 2) ** sentences[:, None], axis=0)
    chances = np.fft.irfft(spectrum, size)[: total + 1] if total else np.ones(1)
    return float(chances[np.abs(total - 2 * np.arange(total + 1)) >= observed].sum().clip(0, 1))


def holm(ps: Sequence[float]) -> list[float]:
    order, corrected = np.argsort(ps, kind="stable"), np.empty(len(ps))
    corrected[order] = np.maximum.accumulate(np.asarray(ps)[order] * np.arange(len(ps), 0, -1))
    return list(np.minimum(corrected, 1).tolist())


def tested(pairs: Sequence[Pair], trials: int | None) -> list[Record]:
    """The pairs are one family of tests."""
    trials = trials_for(len(pairs)) if trials is None else whole_number("--trials", trials, 1)
    tests = [_test(pair, trials) for pair in pairs]
    if any(test["trials"] for test in tests) and len(pairs) / (trials + 1) >= SMALLEST_LEVEL:
        log.warning(
            "With %d trials, no corrected p can fall below %.2g. Leave out --trials to reach %g.",
            *(trials, min(len(pairs) / (trials + 1), 1), SMALLEST_LEVEL),
        )
    return [
        {
            **_side(pair.first, ""),
            **_side(pair.other, "other_"),
            **{
                name: pair.first.row[name]
                for name in ("words", "test_sentences", "test_documents", "test_groups")
            },
            "seed_differences": pair.seed_differences,
            "sd_difference": spread(pair.seed_differences),
            **test,
            "p_holm": corrected,
            "marks": "" if test["needs_seeds"] else marks(corrected),
        }
        for pair, test, corrected in zip(pairs, tests, holm([t["p"] for t in tests]), strict=True)
    ]


def _test(pair: Pair, trials: int) -> Record:
    sides, counts, words = (pair.first, pair.other), pair.differences, pair.first.sizes
    trained = min(side.train_words for side in sides)
    is_alone, is_few = len(counts) == 1, trained < FEW_TRAIN_WORDS
    # Only then is the noise of training small beside that of the test words.
    is_steady = is_alone and not is_few and trained >= words.sum()
    is_of_words = is_steady and counts.dtype.kind == "i"  # Only counts can be swapped exactly.
    together = math.inf if is_steady else min(side.train_words_together for side in sides)
    difference = Difference.of(counts / pair.scale, words, together)
    (low, high), most = difference.interval, 1 if pair.first.metric.is_share else math.inf
    return {
        "difference": difference.value,
        "difference_low": max(low, -most),
        "difference_high": min(high, most),
        "test": "randomization" if is_of_words else "multi-bootstrap",
        "trials": trials if is_of_words else None,
        "needs_seeds": is_alone and is_few,
        "p": randomization_p(counts[0], trials) if is_of_words else difference.p,
    }


def _side(side: Runs, prefix: str) -> Record:
    fields = {
        "ids": [result.id for result in side.results],
        "seeds": [result.seed for result in side.results],
        **{name: _shared(side, name) for name in _DESCRIBING},
    }
    fields |= dict.fromkeys(["accuracy", "sd_accuracy"])
    for name, metric in row_metrics(side.metric).items():
        fields |= {name: fmean(side.scores(metric)), f"sd_{name}": spread(side.scores(metric))}
    return {prefix + name: value for name, value in fields.items()}


def _shared(side: Runs, field: str) -> object:
    """None where the results of a mean differ."""
    return side.row[field] if all(row[field] == side.row[field] for row in side.rows) else None
