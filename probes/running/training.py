"""Trains a list of jobs layer by layer, and hands over each result as soon as it is there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from math import log2
from statistics import fmean, median_low

import numpy as np
import torch

from featstore import progress
from featstore.compute.devices import resolve_device
from featstore.compute.runtime import exact_inference, thread_pool
from featstore.errors import SettingError
from featstore.results.metrics import Metric
from featstore.results.predictions import Guesses
from featstore.results.result import ResultData, new_record, with_task_counts, with_test_scores
from featstore.results.tasks import Task
from featstore.rows import Indices
from featstore.storage.arrays import layer_array
from featstore.storage.records import Record
from probes.estimators.base import Fitted, joined
from probes.estimators.sources import LayerCaches, Source, Units
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.running.jobs import Job, ResultCache
from probes.running.rescoring import guess
from probes.spec import ProbeSpec
from probes.tasks.loading import sentence_ranks
from probes.tasks.spec import ATTENTION
from probes.tasks.splitters import splitter_of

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
    jobs = list(chain(*grouped(jobs, lambda job: job.seed)))
    folds = zip(*(cache.task(job).parts for job in jobs), strict=True)
    fitting = [_fit(source, width, jobs, tasks) for tasks in folds]
    with thread_pool(source.device) if len(fitting) > 1 else nullcontext(map) as each:
        for job in jobs:
            fits, guesses = zip(*each(next, fitting), strict=True)
            task, weights = cache.task(job), joined([fitted.weights for fitted in fits])
            record = _record(job, task.metric, fits, str(source.device))
            if (table := fits[0].predictions) is None:
                yield job, cache.scored(job, record, list(guesses), weights)
            else:
                record = with_test_scores(record, task.metric, table, job.entry.table)
                yield job, ResultData(with_task_counts(record, task), table, weights)


def _fit(
    source: Source, width: int, jobs: list[Job], tasks: Sequence[Task]
) -> Iterator[tuple[Fitted, Guesses | None]]:
    """Each job on one fold, with its guesses on test. Those of a seed share their passes."""
    first, dev, test = jobs[0], tasks[0].dev.rows, tasks[0].test.rows
    fitting = first.estimator.fit(source, tasks, [job.seed for job in jobs])
    for same_seed in grouped(zip(jobs, tasks, strict=True), lambda pair: pair[0].seed):
        fits = [(next(fitting), task) for _, task in same_seed]
        on_dev = _guess(source, dev, first, [(f, t) for f, t in fits if f.dev_score is None])
        on_test = _guess(source, test, first, [(f, t) for f, t in fits if f.predictions is None])
        for fitted, task in fits:
            if fitted.dev_score is None:
                fitted = replace(fitted, dev_score=task.dev_score(next(on_dev)))
            if units := first.spec.units:
                fitted = replace(
                    fitted, weights=first.estimator.widened(fitted.weights, units, width)
                )
            yield fitted, next(on_test) if fitted.predictions is None else None


def _guess(
    source: Source, rows: Indices, job: Job, fits: list[tuple[Fitted, Task]]
) -> Iterator[Guesses]:
    """For each of the fits, in one pass."""
    probes = [(job.estimator, fitted.weights, task.has_numbers) for fitted, task in fits]
    if probes and job.spec.pooling == ATTENTION:  # The source has tokens, and not their texts.
        return iter(guess(job, job.entry, rows, probes))
    found = [list[Guesses]() for _ in fits]
    for _, vectors in source.blocks(rows) if fits else []:
        for own, (estimator, weights, are_numbers) in zip(found, probes, strict=True):
            own.append(estimator.guess(weights, vectors.cpu().numpy(), are_numbers=are_numbers))
    guesses = list(map(Guesses.joined, found))
    for each, (_, task) in zip(guesses, fits, strict=True):
        if each.log_odds is None and task.metric.needs == "two classes":
            raise SettingError(
                f"The {job.estimator.name} probe ranks nothing. Give --metric accuracy."
            )
    return iter(guesses)


def _record(job: Job, metric: Metric, fits: Sequence[Fitted], device: str) -> Record:
    """As far as training tells it. Of folds, the mean score and the middle choice."""
    first, scores = fits[0], {f"dev_{metric.field}": fmean(f.dev_score or 0 for f in fits)}
    for name, own in first.scores.items():
        scores[name] = np.mean([f.scores[name] for f in fits], axis=0).tolist() if fits[1:] else own
    counts = {
        "epochs": median_low(len(each.history) for each in fits),
        "best_epoch": median_low(each.best_epoch for each in fits),
        "outlier_words": median_low(each.outliers for each in fits),
    }
    history = [{metric.field: score, "loss": loss} for score, loss in first.history]
    penalty = first.penalty and median_low(each.penalty or 0 for each in fits)
    record = new_record(job.key, scores, counts, device)
    return record | {"classes": [], "dev_history": history, "penalty": penalty}


def _code(source: Source, jobs: list[Job], cache: ResultCache) -> Iterator[tuple[Job, ResultData]]:
    first, tasks = jobs[0], list(map(cache.task, jobs))
    splitter = splitter_of(first.spec, first.splitter)
    ranks, _ = sentence_ranks(first.entry.table, tasks[0].train.rows, first.seed, splitter)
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
