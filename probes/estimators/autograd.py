"""Probes that learn what they read: a mix of layers, or attention over a text's tokens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from featstore import progress
from featstore.compute.runtime import upload
from featstore.results.predictions import Guesses
from featstore.results.tasks import LabelledRows, Task
from featstore.rows import Indices, spread
from probes.estimators.base import DevScore, Fitted
from probes.estimators.fitting import Trained, require_finite, summed_loss
from probes.estimators.hyperparameters import Hyperparameters
from probes.estimators.network import Tensors, initial_weights
from probes.estimators.normalisation import Normalisation, measure
from probes.estimators.sources import Source, shuffled_buffers
from probes.tasks.inputs import MOST_SPREADS

_LEAST_STEPS = 50
_LEAST_BATCH = 16
_MIX_RATE = 10
"""Times the others'. Its few numbers have further to go."""
_TOKENS_AT_ONCE = 16_384
_SAMPLE_TOKENS = 65_536

Batch = tuple[Indices, Tensor, Tensor | None]
"""Places among the labelled rows, their standardised vectors, and for tokens each one's text."""


class Reader(ABC):
    """The part of a probe that makes one vector for each example, with weights of its own."""

    normalisation: Normalisation
    width: int

    @abstractmethod
    def start(self) -> Tensors: ...

    @abstractmethod
    def batches(
        self, part: LabelledRows, size: int, random: np.random.Generator
    ) -> Iterator[Batch]:
        """Every row once."""

    @abstractmethod
    def vectors(self, weights: Tensors, batch: Batch) -> Tensor: ...

    @abstractmethod
    def for_stored_features(self, weights: Tensors, first: str) -> Tensors:
        """`first` names the matrix that reads those vectors."""

    def _standardised(self, vectors: Tensor) -> Tensor:
        assert self.normalisation.whitening is not None
        return (vectors - self.normalisation.mean) * self.normalisation.whitening


class LayerMix(Reader):
    """Tenney et al.'s (2019) scalar mix. Of one layer, it is that layer."""

    def __init__(self, source: Source, task: Task, settings: Hyperparameters, layers: int) -> None:
        self._source, self._layers, self.width = source, layers, source.width // layers
        self.normalisation = measure(source, task.train.rows, _standardising(settings))

    def start(self) -> Tensors:
        return {"mix": torch.zeros(self._layers)}

    def batches(
        self, part: LabelledRows, size: int, random: np.random.Generator
    ) -> Iterator[Batch]:
        for buffer in shuffled_buffers(self._source, part.rows, random):
            for start in range(0, len(buffer.places), size):
                own = slice(start, start + size)
                yield buffer.places[own], self._standardised(buffer.vectors[own]), None

    def vectors(self, weights: Tensors, batch: Batch) -> Tensor:
        return self._shares(weights) @ batch[1].reshape(-1, self._layers, self.width)

    def _shares(self, weights: Tensors) -> Tensor:
        return (_MIX_RATE * weights["mix"]).softmax(dim=0)

    def for_stored_features(self, weights: Tensors, first: str) -> Tensors:
        """As a probe of the layers side by side."""
        shares, scale = self._shares(weights), self.normalisation.whitening
        assert scale is not None
        matrix = scale[:, None] * (shares[:, None, None] * weights[first]).flatten(0, 1)
        return weights | {first: matrix, "mix": shares, "mean": self.normalisation.mean}


