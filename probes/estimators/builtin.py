"""The estimators by name. Each imports torch only when it is fitted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from featstore.errors import InputError, SettingError, require_choice
from featstore.results.metrics import Labels
from featstore.results.result import Weights
from featstore.results.tasks import Task
from featstore.rows import Indices, Vectors
from featstore.storage.records import Record
from probes.estimators.base import CodeBlock, Estimator, Fitted
from probes.estimators.hyperparameters import PRESETS, EstimatorSpec, Hyperparameters, first_matrix

if TYPE_CHECKING:
    from probes.estimators.sources import Source


@dataclass(frozen=True)
class Classifier(Estimator):
    """Logistic regression, or an MLP with one hidden layer."""

    name: str
    hyperparameters: Hyperparameters

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.fitting import fit

        suited = self.hyperparameters.for_data(len(tasks[0].train.rows), source.width)
        return fit(source, tasks, seeds, suited)

    def predict(self, weights: Weights, vectors: Vectors) -> Labels:
        inputs = vectors - weights["mean"]
        if "hidden.weight" in weights:
            inputs = np.maximum(inputs @ weights["hidden.weight"] + weights["hidden.bias"], 0)
        logits = inputs @ weights["output.weight"] + weights["output.bias"]
        return np.asarray(logits.argmax(axis=1), np.int32)

    def key(self) -> Record:
        return self.hyperparameters.key()

    def configured(self, settings: EstimatorSpec) -> Self:
        return replace(self, hyperparameters=self.hyperparameters.changed_by(settings))

    def options(self, key: Record) -> str:
        return self.hyperparameters.options(key)

    def widened(self, weights: Weights, units: Sequence[int], width: int) -> Weights:
        """With no weight on the others."""
        wide = dict(weights)
        for name in weights.keys() & {first_matrix(weights), "mean", "projection"}:
            wide[name] = np.zeros((width, *weights[name].shape[1:]), np.float32)
            wide[name][list(units)] = weights[name]
        return wide

    def online_code(
        self, source: Source, tasks: Sequence[Task], order: Indices, seed: int
    ) -> list[list[CodeBlock]]:
        from probes.estimators.fitting import online_code

        return online_code(source, tasks, order, self.hyperparameters, seed)


class StructuralProbe(Classifier):
    """For distance and depth. Its hidden units are its rank, and its batches count sentences."""

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.structural import fit

        return fit(source, tasks, seeds, self.hyperparameters)

    def predict(self, weights: Weights, vectors: Vectors) -> Labels:
        raise InputError("A structural probe gives no labels. See its predictions.")

    def configured(self, settings: EstimatorSpec) -> Self:
        if settings.dropout:
            raise SettingError("The structural probe has no dropout. Leave it out.")
        return super().configured(settings)


STRUCTURAL = "structural"
ESTIMATORS: dict[str, Estimator] = {
    name: (StructuralProbe if name == STRUCTURAL else Classifier)(name, preset)
    for name, preset in PRESETS.items()
}


def estimator_for(name: str, settings: EstimatorSpec) -> Estimator:
    require_choice("--probe", name, list(ESTIMATORS))
    return ESTIMATORS[name].configured(settings)


def options_of(key: Record) -> str:
    """Of a result's key, whose probe may also be a tagger or a baseline."""
    estimator = ESTIMATORS.get(key["probe"])
    return estimator.options(key["settings"]) if estimator else ""
