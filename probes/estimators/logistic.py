"""Logistic regression with an L2 penalty, solved to convergence on rows that fit in memory."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from featstore.compute.products import product, transposed_product
from featstore.compute.runtime import upload
from featstore.results.predictions import Labels
from featstore.rows import Indices
from probes.estimators.network import Tensors

PENALTIES = tuple(10 ** (step / 2) for step in range(8, -7, -1))
"""On half the squared weights, against the summed loss: 1 / C in scikit-learn."""

_LEAST_VARIANCE = 1e-6
_LEAST_GAIN, _LEAST_COSTLY_GAIN = 1e-6, 1e-4
_MOST_SPREADS = 50
_MOST_STEPS = 200
_MOST_AXES, _MAIN_AXES = 1536, 128
_REST = 0.3
"""The variance by which steps along the rest are scaled, as a share of the least main one."""
_ROWS_AT_ONCE = 2048


class Solution(NamedTuple):
    weights: tuple[Tensors, Tensors]
    """For centred features: with the fitted bias, and without.

    A penalty shrinks the weights but not the bias, which on few rows then drowns rare classes.
    """
    penalty: float
    on_components: Tensor


class LogisticPath:
    """Works on principal components, of which there are no more than rows, or than units.

    Where they would take longer to find than the weights, it has the main ones, and the rest.
    """

    def __init__(self, centred: Tensor, scale: Tensor) -> None:
        """The penalty is on the weights for `centred * scale`."""
        units = centred * scale
        self._offset = units.mean(dim=0)
        units.sub_(self._offset)
        self._scale, self._has_rest = scale, min(units.shape) > _MOST_AXES
        self._basis = _main_axes(units) if self._has_rest else _principal_axes(units)
        self._components = product(units, self._basis)
        variances = self._components.square().mean(dim=0)
        if self._has_rest:
            rest = units.sub_(product(self._components, self._basis.T))
            # One for all, which keeps their weights clear of the axes, and so the penalty right.
            common = (variances[0] * _REST).maximum(rest.norm().square() / rest.numel())
            variances = torch.cat([variances, common.expand(rest.shape[1])])
        ones = units.new_ones(len(units), 1)
        self._components = torch.cat([self._components, *[units] * self._has_rest, ones], dim=1)
        self._variances = functional.pad(variances, (0, 1), value=1)[:, None]

    def solutions(self, places: Indices, labels: Labels, classes: int) -> Iterator[Solution]:
        """On some of the rows, under each of PENALTIES."""
        own = self._components
        own = own if len(places) == len(own) else own[upload(places, own.device)]
        inputs, gold = _with_every_class(own, labels, classes)
        priors = (gold.bincount() / len(gold)).log()
        # Two classes have one logit, as in scikit-learn.
        weights = inputs.new_zeros(inputs.shape[1], 1 if classes == 2 else classes)
        weights[-1] = priors.diff() if classes == 2 else priors
        for penalty in PENALTIES:
            weights = self._solved(inputs, gold, weights, penalty)
            yield Solution(self._for_features(weights, classes), penalty, weights)

    def refitted(self, solution: Solution, kind: int, labels: Labels) -> Tensors:
        """One of its kinds of weights, on all the rows."""
        classes = len(solution.weights[kind]["output.bias"])
        inputs, gold = _with_every_class(self._components, labels, classes)
        weights = self._solved(inputs, gold, solution.on_components, solution.penalty)
        return self._for_features(weights, classes)[kind]

    def _solved(self, inputs: Tensor, labels: Tensor, start: Tensor, penalty: float) -> Tensor:
        decay = torch.full_like(self._variances, penalty / len(labels))
        decay[-1] = 0
        least = _LEAST_COSTLY_GAIN if self._has_rest else _LEAST_GAIN
        return _minimum(inputs, labels, start, self._variances, decay, least)

    def _for_features(self, weights: Tensor, classes: int) -> tuple[Tensors, Tensors]:
        axes = self._basis.shape[1]
        matrix, rest, bias = self._basis @ weights[:axes], weights[axes:-1], weights[-1]
        if self._has_rest:
            matrix += rest - self._basis @ (self._basis.T @ rest)
        if classes == 2:
            matrix, bias = (torch.cat([-each, each], dim=-1) / 2 for each in (matrix, bias))
        plain = {
            "output.weight": self._scale[:, None] * matrix,
            "output.bias": -self._offset @ matrix,
        }
        return plain | {"output.bias": plain["output.bias"] + bias}, plain


def _principal_axes(units: Tensor) -> Tensor:
    """Orthonormal columns that span the rows."""
    is_wide = units.shape[1] > len(units)
    if not is_wide and units.abs().max() < _MOST_SPREADS:
        # Any rotation gives the same solution, so rounding can only cost some steps.
        return torch.as_tensor(torch.linalg.eigh(transposed_product(units, units))[1])
    # In float64, or outliers would leave only rounding errors in the other directions.
    parts = (part.double() for part in (units.T if is_wide else units).split(_ROWS_AT_ONCE))
    squares, vectors = torch.linalg.eigh(reduce(torch.add, (part.T @ part for part in parts)))
    present = squares > _LEAST_VARIANCE * len(units)
    squares, vectors = squares[present].float(), vectors[:, present].float()
    return product(units.T, vectors / squares.sqrt()) if is_wide else torch.as_tensor(vectors)


def _main_axes(units: Tensor) -> Tensor:
    """Roughly, and the least first. Any orthonormal columns give the same solution."""
    start = units[:: len(units) // _MAIN_AXES][:_MAIN_AXES]
    basis = torch.linalg.qr(transposed_product(product(units, start.T.contiguous()), units).T)[0]
    components = product(units, basis).double()
    return product(basis, torch.linalg.eigh(components.T @ components)[1].float())


def _with_every_class(inputs: Tensor, given: Labels, classes: int) -> tuple[Tensor, Tensor]:
    labels = upload(given, inputs.device).long()
    if labels.bincount(minlength=classes).all():
        return inputs, labels
    # An online code must give the classes to come some chance: each gets an average row.
    average = functional.pad(inputs.new_zeros(classes, inputs.shape[1] - 1), (0, 1), value=1)
    every = torch.arange(classes, device=labels.device)
    return torch.cat([inputs, average]), torch.cat([labels, every])


def _minimum(
    inputs: Tensor,
    labels: Tensor,
    start: Tensor,
    variances: Tensor,
    decay: Tensor,
    least_gain: float,
) -> Tensor:
    """The last input is 1, for the bias. The gradient is written out, as in `loss_gradients`."""
    is_binary = start.shape[1] == 1 and bool(labels.any())
    gold = (labels[:, None] if is_binary else functional.one_hot(labels, start.shape[1])).float()

    def loss_and_chances(weights: Tensor) -> tuple[Tensor, Tensor]:
        if is_binary:
            odds = inputs.mv(weights[:, 0])[:, None]
            return functional.binary_cross_entropy_with_logits(odds, gold), odds.sigmoid()
        logs = product(inputs, weights).log_softmax(dim=1)
        return functional.nll_loss(logs, labels), logs.exp()

    def objective(flat: Tensor) -> tuple[float, Tensor]:
        loss, chances = loss_and_chances(weights := flat.view_as(scale) * scale)
        errors, pull = chances.sub_(gold).div_(len(inputs)), decay * weights
        gradient = errors.T @ inputs if is_binary else transposed_product(errors, inputs)
        value = float(loss) + float((pull * weights).sum()) / 2
        return value, (gradient.T + pull).mul_(scale).flatten()

    chances = loss_and_chances(start)[1]
    # Steps in units of the loss's curvature, so that L-BFGS needs tens of them and not hundreds.
    curvature = (chances * (1 - chances)).mean().clamp(min=1e-9)
    scale = (curvature * variances + decay).rsqrt().expand_as(start)
    return _lbfgs(objective, (start / scale).flatten(), least_gain).view_as(scale) * scale


def _lbfgs(
    objective: Callable[[Tensor], tuple[float, Tensor]], point: Tensor, least_gain: float
) -> Tensor:
    """For a convex objective. torch's own imports its compiler, which takes seconds."""
    (value, gradient), history = objective(point), deque[tuple[Tensor, Tensor, float]](maxlen=10)
    for _ in range(_MOST_STEPS):
        step, shares = -gradient, []
        for moved, change, overlap in reversed(history):
            shares.append(float(moved @ step) / overlap)
            step.sub_(change, alpha=shares[-1])
        if history:
            step.mul_(history[-1][2] / float(history[-1][1].square().sum()))
        for moved, change, overlap in history:
            step.add_(moved, alpha=shares.pop() - float(change @ step) / overlap)
        least = min(least_gain, max(value / 1000, _LEAST_GAIN))
        while (expected := -float(gradient @ step)) > least:
            lower, next_gradient = objective(point + step)
            if lower < value - 1e-4 * expected:
                break
            step.mul_(0.3)
        else:
            break
        if (overlap := float(step @ (change := next_gradient - gradient))) > 0:
            history.append((step, change, overlap))
        point, value, gradient = point + step, lower, next_gradient
    return point
