"""The results that a store holds for its present entries and labels."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa

from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.results.baselines import baselines_of
from featstore.results.intervals import Clusters, clusters_of
from featstore.results.metrics import TagCounts, tag_counts
from featstore.results.scoring import has_baselines, is_scored, scored, scored_alone
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.results import all_results, load_predictions
from probes.defaults import MISSING, TAGGER, TARGET_COUNTS
from probes.grouping import grouped
from probes.parsing import Layers
from probes.running.jobs import ALGORITHM
from probes.stored.current import entries_by_id, latest, still_having
from probes.tasks.loading import load
from probes.tasks.spec import TaskSpec
from probes.tasks.where import where_text
from probes.training.settings import DEFAULT_PROBE, changed_flags

log = logging.getLogger(__name__)


class Facets(NamedTuple):
    """What tells results apart, but for the seed. The defaults are those of a plain probe."""

    model: str
    corpus: str
    layers: Layers
    task: str = "upos"
    test_corpus: str | None = None
    where: str | None = None
    selection: str | None = None
    missing: str = MISSING[0]
    label_map: str | None = None
    """A fingerprint of its content."""
    target_counts: tuple[int, int] = TARGET_COUNTS
    train_fraction: float = 1.0
    train_words: int | None = None
    probe: str = DEFAULT_PROBE
    probe_options: str = ""
    pooling: str | None = None
    one_tag: str | None = None
    units: tuple[int, ...] | None = None
    algorithm: int = ALGORITHM
    """Those of two versions are never averaged or paired, unless their ids are given."""


class Outcome(NamedTuple):
    """What statistics need of a result's predictions, which is small enough to keep."""

    clusters: Clusters
    tags: dict[str, TagCounts]
    rows: str
    gold: str
    """Fingerprints of the test rows and of their labels."""


@dataclass(eq=False)
class Stored:
    """One result under one name of its entry."""

    saved: Record
    spec: TaskSpec
    entry: OpenEntry
    tested: OpenEntry
    companions: dict[str, Record] = field(default_factory=dict)
    """Its control and its code lengths, by their role."""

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

    @cached_property
    def facets(self) -> Facets:
        key, spec = self.saved["key"], self.spec
        options = changed_flags(key["probe"], key["settings"])
        return Facets(
            *(self.entry.name.model, self.entry.name.corpus, tuple(key["layers"]), spec.name),
            test_corpus=None if self.tested is self.entry else self.tested.name.corpus,
            where=where_text(spec.where) or None,
            selection=key.get("selection"),
            missing=spec.missing,
            label_map=spec.label_map and fingerprint(spec.label_map.classes),
            target_counts=spec.target_counts,
            train_fraction=spec.train_fraction,
            train_words=spec.train_words,
            pooling=spec.pooling,
            one_tag=spec.one_tag,
            units=spec.units,
            algorithm=ALGORITHM if key["probe"] == TAGGER else key["algorithm"],
            probe=key["probe"],
            probe_options=f"beam={key['settings']['beam']}" if key["probe"] == TAGGER else options,
        )

    @cached_property
    def record(self) -> Record:
        """With the scores that an earlier release did not store, as far as they can be known."""
        if is_scored(self.saved):
            return self.saved
        entry = self.entry
        if self.facets.selection or has_baselines(self.saved):
            return scored_alone(self.saved, self.predictions(), self.tested.corpus)
        task = load(entry, entry.corpus.rows, self.spec, entry, self.sample_seed)
        baselines = baselines_of(task, entry, entry)
        return scored(self.saved, task, self.predictions(), baselines, entry.corpus)

    @property
    def records(self) -> dict[str, Record]:
        return {"main": self.record, **self.companions}

    def predictions(self) -> pa.Table:
        return load_predictions(self.entry.layout, self.id)

    @cached_property
    def outcome(self) -> Outcome:
        predictions = self.predictions()
        rows, gold = (
            predictions["row"].to_numpy(),
            predictions["label"].chunk(0).dictionary_encode(),
        )
        labels = [gold.dictionary.to_pylist(), bytes_fingerprint(gold.indices.to_numpy().tobytes())]
        return Outcome(
            clusters_of(predictions, self.tested.corpus),
            tag_counts(predictions),
            fingerprint([self.tested.corpus.record.words_id, bytes_fingerprint(rows.tobytes())]),
            fingerprint(labels),
        )


def stored_results(
    layout: Layout, *, skip_damaged: bool = False, superseded: bool = False
) -> list[Stored]:
    """Those of replaced labels, splits or features are left out, and counted in a note.

    `superseded` also gives those of an earlier version that have been probed again since.
    """
    entries = entries_by_id(layout, skip_damaged=skip_damaged)
    every = all_results(layout, on_damage=lambda error: log.warning("Left out: %s", error))
    records = {record["id"]: record for record in every.values()}
    found, outdated = [], 0
    for record in records.values() if superseded else latest(records.values()):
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
    return sorted(found, key=_order)


def _under_its_names(record: Record, entries: dict[str, list[OpenEntry]]) -> Iterator[Stored]:
    key, spec = record["key"], TaskSpec.of_result(record)
    if key["probe"] != TAGGER and key["algorithm"] > ALGORITHM:
        return
    having = partial(still_having, entries, tuple(key["layers"]), spec)
    for entry in having(key):
        for tested in having(key["test"]) if "test" in key else [entry]:
            if tested.name.model == entry.name.model and ("test" in key) == (tested is not entry):
                yield Stored(record, spec, entry, tested)


def _companions(key: Record, records: dict[str, Record]) -> dict[str, Record]:
    code = {name: value for name, value in key.items() if name != "test"} | {"mdl": True}
    keys = {
        "control": key | {"control": True},
        "main_mdl": code,
        "control_mdl": code | {"control": True},
    }
    ids = {role: fingerprint(each) for role, each in keys.items()}
    return {role: records[each] for role, each in ids.items() if each in records}


def _name_label_maps(results: list[Stored]) -> None:
    """One name for each map, and one map for each name, even if a file was edited or renamed."""
    groups = grouped((r for r in results if r.spec.label_map), lambda r: r.facets.label_map)
    names = [min(r.spec.label_map.name for r in group if r.spec.label_map) for group in groups]
    for name, group in zip(names, groups, strict=True):
        suffix = f" {str(group[0].facets.label_map)[:6]}" if names.count(name) > 1 else ""
        for result in group:
            assert result.spec.label_map
            renamed = result.spec.label_map._replace(name=name + suffix)
            result.spec = replace(result.spec, label_map=renamed)


def _order(result: Stored) -> tuple[object, ...]:
    model, corpus, layers, task, *rest = result.facets
    return model, corpus, len(layers), layers, task, [str(each or "") for each in rest], result.seed
