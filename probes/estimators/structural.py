"""Trains a structural probe: a linear map under which squared lengths are the tree's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from featstore import progress
from featstore.compute.runtime import upload
from featstore.errors import InputError
from featstore.results.tasks import Task
from featstore.rows import Indices, spread
from probes.estimators.base import DevScore, Fitted
from probes.estimators.fitting import Trained
from probes.estimators.hyperparameters import Hyperparameters
from probes.estimators.network import ProbeTrainer, Tensors, rank
from probes.estimators.normalisation import Normalisation, measure
from probes.estimators.sources import BLOCK_ROWS, BUFFER_ROWS, Source, block_runs, read_ahead
from probes.tasks.trees import TreeScores, TreeTask, chain


class Batch(NamedTuple):
    sentences: Indices
    vectors: Tensor
    """Of all their words, in a row."""


def fit(
    source: Source, tasks: Sequence[Task], seeds: Sequence[int], settings: Hyperparameters
) -> Iterator[Fitted]:
    normalisation = measure(source, tasks[0].train.rows, settings)
    for task, seed in zip(tasks, seeds, strict=True):
        assert isinstance(task, TreeTask)
        yield _fit(source, task, seed, settings, normalisation)


@torch.inference_mode(False)
@torch.no_grad()
def _fit(
    source: Source,
    task: TreeTask,
    seed: int,
    settings: Hyperparameters,
    normalisation: Normalisation,
) -> Fitted:
    test, baseline = task.sentences(task.test.rows), TreeScores(task)
    for sentence, length in zip(test, np.diff(task.table.boundaries)[test], strict=True):
        baseline.add(sentence, chain(task.name, length))
    if baseline.share_right is None:
        raise InputError(
            f"No test sentence of {task.table.name} has enough words besides punctuation."
        )
    # A tree needs all its words, so dev says whether the units of outliers are better shrunk.
    scales = [normalisation]
    if normalisation.outliers:
        scales.append(replace(normalisation, whitening=normalisation.outliers.whitening))
    trainers = [TreeTrainer(task, settings, each, seed) for each in scales]
    for trainer in trainers:
        _train(source, trainer, seed)
    best = max(trainers, key=lambda each: rank(each.best_dev, settings))
    found, _ = _evaluate(source, best, best.best, test)
    scores = {"spearman": found.spearman, "macro_f1": None}
    scores |= {"baseline": baseline.share_right, "baseline_spearman": baseline.spearman}
    fitted = Trained(best.best, best.history, best.best_epoch, best.best_dev).fitted(normalisation)
    return replace(fitted, predictions=found.predictions(), scores=scores)


class TreeTrainer(ProbeTrainer):
    """Its `best` has `projection`, for the stored features as they are."""

    task: TreeTask

    def __init__(
        self, task: TreeTask, settings: Hyperparameters, normalisation: Normalisation, seed: int
    ) -> None:
        self._mean, width = normalisation.mean, len(normalisation.mean)
        if (scale := normalisation.whitening) is None:
            scale = torch.ones_like(self._mean)
        if task.name == "depth":  # A depth is measured from the origin, so the mean stays in.
            scale = torch.where(scale > 0, (scale**-2 + self._mean**2).rsqrt(), 0)
            self._mean = torch.zeros_like(self._mean)
        self._scale = scale[:, None] / width**0.5
        super().__init__(task, settings, normalisation, seed)

    def _start(self) -> Tensors:
        width, rank = len(self._mean), self.settings.hidden
        assert isinstance(rank, int)
        drawn = self._random.standard_normal((width, rank), np.float32)
        return {"projection": torch.from_numpy(drawn) / rank**0.5}

    def _for_stored_features(self, weights: Tensors) -> Tensors:
        return {"projection": self._scale * weights["projection"]}

    def learn(self, batch: Batch) -> None:
        with torch.enable_grad():
            projection = self._weights["projection"].detach().requires_grad_()
            losses, _ = self.losses(self._for_stored_features({"projection": projection}), batch)
            (gradient,) = torch.autograd.grad(losses.mean(), projection)
        self._step({"projection": gradient})

    def losses(self, weights: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sentence's mean absolute error, and the padded predictions."""
        task, device = self.task, self._mean.device
        golds = [task.wanted(sentence) for sentence in batch.sentences]
        lengths = [len(each) for each in golds]
        mapped = (batch.vectors - self._mean) @ weights["projection"]
        padded = pad_sequence(list(mapped.split(lengths)), batch_first=True)
        found = padded.square().sum(dim=2)
        if task.name == "distance":
            found = found[:, :, None] + found[:, None, :] - 2 * padded @ padded.mT
        wanted, shares = np.zeros((2, *found.shape), np.float32)
        for number, each in enumerate(golds):
            place = (number, *map(slice, each.shape))
            wanted[place], shares[place] = each, 1 / each.size
        errors = (found - upload(wanted, device)).abs()
        return (errors * upload(shares, device)).flatten(1).sum(dim=1), found


