"""Trains a list of jobs layer by layer, and hands over each result as soon as it is there."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice
from math import log2

import numpy as np
import torch

from featstore import progress
from featstore.compute.devices import resolve_device
from featstore.compute.runtime import exact_inference
from featstore.results.metrics import Labels, Metric
from featstore.results.result import ResultData, new_record, with_task_counts, with_test_scores
from featstore.rows import Indices
from featstore.storage.arrays import layer_array
from featstore.storage.records import Record
from probes.estimators.base import Estimator, Fitted
from probes.estimators.sources import LayerCaches, Source, Units
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.running.jobs import Job, ResultCache
from probes.spec import ProbeSpec
from probes.tasks.loading import sentence_ranks

Keep = Callable[[Job, ResultData], None]


def train_jobs(jobs: list[Job], cache: ResultCache, spec: ProbeSpec, keep: Keep) -> None:
    device = resolve_device(spec.device, torch.cuda.device_count())
    # The thread that reads ahead is on the default stream, whichever the caller has chosen.
    stream = (
        nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.default_stream(device))
    )
    with stream, exact_inference(), progress.track("Probing", len(jobs), "probes") as bar:
        for same_inputs in grouped(jobs, lambda job: job.inputs):
            for job, result in _train_entry(same_inputs, cache, spec.memory, device, bar):
                keep(job, result)


def _train_entry(
    jobs: list[Job], cache: ResultCache, memory: int, device: str, bar: progress.Bar
) -> Iterator[tuple[Job, ResultData]]:
    arrays = {
        layer: layer_array(job.reader(layer), job.entry.table.rows)
        for layer, job in {layer: job for job in jobs for layer in job.layers}.items()
    }
    caches = LayerCaches(arrays, max(len(job.selection.rows) for job in jobs), memory, device)
    by_layers = grouped(jobs, lambda job: job.layers)
    for number, same_layers in enumerate(by_layers):
        first = same_layers[0]
        later = {layer for group in by_layers[number + 1 :] for layer in group[0].layers}
        whole = caches.source(first.layers, later)
        note = f"{first.entry.name.model}, layer {layers_text(first.layers)}"
        for same_rows in _by_rows(same_layers, cache):
            bar.advance(0, note)
            units = same_rows[0].spec.units
            source = Units(whole, units) if units else whole
            if probes := [job for job in same_rows if not job.mdl]:
                yield from _probe(source, whole.width, probes, cache)
            for same_seed in grouped([job for job in same_rows if job.mdl], lambda job: job.seed):
                yield from _code(source, same_seed, cache)
            bar.advance(len(same_rows), note)
        del source, whole  # Before the next layer's cache is filled.


def _probe(
    source: Source, width: int, jobs: list[Job], cache: ResultCache
) -> Iterator[tuple[Job, ResultData]]:
    estimator, by_seed = jobs[0].estimator, grouped(jobs, lambda job: job.seed)
    jobs, (dev, test) = list(chain(*by_seed)), (cache.task(jobs[0]).dev, cache.task(jobs[0]).test)
    fitting = estimator.fit(source, list(map(cache.task, jobs)), [job.seed for job in jobs])
    for group in by_seed:
        fits = list(islice(fitting, len(group)))
        on_dev = _predict(source, dev.rows, estimator, [f for f in fits if f.dev_score is None])
        on_test = _predict(source, test.rows, estimator, [f for f in fits if f.predictions is None])
        for job, fitted in zip(group, fits, strict=True):
            task, weights = cache.task(job), fitted.weights
            if fitted.dev_score is None:
                fitted = replace(fitted, dev_score=task.dev_score(next(on_dev)))
            record = _record(job, task.metric, fitted, str(source.device))
            if job.spec.units:
                weights = estimator.widened(weights, job.spec.units, width)
            if (table := fitted.predictions) is None:
                yield job, cache.scored(job, record, next(on_test), weights)
            else:
                record = with_test_scores(record, task.metric, table, job.entry.table)
                yield job, ResultData(with_task_counts(record, task), table, weights)


def _predict(
    source: Source, rows: Indices, estimator: Estimator, fits: list[Fitted]
) -> Iterator[Labels]:
    """For each of the fits, in one pass."""
    predicted = np.empty((len(fits), len(rows)), np.int32)
    for run, vectors in source.blocks(rows) if fits else []:
        predicted[:, run] = [estimator.predict(f.weights, vectors.cpu().numpy()) for f in fits]
    return iter(predicted)


def _record(job: Job, metric: Metric, fitted: Fitted, device: str) -> Record:
    """As far as training tells it."""
    scores = {f"dev_{metric.field}": fitted.dev_score, **fitted.scores}
    counts = {
        "epochs": len(fitted.history),
        "best_epoch": fitted.best_epoch,
        "outlier_words": fitted.outliers,
    }
    history = [{metric.field: score, "loss": loss} for score, loss in fitted.history]
    record = new_record(job.key, scores, counts, device)
    return record | {"classes": [], "dev_history": history, "penalty": fitted.penalty}


def _code(source: Source, jobs: list[Job], cache: ResultCache) -> Iterator[tuple[Job, ResultData]]:
    first, tasks = jobs[0], list(map(cache.task, jobs))
    ranks, _ = sentence_ranks(first.entry.table, tasks[0].train.rows, first.seed, first.splitter)
    order = np.argsort(ranks, kind="stable")
    codes = first.estimator.online_code(source, tasks, order, first.seed)
    for job, task, blocks in zip(jobs, tasks, codes, strict=True):
        bits, uniform = sum(block.bits for block in blocks), len(order) * log2(len(task.classes))
        scores = {
            "code_length": bits,
            "uniform_code_length": uniform,
            "compression": uniform / bits if uniform and bits else None,
        }
        counts = {"train_words": len(order), "classes": len(task.classes)}
        record = new_record(job.key, scores, counts, str(source.device))
        record |= {"dev_history": [], "blocks": [block._asdict() for block in blocks]}
        yield job, ResultData(record)


def _by_rows(jobs: list[Job], cache: ResultCache) -> list[list[Job]]:
    groups: list[list[Job]] = []
    for job in jobs:
        alike = (g for g in groups if _same_rows(g[0], job, cache))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(job)
    return groups


def _same_rows(first: Job, second: Job, cache: ResultCache) -> bool:
    if (first.spec.units, first.estimator) != (second.spec.units, second.estimator):
        return False
    same_splits = first.key["splits"] == second.key["splits"]
    return same_splits and cache.task(first).has_rows_of(cache.task(second))
