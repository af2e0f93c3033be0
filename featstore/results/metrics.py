"""Scores of predicted labels against gold ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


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