def _train(source: Source, trainer: TreeTrainer, seed: int) -> None:
    task, settings, order = trainer.task, trainer.settings, np.random.default_rng([seed, 0])
    train, dev = task.sentences(task.train.rows), task.sentences(task.dev.rows)
    size = settings.batch_size
    if settings.shrinks_batches:
        size = min(max(len(train) // 100, 1), size)
    while not trainer.stopped and len(trainer.history) < settings.max_epochs:
        with progress.track(
            f"Epoch {len(trainer.history) + 1}", len(task.train.rows), "words"
        ) as bar:
            for buffer in read_ahead(_buffers(source, task, train, size, order)):
                for batch in buffer:
                    trainer.learn(batch)
                    bar.advance(len(batch.vectors))
        scores, loss = _evaluate(source, trainer, trainer.candidate(), dev, correlate=False)
        if not np.isfinite(loss):
            raise InputError("The probe's loss is not a finite number. Lower --learning-rate.")
        trainer.end_epoch(DevScore(scores.share_right or 0, loss))


def _evaluate(
    source: Source,
    trainer: TreeTrainer,
    weights: Tensors,
    sentences: Indices,
    correlate: bool = True,
) -> tuple[TreeScores, float]:
    scores, total = TreeScores(trainer.task, correlate), 0.0
    for buffer in _buffers(source, trainer.task, sentences, trainer.settings.batch_size, None):
        for batch in buffer:
            losses, found = trainer.losses(weights, batch)
            total += float(losses.sum())
            for sentence, padded in zip(batch.sentences, found.cpu().numpy(), strict=True):
                scores.add(sentence, padded)
    return scores, total / len(sentences)


def _buffers(
    source: Source,
    task: TreeTask,
    sentences: Indices,
    size: int,
    random: np.random.Generator | None,
) -> Iterator[list[Batch]]:
    """Runs of whole sentences, in random order. A batch has like lengths, as its cost is square."""
    boundaries = task.table.boundaries
    found = block_runs(boundaries[sentences])
    order = np.arange(len(found)) if random is None else random.permutation(len(found))
    for numbers in np.array_split(order, -(-len(order) * BLOCK_ROWS // BUFFER_ROWS)):
        chosen = np.concatenate([sentences[found[number]] for number in sorted(numbers)])
        rows = spread(boundaries[chosen], boundaries[chosen + 1])
        vectors = source.tensor(rows)
        lengths = boundaries[chosen + 1] - boundaries[chosen]
        stops, by_length = np.cumsum(lengths), np.argsort(lengths, kind="stable")
        groups = [by_length[a:b] for a, b in pairwise([*range(0, len(chosen), size), len(chosen)])]
        if random is not None:
            groups = [groups[number] for number in random.permutation(len(groups))]
        yield [Batch(chosen[g], vectors[spread(stops[g] - lengths[g], stops[g])]) for g in groups]
