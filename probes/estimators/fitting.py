"""Trains the classifiers of several tasks in shared passes over one layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from math import ceil, log, log2
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from featstore import progress
from featstore.compute.products import product
from featstore.compute.runtime import thread_pool, upload
from featstore.errors import InputError
from featstore.results.predictions import Guesses
from featstore.results.tasks import UNSEEN, Task
from featstore.rows import Indices
from probes.estimators.base import CodeBlock, DevScore, Fitted
from probes.estimators.hyperparameters import MOST_ROWS_HELD, Hyperparameters
from probes.estimators.logistic import PENALTIES, LogisticPath
from probes.estimators.network import ProbeTrainer, Tensors, logits, rank
from probes.estimators.normalisation import Normalisation, measure
from probes.estimators.sources import (
    Buffer,
    InMemory,
    Source,
    read_ahead,
    shuffled_buffers,
)

_CODE_SHARES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)
_LEAST_STEPS = 100
"""Few training words get small batches and several passes, so an epoch has about so many steps."""
_LEAST_BATCH = 16
_PENALTY_PATIENCE = 3
"""Weaker penalties that do worse on dev, after which no more are tried."""


class Trained(NamedTuple):
    weights: Tensors
    """For stored features less the normalisation's mean."""
    history: list[DevScore]
    """It may be of only the dev words that are no outliers."""
    best_epoch: int
    dev: DevScore
    penalty: float | None = None
    refitted: Callable[[], Tensors] | None = None
    """The weights under that penalty, with the dev rows trained on too."""

    def fitted(self, normalisation: Normalisation) -> Fitted:
        arrays = {name: each.cpu().contiguous().numpy() for name, each in self.weights.items()}
        scores = self.dev.score, self.history, self.best_epoch, self.penalty
        return Fitted(arrays, *scores, normalisation.outlier_rows)


def fit(
    source: Source, tasks: Sequence[Task], seeds: Sequence[int], settings: Hyperparameters
) -> Iterator[Fitted]:
    """All share their statistics, and those of a seed their passes. None changes another."""
    normalisation = measure(source, tasks[0].train.rows, settings)
    for seed, same in groupby(zip(tasks, seeds, strict=True), key=lambda pair: pair[1]):
        for probe in train(source, [task for task, _ in same], normalisation, settings, seed):
            weights = probe.refitted() if probe.refitted else probe.weights
            weights = weights | {"mean": normalisation.mean}
            yield probe._replace(weights=weights).fitted(normalisation)


@torch.inference_mode(False)
@torch.no_grad()
def train(
    source: Source,
    tasks: Sequence[Task],
    normalisation: Normalisation,
    settings: Hyperparameters,
    seed: int,
    *,
    start_competes: bool = False,
) -> list[Trained]:
    """With `start_competes`, dev may prefer the initial weights to those of every epoch."""
    is_solved = settings.optimizer == "lbfgs"

    def trained(
        tasks: Sequence[Task], normalisation: Normalisation, rivals: Sequence[DevScore] = ()
    ) -> list[Trained]:
        if is_solved:
            return _solve(source, tasks, normalisation, settings)
        trainers = [ProbeTrainer(task, settings, normalisation, seed) for task in tasks]
        for trainer, rival in zip(trainers, rivals, strict=False):
            trainer.rival = rival
        return _descend(source, trainers, normalisation, seed, start_competes)

    if (outliers := normalisation.outliers) is None:
        return trained(tasks, normalisation)
    # To fit outliers, a probe must ignore the directions in which they lie. Dev says if that pays.
    shrunk = normalisation if is_solved else replace(normalisation, whitening=outliers.whitening)
    on_all = trained(tasks, shrunk)
    if (is_huge := outliers.among(source, tasks[0].dev.rows)).all():
        return on_all
    ordinary = [
        replace(task, train=task.train.part(~outliers.flags), dev=task.dev.part(~is_huge))
        for task in tasks
    ]

    def on_dev(probes: list[Trained], tasks: Sequence[Task]) -> list[DevScore]:
        return dev_scores(source, [probe.weights for probe in probes], tasks, normalisation)

    others = trained(ordinary, normalisation, on_dev(on_all, ordinary))
    return [
        max(first, other._replace(dev=dev), key=lambda probe: rank(probe.dev, settings))
        for first, other, dev in zip(on_all, others, on_dev(others, tasks), strict=True)
    ]


