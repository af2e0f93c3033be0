"""How far a score on a test set can be trusted, given that its words are not independent."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.corpus.splits import label_documents
from featstore.results.metrics import right_words
from featstore.rows import Indices
from featstore.storage.row_table import Corpus


class Clusters(NamedTuple):
    """The parts of a test set that are resampled whole: its sentences, or its documents."""

    right: Indices
    words: Indices
    are_documents: bool


class Variance(NamedTuple):
    value: float
    degrees: float
    """Of freedom."""

    @property
    def margin(self) -> float:
        """Half the width of a 95% interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.degrees, 0.975) * self.value**0.5)


def clusters_of(predictions: pa.Table, corpus: Corpus) -> Clusters:
    """The largest that share a label."""
    rows = predictions["row"].to_numpy()
    sentences, documents = corpus.sentence_numbers(rows), corpus.column("document", rows).to_numpy()
    labels = predictions["label"].combine_chunks().dictionary_encode().indices.to_numpy()
    are_documents = label_documents(documents, sentences, labels)
    numbers = np.unique(documents if are_documents else sentences, return_inverse=True)[1]
    right = np.bincount(numbers[right_words(predictions)], minlength=numbers.max() + 1)
    return Clusters(right, np.bincount(numbers), are_documents)


def bootstrap_variance(counts: NDArray[Any], words: Indices, least_of_seeds: float = 0) -> Variance:
    """Of the mean share, when seeds and clusters are both drawn again with replacement.

    `counts` is (seeds, clusters). This is the multi-bootstrap of Sellam et al. (2022) in closed
    form (Owen 2007), less its bias: drawing from five seeds shows only 4/5 of their variance.
    """
    (seeds, clusters), shares = counts.shape, words / words.sum()
    by_seed = counts.sum(axis=1) / words.sum()
    residuals = counts / words.sum() - by_seed[:, None] * shares
    shared = residuals.mean(axis=0)
    squares = np.square(shared).sum() + np.square(residuals - shared).sum() / seeds**2
    of_clusters = squares * clusters / max(clusters - 1, 1) + least_of_seeds
    of_seeds = max(by_seed.var(ddof=1) / seeds - least_of_seeds, 0) if seeds > 1 else 0
    total, degrees = float(of_clusters + of_seeds), max(clusters - 1, 1)
    if not of_seeds:
        return Variance(total, degrees)
    # Welch and Satterthwaite's.
    return Variance(total, total**2 / (of_clusters**2 / degrees + of_seeds**2 / (seeds - 1)))


def accuracy_interval(right: NDArray[Any], words: Indices) -> tuple[float, float]:
    """Of 95%, by Korn and Graubard (1998). `right` is (seeds, clusters).

    It is Clopper and Pearson's, for as many independent words as would vary so much. Percentiles
    of a bootstrap are far too narrow on few sentences, and have no width if all are right.
    """
    from scipy.special import betaincinv

    share, total = float(right.sum(axis=1).mean() / words.sum()), int(words.sum())
    variance, size = bootstrap_variance(right, words), float(len(words))
    if variance.value > 1e-20 and len(words) > 1:
        independent = Variance(share * (1 - share), max(total - 1, 1))
        size = min((independent.margin / variance.margin) ** 2, total)
    hits, misses = size * share, size * (1 - share)
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return float(low), float(high)
