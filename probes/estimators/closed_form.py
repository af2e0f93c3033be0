"""Probes that need only sums over the training rows: ridge, and the difference of means."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from featstore.compute.runtime import upload
from featstore.results.tasks import LabelledRows, Task
from probes.estimators.base import DevScore, Fitted
from probes.estimators.fitting import Trained, dev_scores
from probes.estimators.hyperparameters import PRESETS
from probes.estimators.network import Tensors
from probes.estimators.normalisation import Normalisation, measure
from probes.estimators.sources import Source

PENALTIES = tuple(10 ** (step / 2) for step in range(14, -5, -1))
"""On the squared weights, against the summed squared error: alpha in scikit-learn."""

_STANDARDISED = replace(PRESETS["linear"], features="standardised")
_TEMPERATURES = tuple(2.0**step for step in range(-3, 10))
_NEVER = -1e4
"""The logit of a class that a fold's training rows lack."""


class _Sums(NamedTuple):
    """Of vectors less the normalisation's mean, in float64."""

    rows: int
    vectors: Tensor
    products: Tensor | None
    targets: list[Tensor]
    """For each task. A class is a target that is 1 or 0."""
    crossed: list[Tensor]
    """For each task, (units, targets)."""

    def plus(self, other: "_Sums") -> "_Sums":
        own, theirs = self.products, other.products
        products = None if own is None or theirs is None else own + theirs
        lists = (list(map(torch.add, a, b)) for a, b in zip(self[3:], other[3:], strict=True))
        return _Sums(self.rows + other.rows, self.vectors + other.vectors, products, *lists)


def _sums(
    source: Source, tasks: Sequence[Task], parts: list[LabelledRows], mean: Tensor, *, squared: bool
) -> _Sums:
    def zeros(*shape: int) -> Tensor:
        return mean.new_zeros(shape, dtype=torch.float64)

    vectors, products = zeros(source.width), zeros(*[source.width] * 2) if squared else None
    targets = [zeros(len(task.classes)) for task in tasks]
    crossed = [zeros(len(task.classes), source.width) for task in tasks]
    for run, values in source.blocks(parts[0].rows):
        block = values.double().sub_(mean)
        vectors += block.sum(dim=0)
        if products is not None:
            products.addmm_(block.T, block)
        for task, part, total, cross in zip(tasks, parts, targets, crossed, strict=True):
            labels = upload(part.labels[run], source.device)
            if task.has_numbers:
                total += labels.sum(dim=0)
                cross.addmm_(labels.T, block)
            else:
                total += labels.bincount(minlength=len(total))
                cross.index_add_(0, labels, block)
    return _Sums(len(parts[0].rows), vectors, products, targets, [each.T for each in crossed])


class _RidgeProblem:
    """On standardised units, with an intercept that has no penalty."""

    def __init__(self, sums: _Sums, scale: Tensor) -> None:
        assert sums.products is not None
        self._sums, self._scale, self._offset = sums, scale.double(), sums.vectors / sums.rows
        centred = sums.products - torch.outer(sums.vectors, self._offset)
        self.gram = self._scale[:, None] * centred * self._scale

    def crossed(self, task: int) -> Tensor:
        centred = self._sums.crossed[task] - torch.outer(self._offset, self._sums.targets[task])
        return self._scale[:, None] * centred

    def weights(self, task: int, solution: Tensor) -> Tensors:
        matrix = self._scale[:, None] * solution
        bias = self._sums.targets[task] / self._sums.rows - self._offset @ matrix
        return {"output.weight": matrix.float(), "output.bias": bias.float()}


def fit_ridge(source: Source, tasks: Sequence[Task]) -> Iterator[Fitted]:
    """One factorisation serves every penalty and every task."""
    normalisation = measure(source, tasks[0].train.rows, _STANDARDISED)
    mean, scale = normalisation.mean, normalisation.whitening
    assert scale is not None
    sums = _sums(source, tasks, [task.train for task in tasks], mean, squared=True)
    problem = final = _RidgeProblem(sums, scale)
    if tasks[0].refits:
        dev = _sums(source, tasks, [task.dev for task in tasks], mean, squared=True)
        final = _RidgeProblem(sums.plus(dev), scale)
    squares, basis = torch.linalg.eigh(problem.gram)
    for number, task in enumerate(tasks):
        rotated = basis.T @ problem.crossed(number)
        solutions = (basis @ (rotated / (squares.clamp(min=0) + p)[:, None]) for p in PENALTIES)
        path = [problem.weights(number, solution) for solution in solutions]
        history = dev_scores(source, path, [task] * len(path), normalisation)
        best = max(range(len(path)), key=lambda n: (history[n].score, -history[n].loss))
        factor, weights = _calibration(source, task, path[best], normalisation)[0], path[best]
        if final is not problem:
            damped = final.gram + torch.diag(torch.full_like(squares, PENALTIES[best]))
            weights = final.weights(number, torch.linalg.solve(damped, final.crossed(number)))
        weights = _scaled(weights, factor) | {"mean": mean}
        trained = Trained(weights, history, best + 1, history[best], PENALTIES[best])
        yield trained.fitted(normalisation)


def fit_mean_difference(source: Source, tasks: Sequence[Task]) -> Iterator[Fitted]:
    """Each row gets the class whose mean is nearest, in the layer's own coordinates."""
    normalisation = measure(source, tasks[0].train.rows, _STANDARDISED)
    trains, devs = [task.train for task in tasks], [task.dev for task in tasks]
    if outliers := normalisation.outliers:
        is_huge = outliers.among(source, devs[0].rows)
        trains = [each.part(~outliers.flags) for each in trains]
        devs = [each.part(~is_huge) for each in devs]
    sums = final = _sums(source, tasks, trains, normalisation.mean, squared=False)
    if tasks[0].refits and len(devs[0].rows):
        final = sums.plus(_sums(source, tasks, devs, normalisation.mean, squared=False))
    for number, task in enumerate(tasks):
        factor, dev = _calibration(source, task, _nearest_mean(sums, number), normalisation)
        weights = _scaled(_nearest_mean(final, number), factor) | {"mean": normalisation.mean}
        yield Trained(weights, [dev], 1, dev).fitted(normalisation)


def _nearest_mean(sums: _Sums, task: int) -> Tensors:
    counts = sums.targets[task]
    means = sums.crossed[task] / counts.clamp(min=1)
    squares = means.square().sum(dim=0)
    size = squares.mean().clamp(min=torch.finfo(torch.float32).tiny)
    bias = torch.where(counts > 0, -squares / 2 / size, _NEVER)
    return {"output.weight": (means / size).float(), "output.bias": bias.float()}


def _calibration(
    source: Source, task: Task, weights: Tensors, normalisation: Normalisation
) -> tuple[float, DevScore]:
    """The factor that makes its outputs the best logits on dev. It changes no class or ranking."""
    factors = [1.0] if task.has_numbers else _TEMPERATURES
    scaled = [_scaled(weights, factor) for factor in factors]
    scores = dev_scores(source, scaled, [task] * len(scaled), normalisation)
    return min(zip(factors, scores, strict=True), key=lambda each: each[1].loss)


def _scaled(weights: Tensors, factor: float) -> Tensors:
    return {name: factor * each for name, each in weights.items()}