def _solve(
    source: Source, tasks: Sequence[Task], normalisation: Normalisation, settings: Hyperparameters
) -> list[Trained]:
    assert normalisation.whitening is not None
    rows = tasks[0].seen.rows
    blocks = _centred(source, rows, normalisation.mean)
    path = LogisticPath(torch.cat([vectors for _, vectors in blocks]), normalisation.whitening)
    trained = np.searchsorted(rows, tasks[0].train.rows)
    active = {
        number: path.solutions(trained, task.train.labels, len(task.classes))
        for number, task in enumerate(tasks)
    }
    histories: list[list[DevScore]] = [[] for _ in tasks]
    best: dict[int, Trained] = {}
    stalls, losses = [0] * len(tasks), [np.inf] * len(tasks)
    for penalty in PENALTIES:
        found = {n: next(each) for n, each in active.items() if stalls[n] < _PENALTY_PATIENCE}
        if not found:
            break
        candidates = [weights for each in found.values() for weights in each.weights]
        owners = [tasks[n] for n, each in found.items() for _ in each.weights]
        scores = iter(dev_scores(source, candidates, owners, normalisation))
        for n, solution in found.items():
            scored = [(kind, next(scores)) for kind in range(len(solution.weights))]
            kind, dev = max(scored, key=lambda each: rank(each[1], settings))
            (history := histories[n]).append(dev)
            if n not in best or rank(dev, settings) > rank(best[n].dev, settings):
                again = partial(path.refitted, solution, kind, tasks[n].seen.labels)
                chosen = solution.weights[kind], history, len(history), dev, penalty
                best[n], stalls[n] = Trained(*chosen, again if tasks[n].refits else None), 0
            else:
                stalls[n] += scored[0][1].loss > losses[n]
            losses[n] = scored[0][1].loss
    return list(best.values())


