"""Trains a list of jobs layer by layer, and stores each result as soon as it is there."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa
import torch

from featstore import Features, progress
from featstore.devices import resolve_device
from featstore.features import unwrap
from featstore.reading.arrays import layer_array
from featstore.reading.entry import OpenEntry
from featstore.results.baselines import most_frequent_tag
from featstore.results.scoring import keep_result, predictions_table, result_record
from featstore.results.tasks import Labels, Task, load_task
from featstore.storage.records import Record
from probes.results import Job
from probes.training.blocks import BlockCache
from probes.training.fitting import Fitted, fit
from probes.training.normalisation import measure


def train_jobs(features: Features, jobs: list[Job], memory: int, device: str) -> dict[str, Record]:
    entry, rows = unwrap(features)
    device = resolve_device(device, torch.cuda.device_count())
    # All tasks first, so that one that cannot be probed fails before anything is trained.
    names = dict.fromkeys(job.task for job in jobs)
    tasks = {name: load_task(entry.corpus, rows, name) for name in names}
    baselines = {name: most_frequent_tag(entry.corpus, task) for name, task in tasks.items()}
    results = {}
    with progress.track("Probing", len(jobs), "probes") as bar:
        for layer, passes in _shared_passes(jobs, tasks).items():
            whole = layer_array(entry.parts(layer), entry.corpus.rows)
            cache = BlockCache(whole, len(rows), memory)
            for by_seed in passes:
                bar.advance(0, f"layer {layer}")
                first = by_seed[0][0]
                train = tasks[first.task].train.rows
                normalisation = measure(cache, train, first.settings.ridge).to(device)
                for group in by_seed:
                    chosen = [tasks[job.task] for job in group]
                    fits = fit(cache, chosen, normalisation, first.settings, group[0].seed)
                    for job, task, fitted in zip(group, chosen, fits, strict=True):
                        baseline = baselines[job.task]
                        results[job.id] = _kept(entry, job, task, fitted, baseline, device)
                    bar.advance(len(group), f"layer {layer}")
            del cache  # Before the next layer's is filled.
    return results


def _shared_passes(jobs: list[Job], tasks: dict[str, Task]) -> dict[int, list[list[list[Job]]]]:
    """By layer, then by rows, which share statistics, then by seed, which shares passes."""
    first_alike = {
        name: next(other.name for other in tasks.values() if other.has_rows_of(task))
        for name, task in tasks.items()
    }
    return {
        same_layer[0].layer: [
            _grouped(same_rows, lambda job: job.seed)
            for same_rows in _grouped(same_layer, lambda job: first_alike[job.task])
        ]
        for same_layer in _grouped(jobs, lambda job: job.layer)
    }


def _grouped(jobs: list[Job], key: Callable[[Job], object]) -> list[list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())


def _kept(
    entry: OpenEntry, job: Job, task: Task, fitted: Fitted, baseline: Labels, device: str
) -> Record:
    predicted = pa.array(task.classes, pa.string()).take(fitted.predictions)
    predictions = predictions_table(entry.corpus, task.name, task.test.rows, predicted)
    record = result_record(
        *(job.key, task, predictions, baseline),
        dev_accuracy=fitted.history[fitted.best_epoch - 1].accuracy,
        epochs=len(fitted.history),
        best_epoch=fitted.best_epoch,
        device=device,
    )
    record["dev_history"] = [score._asdict() for score in fitted.history]
    keep_result(entry, record, predictions, fitted.weights)
    return record
