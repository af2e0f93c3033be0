"""Scores of predicted labels against gold ones. A new metric is a class here, and in METRICS."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.results.entities import entity_counts
from featstore.results.predictions import Floats, Predictions


class Metric(ABC):
    """Dev chooses by it, and baselines, controls, intervals, tests and reports follow it."""

    name: str
    title: str
    """As a sentence has it."""
    items = "words"
    """What is scored."""
    is_share = False
    """Whether it lies between 0 and 1, and so its interval too."""
    needs: Literal["classes", "two classes", "entities", "numbers"] = "classes"

    @abstractmethod
    def score(self, predictions: Predictions) -> float:
        """Higher is better. NaN where these rows cannot have one."""

    def of(self, predictions: Predictions) -> float:
        """The mean over its folds, if it has any."""
        return float(np.mean([self.score(fold) for fold in predictions.by_fold()]))

    def per_row(self, predictions: Predictions) -> NDArray[Any] | None:
        """Values whose mean is the score, and varies as the score does. They spare a jackknife."""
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
        gold, predicted = predictions.gold, predictions.predicted
        named = np.bincount(np.concatenate([gold, predicted]))
        right = np.bincount(gold[gold == predicted], minlength=len(named))
        return float(np.mean(2 * right[named > 0] / named[named > 0]))


class Matthews(Metric):
    name, title = "mcc", "MCC"

    def score(self, predictions: Predictions) -> float:
        gold, predicted, rows = predictions.gold, predictions.predicted, len(predictions.rows)
        a, b = (np.bincount(x, minlength=len(predictions.labels)) / rows for x in (gold, predicted))
        spread = np.sqrt(np.maximum([1 - a @ a, 1 - b @ b], 0).prod())
        return float((np.mean(gold == predicted) - a @ b) / spread) if spread > 1e-12 else 0.0


class EntityF1(Metric):
    """An entity is right if its type and both its ends are."""

    name, title, is_share, needs = "entity_f1", "entity F1", True, "entities"

    def score(self, predictions: Predictions) -> float:
        rows, gold, predicted, labels = predictions[:4]
        assert predictions.sentence is not None
        opens = (np.diff(predictions.sentence, prepend=-1) != 0) | (np.diff(rows, prepend=-2) != 1)
        return TagCounts(*entity_counts(gold, predicted, labels, opens)).f1


class Auroc(Metric):
    """The chance that a row of the second class scores above one of the first."""

    name, title, is_share, needs = "auroc", "AUROC", True, "two classes"

    def score(self, predictions: Predictions) -> float:
        return float(self.per_row(predictions).mean())

    def per_row(self, predictions: Predictions) -> Floats:
        """From each row's share of the other class that it outranks, as DeLong et al. (1988)."""
        odds, positive = predictions.log_odds, predictions.positive
        if odds is None or positive is None or positive.all() or not positive.any():
            return np.full(len(predictions.rows), np.nan)
        beaten = np.empty(len(odds))
        for own, sign in ((positive, 1), (~positive, -1)):
            others = np.sort(sign * odds[~own])
            below = sum(np.searchsorted(others, sign * odds[own], side) for side in _SIDES)
            beaten[own] = below / (2 * len(others))
        area, share = beaten[positive].mean(), positive.mean()
        return np.asarray(area + (beaten - area) / np.where(positive, share, 1 - share))


class RSquared(Metric):
    """The share of the variance that is explained. Of several numbers, the mean of theirs."""

    name, title, needs = "r2", "R²", "numbers"

    def score(self, predictions: Predictions) -> float:
        return float(self.per_row(predictions).mean())

    def per_row(self, predictions: Predictions) -> Floats:
        gold = predictions.gold
        if not np.ptp(gold, axis=0).all():
            return np.full(len(gold), np.nan)
        errors, gaps = np.square(gold - predictions.predicted), np.square(gold - gold.mean(axis=0))
        left = errors.sum(axis=0) / gaps.sum(axis=0)
        return np.asarray((1 - left - (errors - left * gaps) / gaps.mean(axis=0)).mean(axis=1))


class Spearman(Metric):
    """0 for predictions that are all the same."""

    name, title, needs = "spearman", "Spearman's correlation", "numbers"

    def score(self, predictions: Predictions) -> float:
        both = zip(predictions.gold.T, predictions.predicted.T, strict=True)
        ranks = ((_centred_ranks(gold), _centred_ranks(predicted)) for gold, predicted in both)
        return float(np.mean([a @ b / (np.sqrt((a @ a) * (b @ b)) or 1) for a, b in ranks]))


class MeanError(Metric):
    """Absolute, and in the numbers' own units. Lower is better, so it only stands beside others."""

    name, title, needs = "mean_error", "mean error", "numbers"

    def score(self, predictions: Predictions) -> float:
        return float(np.abs(predictions.gold - predictions.predicted).mean())


def _centred_ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2 - len(values) / 2)[places])


_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
ACCURACY, MACRO_F1, ENTITY_F1, AUROC, R2 = Accuracy(), MacroF1(), EntityF1(), Auroc(), RSquared()
OF_NUMBERS = (R2, Spearman(), MeanError())
METRICS: dict[str, Metric] = {
    each.name: each for each in (ACCURACY, MACRO_F1, Matthews(), AUROC, ENTITY_F1, *OF_NUMBERS[:2])
}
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
