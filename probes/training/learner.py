"""One task's classifier while it trains: its optimiser, its random numbers and its stopping."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.optim.adam import adam

from featstore.compute.runtime import upload
from featstore.results.tasks import Task
from featstore.rows import Indices
from probes.training.classifier import (
    Weights,
    hidden_units,
    initial_weights,
    loss_gradients,
    unwhitened,
)
from probes.training.normalisation import Normalisation
from probes.training.settings import ProbeSettings

_LARGEST_SGD_NORM = 5.0
"""OpenNMT-py clips gradients here, without which a rate of 1 diverges."""
_CLEAR_GAIN, _CLEAR_DROP = 0.005, 0.05


class DevScore(NamedTuple):
    accuracy: float
    loss: float

    def rank(self, settings: ProbeSettings) -> tuple[float, ...]:
        return (-self.loss,) if settings.keep == "loss" else (self.accuracy, -self.loss)


class Learner:
    def __init__(
        self, task: Task, settings: ProbeSettings, normalisation: Normalisation, seed: int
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
        self.best: Weights = {}
        self.best_epoch = 0
        self.rival: DevScore | None = None
        """Another attempt's score, which the first epoch must clearly beat for this to go on."""
        self.best_dev = DevScore(0, math.inf)

    @property
    def stopped(self) -> bool:
        if self.rival and self.history:
            bar = DevScore(self.rival.accuracy + _CLEAR_GAIN, self.rival.loss * (1 - _CLEAR_DROP))
            if self.history[0].rank(self.settings) < bar.rank(self.settings):
                return True
        return self._stalls >= self.settings.patience

    def _start(self) -> Weights:
        counts = np.bincount(self.task.train.labels, minlength=len(self.task.classes))
        width = len(self._normalisation.mean)
        return initial_weights(self.settings, width, torch.from_numpy(counts), self._random)

    def _for_stored_features(self, weights: Weights) -> Weights:
        return unwhitened(weights, self._normalisation)

    def labels_at(self, places: Indices) -> Tensor:
        return upload(self.task.train.labels[places], self._device).long()

    def candidate(self) -> Weights:
        """As a rule the mean of this epoch's weights, which has less noise than the last."""
        if self._summed:
            pairs = zip(self._weights, self._sums, strict=True)
            weights = {name: total / self._summed for name, total in pairs}
        else:
            weights = {name: weight.clone() for name, weight in self._weights.items()}
        return self._for_stored_features(weights)

    def offer(self, score: DevScore) -> None:
        """Keep the candidate if it is the best so far."""
        if score.rank(self.settings) >= self.best_dev.rank(self.settings):
            self.best, self.best_epoch, self.best_dev = self.candidate(), len(self.history), score

    def end_epoch(self, score: DevScore) -> None:
        if self.history and self._has_stalled(score):
            self._stalls += 1
            self._rate /= 2
        self.history.append(score)
        self.offer(score)
        self._summed = 0
        for total in self._sums:
            total.zero_()

    def _has_stalled(self, score: DevScore) -> bool:
        if self.settings.stall != "plateau":
            return self.settings.stall == "rise" and score.loss > self.history[-1].loss
        gain = score.accuracy - max(past.accuracy for past in self.history)
        drop = 1 - score.loss / max(min(past.loss for past in self.history), 1e-9)
        return gain < self.settings.least_gain and drop < self.settings.least_drop

    def step(self, centred: Tensor, labels: Tensor, remaining: Normalisation) -> None:
        """`remaining` is what the vectors lack of the normalisation."""
        mask = self._dropout_mask(len(labels))
        self._step(loss_gradients(self._weights, remaining, centred, labels, mask))

    def _step(self, by_name: Weights) -> None:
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
