"""Jobs: what identifies a result, and the cache that spares computing it twice."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from featstore.fingerprints import bytes_fingerprint, canonical, fingerprint
from featstore.results.baselines import Baselines, baselines_of
from featstore.results.predictions import Guesses
from featstore.results.result import ResultData, Weights, with_class_scores
from featstore.results.tasks import STORED_SPLITS, Splitter, Task
from featstore.rows import Rows, as_indices
from featstore.storage.chunks import LayerReader
from featstore.storage.entry import OpenEntry
from featstore.storage.options import WORD
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, load_result, load_weights
from featstore.storage.row_table import SENTENCE_COLUMNS, RowTable
from probes.estimators.base import Estimator, by_fold
from probes.parsing import Layers
from probes.tasks.inputs import input_reader
from probes.tasks.labels import target_words
from probes.tasks.loading import load
from probes.tasks.spec import TaskSpec

ALGORITHM = 2
"""Raise it when the same features, labels and settings would give another result."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of a corpus."""

    rows: Rows
    words: int

    @cached_property
    def record(self) -> Record:
        if len(self.rows) == self.words:
            return {}
        return {"selection": bytes_fingerprint(as_indices(self.rows).astype("<i8").tobytes())}


@dataclass(frozen=True, eq=False)
class Job:
    """One result to find or to compute."""

    entry: OpenEntry
    selection: Selection
    layers: Layers
    spec: TaskSpec
    estimator: Estimator
    seed: int
    test_entry: OpenEntry | None = None
    """For a transfer: the same model on the corpus whose test words are scored."""
    mdl: bool = False
    """A code length instead of a classifier."""
    splitter: Splitter = STORED_SPLITS

    @property
    def tested(self) -> OpenEntry:
        return self.test_entry or self.entry

    @property
    def at_home(self) -> "Job":
        """The job whose classifier a transfer uses."""
        return replace(self, test_entry=None) if self.test_entry else self

    @property
    def inputs(self) -> object:
        """Equal for jobs that read the same vector for each row."""
        heads = self.spec.is_arc and self.tested.table.label_tables["head"].name
        pools_some = self.spec.pooling and self.tested.table.kind != WORD
        chosen = pools_some and (self.tested.name.key, self.selection, self.spec.where)
        return self.tested.id, self.spec.pooling, heads, chosen

    def reader(self, layer: int) -> LayerReader:
        """Of the vectors that it trains on."""
        return input_reader(self.entry, layer, self.spec, self.selection.rows)

    @cached_property
    def key(self) -> Record:
        """Everything that decides the result."""
        key = {
            "algorithm": ALGORITHM,
            **data_key(self.entry, self.layers, self.spec, self.splitter),
            **self.selection.record,
            **self.spec.key(),
            "layers": list(self.layers),
            "probe": self.estimator.name,
            "settings": self.estimator.key(),
            "seed": self.seed,
        }
        if self.test_entry:
            key["test"] = data_key(self.test_entry, self.layers, self.spec, self.splitter)
        return key | ({"mdl": True} if self.mdl else {})

    @cached_property
    def id(self) -> str:
        return fingerprint(self.key)

    @cached_property
    def task_key(self) -> bytes:
        """Equal for jobs with the same words and labels, as a rule whatever their models."""
        corpora = [
            [each.id, self.splitter.key(each), _tables_key(each, self.spec)]
            for each in (self.entry.table, self.tested.table)
        ]
        is_own = "vocabulary_id" in self.spec.where_columns or self.entry.table.kind != WORD
        model = [self.entry.id, self.tested.id] if is_own else None
        settings, seed = self.spec.key(), self.seed if self.spec.is_drawn else None
        settings = {name: each for name, each in settings.items() if name not in ("units", "head")}
        return canonical(
            [corpora, self.selection.record, settings, model, not self.test_entry, seed]
        )


def data_key(
    entry: OpenEntry, layers: Layers, spec: TaskSpec, splitter: Splitter = STORED_SPLITS
) -> Record:
    """What a result reads of an entry. Once this differs, the result is out of date."""
    key = {
        "entry": entry.id,
        "splits": splitter.key(entry.table),
        **_tables_key(entry.table, spec),
    }
    # The values' checksum and not their generation, so that a change of format keeps results.
    values = [entry.layer(layer).checksum for layer in layers]
    return key | ({"values": values} if values else {})


