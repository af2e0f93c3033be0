"""The results that a store holds for its present entries and labels."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featstore.errors import DamageError, FeatstoreError
from featstore.fingerprints import bytes_fingerprint, canonical, fingerprint
from featstore.results.baselines import Baselines, baselines_of
from featstore.results.intervals import Clusters, cluster_numbers, clusters_of
from featstore.results.interventions import INTERVENTION, intervention_row, is_fitted_on
from featstore.results.metrics import METRICS, Metric, TagCounts, tag_counts
from featstore.results.predictions import Predictions
from featstore.results.result import (
    has_baselines,
    has_interval,
    with_class_scores,
    with_test_scores,
)
from featstore.results.tasks import Task
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names
from featstore.storage.options import RESIDUAL, WORD
from featstore.storage.records import Record
from featstore.storage.results import all_results, load_predictions
from probes.estimators.builtin import options_of
from probes.grouping import grouped
from probes.parsing import Layers, layer_order
from probes.running.entries import Entries
from probes.running.jobs import ALGORITHM, data_key
from probes.spec import TAGGER, ProbeSpec
from probes.stored.rows import best_layers, row_of
from probes.tasks.loading import load, metric_of
from probes.tasks.spec import TaskSpec

log = logging.getLogger(__name__)


EntriesById = dict[str, list[OpenEntry]]
"""One entry may have several names."""


class Facets(NamedTuple):
    """What tells results apart, but for the seed. The defaults are those of a plain probe."""

    model: str
    corpus: str
    layers: Layers
    task: TaskSpec = TaskSpec(task="upos")
    test_corpus: str | None = None
    selection: str | None = None
    probe: str = ProbeSpec.probe
    probe_options: str = ""
    algorithm: int = ALGORITHM
    """Those of two versions are never averaged or paired, unless their ids are given."""
    rows: str = WORD
    site: str = RESIDUAL

    def by_name(self) -> dict[str, Hashable]:
        """With each of the task's settings on its own, as flags name them."""
        names = ("task", "train_fraction", *TaskSpec.flag_names())
        return self._asdict() | {name: getattr(self.task, name) for name in names}


PLAIN = Facets("", "", ()).by_name()
_FIRST = (
    *("model", "corpus", "layers", "task", "rows", "site"),
    *("test_corpus", "where", "selection", "missing"),
    *("label_map", "target_counts", "train_fraction", "train_words", "probe", "probe_options"),
    *("pooling", "one_tag", "units"),
)
FACETS = (*_FIRST, *(name for name in PLAIN if name not in _FIRST))
"""Results are listed in this order, and narrowed in it, so that an error names the likeliest."""


class Outcome(NamedTuple):
    """What statistics need of a result's predictions, which is small enough to keep."""

    clusters: Clusters
    tags: dict[str, TagCounts]
    rows: str
    gold: str
    """Fingerprints of the test rows and of their labels."""


