"""Trains a list of jobs layer by layer, and stores each result as soon as it is there."""

from contextlib import nullcontext
from math import log2

import numpy as np
import pyarrow as pa
import torch

from featstore import progress
from featstore.compute.devices import resolve_device
from featstore.compute.runtime import exact_inference
from featstore.results.scoring import result_record
from featstore.storage.arrays import layer_array
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.running.jobs import Job
from probes.running.shelf import ResultCache
from probes.running.trees import probe_trees
from probes.tasks.inputs import input_reader
from probes.tasks.sampling import sentence_ranks
from probes.training.blocks import LayerCaches, Source, Units, for_all_units
from probes.training.coding import online_code
from probes.training.fitting import fit
from probes.training.normalisation import measure


def train_jobs(jobs: list[Job], shelf: ResultCache, memory: int, device: str) -> None:
    device = resolve_device(device, torch.cuda.device_count())
    # The thread that reads ahead is on the default stream, whichever the caller has chosen.
    stream = (
        nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.default_stream(device))
    )
    with stream, exact_inference(), progress.track("Probing", len(jobs), "probes") as bar:
        for same_entry in grouped(
            jobs, lambda job: (job.entry.id, job.spec.reading(job.entry.corpus))
        ):
            _train_entry(same_entry, shelf, memory, device, bar)


def _train_entry(
    jobs: list[Job], shelf: ResultCache, memory: int, device: str, bar: progress.Bar
) -> None:
    arrays = {
        layer: layer_array(input_reader(job.entry, layer, job.spec), job.entry.corpus.rows)
        for layer, job in {layer: job for job in jobs for layer in job.layers}.items()
    }
    caches = LayerCaches(arrays, max(len(job.selection.rows) for job in jobs), memory, device)
    by_layers = grouped(jobs, lambda job: job.layers)
    for number, same_layers in enumerate(by_layers):
        first = same_layers[0]
        later = {layer for group in by_layers[number + 1 :] for layer in group[0].layers}
        whole = caches.source(first.layers, later)
        note = f"{first.entry.name.model}, layer {layers_text(first.layers)}"
        for same_rows in _by_rows(same_layers, shelf):
            bar.advance(0, note)
            units = same_rows[0].spec.units
            source = Units(whole, units) if units else whole
            if classifiers := [job for job in same_rows if not job.mdl]:
                _classify(source, classifiers, shelf)
            for same_seed in grouped([job for job in same_rows if job.mdl], lambda job: job.seed):
                _code(source, same_seed, shelf)
            bar.advance(len(same_rows), note)
        del source, whole  # Before the next layer's cache is filled.


def _classify(source: Source, jobs: list[Job], shelf: ResultCache) -> None:
    """Jobs on the same rows share their statistics, and with the same seed their passes."""
    rows = shelf.task(jobs[0]).train.rows
    settings = jobs[0].settings.for_data(len(rows), source.width)
    normalisation = measure(source, rows, settings)
    if jobs[0].spec.is_structural:
        for job in jobs:
            probe_trees(source, job, shelf, normalisation)
        return
    for group in grouped(jobs, lambda job: job.seed):
        tasks = [shelf.task(job) for job in group]
        fits = fit(source, tasks, normalisation, settings, group[0].seed)
        for job, fitted in zip(group, fits, strict=True):
            record = job.trained(
                fitted.history, fitted.best_epoch, normalisation.outlier_rows, str(source.device)
            )
            # The history may be of the dev words that are no outliers.
            record["scores"]["dev_accuracy"], record["penalty"] = (
                fitted.dev.accuracy,
                fitted.penalty,
            )
            shelf.keep_classifier(
                job, record, fitted.predictions, for_all_units(source, fitted.weights)
            )


def _code(source: Source, jobs: list[Job], shelf: ResultCache) -> None:
    first, tasks, device = jobs[0], [shelf.task(job) for job in jobs], str(source.device)
    ranks, _ = sentence_ranks(first.entry.corpus, tasks[0].train.rows, first.seed)
    order = np.argsort(ranks, kind="stable")
    codes = online_code(source, tasks, order, first.settings, first.seed)
    for job, task, blocks in zip(jobs, tasks, codes, strict=True):
        record = result_record(job.key, dev_accuracy=None, epochs=0, best_epoch=0, device=device)
        bits, uniform = sum(block.bits for block in blocks), len(order) * log2(len(task.classes))
        record["scores"] = {
            "code_length": bits,
            "uniform_code_length": uniform,
            "compression": uniform / bits if uniform and bits else None,
        }
        record["counts"] = {"train_words": len(order), "classes": len(task.classes)}
        record["blocks"] = [block._asdict() for block in blocks]
        shelf.keep(job, record, pa.table({"row": pa.array([], pa.int64())}), {})


def _by_rows(jobs: list[Job], shelf: ResultCache) -> list[list[Job]]:
    groups: list[list[Job]] = []
    for job in jobs:
        alike = (g for g in groups if _same_rows(g[0], job, shelf))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(job)
    return groups


def _same_rows(first: Job, second: Job, shelf: ResultCache) -> bool:
    if (first.spec.units, first.settings) != (second.spec.units, second.settings):
        return False
    splits = (job.entry.corpus.record.splits for job in (first, second))
    return next(splits) == next(splits) and shelf.task(first).has_rows_of(shelf.task(second))
