"""What the runner needs of a kind of probe. A new one is a class, and a line in ESTIMATORS."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.errors import InputError, SettingError
from featstore.results.predictions import Guesses, Labels
from featstore.results.result import Weights, weights_by_fold
from featstore.results.tasks import Task
from featstore.rows import Indices, Vectors
from featstore.spec import flag_of
from featstore.storage.records import Record
from probes.estimators.hyperparameters import EstimatorSpec, first_matrix

if TYPE_CHECKING:
    from probes.estimators.sources import Source


class DevScore(NamedTuple):
    score: float
    """By the task's metric."""
    loss: float


class CodeBlock(NamedTuple):
    words: int
    bits: float


@dataclass(frozen=True)
class Fitted:
    """Only the weights are needed. The runner finds a missing dev score and predictions."""

    weights: Weights
    dev_score: float | None = None
    history: Sequence[DevScore] = ()
    """After each epoch, or under each penalty."""
    best_epoch: int = 0
    penalty: float | None = None
    outliers: int = 0
    """Training rows that had no part in the normalisation."""
    predictions: pa.Table | None = None
    """On test, where they are not a class for each row."""
    scores: Record = field(default_factory=dict)
    """Its own, beside those of the metric."""


class HeldWeights(dict[str, NDArray[Any]]):
    """With something that lasts only as long as this process, as a fitted estimator does."""

    def __init__(self, *weights: Weights, held: Any) -> None:
        super().__init__(*weights)
        self.held = held


def joined(folds: Sequence[Weights]) -> Weights:
    """Those of a cross-validation, as one result keeps them."""
    if len(folds) == 1:
        return folds[0]
    named = {f"fold{n}.{name}": w for n, each in enumerate(folds) for name, w in each.items()}
    return HeldWeights(named, held=list(folds))


def by_fold(weights: Weights, folds: int | None) -> list[Weights]:
    if not folds or isinstance(weights, HeldWeights):
        return weights.held if folds and isinstance(weights, HeldWeights) else [weights]
    return weights_by_fold(weights, folds)


class Estimator(ABC):
    """It holds settings and no weights. Only `fit` may import torch: stored results need none."""

    name: str
    holds_all_rows = False
    """In memory at once, so that it cannot stream within --memory."""

    @abstractmethod
    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        """Each task with its seed, in turn. They have the same rows, so they can share passes."""

    @abstractmethod
    def predict(self, weights: Weights, vectors: Vectors) -> Labels:
        """A class number for each vector."""

    def scores(self, weights: Weights, vectors: Vectors) -> NDArray[Any]:
        """For each vector, the logit of each class, or the predicted numbers."""
        raise InputError(f"The {self.name} probe gives classes alone, and no scores.")

    def guess(self, weights: Weights, vectors: Vectors, *, are_numbers: bool) -> Guesses:
        return Guesses(self.predict(weights, vectors))

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        """As it is used on these layers. It refuses what it cannot do."""
        if has_numbers:
            raise SettingError(
                f"The {self.name} probe predicts classes, and this task has numbers. Give --probe "
                "ridge or mlp, or if the numbers name classes, --metric accuracy."
            )
        return self

    def key(self) -> Record:
        """All of its settings that change a result."""
        return {}

    def configured(self, settings: EstimatorSpec) -> Self:
        for name in settings.changed():
            raise SettingError(f"The {self.name} probe has no {flag_of(name)}. Leave it out.")
        return self

    def options(self, key: Record) -> str:
        """How a stored `key` differs from its own, as in "hidden=50 epochs=3"."""
        return " ".join(f"{name}={v}" for name, v in key.items() if v != self.key().get(name))

    def widened(self, weights: Weights, units: Sequence[int], width: int) -> Weights:
        """A probe that was fitted on only some units, for vectors that have all of them."""
        return {**weights, "units": np.array(units)}

    def online_code(
        self, source: Source, tasks: Sequence[Task], order: Indices, seed: int
    ) -> list[list[CodeBlock]]:
        """For each task, the bits that it takes to send the training labels in that order."""
        raise SettingError(f"The {self.name} probe gives no probabilities. Leave out --mdl.")


class Network(Estimator):
    """Its weights are a linear map, or an MLP with one hidden layer, for the stored vectors."""

    def scores(self, weights: Weights, vectors: Vectors) -> NDArray[Any]:
        inputs = vectors - weights["mean"]
        if "hidden.weight" in weights:
            inputs = np.maximum(inputs @ weights["hidden.weight"] + weights["hidden.bias"], 0)
        return np.asarray(inputs @ weights["output.weight"] + weights["output.bias"])

    def predict(self, weights: Weights, vectors: Vectors) -> Labels:
        return np.asarray(self.scores(weights, vectors).argmax(axis=1), np.int32)

    def guess(self, weights: Weights, vectors: Vectors, *, are_numbers: bool) -> Guesses:
        return Guesses.of(self.scores(weights, vectors), are_numbers=are_numbers)

    def widened(self, weights: Weights, units: Sequence[int], width: int) -> Weights:
        """With no weight on the others."""
        wide = dict(weights)
        for name in weights.keys() & {first_matrix(weights), "mean", "projection"}:
            wide[name] = np.zeros((width, *weights[name].shape[1:]), np.float32)
            wide[name][list(units)] = weights[name]
        return wide
