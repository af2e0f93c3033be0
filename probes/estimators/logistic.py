"""Logistic regression with an L2 penalty, solved to convergence on rows that fit in memory."""

from collections.abc import Iterator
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
_MOST_STEPS = 200
_ROWS_AT_ONCE = 2048


class Solution(NamedTuple):
    weights: tuple[Tensors, Tensors]
    """For centred features: with the fitted bias, and without.

    A penalty shrinks the weights but not the bias, which on few rows then drowns rare classes.
    """
    penalty: float
    on_components: Tensor


class LogisticPath:
    """Works on principal components, of which there are no more than rows, or than units."""

    def __init__(self, centred: Tensor, scale: Tensor) -> None:
        """The penalty is on the weights for `centred * scale`."""
        units = centred * scale
        self._offset = units.mean(dim=0)
        units.sub_(self._offset)
        is_wide = units.shape[1] > len(units)
        # In float64, or outliers would leave only rounding errors in the other directions.
        parts = (part.double() for part in (units.T if is_wide else units).split(_ROWS_AT_ONCE))
        squares, vectors = torch.linalg.eigh(reduce(torch.add, (part.T @ part for part in parts)))
        present = squares > _LEAST_VARIANCE * len(units)
        squares, vectors = squares[present].float(), vectors[:, present].float()
        self._basis = units.T @ (vectors / squares.sqrt()) if is_wide else vectors
        self._components = product(units, self._basis)
        self._variances, self._scale = squares / len(units), scale

    def solutions(self, places: Indices, labels: Labels, classes: int) -> Iterator[Solution]:
        """On some of the rows, under each of PENALTIES."""
        own = self._components
        own = own if len(places) == len(own) else own[upload(places, own.device)]
        inputs, gold = _with_every_class(own, labels, classes)
        weights = inputs.new_zeros(inputs.shape[1], classes)
        weights[-1] = (gold.bincount() / len(gold)).log()
        for penalty in PENALTIES:
            weights = self._solved(inputs, gold, weights, penalty)
            yield Solution(self._for_features(weights), penalty, weights)

    def refitted(self, solution: Solution, kind: int, labels: Labels) -> Tensors:
        """One of its kinds of weights, on all the rows."""
        start = solution.on_components
        inputs, gold = _with_every_class(self._components, labels, start.shape[1])
        return self._for_features(self._solved(inputs, gold, start, solution.penalty))[kind]

    def _solved(self, inputs: Tensor, labels: Tensor, start: Tensor, penalty: float) -> Tensor:
        variances = functional.pad(self._variances, (0, 1), value=1)[:, None]
        is_weight = functional.pad(torch.ones_like(self._variances), (0, 1))[:, None]
        return _minimum(inputs, labels, start, variances, is_weight * penalty / len(labels))

    def _for_features(self, weights: Tensor) -> tuple[Tensors, Tensors]:
        matrix = self._basis @ weights[:-1]
        plain = {
            "output.weight": self._scale[:, None] * matrix,
            "output.bias": -self._offset @ matrix,
        }
        return plain | {"output.bias": plain["output.bias"] + weights[-1]}, plain


def _with_every_class(inputs: Tensor, given: Labels, classes: int) -> tuple[Tensor, Tensor]:
    """And with a last column for the bias, which has no penalty."""
    labels = upload(given, inputs.device).long()
    if not labels.bincount(minlength=classes).all():
        # An online code must give the classes to come some chance: each gets an average row.
        inputs = functional.pad(inputs, (0, 0, 0, classes))
        labels = torch.cat([labels, torch.arange(classes, device=labels.device)])
    return functional.pad(inputs, (0, 1), value=1), labels


def _minimum(
    inputs: Tensor, labels: Tensor, start: Tensor, variances: Tensor, decay: Tensor
) -> Tensor:
    chances = product(inputs, start).softmax(dim=1)
    # Steps in units of the loss's curvature, so that L-BFGS needs tens of them and not hundreds.
    scale = ((chances * (1 - chances)).mean().clamp(min=1e-9) * variances + decay).rsqrt()
    scaled, gold = start / scale, functional.one_hot(labels, start.shape[1]).float()

    def loss() -> Tensor:  # Its gradient is written out for the same gain as `loss_gradients`.
        weights = scaled * scale
        logs = product(inputs, weights).log_softmax(dim=1)
        gradient = transposed_product(logs.exp().sub_(gold), inputs).T / len(inputs)
        scaled.grad = ((gradient + decay * weights) * scale).contiguous()
        return functional.nll_loss(logs, labels) + (decay * weights.square()).sum() / 2

    torch.optim.LBFGS(
        [scaled],
        max_iter=_MOST_STEPS,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    ).step(loss)
    return scaled * scale
