"""Scores of predicted labels against gold ones. A new metric is a class here, and in METRICS."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.rows import Indices

Labels = NDArray[np.int32]


class Predictions(NamedTuple):
    """For each scored row, its gold and its predicted label, as places in `labels`."""

    rows: Indices
    gold: Labels
    predicted: Labels
    labels: Sequence[str]

    @classmethod
    def of(cls, table: pa.Table) -> "Predictions":
        """From the table that a result keeps."""
        both = pa.concat_arrays([*table["label"].chunks, *table["predicted"].chunks])
        encoded = both.dictionary_encode()
        gold, predicted = np.split(encoded.indices.to_numpy(), 2)
        return cls(table["row"].to_numpy(), gold, predicted, encoded.dictionary.to_pylist())

    def part(self, chosen: NDArray[np.bool_]) -> "Predictions":
        return Predictions(
            self.rows[chosen], self.gold[chosen], self.predicted[chosen], self.labels
        )


class Metric(ABC):
    """Dev chooses by it, and baselines, controls, intervals, tests and reports follow it."""

    name: str
    title: str
    """As a sentence has it."""
    items = "words"
    """What is scored."""
    is_share = False
    """Whether it lies between 0 and 1, and so its interval too."""

    @abstractmethod
    def score(self, predictions: Predictions) -> float:
        """Higher is better."""

    def per_row(self, predictions: Predictions) -> NDArray[Any] | None:
        """The values whose mean is the score, if there are such. They spare a jackknife."""
        return None

    @property
    def field(self) -> str:
        """Its name among a stored result's scores."""
        return self.name


@dataclass(eq=False)
class Accuracy(Metric):
    """The share of right rows, which in a tree's predictions are edges or roots."""

    name: str = "accuracy"
    title: str = "accuracy"
    items: str = "words"
    is_share = True

    def score(self, predictions: Predictions) -> float:
        return float(self.per_row(predictions).mean())

    def per_row(self, predictions: Predictions) -> NDArray[np.bool_]:
        return np.asarray(predictions.gold == predictions.predicted)

    @property
    def field(self) -> str:
        return "accuracy"


class MacroF1(Metric):
    """The mean F1 of the labels that are gold or predicted somewhere, as in scikit-learn."""

    name, title, is_share = "macro_f1", "macro F1", True

    def score(self, predictions: Predictions) -> float:
        _, gold, predicted, _ = predictions
        named = np.bincount(np.concatenate([gold, predicted]))
        right = np.bincount(gold[gold == predicted], minlength=len(named))
        return float(np.mean(2 * right[named > 0] / named[named > 0]))


ACCURACY, MACRO_F1 = Accuracy(), MacroF1()
METRICS: dict[str, Metric] = {metric.name: metric for metric in (ACCURACY, MACRO_F1)}
TREE_METRICS = {
    "distance": Accuracy("uuas", "UUAS", "edges"),
    "depth": Accuracy("root_accuracy", "root accuracy", "sentences"),
}


def metric_named(name: str) -> Metric:
    return METRICS.get(name) or next(m for m in TREE_METRICS.values() if m.name == name)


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