class Attention(Reader):
    """A learnt query weighs a text's tokens. It starts as their mean."""

    def __init__(self, source: Source, task: Task, settings: Hyperparameters) -> None:
        assert task.tokens is not None
        self._source, self.width, (self._rows, self._edges) = source, source.width, task.tokens
        rows = self._rows[spread(*self._ends(task.train))]
        sample = rows[:: -(-len(rows) // _SAMPLE_TOKENS)]
        self.normalisation = measure(source, sample, _standardising(settings))

    def _ends(self, part: LabelledRows) -> tuple[Indices, Indices]:
        assert part.sentences is not None
        return self._edges[part.sentences], self._edges[part.sentences + 1]

    def start(self) -> Tensors:
        return {"query": torch.zeros(self.width)}

    def batches(
        self, part: LabelledRows, size: int, random: np.random.Generator
    ) -> Iterator[Batch]:
        """Shuffled within reads of several runs of texts, as a table may be sorted by label."""
        starts, stops = self._ends(part)
        lengths, device = stops - starts, self._source.device
        runs = np.cumsum(lengths) // (_TOKENS_AT_ONCE // 32)
        turns = random.permutation(runs[-1] + 1)[runs] // 32
        for turn in np.unique(turns):
            texts = np.flatnonzero(turns == turn)
            read = self._source.tensor(self._rows[spread(starts[texts], stops[texts])])
            tokens = self._standardised(read).clamp_(-MOST_SPREADS, MOST_SPREADS)
            ends, order = np.cumsum(lengths[texts]), random.permutation(len(texts))
            for own in np.array_split(order, -(-len(order) // size)):
                sizes = lengths[texts[own]]
                chosen = spread(ends[own] - sizes, ends[own])
                owners = np.arange(len(own)).repeat(sizes)
                yield texts[own], tokens[upload(chosen, device)], upload(owners, device)

    def vectors(self, weights: Tensors, batch: Batch) -> Tensor:
        places, tokens, owners = batch
        assert owners is not None
        is_own = owners == torch.arange(len(places), device=owners.device)[:, None]
        return torch.where(is_own, tokens @ weights["query"], -torch.inf).softmax(dim=1) @ tokens

    def for_stored_features(self, weights: Tensors, first: str) -> Tensors:
        mean, scale = self.normalisation.mean, self.normalisation.whitening
        assert scale is not None
        return weights | {"token.mean": mean, "token.scale": scale, "mean": torch.zeros_like(mean)}


def _standardising(settings: Hyperparameters) -> Hyperparameters:
    return replace(settings, features="standardised")


@torch.inference_mode(False)
def fit(reader: Reader, task: Task, seed: int, settings: Hyperparameters) -> Fitted:
    """By Adam. An epoch that does not help on dev halves the rate, and the best one is kept."""
    trainer = _Trainer(reader, task, seed, settings)
    history: list[DevScore] = []
    best, best_epoch, stalls = trainer.copy(), 0, 0
    while stalls < settings.patience and len(history) < settings.max_epochs:
        trainer.epoch(len(history) + 1, settings.learning_rate / 2**stalls)
        dev = trainer.on_dev()
        if all((dev.score, -dev.loss) > (past.score, -past.loss) for past in history):
            best, best_epoch = trainer.copy(), len(history) + 1
        gains = (dev.score - past.score >= settings.least_gain for past in history)
        drops = (dev.loss < past.loss * (1 - settings.least_drop) for past in history)
        stalls += not (all(gains) or all(drops))
        history.append(dev)
    first = "hidden.weight" if "hidden.weight" in best else "output.weight"
    weights = reader.for_stored_features(trainer.in_the_targets_units(best), first)
    trained = Trained(weights, history, best_epoch, history[best_epoch - 1])
    return trained.fitted(reader.normalisation)


class _Trainer:
    def __init__(self, reader: Reader, task: Task, seed: int, settings: Hyperparameters) -> None:
        self._reader, self._task, self._settings = reader, task, settings
        self._random = np.random.default_rng([seed, 1])
        self._device = reader.normalisation.mean.device
        labels, self._targets = task.train.labels, task.train.labels
        counts = np.ones(len(task.classes), np.int64)
        if task.has_numbers:
            self._centre = labels.mean(axis=0)
            self._spread = np.where(labels.std(axis=0), labels.std(axis=0), 1)
            self._targets = (labels - self._centre) / self._spread
        else:
            counts = np.bincount(labels, minlength=len(counts))
        start = initial_weights(settings, reader.width, torch.from_numpy(counts), self._random)
        start["output.bias"] *= not task.has_numbers
        start |= reader.start()
        self._weights = {name: w.to(self._device).requires_grad_() for name, w in start.items()}
        self._moments = [[torch.zeros_like(w) for w in self._weights.values()] for _ in range(2)]
        self._steps = [torch.zeros(()) for _ in self._weights]
        self._size = min(max(len(labels) // _LEAST_STEPS, _LEAST_BATCH), settings.batch_size)
        self._size = self._size if settings.shrinks_batches else settings.batch_size

    def copy(self) -> Tensors:
        return {name: weight.detach().clone() for name, weight in self._weights.items()}

    def in_the_targets_units(self, weights: Tensors) -> Tensors:
        if not self._task.has_numbers:
            return weights
        centre, spread = (upload(x, self._device).float() for x in (self._centre, self._spread))
        matrix, bias = weights["output.weight"] * spread, weights["output.bias"] * spread + centre
        return weights | {"output.weight": matrix, "output.bias": bias}

    def _outputs(self, weights: Tensors, batch: Batch, dropout: float = 0) -> Tensor:
        vectors = self._reader.vectors(weights, batch)
        if "hidden.weight" in weights:
            vectors = functional.relu(vectors @ weights["hidden.weight"] + weights["hidden.bias"])
            kept = self._random.random(vectors.shape, np.float32) >= dropout
            vectors = vectors * upload(kept, self._device) / (1 - dropout)
        return vectors @ weights["output.weight"] + weights["output.bias"]

    def epoch(self, number: int, rate: float) -> None:
        train, settings, weights = self._task.train, self._settings, list(self._weights.values())
        passes = max(_LEAST_STEPS * self._size // len(train.rows), 1) ** settings.shrinks_batches
        with progress.track(f"Epoch {number}", passes * len(train.rows), "rows") as bar:
            for _ in range(passes):
                for batch in self._reader.batches(train, self._size, self._random):
                    with torch.enable_grad():
                        outputs = self._outputs(self._weights, batch, settings.dropout)
                        loss = summed_loss(outputs, self._targets[batch[0]]) / len(outputs)
                        for matrix in (each for each in weights if each.ndim == 2):
                            loss = loss + settings.weight_decay / 2 * matrix.square().sum()
                            loss = loss + settings.l1 * matrix.abs().sum() if settings.l1 else loss
                    self._step(weights, list(torch.autograd.grad(loss, weights)), rate)
                    bar.advance(len(outputs))

    @torch.no_grad()
    def _step(self, weights: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        # The function, because the Adam class spends seconds on importing torch's compiler.
        adam(
            weights,
            gradients,
            self._moments[0],
            self._moments[1],
            [],
            self._steps,
            amsgrad=False,
            beta1=0.9,
            beta2=self._settings.beta2,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    @torch.no_grad()
    def on_dev(self) -> DevScore:
        dev, weights = self._task.dev, self.in_the_targets_units(self._weights)
        loss, places, guesses = 0.0, [], []
        for batch in self._reader.batches(dev, self._size, np.random.default_rng(0)):
            outputs = self._outputs(weights, batch)
            loss += float(summed_loss(outputs, dev.labels[batch[0]]))
            places.append(batch[0])
            guesses.append(self._task.guesses(outputs.cpu().numpy()))
        require_finite(loss)
        return DevScore(self._task.dev_score(Guesses.joined(guesses, places)), loss / len(dev.rows))
