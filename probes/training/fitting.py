"""Trains the classifiers of several tasks in shared passes over one layer."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featstore import progress
from featstore.compute.products import product
from featstore.compute.runtime import thread_pool, upload
from featstore.errors import InputError
from featstore.results.tasks import UNSEEN, Labels, Split, Task
from featstore.rows import Indices, Vectors
from probes.training.blocks import (
    Buffer,
    Held,
    Source,
    block_runs,
    read_ahead,
    shuffled_buffers,
)
from probes.training.classifier import Weights, logits
from probes.training.learner import DevScore, Learner
from probes.training.logistic import PENALTIES, LogisticPath
from probes.training.normalisation import Normalisation
from probes.training.settings import MOST_ROWS_HELD, ProbeSettings

_LEAST_STEPS = 100
"""Few training words get small batches and several passes, so an epoch has about so many steps."""
_LEAST_BATCH = 16
_PENALTY_PATIENCE = 3
"""Weaker penalties that do worse on dev, after which no more are tried."""


class Trained(NamedTuple):
    weights: Weights
    """For stored features less the normalisation's mean."""
    history: list[DevScore]
    """After each epoch, or under each penalty."""
    best_epoch: int
    dev: DevScore
    penalty: float | None = None


@dataclass(frozen=True)
class Fitted:
    weights: dict[str, Vectors]
    """The classifier for stored features: subtract `mean`, then apply the layers."""
    history: list[DevScore]
    best_epoch: int
    dev: DevScore
    penalty: float | None
    predictions: Labels
    """For the test words."""


@torch.inference_mode(False)
@torch.no_grad()
def fit(
    source: Source,
    tasks: Sequence[Task],
    normalisation: Normalisation,
    settings: ProbeSettings,
    seed: int,
) -> list[Fitted]:
    """The tasks must have the same rows. Each gets the result that it would get alone.

    `normalisation` is that of their training rows.
    """
    probes, test = train(source, tasks, normalisation, settings, seed), tasks[0].test.rows
    predictions = np.empty((len(tasks), len(test)), np.int32)
    for run, vectors in _centred(source, test, normalisation.mean):
        for number, probe in enumerate(probes):
            predictions[number, run] = logits(probe.weights, vectors).argmax(dim=1).cpu().numpy()
    return [
        Fitted(
            {
                name: tensor.cpu().contiguous().numpy()
                for name, tensor in (probe.weights | {"mean": normalisation.mean}).items()
            },
            *(probe.history, probe.best_epoch, probe.dev, probe.penalty, predicted),
        )
        for probe, predicted in zip(probes, predictions, strict=True)
    ]