@dataclass(eq=False)
class StoredResult:
    """One result under one name of its entry."""

    saved: Record
    spec: TaskSpec
    entry: OpenEntry
    tested: OpenEntry
    companions: dict[str, Record] = field(default_factory=dict)
    """Its control and its code lengths, by their role."""
    is_best: bool = False
    """Whether dev picks its layer, among the stored results that differ only in theirs."""

    @property
    def id(self) -> str:
        return str(self.saved["id"])

    @property
    def seed(self) -> int:
        return int(self.saved["key"]["seed"])

    @property
    def sample_seed(self) -> int:
        """What drew its training words. In version 1, all seeds had the sample of seed 0."""
        return self.seed if self.spec.is_drawn and self.facets.algorithm > 1 else 0

    @property
    def metric(self) -> Metric:
        return metric_of(self.spec)

    @property
    def score(self) -> float:
        return float(self.saved["scores"][self.metric.field])

    @property
    def dev_score(self) -> float:
        return float(self.saved["scores"].get(f"dev_{self.metric.field}") or 0)

    @cached_property
    def facets(self) -> Facets:
        key, name = self.saved["key"], self.entry.name
        is_tagger = key["probe"] == TAGGER
        return Facets(
            *(name.model, name.corpus, tuple(key["layers"]), self.spec),
            test_corpus=None if self.tested is self.entry else self.tested.name.corpus,
            selection=key.get("selection"),
            probe=key["probe"],
            probe_options=f"beam={key['settings']['beam']}" if is_tagger else options_of(key),
            algorithm=ALGORITHM if is_tagger else key["algorithm"],
            rows=name.rows,
            site=name.site,
        )

    @cached_property
    def by_name(self) -> dict[str, Hashable]:
        return self.facets.by_name()

    def apart_from(self, *names: str) -> Hashable:
        """Equal for results that differ only in their seed and in these facets."""
        return tuple(value for name, value in self.by_name.items() if name not in names)

    @cached_property
    def record(self) -> Record:
        """With the scores that an earlier release did not store, as far as they can be known."""
        if has_interval(self.saved):
            return self.saved
        if self.facets.selection or has_baselines(self.saved):
            return with_test_scores(self.saved, self.metric, self.predictions(), self.tested.table)
        task, baselines = self.task()
        return with_class_scores(self.saved, task, self.predictions(), baselines, self.entry.table)

    def task(self) -> tuple[Task, Baselines]:
        """Loaded again, which a selection's cannot be."""
        task = load(self.entry, self.entry.table.rows, self.spec, self.tested, self.sample_seed)
        return task, baselines_of(task, self.entry, self.tested)

    def row(self, seeds: Iterable["StoredResult"] = ()) -> Record:
        records, others = {"main": self.record, **self.companions}, [each.saved for each in seeds]
        return row_of(records, self.spec, self.entry, self.tested, others)

    def predictions(self) -> pa.Table:
        return load_predictions(self.entry.layout, self.id)

    @cached_property
    def outcome(self) -> Outcome:
        predictions, corpus = Predictions.of(table := self.predictions()), self.tested.table
        scored, among = predictions.rows, corpus.id
        if self.spec.pooling or corpus.kind in ("text", "span"):
            # With one row for each text, any kind of row and any tokenizer answer one question.
            texts = corpus.sentence_numbers(scored)
            if corpus.kind != "span" or (
                self.spec.task in corpus.sentence_labels and np.diff(texts).all()
            ):
                scored, among = texts, f"{corpus.corpus.id} by text"
        rows, gold = (bytes_fingerprint(each.tobytes()) for each in (scored, predictions.gold))
        return Outcome(
            clusters_of(self.metric, predictions, cluster_numbers(predictions, corpus)[0]),
            {} if predictions.are_numbers else tag_counts(table),
            fingerprint([among, rows]),
            # Labels are numbered as they first occur, and the gold ones come first.
            fingerprint([predictions.labels[: int(predictions.gold.max()) + 1], gold]),
        )


@dataclass(frozen=True)
class Analysis:
    """A ranking of units, or a similarity, under one name of each of its entries."""

    record: Record
    entry: OpenEntry
    other: OpenEntry

    @property
    def key(self) -> Record:
        return dict(self.record["key"])


def stored_results(
    layout: Layout, *, skip_damaged: bool = False, superseded: bool = False
) -> list[StoredResult]:
    """Those of replaced labels, splits or features are left out, and counted in a note.

    `superseded` also gives those of an earlier version that have been probed again since.
    """
    entries = _entries_by_id(layout, skip_damaged=skip_damaged)
    every = all_results(layout, on_damage=lambda error: log.warning("Left out: %s", error))
    records = {record["id"]: record for record in every.values()}
    found, outdated = [], 0
    for record in records.values() if superseded else _latest(records.values()):
        key = record["key"]
        if key.get("control") or key.get("mdl") or "analysis" in key:
            continue
        current = list(_under_its_names(record, entries))
        for result in current:
            result.companions = _companions(key, records)
        found += current
        outdated += not current
    if outdated:
        log.warning(
            "Results whose labels, splits or features have changed since are left out (%d). "
            "Run their probes again to have them.",
            outdated,
        )
    _name_label_maps(found)
    for same in grouped(found, lambda result: result.apart_from("layers")):
        best = best_layers((each.facets.layers, each.seed, each.dev_score) for each in same)
        for result in same:
            result.is_best = result.facets.layers == best
    return sorted(found, key=_order)


def _under_its_names(record: Record, entries: EntriesById) -> Iterator[StoredResult]:
    key = record["key"]
    is_later = key["probe"] != TAGGER and key["algorithm"] > ALGORITHM
    if is_later or key.get("metric") not in (None, *METRICS):
        return
    spec = TaskSpec.of_result(record)
    having = partial(_still_having, entries, tuple(key["layers"]), spec)
    for entry in having(key):
        for tested in having(key["test"]) if "test" in key else [entry]:
            if tested.name.model == entry.name.model and ("test" in key) == (tested is not entry):
                yield StoredResult(record, spec, entry, tested)


