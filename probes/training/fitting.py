"""Trains the classifiers of several tasks in shared passes over one layer."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featstore import progress
from featstore.errors import InputError
from featstore.results.tasks import UNSEEN, Labels, Split, Task
from featstore.rows import Indices, Vectors
from featstore_torch.lanes import lanes
from featstore_torch.products import product
from featstore_torch.transfers import upload
from probes.training.blocks import (
    BUFFER_ROWS,
    Buffer,
    Held,
    Source,
    block_runs,
    read_ahead,
    shuffled_buffers,
)
from probes.training.classifier import Weights, logits
from probes.training.learner import DevScore, Learner
from probes.training.normalisation import Normalisation
from probes.training.settings import ProbeSettings

_LEAST_STEPS = 100
"""Few training words get small batches, so that an epoch still has about this many steps."""
_LEAST_BATCH = 16
_MOST_ROWS_HELD = 2 * BUFFER_ROWS


@dataclass(frozen=True)
class Fitted:
    weights: dict[str, Vectors]
    """The classifier for stored features: subtract `mean`, then apply the layers."""
    history: list[DevScore]
    best_epoch: int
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
    learners, test = train(source, tasks, normalisation, settings, seed), tasks[0].test.rows
    predictions = np.empty((len(tasks), len(test)), np.int32)
    for run, vectors in _centred(source, test, normalisation.mean):
        for number, learner in enumerate(learners):
            predictions[number, run] = logits(learner.best, vectors).argmax(dim=1).cpu().numpy()
    return [
        Fitted(
            {
                name: tensor.cpu().contiguous().numpy()
                for name, tensor in (learner.best | {"mean": normalisation.mean}).items()
            },
            learner.history,
            learner.best_epoch,
            predicted,
        )
        for learner, predicted in zip(learners, predictions, strict=True)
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
) -> list[Learner]:
    """With `start_competes`, dev may prefer the initial weights to those of every epoch."""
    rows, batch_size = tasks[0].train.rows, settings.batch_size
    if settings.shrinks_batches:
        batch_size = min(max(len(rows) // _LEAST_STEPS, _LEAST_BATCH), batch_size)
    order = np.random.default_rng([seed, 0])
    learners = [Learner(task, settings, normalisation, seed) for task in tasks]

    feed, remaining = _fed(source, rows, normalisation)

    def on_dev(chosen: list[Learner]) -> Iterator[tuple[Learner, DevScore]]:
        candidates, splits = [each.candidate() for each in chosen], [e.task.dev for e in chosen]
        return zip(chosen, score(source, candidates, splits, normalisation), strict=True)

    def centred_buffers() -> Iterator[Buffer]:
        for buffer in shuffled_buffers(feed, rows, order):
            buffer.vectors.sub_(remaining.mean)
            yield buffer

    if start_competes:
        for learner, dev in on_dev(learners):
            learner.offer(dev)
    # A linear probe alone takes a lane too: it then rounds as in a sweep, and reading has a core.
    with lanes(source.device) if settings.hidden is None else nullcontext(map) as each:
        for epoch in range(1, settings.max_epochs + 1):
            if not (active := [learner for learner in learners if not learner.stopped]):
                break
            with progress.track(f"Epoch {epoch}", len(rows), "words") as bar:
                for buffer in read_ahead(centred_buffers()):
                    list(each(partial(_learn, buffer, remaining, batch_size), active))
                    bar.advance(len(buffer.places))
            for learner, dev in on_dev(active):
                learner.end_epoch(dev)
    return learners


def _fed(source: Source, rows: Indices, whole: Normalisation) -> tuple[Source, Normalisation]:
    """The training vectors, and what normalisation they still need.

    Few words have small batches, for which whitening the weights at each step would cost the most.
    """
    if whole.whitening is None or whole.whitening.ndim == 1 or len(rows) > _MOST_ROWS_HELD:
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