@torch.inference_mode(False)
@torch.no_grad()
def train(
    source: Source,
    tasks: Sequence[Task],
    normalisation: Normalisation,
    settings: ProbeSettings,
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
        learners = [Learner(task, settings, normalisation, seed) for task in tasks]
        for learner, rival in zip(learners, rivals, strict=False):
            learner.rival = rival
        return _descend(source, learners, normalisation, seed, start_competes)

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
        return score(source, [p.weights for p in probes], [t.dev for t in tasks], normalisation)

    others = trained(ordinary, normalisation, on_dev(on_all, ordinary))
    return [
        max(first, other._replace(dev=dev), key=lambda probe: probe.dev.rank(settings))
        for first, other, dev in zip(on_all, others, on_dev(others, tasks), strict=True)
    ]


def _solve(
    source: Source, tasks: Sequence[Task], normalisation: Normalisation, settings: ProbeSettings
) -> list[Trained]:
    assert normalisation.whitening is not None
    blocks = _centred(source, tasks[0].train.rows, normalisation.mean)
    path = LogisticPath(torch.cat([vectors for _, vectors in blocks]), normalisation.whitening)
    active = {
        number: path.solutions(upload(task.train.labels, source.device).long(), len(task.classes))
        for number, task in enumerate(tasks)
    }
    histories: list[list[DevScore]] = [[] for _ in tasks]
    best: dict[int, Trained] = {}
    stalls, losses = [0] * len(tasks), [np.inf] * len(tasks)
    for penalty in PENALTIES:
        found = {n: next(each) for n, each in active.items() if stalls[n] < _PENALTY_PATIENCE}
        if not found:
            break
        candidates = [weights for pair in found.values() for weights in pair]
        splits = [tasks[n].dev for n, pair in found.items() for _ in pair]
        scores = iter(score(source, candidates, splits, normalisation))
        for n, pair in found.items():
            scored = [(weights, next(scores)) for weights in pair]
            weights, dev = max(scored, key=lambda each: each[1].rank(settings))
            (history := histories[n]).append(dev)
            if n not in best or dev.rank(settings) > best[n].dev.rank(settings):
                best[n], stalls[n] = Trained(weights, history, len(history), dev, penalty), 0
            else:
                stalls[n] += scored[0][1].loss > losses[n]
            losses[n] = scored[0][1].loss
    return list(best.values())


def _descend(
    source: Source,
    learners: list[Learner],
    normalisation: Normalisation,
    seed: int,
    start_competes: bool,
) -> list[Trained]:
    rows, settings = learners[0].task.train.rows, learners[0].settings
    batch_size, passes = settings.batch_size, 1
    if settings.shrinks_batches:
        batch_size = min(max(len(rows) // _LEAST_STEPS, _LEAST_BATCH), batch_size)
        passes = max(_LEAST_STEPS // -(-len(rows) // batch_size), 1)
    order = np.random.default_rng([seed, 0])
    feed, remaining = _fed(source, rows, normalisation)

    def on_dev(chosen: list[Learner]) -> Iterator[tuple[Learner, DevScore]]:
        candidates, splits = [each.candidate() for each in chosen], [e.task.dev for e in chosen]
        return zip(chosen, score(source, candidates, splits, normalisation), strict=True)

    def centred_buffers() -> Iterator[Buffer]:
        for _ in range(passes):
            for buffer in shuffled_buffers(feed, rows, order):
                buffer.vectors.sub_(remaining.mean)
                yield buffer

    if start_competes:
        for learner, dev in on_dev(learners):
            learner.offer(dev)
    # A linear probe alone takes a lane too: it then rounds as in a sweep, and reading has a core.
    with thread_pool(source.device) if settings.hidden is None else nullcontext(map) as each:
        for epoch in range(1, settings.max_epochs + 1):
            if not (active := [learner for learner in learners if not learner.stopped]):
                break
            with progress.track(f"Epoch {epoch}", passes * len(rows), "words") as bar:
                for buffer in read_ahead(centred_buffers()):
                    list(each(partial(_learn, buffer, remaining, batch_size), active))
                    bar.advance(len(buffer.places))
            for learner, dev in on_dev(active):
                learner.end_epoch(dev)
    return [Trained(each.best, each.history, each.best_epoch, each.best_dev) for each in learners]


def _fed(source: Source, rows: Indices, whole: Normalisation) -> tuple[Source, Normalisation]:
    """The training vectors, and what normalisation they still need.

    Few words have small batches, for which whitening the weights at each step would cost the most.
    """
    if whole.whitening is None or whole.whitening.ndim == 1 or len(rows) > MOST_ROWS_HELD:
        return source, whole
    whitened = whole.mean.new_empty(len(rows), source.width)
    for run, vectors in _centred(source, rows, whole.mean):
        whitened[run] = product(vectors, whole.whitening)
    return Held(whitened), Normalisation(torch.zeros_like(whole.mean), None)


def _learn(buffer: Buffer, remaining: Normalisation, batch_size: int, learner: Learner) -> None:
    batches = -(-len(buffer.places) // batch_size)
    labels = learner.labels_at(buffer.places).tensor_split(batches)
    for vectors, own in zip(buffer.vectors.tensor_split(batches), labels, strict=True):
        learner.step(vectors, own, remaining)


@torch.no_grad()
def score(
    source: Source, probes: list[Weights], splits: list[Split], normalisation: Normalisation
) -> list[DevScore]:
    """Each classifier on its split. The splits have the same rows."""
    totals = np.zeros((len(probes), 2))
    for run, vectors in _centred(source, splits[0].rows, normalisation.mean):
        for total, weights, split in zip(totals, probes, splits, strict=True):
            labels = upload(split.labels[run], vectors.device).long()
            scores = logits(weights, vectors)
            loss = functional.cross_entropy(scores, labels, ignore_index=UNSEEN, reduction="sum")
            total += [int((scores.argmax(dim=1) == labels).sum()), float(loss)]
    if not np.isfinite(totals).all():
        raise InputError(
            "The probe's loss is not a finite number, so it has no result. Lower --learning-rate, "
            "add --standardize, or check the layer for values near the limits of float32."
        )
    return [DevScore(*(total / len(splits[0].rows)).tolist()) for total in totals]


def _centred(source: Source, rows: Indices, mean: Tensor) -> Iterator[tuple[slice, Tensor]]:
    for run, vectors in source.read(rows, block_runs(rows)):
        yield run, vectors - mean