def _companions(key: Record, records: dict[str, Record]) -> dict[str, Record]:
    code = {name: value for name, value in key.items() if name != "test"} | {"mdl": True}
    keys = {
        "control": key | {"control": True},
        "main_mdl": code,
        "control_mdl": code | {"control": True},
    }
    ids = {role: fingerprint(each) for role, each in keys.items()}
    return {role: records[each] for role, each in ids.items() if each in records}


def _name_label_maps(results: list[StoredResult]) -> None:
    """One name for each map, and one map for each name, even if a file was edited or renamed."""
    maps = grouped(filter(None, (result.spec.label_map for result in results)), lambda each: each)
    names = {same[0]: min(each.name for each in same) for same in maps}
    uses = Counter(names.values())
    for result in results:
        if label_map := result.spec.label_map:
            name = names[label_map]
            name += f" {fingerprint(label_map.classes)[:6]}" * (uses[name] > 1)
            result.spec = replace(result.spec, label_map=replace(label_map, name=name))


def _order(result: StoredResult) -> tuple[object, ...]:
    model, corpus, _, task, *rest = (result.by_name[name] for name in FACETS)
    texts = [str(each or "") for each in rest]
    return model, corpus, layer_order(result.facets.layers), task, texts, result.seed


def _entries_by_id(layout: Layout, *, skip_damaged: bool) -> EntriesById:
    opener, entries = Entries(layout), EntriesById()
    for name in all_entry_names(layout, skip_damaged=skip_damaged):
        with suppress(DamageError) if skip_damaged else nullcontext():
            if name.entry:
                entries.setdefault(name.entry.id, []).append(opener.open(name))
    return entries


def _still_having(
    entries: EntriesById, layers: Layers, spec: TaskSpec, key: Record
) -> Iterator[OpenEntry]:
    for entry in entries.get(key["entry"], []):
        try:
            if data_key(entry, layers, spec).items() <= key.items():
                yield entry
        except FeatstoreError:  # This name lacks one of the layers.
            continue


def _latest(records: Iterable[Record]) -> list[Record]:
    """Of those that answer one question, the one by the highest version of its algorithm."""

    def question(record: Record) -> bytes:
        key = record["key"] | {"algorithm": None, "weights": None}
        return canonical(key | {"ranking": key.get("ranking", [])[:1]})

    def version(record: Record) -> list[object]:
        return [record["key"]["algorithm"], *record["key"].get("ranking", [])]

    return [
        record
        for same in grouped(records, question)
        for record in same
        if version(record) == max(map(version, same))
    ]


def stored_analyses(layout: Layout) -> list[Analysis]:
    """Those whose layers and labels are still what they were made from, under each name."""
    records = [r for r in all_results(layout, lambda _: None).values() if "layer" in r["key"]]
    entries = _entries_by_id(layout, skip_damaged=True) if records else {}

    def having(side: Record, spec: TaskSpec) -> Iterator[OpenEntry]:
        return _still_having(entries, (side["layer"],), spec, side)

    found = []
    for record in _latest(records):
        key, spec = record["key"], TaskSpec.of_result(record)
        for entry in having(key, spec):
            if key.get("test", key)["entry"] == key["entry"]:
                is_current = entry in having(key.get("test", key), spec)
                found += [Analysis(record, entry, entry)] * is_current
            else:
                others = (
                    o for o in having(key["test"], spec) if o.name.corpus == entry.name.corpus
                )
                found += [Analysis(record, entry, other) for other in others]
    return sorted(
        found, key=lambda each: (str(each.entry.name), each.key["layer"], each.record["id"])
    )


def stored_interventions(layout: Layout) -> list[Record]:
    """The rows of those whose layer and labels are still what they were fitted on."""
    every = all_results(layout, lambda _: None).values()
    records = [record for record in every if record["key"].get("analysis") == INTERVENTION]
    entries = _entries_by_id(layout, skip_damaged=True) if records else {}
    rows = [
        intervention_row(record, entry.name.model, entry.name.corpus)
        | {"scored": fingerprint([record["key"][name] for name in ("scored", "draws", "entry")])}
        for record in records
        for entry in entries.get(record["key"]["entry"], [])
        if is_fitted_on(record["key"], entry)
    ]
    return sorted(
        rows, key=lambda row: (row["model"], row["edit"], row["layer"], row["scale"] or 0)
    )
