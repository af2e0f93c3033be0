"""One task's classifier while it trains: its optimiser, its random numbers and its stopping."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from featstore.results.tasks import Task
from featstore.rows import Indices
from probes.config import ProbeSettings
from probes.training.classifier import Weights, initial_weights, logits, unwhitened
from probes.training.normalisation import Normalisation


class DevScore(NamedTuple):
    accuracy: float
    loss: float


class Learner:
    def __init__(
        self, task: Task, settings: ProbeSettings, normalisation: Normalisation, seed: int
    ) -> None:
        self.task, self._settings, self._normalisation = task, settings, normalisation
        self._random = np.random.default_rng([seed, 1])
        self._device = normalisation.mean.device
        counts = torch.from_numpy(np.bincount(task.train.labels))
        start = initial_weights(settings, len(normalisation.mean), counts, self._random)
        self._weights = {name: w.to(self._device).requires_grad_() for name, w in start.items()}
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

    @property
    def stopped(self) -> bool:
        return self._stalls >= self._settings.patience

    def learn(self, centred: Tensor, places: Indices, batch_size: int) -> None:
        """One step per batch. `places` says which training words the vectors are."""
        labels = torch.from_numpy(self.task.train.labels[places]).long().to(self._device)
        batches = -(-len(labels) // batch_size)
        for x, y in zip(centred.tensor_split(batches), labels.tensor_split(batches), strict=True):
            self._step(x, y)

    def candidate(self) -> Weights:
        """The mean of this epoch's weights, which has less noise than the last of them."""
        mean = {name: s / self._summed for name, s in zip(self._weights, self._sums, strict=True)}
        return unwhitened(mean, self._normalisation)

    def end_epoch(self, score: DevScore) -> None:
        if self.history:
            gain = score.accuracy - max(past.accuracy for past in self.history)
            drop = 1 - score.loss / max(min(past.loss for past in self.history), 1e-9)
            if gain < self._settings.least_gain and drop < self._settings.least_drop:
                self._stalls += 1
                self._rate /= 2
        self.history.append(score)
        if score == max(self.history, key=lambda past: (past.accuracy, -past.loss)):
            self.best, self.best_epoch = self.candidate(), len(self.history)
        self._summed = 0
        for total in self._sums:
            total.zero_()

    def _step(self, centred: Tensor, labels: Tensor) -> None:
        with torch.enable_grad():
            weights = unwhitened(self._weights, self._normalisation)
            scores = logits(weights, centred, self._dropout_mask(len(labels)))
            loss = functional.cross_entropy(scores, labels)
            gradients = torch.autograd.grad(loss, self._parameters)
        # The function, because the Adam class spends seconds on importing torch's compiler.
        adam(
            self._parameters,
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=self._rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        self._summed += 1
        for total, parameter in zip(self._sums, self._parameters, strict=True):
            total += parameter

    def _dropout_mask(self, words: int) -> Tensor | None:
        hidden, dropout = self._settings.hidden, self._settings.dropout
        if not (hidden and dropout):
            return None
        kept = self._random.random((words, hidden), np.float32) >= dropout
        return torch.from_numpy(kept).to(self._device) / (1 - dropout)
