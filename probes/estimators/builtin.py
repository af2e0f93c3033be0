"""The estimators by name. Each imports torch only when it is fitted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from featstore.errors import InputError, SettingError, require_choice
from featstore.results.result import Weights
from featstore.results.tasks import Task
from featstore.rows import Indices, Vectors
from featstore.storage.records import Record
from probes.estimators.base import CodeBlock, Estimator, Fitted, Network
from probes.estimators.hyperparameters import PRESETS, EstimatorSpec, Hyperparameters
from probes.estimators.scikit import ScikitLearn
from probes.tasks.spec import ATTENTION

if TYPE_CHECKING:
    from probes.estimators.sources import Source


@dataclass(frozen=True)
class Classifier(Network):
    """Logistic regression, or an MLP with one hidden layer."""

    name: str
    hyperparameters: Hyperparameters

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.fitting import fit

        suited = self.hyperparameters.for_data(len(tasks[0].train.rows), source.width)
        return fit(source, tasks, seeds, suited)

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        if has_numbers and self == ESTIMATORS["linear"]:
            return ESTIMATORS["ridge"]
        if has_numbers and self.name == "mlp":
            return ScalarMix(self.name, self.hyperparameters)
        return super().for_task(has_numbers=has_numbers, widths=widths)

    def key(self) -> Record:
        return self.hyperparameters.key()

    def configured(self, settings: EstimatorSpec) -> Self:
        return replace(self, hyperparameters=self.hyperparameters.changed_by(settings))

    def options(self, key: Record) -> str:
        return self.hyperparameters.options(key)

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

    def scores(self, weights: Weights, vectors: Vectors) -> NDArray[Any]:
        raise InputError("A structural probe gives no labels. See its predictions.")

    def configured(self, settings: EstimatorSpec) -> Self:
        if settings.dropout:
            raise SettingError("The structural probe has no dropout. Leave it out.")
        return super().configured(settings)


class Ridge(Network):
    """Least squares on numbers, or on a 1 or 0 for each class. Dev chooses its penalty."""

    name = "ridge"

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.closed_form import fit_ridge

        return fit_ridge(source, tasks)

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        return self


class MeanDifference(Network):
    name = "mean-diff"

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.closed_form import fit_mean_difference

        return fit_mean_difference(source, tasks)


class _Learnt(Classifier):
    """It is linear unless it is given a hidden layer, and predicts classes or numbers."""

    def configured(self, settings: EstimatorSpec) -> Self:
        if settings.standardize is not None or (settings.hidden is None and settings.dropout):
            flag = "--standardize" if settings.dropout is None else "--dropout without --hidden"
            raise SettingError(f"The {self.name} probe has no {flag}. Leave it out.")
        own = replace(self.hyperparameters, hidden=settings.hidden)
        return replace(self, hyperparameters=own.changed_by(settings))

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        return self

    def online_code(
        self, source: Source, tasks: Sequence[Task], order: Indices, seed: int
    ) -> list[list[CodeBlock]]:
        raise SettingError(f"--mdl is not for the {self.name} probe. Leave it out.")


@dataclass(frozen=True)
class ScalarMix(_Learnt):
    layers: int = 1

    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        if len(widths) < 2 or len(set(widths)) > 1:
            raise SettingError(
                f"--probe mix needs two layers or more of one width, and these have {widths}. "
                "Choose others with --layer."
            )
        return replace(self, layers=len(widths))

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.autograd import LayerMix, fit

        reader = LayerMix(source, tasks[0], self.hyperparameters, self.layers)
        for task, seed in zip(tasks, seeds, strict=True):
            fitted = fit(reader, task, seed, self.hyperparameters)
            shares = {"layer_weights": fitted.weights["mix"].tolist()}
            yield replace(fitted, scores=shares if self.layers > 1 else {})


class AttentionProbe(_Learnt):
    def for_task(self, *, has_numbers: bool, widths: Sequence[int]) -> Estimator:
        if len(widths) > 1:
            raise SettingError("--probe attention reads one layer at a time. Leave out the +.")
        return self

    def fit(self, source: Source, tasks: Sequence[Task], seeds: Sequence[int]) -> Iterator[Fitted]:
        from probes.estimators.autograd import Attention, fit

        reader = Attention(source, tasks[0], self.hyperparameters)
        for task, seed in zip(tasks, seeds, strict=True):
            yield fit(reader, task, seed, self.hyperparameters)


STRUCTURAL, MIX = "structural", "mix"
_KINDS = {STRUCTURAL: StructuralProbe, MIX: ScalarMix, ATTENTION: AttentionProbe}
ESTIMATORS: dict[str, Estimator] = {
    **{name: _KINDS.get(name, Classifier)(name, preset) for name, preset in PRESETS.items()},
    **{each.name: each for each in (Ridge(), MeanDifference(), ScikitLearn())},
}


def estimator_for(probe: str | Estimator, settings: EstimatorSpec) -> Estimator:
    if isinstance(probe, str):
        require_choice("--probe", probe, list(ESTIMATORS))
    return (ESTIMATORS[probe] if isinstance(probe, str) else probe).configured(settings)


def options_of(key: Record) -> str:
    """Of a result's key, whose probe may also be a tagger or a baseline."""
    estimator = ESTIMATORS.get(key["probe"])
    return estimator.options(key["settings"]) if estimator else ""
