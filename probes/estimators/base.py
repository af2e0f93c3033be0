"""What the runner needs of a kind of probe. A new one is a class, and a line in ESTIMATORS."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from featstore.errors import SettingError
from featstore.results.metrics import Labels
from featstore.results.result import Weights
from featstore.results.tasks import Task
from featstore.rows import Indices, Vectors
from featstore.spec import flag_of
from featstore.storage.records import Record
from probes.estimators.hyperparameters import EstimatorSpec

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


class Estimator(ABC):
    """It holds settings and no weights. Only `fit` may import torch: stored results need none."""

    name: str

    @abstractmethod
    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        """Each task with its seed, in turn. They have the same rows, so they can share passes."""

    @abstractmethod
    def predict(self, weights: Weights, vectors: Vectors) -> Labels:
        """A class number for each vector."""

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