def _descend(
    source: Source,
    trainers: list[ProbeTrainer],
    normalisation: Normalisation,
    seed: int,
    start_competes: bool,
) -> list[Trained]:
    rows, settings = trainers[0].task.train.rows, trainers[0].settings
    batch_size, passes = settings.batch_size, 1
    if settings.shrinks_batches:
        batch_size = min(max(len(rows) // _LEAST_STEPS, _LEAST_BATCH), batch_size)
        passes = max(_LEAST_STEPS // -(-len(rows) // batch_size), 1)
    order = np.random.default_rng([seed, 0])
    feed, remaining = _fed(source, rows, normalisation)

    def on_dev(chosen: list[ProbeTrainer]) -> Iterator[tuple[ProbeTrainer, DevScore]]:
        candidates, tasks = [each.candidate() for each in chosen], [each.task for each in chosen]
        return zip(chosen, dev_scores(source, candidates, tasks, normalisation), strict=True)

    def centred_buffers() -> Iterator[Buffer]:
        for _ in range(passes):
            yield from shuffled_buffers(feed, rows, order, remaining.mean)

    if start_competes:
        for trainer, dev in on_dev(trainers):
            trainer.offer(dev)
    # A linear probe alone gets half the threads too, to round as in a sweep and leave reading some.
    with thread_pool(source.device) if settings.hidden is None else nullcontext(map) as each:
        for epoch in range(1, settings.max_epochs + 1):
            if not (active := [trainer for trainer in trainers if not trainer.stopped]):
                break
            with progress.track(f"Epoch {epoch}", passes * len(rows), "words") as bar:
                for buffer in read_ahead(centred_buffers()):
                    list(each(partial(_learn, buffer, remaining, batch_size), active))
                    bar.advance(len(buffer.places))
            for trainer, dev in on_dev(active):
                trainer.end_epoch(dev)
    return [Trained(each.best, each.history, each.best_epoch, each.best_dev) for each in trainers]


def _fed(source: Source, rows: Indices, whole: Normalisation) -> tuple[Source, Normalisation]:
    """The training vectors, and what normalisation they still need.

    Few words have small batches, for which whitening the weights at each step would cost the most.
    """
    if whole.whitening is None or whole.whitening.ndim == 1 or len(rows) > MOST_ROWS_HELD:
        return source, whole
    if (key := rows.tobytes()) not in whole.whitened:
        whitened = whole.mean.new_empty(len(rows), source.width)
        for run, vectors in _centred(source, rows, whole.mean):
            whitened[run] = product(vectors, whole.whitening)
        whole.whitened[key] = whitened
    return InMemory(whole.whitened[key]), Normalisation(torch.zeros_like(whole.mean), None)


def _learn(
    buffer: Buffer, remaining: Normalisation, batch_size: int, trainer: ProbeTrainer
) -> None:
    batches = -(-len(buffer.places) // batch_size)
    labels = trainer.labels_at(buffer.places).tensor_split(batches)
    for vectors, own in zip(buffer.vectors.tensor_split(batches), labels, strict=True):
        trainer.step(vectors, own, remaining)


@torch.no_grad()
def dev_scores(
    source: Source, probes: list[Tensors], tasks: Sequence[Task], normalisation: Normalisation
) -> list[DevScore]:
    """Each classifier on its task. The tasks have the same rows."""
    rows = tasks[0].dev.rows
    losses, guesses = np.zeros(len(probes)), [list[Guesses]() for _ in probes]
    for run, vectors in _centred(source, rows, normalisation.mean):
        for number, (weights, task) in enumerate(zip(probes, tasks, strict=True)):
            outputs = logits(weights, vectors)
            losses[number] += float(summed_loss(outputs, task.dev.labels[run]))
            if task.has_numbers or task.metric.needs == "two classes":
                guesses[number].append(task.guesses(outputs.cpu().numpy()))
            else:
                guesses[number].append(Guesses(outputs.argmax(dim=1).int().cpu().numpy()))
    require_finite(losses.sum())
    each = zip(tasks, guesses, (losses / len(rows)).tolist(), strict=True)
    return [DevScore(task.dev_score(Guesses.joined(parts)), loss) for task, parts, loss in each]


def summed_loss(outputs: Tensor, labels: NDArray[Any]) -> Tensor:
    """The cross-entropy of classes, or the squared error of numbers."""
    gold = upload(labels, outputs.device)
    if labels.ndim == 2:
        return (outputs - gold).square().mean(dim=1).sum()
    return functional.cross_entropy(outputs, gold.long(), ignore_index=UNSEEN, reduction="sum")


def require_finite(loss: float) -> None:
    if not np.isfinite(loss):
        raise InputError(
            "The probe's loss is not a finite number, so it has no result. Lower --learning-rate, "
            "add --standardize, or check the layer for values near the limits of float32."
        )


def _centred(source: Source, rows: Indices, mean: Tensor) -> Iterator[tuple[slice, Tensor]]:
    for run, vectors in source.blocks(rows):
        yield run, vectors - mean


def online_code(
    source: Source,
    tasks: Sequence[Task],
    order: Indices,
    settings: Hyperparameters,
    seed: int,
) -> list[list[CodeBlock]]:
    """Voita and Titov's.

    The first block has a uniform code, and each other that of a probe trained on all before it.
    """
    ends = sorted({ceil(share * len(order)) for share in _CODE_SHARES})
    codes = [[CodeBlock(ends[0], ends[0] * log2(len(task.classes)))] for task in tasks]
    for start, stop in pairwise(ends):
        # A code is short where the loss is low, whatever the score.
        suited = replace(settings.for_data(start, source.width), keep="loss")
        sent = [replace(task, train=task.train.part(np.sort(order[:start]))) for task in tasks]
        normalisation = measure(source, sent[0].train.rows, suited)
        probes = train(source, sent, normalisation, suited, seed, start_competes=True)
        coming = [replace(task, dev=task.train.part(np.sort(order[start:stop]))) for task in tasks]
        scores = dev_scores(source, [probe.weights for probe in probes], coming, normalisation)
        for code, mean in zip(codes, scores, strict=True):
            code.append(CodeBlock(stop - start, (stop - start) * mean.loss / log(2)))
    return codes
