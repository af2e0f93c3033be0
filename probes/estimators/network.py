"""Logistic regression or an MLP: its weights, its gradients, and one task's descent on them."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.optim.adam import adam

from featstore.compute.products import product, transposed_product
from featstore.compute.runtime import upload
from featstore.results.tasks import Task
from featstore.rows import Indices
from probes.estimators.base import DevScore
from probes.estimators.hyperparameters import Hyperparameters, first_matrix
from probes.estimators.normalisation import Normalisation

Tensors = dict[str, Tensor]


def hidden_units(settings: Hyperparameters, width: int) -> int | None:
    return width if settings.hidden == "input" else settings.hidden


def initial_weights(
    settings: Hyperparameters, width: int, class_counts: Tensor, random: np.random.Generator
) -> Tensors:
    """For normalised features."""
    hidden = hidden_units(settings, width)
    if settings.start != "frequencies":
        shapes = {"output": (hidden or width, len(class_counts))}
        return _uniform(shapes | ({"hidden": (width, hidden)} if hidden else {}), settings, random)
    if not class_counts.all():  # An online code must give the classes to come some chance.
        class_counts = class_counts + 1
    weights = {
        "output.weight": torch.zeros(hidden or width, len(class_counts)),
        "output.bias": (class_counts / class_counts.sum()).log().float(),
    }
    if hidden:
        drawn = random.standard_normal((width, hidden), np.float32)
        weights["hidden.weight"] = torch.from_numpy(drawn) / width**0.5
        weights["hidden.bias"] = torch.zeros(hidden)
    return weights


def _uniform(
    shapes: dict[str, tuple[int, int]], settings: Hyperparameters, random: np.random.Generator
) -> Tensors:
    weights = {}
    for name, shape in shapes.items():
        bound = shape[0] ** -0.5 if settings.start == "fan_in" else 0.1
        for part, size in (("weight", shape), ("bias", shape[1:])):
            drawn = random.uniform(-bound, bound, size).astype(np.float32)
            weights[f"{name}.{part}"] = torch.from_numpy(drawn)
    return weights


def unwhitened(weights: Tensors, normalisation: Normalisation) -> Tensors:
    """The same classifier for centred features: cheaper than whitening every vector."""
    factors, first = normalisation.whitening, first_matrix(weights)
    if factors is None:
        return weights
    matrix = weights[first]
    whitened = factors[:, None] * matrix if factors.ndim == 1 else product(factors, matrix)
    return weights | {first: whitened}


def logits(weights: Tensors, centred: Tensor) -> Tensor:
    return product(_hidden(weights, centred), weights["output.weight"], weights["output.bias"])


def loss_gradients(
    weights: Tensors,
    normalisation: Normalisation,
    centred: Tensor,
    labels: Tensor,
    dropout_mask: Tensor | None,
) -> Tensors:
    """Of the mean cross-entropy. In benchmarks/gradients.py, autograd takes 1.2-2.5x as long."""
    weights = unwhitened(weights, normalisation)
    hidden = _hidden(weights, centred)
    if dropout_mask is not None:
        hidden *= dropout_mask
    errors = product(hidden, weights["output.weight"], weights["output.bias"]).softmax(dim=1)
    errors.scatter_add_(1, labels[:, None], errors.new_full((len(labels), 1), -1))
    errors /= len(labels)
    found = {"output.bias": errors.sum(dim=0)}
    if "hidden.weight" in weights:
        found["output.weight"] = _matrix_gradient(hidden, errors, None)
        errors = product(errors, weights["output.weight"].T)
        errors *= hidden.sign_() if dropout_mask is None else hidden.sign_().mul_(dropout_mask)
        found["hidden.bias"] = errors.sum(dim=0)
    found[first_matrix(weights)] = _matrix_gradient(centred, errors, normalisation.whitening)
    return found


def _hidden(weights: Tensors, centred: Tensor) -> Tensor:
    if "hidden.weight" not in weights:
        return centred
    return product(centred, weights["hidden.weight"], weights["hidden.bias"]).relu_()


def _matrix_gradient(inputs: Tensor, errors: Tensor, factors: Tensor | None) -> Tensor:
    """`factors` is the whitening, or its diagonal."""
    if len(errors) < errors.shape[1]:  # Then transposing the result would cost the most.
        gradient = transposed_product(inputs, errors).T
    else:
        gradient = transposed_product(errors, inputs)
    if factors is not None:
        gradient = gradient * factors if factors.ndim == 1 else product(gradient, factors)
    return gradient.T


_LARGEST_SGD_NORM = 5.0
"""OpenNMT-py clips gradients here, without which a rate of 1 diverges."""
_CLEAR_GAIN, _CLEAR_DROP = 0.005, 0.05


def rank(dev: DevScore, settings: Hyperparameters) -> tuple[float, ...]:
    """Higher for the weights to keep."""
    return (-dev.loss,) if settings.keep == "loss" else (dev.score, -dev.loss)


class ProbeTrainer:
    """One task's optimiser, random numbers and stopping."""

    def __init__(
        self, task: Task, settings: Hyperparameters, normalisation: Normalisation, seed: int
    ) -> None:
        self.task, self.settings, self._normalisation = task, settings, normalisation
        self._random = np.random.default_rng([seed, 1])
        self._device = normalisation.mean.device
        start = self._start()
        self._weights = {name: w.to(self._device) for name, w in start.items()}
        self._parameters = list(self._weights.values())
        self._means, self._squares, self._sums = (
            [torch.zeros_like(parameter) for parameter in self._parameters] for _ in range(3)
        )
        self._steps = [torch.zeros((), device=self._device) for _ in self._parameters]
        self._summed = self._stalls = 0
        self._rate = settings.learning_rate
        self.history: list[DevScore] = []
        self.best: Tensors = {}
        self.best_epoch = 0
        self.rival: DevScore | None = None
        """Another attempt's score, which the first epoch must clearly beat for this to go on."""
        self.best_dev = DevScore(-math.inf, math.inf)

    @property
    def stopped(self) -> bool:
        if self.rival and self.history:
            bar = DevScore(self.rival.score + _CLEAR_GAIN, self.rival.loss * (1 - _CLEAR_DROP))
            if rank(self.history[0], self.settings) < rank(bar, self.settings):
                return True
        return self._stalls >= self.settings.patience

    def _start(self) -> Tensors:
        counts = np.bincount(self.task.train.labels, minlength=len(self.task.classes))
        width = len(self._normalisation.mean)
        return initial_weights(self.settings, width, torch.from_numpy(counts), self._random)

    def _for_stored_features(self, weights: Tensors) -> Tensors:
        return unwhitened(weights, self._normalisation)

    def labels_at(self, places: Indices) -> Tensor:
        return upload(self.task.train.labels[places], self._device).long()

    def candidate(self) -> Tensors:
        """As a rule the mean of this epoch's weights, which has less noise than the last."""
        if self._summed:
            pairs = zip(self._weights, self._sums, strict=True)
            weights = {name: total / self._summed for name, total in pairs}
        else:
            weights = {name: weight.clone() for name, weight in self._weights.items()}
        return self._for_stored_features(weights)

    def offer(self, dev: DevScore) -> None:
        """Keep the candidate if it is the best so far."""
        if rank(dev, self.settings) >= rank(self.best_dev, self.settings):
            self.best, self.best_epoch, self.best_dev = self.candidate(), len(self.history), dev

    def end_epoch(self, dev: DevScore) -> None:
        if self.history and self._has_stalled(dev):
            self._stalls += 1
            self._rate /= 2
        self.history.append(dev)
        self.offer(dev)
        self._summed = 0
        for total in self._sums:
            total.zero_()

    def _has_stalled(self, dev: DevScore) -> bool:
        if self.settings.stall != "plateau":
            return self.settings.stall == "rise" and dev.loss > self.history[-1].loss
        gain = dev.score - max(past.score for past in self.history)
        drop = 1 - dev.loss / max(min(past.loss for past in self.history), 1e-9)
        return gain < self.settings.least_gain and drop < self.settings.least_drop

    def step(self, centred: Tensor, labels: Tensor, remaining: Normalisation) -> None:
        """`remaining` is what the vectors lack of the normalisation."""
        mask = self._dropout_mask(len(labels))
        self._step(loss_gradients(self._weights, remaining, centred, labels, mask))

    def _step(self, by_name: Tensors) -> None:
        gradients = [by_name[name].contiguous() for name in self._weights]
        for gradient, parameter in zip(gradients, self._parameters, strict=True):
            if self.settings.weight_decay and parameter.ndim == 2:  # Not the biases.
                gradient.add_(parameter, alpha=self.settings.weight_decay)
            if self.settings.l1 and parameter.ndim == 2:
                gradient.add_(parameter.sign(), alpha=self.settings.l1)
        if self.settings.optimizer == "sgd":
            self._descend(gradients)
        else:
            self._adam(gradients)
        if self.settings.averaged:
            self._summed += 1
            for total, parameter in zip(self._sums, self._parameters, strict=True):
                total += parameter

    def _descend(self, gradients: list[Tensor]) -> None:
        norm = vector_norm(torch.stack([vector_norm(gradient) for gradient in gradients]))
        clipping = (_LARGEST_SGD_NORM / norm).clamp(max=1)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.addcmul_(gradient, clipping, value=-self._rate)

    def _adam(self, gradients: list[Tensor]) -> None:
        # The function, because the Adam class spends seconds on importing torch's compiler.
        adam(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.settings.beta2,
            lr=self._rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    def _dropout_mask(self, words: int) -> Tensor | None:
        hidden = hidden_units(self.settings, len(self._normalisation.mean))
        dropout = self.settings.dropout
        if not (hidden and dropout):
            return None
        kept = self._random.random((words, hidden), np.float32) >= dropout
        return upload(kept, self._device) / (1 - dropout)
