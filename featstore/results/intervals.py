"""How far a score on a test set can be trusted, given that its words are not independent."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore.corpus.splits import label_documents
from featstore.results.metrics import Metric
from featstore.results.predictions import Predictions
from featstore.rows import Indices
from featstore.storage.row_table import RowTable

_MOST_JACKKNIFE_GROUPS = 200


class Clusters(NamedTuple):
    """A score, shared among the parts of a test set that are resampled whole."""

    totals: NDArray[Any]
    """Their sum over that of `sizes` is the score. For accuracy they count the right rows."""
    sizes: Indices


class Variance(NamedTuple):
    value: float
    degrees: float
    """Of freedom."""

    @property
    def margin(self) -> float:
        """Half the width of a 95% interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.degrees, 0.975) * self.value**0.5)


def cluster_numbers(predictions: Predictions, table: RowTable) -> tuple[Indices, bool]:
    """Each row's group, else its sentence, or its document where labels belong to those.

    Also whether they are documents.
    """
    if predictions.group is not None:
        return np.unique(predictions.group, return_inverse=True)[1], False
    rows, gold = predictions.rows, predictions.gold
    sentences, documents = table.sentence_numbers(rows), table.column("document", rows).to_numpy()
    are_documents = label_documents(documents, sentences, gold.reshape(len(rows), -1)[:, 0])
    numbers = np.unique(documents if are_documents else sentences, return_inverse=True)[1]
    return numbers, are_documents


def clusters_of(metric: Metric, predictions: Predictions, numbers: Indices) -> Clusters:
    """A metric that is no mean over rows gets its totals from a delete-a-group jackknife.

    A total is then what the score loses without that group, which for a mean is the group's sum.
    So one interval and one test serve every metric.
    """
    if (values := _per_row(metric, predictions)) is not None:
        totals = np.bincount(numbers, values)
        return Clusters(totals.astype(np.result_type(values, np.int64)), np.bincount(numbers))
    sizes = np.bincount(groups := numbers % _MOST_JACKKNIFE_GROUPS)
    rows, whole = len(groups), metric.of(predictions) * len(groups)
    if len(sizes) == 1:
        return Clusters(np.array([whole]), sizes)
    without = [metric.of(predictions.part(groups != group)) for group in range(len(sizes))]
    lost = whole - (rows - sizes) * np.nan_to_num(without, nan=whole / rows)
    return Clusters(lost + (whole - lost.sum()) * sizes / rows, sizes)


def _per_row(metric: Metric, predictions: Predictions) -> NDArray[Any] | None:
    """Folds count alike, whatever their sizes."""
    by_fold = [metric.per_row(fold) for fold in predictions.by_fold()]
    known = [values for values in by_fold if values is not None]
    if predictions.fold is None or not known:
        return by_fold[0]
    every, mean = np.empty(len(predictions.rows)), np.mean([values.mean() for values in known])
    for fold, values in zip(np.unique(predictions.fold), known, strict=True):
        weight = len(every) / len(known) / len(values)
        every[predictions.fold == fold] = mean + weight * (values - values.mean())
    return every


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


def interval(metric: Metric, totals: NDArray[Any], sizes: Indices) -> tuple[float, float]:
    """Of 95%. `totals` is (seeds, clusters)."""
    if metric.is_share:
        return share_interval(totals, sizes)
    score = totals.sum(axis=1).mean() / sizes.sum()
    margin = bootstrap_variance(totals, sizes).margin
    return float(score - margin), float(score + margin)


def share_interval(right: NDArray[Any], words: Indices) -> tuple[float, float]:
    """By Korn and Graubard (1998).

    It is Clopper and Pearson's, for as many independent words as would vary so much. Percentiles
    of a bootstrap are far too narrow on few sentences, and have no width if all are right.
    """
    from scipy.special import betaincinv

    share, total = float(right.sum(axis=1).mean() / words.sum()), int(words.sum())
    variance, size = bootstrap_variance(right, words), float(len(words))
    if variance.value > 1e-20 and len(words) > 1:
        independent = Variance(share * (1 - share), max(total - 1, 1))
        size = min((independent.margin / variance.margin) ** 2, total)
    hits, misses = max(size * share, 0), max(size * (1 - share), 0)
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return float(low), float(high)
