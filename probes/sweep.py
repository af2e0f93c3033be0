"""Trains a list of jobs layer by layer, and stores each result as soon as it is there."""

import logging
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import torch

from featstore import Features, progress
from featstore.devices import resolve_device
from featstore.features import unwrap
from featstore.reading.arrays import layer_array
from featstore.reading.entry import OpenEntry
from featstore.storage.records import Record
from featstore.storage.results import save_result
from probes.baselines import most_frequent_tag
from probes.results import Job
from probes.tasks import UNSEEN, Labels, Task, load_task
from probes.training.blocks import BlockCache
from probes.training.fitting import Fitted, fit
from probes.training.normalisation import measure

log = logging.getLogger(__name__)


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
                        results[job.id] = _record(job, task, fitted, baselines[job.task], device)
                        _save(entry, results[job.id], task, fitted)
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


def _record(job: Job, task: Task, fitted: Fitted, baseline: Labels, device: str) -> Record:
    gold = task.test.labels
    return {
        "id": job.id,
        "key": job.key,
        "scores": {
            "accuracy": float(np.mean(fitted.predictions == gold)),
            "dev_accuracy": fitted.history[fitted.best_epoch - 1].accuracy,
            "baseline": float(np.mean(baseline == gold)),
        },
        "counts": {
            "words": len(gold),
            "train_words": len(task.train.rows),
            "dev_words": len(task.dev.rows),
            "unlabelled_words": task.test.unlabelled,
            "unlabelled_train_words": task.train.unlabelled,
            "unlabelled_dev_words": task.dev.unlabelled,
            "unseen_label_words": int(np.sum(gold == UNSEEN)),
            "classes": len(task.classes),
            "epochs": len(fitted.history),
            "best_epoch": fitted.best_epoch,
        },
        "classes": task.classes,
        "dev_history": [score._asdict() for score in fitted.history],
        "run": {"featstore": version("featstore"), "torch": version("torch"), "device": device},
    }


def _save(entry: OpenEntry, record: Record, task: Task, fitted: Fitted) -> None:
    predictions = {
        "row": task.test.rows,
        "label": entry.column(task.name, task.test.rows).cast(pa.string()),
        "predicted": pa.array(task.classes, pa.string()).take(fitted.predictions),
    }
    try:
        save_result(entry.layout, record, pa.table(predictions), fitted.weights)
    except OSError as error:
        # A colleague's read-only store can still be probed.
        log.warning("This result is not stored, as the store cannot be written: %s", error)
