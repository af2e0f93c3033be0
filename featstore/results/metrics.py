"""Scores of predicted labels against gold ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.rows import Indices

RESAMPLES = 2000


class TagCounts(NamedTuple):
    """Words that have a tag, words that were given it, and words of which both are true."""

    gold: int
    predicted: int
    right: int

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.gold + self.predicted, 1)

    @classmethod
    def pooled(cls, counts: Iterable["TagCounts"]) -> "TagCounts":
        """Its F1 is the micro-average of theirs."""
        return cls(*map(sum, zip(cls(0, 0, 0), *counts, strict=True)))


def right_words(predictions: pa.Table) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(predictions["label"], predictions["predicted"]).to_numpy())


def tag_counts(predictions: pa.Table) -> dict[str, TagCounts]:
    """For each tag that is gold or predicted somewhere, the commonest gold tag first."""
    labels = predictions["label"]
    columns = (labels, predictions["predicted"], labels.filter(right_words(predictions)))
    gold, predicted, right = (
        {each["values"]: each["counts"] for each in column.value_counts().to_pylist()}
        for column in columns
    )
    return {
        tag: TagCounts(gold.get(tag, 0), predicted.get(tag, 0), right.get(tag, 0))
        for tag in sorted(gold | predicted, key=lambda tag: (-gold.get(tag, 0), tag))
    }


def confusions(predictions: pa.Table) -> dict[tuple[str, str], int]:
    """The words of each pair of a gold and a predicted tag that occurs, the commonest first."""
    grouped = predictions.group_by(["label", "predicted"]).aggregate([("row", "count")])
    pairs = [(-g["row_count"], g["label"], g["predicted"]) for g in grouped.to_pylist()]
    return {(gold, predicted): -count for count, gold, predicted in sorted(pairs)}


def by_sentence(sentences: Indices, right: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """The right words and all scored words of each sentence, given each word's sentence."""
    _, starts, words = np.unique(sentences, return_index=True, return_counts=True)
    return np.add.reduceat(right.astype(np.int64), starts), words


def bootstrap_interval(right: Indices, words: Indices) -> tuple[float, float]:
    """The middle 95% of accuracies, when sentences are drawn again with replacement."""
    # Sentences with the same two counts are interchangeable, so it is enough to draw how many
    # there are of each kind. The time then hardly follows the size of the corpus.
    kinds, sizes = np.unique(np.column_stack([right, words]), axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(words), sizes / len(words), RESAMPLES)
    totals = drawn @ kinds
    low, high = np.quantile(totals[:, 0] / totals[:, 1], [0.025, 0.975])
    return float(low), float(high)