def layer_key(entry: OpenEntry, layer: int, spec: TaskSpec) -> Record:
    """The same for one side of an analysis."""
    return {"layer": layer, **data_key(entry, (layer,), spec)}


def _tables_key(table: RowTable, spec: TaskSpec) -> Record:
    """The tables that the labels and the choice of words are read from."""
    record, own_tables = table.corpus.record, {n: t.name for n, t in table.of_the_model.items()}
    record = replace(record, labels=record.labels | own_tables)
    own: object = record.words_id if spec.shift is not None else record.labels.get(spec.column)
    if columns := spec.columns_among(record.labels)[1:] and spec.columns_among(record.labels):
        own = [record.labels.get(column) for column in columns]
    key: Record = {"labels": None if spec.is_structural else own}
    if spec.tree:
        columns = ["head", *["upos", "xpos"] * spec.is_structural]  # Tags say what is punctuation.
        key["tree_tables"] = [record.labels.get(name) for name in columns]
    if spec.where or spec.group:
        key["where_tables"] = {
            column: record.labels.get(column)
            or (record.sentence_table if column in SENTENCE_COLUMNS else record.word_table)
            for column in [*spec.where_columns, *filter(None, [spec.group])]
        }
    return key | ({"documents": record.sentence_table} if spec.cv else {})


class ResultCache:
    """What one sweep has at hand: its tasks and baselines, and its results, stored or not."""

    def __init__(self) -> None:
        self._records: dict[str, Record | None] = {}
        self._unsaved: dict[str, ResultData] = {}
        self._tasks: dict[bytes, Task] = {}
        self._baselines: dict[tuple[bytes, str, str], Baselines] = {}
        self.computed: set[str] = set()
        self.held: set[str] = set()
        """Those whose weights are needed again, and may not all be in the store."""

    def has(self, job: Job) -> bool:
        if job.id not in self._records:
            self._records[job.id] = load_result(job.entry.layout, job.id)
        return self._records[job.id] is not None

    def keep(self, job: Job, result: ResultData) -> None:
        if job.spec.label_map:
            result.record["label_map_name"] = job.spec.label_map.name
        if not result.save(job.entry.layout) or job.id in self.held:
            self._unsaved[job.id] = result
        self._records[job.id] = result.record
        self.computed.add(job.id)

    def record(self, job: Job) -> Record:
        record = self._records[job.id]
        assert record is not None
        return record

    def weights(self, job: Job) -> list[Weights]:
        """Of each fold, or of its one probe."""
        unsaved = self._unsaved.get(job.id)
        weights = unsaved.weights if unsaved else load_weights(job.entry.layout, job.id)
        return by_fold(weights, job.spec.cv)

    def predictions(self, job: Job) -> pa.Table:
        unsaved = self._unsaved.get(job.id)
        return unsaved.predictions if unsaved else load_predictions(job.entry.layout, job.id)

    def task(self, job: Job) -> Task:
        if job.task_key not in self._tasks:
            self._tasks[job.task_key] = load(
                job.entry, job.selection.rows, job.spec, job.tested, job.seed, job.splitter
            )
        return self._tasks[job.task_key]

    def scored(
        self, job: Job, record: Record, guesses: list[Guesses], weights: Weights
    ) -> ResultData:
        """A probe's result, from what its training says and each fold's guesses on test."""
        task, name = self.task(job), (job.task_key, job.entry.id, job.tested.id)
        if name not in self._baselines:
            self._baselines[name] = baselines_of(
                task, job.entry, job.tested, plain=job.spec.control
            )
        if job.spec.shift is not None:
            record["counts"]["target_words"] = len(target_words(job.entry.table, job.spec))
        if task.all_train_words < (job.spec.train_words or 0):
            record.setdefault("warnings", []).append(
                f"{job.entry.name.corpus} has only {task.all_train_words:,} training words for "
                f"{task.name}, fewer than --train-words, so the corpora are not evened out."
            )
        if task.warnings:
            record.setdefault("warnings", []).extend(task.warnings)
        table = task.predictions(Guesses.joined(guesses, [fold.test.rows for fold in task.parts]))
        record = with_class_scores(record, task, table, self._baselines[name], job.tested.table)
        return ResultData(record, table, weights)
