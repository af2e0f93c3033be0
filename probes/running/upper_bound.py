"""A word2tag model's stored predictions, scored on a probe's test words."""

import logging

import numpy as np
import pyarrow as pa

from featstore.errors import NotFoundError, listed
from featstore.rows import Indices
from featstore.storage.results import load_predictions, results_of
from probes.defaults import TAGGER
from probes.running.entries import Entries, require_same_words
from probes.running.jobs import Job, data_key
from probes.running.shelf import ResultCache
from probes.tasks.label_maps import LabelMap
from probes.tasks.spec import TaskSpec

log = logging.getLogger(__name__)


def word2tag_accuracies(
    entries: Entries, models: list[str], jobs: list[Job], shelf: ResultCache
) -> list[float | None]:
    """A tagger has one task, so the first of the models that has a job's counts."""
    by_task: dict[int, float | None] = {}
    for job in jobs:
        if id(shelf.task(job)) not in by_task:
            found = (_accuracy(entries, model, job, shelf) for model in models)
            by_task[id(shelf.task(job))] = next((a for a in found if a is not None), None)
    accuracies = [by_task[id(shelf.task(job))] for job in jobs]
    lacking = [job for job, accuracy in zip(jobs, accuracies, strict=True) if accuracy is None]
    tasks = listed(dict.fromkeys(f"{job.spec.name} on {job.tested.name.corpus}" for job in lacking))
    problem = (
        f"{listed(models)} has no word2tag result for the test words of {tasks}. "
        "Store one with featstore evaluate --model FOLDER --corpus PATH."
    )
    if len(lacking) == len(jobs):
        raise NotFoundError(problem)
    if lacking:
        log.warning("%s", problem)
    return accuracies


def _accuracy(entries: Entries, model: str, job: Job, shelf: ResultCache) -> float | None:
    if job.spec.tree or job.spec.pooling or job.spec.one_tag is not None:
        return None
    try:
        tagger = entries.named(model, job.tested.name.corpus)
    except NotFoundError:
        return None
    require_same_words(job.tested, tagger)
    wanted = data_key(tagger, (), TaskSpec(job.spec.name)) | {"probe": TAGGER}
    records = results_of(entries.layout, tagger.id).values()
    current = [record for record in records if wanted.items() <= record["key"].items()]
    if not current:
        return None
    widest = max(current, key=lambda record: record["key"]["settings"]["beam"])
    predictions, task = load_predictions(entries.layout, widest["id"]), shelf.task(job)
    return tagger_accuracy(predictions, task.test.rows, task.gold, job.spec.label_map)


def tagger_accuracy(
    predictions: pa.Table, rows: Indices, gold: pa.Array, label_map: LabelMap | None
) -> float | None:
    """None unless the tagger was scored on all of these rows."""
    shared = np.isin(predictions["row"].to_numpy(), rows)
    if shared.sum() < len(rows):
        return None
    tags = predictions["predicted"].filter(shared).to_pylist()
    if label_map:
        tags = [label_map.classes.get(tag) for tag in tags]
    return float(np.mean([a == b for a, b in zip(tags, gold.to_pylist(), strict=True)]))
