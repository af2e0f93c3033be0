"""What one sweep has at hand: its tasks, and its results, whether stored or not."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from featstore.fingerprints import canonical
from featstore.results.baselines import Baselines, baselines_of
from featstore.results.scoring import keep_result, predictions_table, scored
from featstore.results.tasks import Labels, Task
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, load_result, load_weights
from probes.running.jobs import Job
from probes.tasks.labelling import target_words
from probes.tasks.loading import load

Arrays = dict[str, NDArray[Any]]


class ResultCache:
    def __init__(self) -> None:
        self._records: dict[str, Record | None] = {}
        self._unsaved: dict[str, tuple[pa.Table, Arrays]] = {}
        self._tasks: dict[bytes, Task] = {}
        self._baselines: dict[tuple[bytes, str, str], Baselines] = {}
        self.computed: set[str] = set()

    def has(self, job: Job) -> bool:
        if job.id not in self._records:
            self._records[job.id] = load_result(job.entry.layout, job.id)
        return self._records[job.id] is not None

    def record(self, job: Job) -> Record:
        record = self._records[job.id]
        assert record is not None
        return record

    def weights(self, job: Job) -> Arrays:
        unsaved = self._unsaved.get(job.id)
        return unsaved[1] if unsaved else load_weights(job.entry.layout, job.id)

    def predictions(self, job: Job) -> pa.Table:
        unsaved = self._unsaved.get(job.id)
        return unsaved[0] if unsaved else load_predictions(job.entry.layout, job.id)

    def task(self, job: Job) -> Task:
        name = _task_key(job)
        if name not in self._tasks:
            self._tasks[name] = load(job.entry, job.selection.rows, job.spec, job.tested, job.seed)
        return self._tasks[name]

    def keep_classifier(self, job: Job, record: Record, predicted: Labels, weights: Arrays) -> None:
        task = self.task(job)
        predictions = predictions_table(task, pa.array(task.classes, pa.string()).take(predicted))
        if job.spec.shift is not None:
            record["counts"]["target_words"] = len(target_words(job.entry.corpus, job.spec))
        if task.all_train_words < (job.spec.train_words or 0):
            record["warnings"] = [
                *record.get("warnings", []),
                f"{job.entry.name.corpus} has only {task.all_train_words:,} training words for "
                f"{task.name}, fewer than --train-words, so the corpora are not evened out.",
            ]
        self.keep(job, self._scored(job, record, predictions), predictions, weights)

    def keep(self, job: Job, record: Record, predictions: pa.Table, weights: Arrays) -> None:
        if job.spec.label_map:
            record["label_map_name"] = job.spec.label_map.name
        if not keep_result(job.entry, record, predictions, weights):
            self._unsaved[job.id] = predictions, weights
        self._records[job.id] = record
        self.computed.add(job.id)

    def _scored(self, job: Job, record: Record, predictions: pa.Table) -> Record:
        task, name = self.task(job), (_task_key(job), job.entry.id, job.tested.id)
        if name not in self._baselines:
            self._baselines[name] = baselines_of(task, job.entry, job.tested)
        return scored(record, task, predictions, self._baselines[name], job.tested.corpus)


def _task_key(job: Job) -> bytes:
    """Equal for jobs with the same words and labels, as a rule whatever their models."""
    corpora = [
        [entry.corpus.record.words_id, entry.corpus.record.splits, job.spec.tables(entry.corpus)]
        for entry in (job.entry, job.tested)
    ]
    model = job.entry.id if "vocabulary_id" in job.spec.where_columns else None
    return canonical(
        [
            corpora,
            job.selection.record,
            replace(job.spec, units=None).record(),
            model,
            not job.test_entry,
            job.seed if job.spec.is_drawn else None,
        ]
    )
