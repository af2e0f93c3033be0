"""Results that are averaged: over seeds, and in a report also over models."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore.errors import InputError, listed
from featstore.results.intervals import interval
from featstore.results.metrics import Metric
from featstore.rows import Indices
from featstore.storage.records import Record
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.spec import TAGGER
from probes.stored.listing import Facets, StoredResult
from probes.stored.rows import spread
from probes.wording import scored_items, task_text


@dataclass(frozen=True, eq=False)
class Runs:
    by_seed: dict[int, list[StoredResult]]
    """With a result of each model for each seed."""

    @classmethod
    def of(cls, results: Iterable[StoredResult]) -> "Runs":
        groups = grouped(sorted(results, key=lambda r: r.seed), lambda result: result.seed)
        return cls({group[0].seed: group for group in groups})

    def __str__(self) -> str:
        facets = self.facets
        layers = f"layer {layers_text(facets.layers)}" if facets.layers else facets.probe
        return f"{self.first.tested.name}, {layers}, {task_text(self.row)}"

    @property
    def results(self) -> list[StoredResult]:
        return [result for group in self.by_seed.values() for result in group]

    @property
    def first(self) -> StoredResult:
        return self.results[0]

    @property
    def facets(self) -> Facets:
        return self.first.facets

    @property
    def metric(self) -> Metric:
        return self.first.metric

    @cached_property
    def rows(self) -> list[Record]:
        return [result.row() for result in self.results]

    @property
    def row(self) -> Record:
        return self.rows[0]

    def mean(self, field: str) -> float | None:
        """Over `seeds_with` it."""
        seeds = self.seeds_with(field)
        return fmean(row[field] for row in self.rows if row["seed"] in seeds) if seeds else None

    def seeds_with(self, field: str) -> set[int]:
        """Those for which every model has it, as only some may have a control."""
        lacking = {row["seed"] for row in self.rows if row.get(field) is None}
        return {row["seed"] for row in self.rows} - lacking

    def mean_of(self, value: Callable[[StoredResult], float]) -> float:
        return fmean(map(value, self.results))

    def scores(self, metric: Metric | None = None) -> list[float]:
        """One for each seed. As a rule by its own metric."""
        field, groups = (metric or self.metric).field, self.by_seed.values()
        return [fmean(each.saved["scores"][field] for each in group) for group in groups]

    @property
    def score(self) -> float:
        return fmean(self.scores())

    @property
    def dev_score(self) -> float:
        return self.mean("dev_score") or 0

    @property
    def baseline(self) -> float:
        """Seeds differ in it where each has its own sample."""
        return fmean(row["baseline"] for row in self.rows)

    @property
    def sd(self) -> float | None:
        return spread(self.scores())

    @cached_property
    def totals(self) -> NDArray[Any]:
        """For each seed and each cluster of test words, the sum over its models."""
        for result in self.results[1:]:
            require_same_test(self.first, result)
        groups = self.by_seed.values()
        return np.array([sum(each.outcome.clusters.totals for each in group) for group in groups])

    @property
    def models(self) -> int:
        return len(self.results) // len(self.by_seed)

    @property
    def sizes(self) -> Indices:
        return self.first.outcome.clusters.sizes

    @property
    def train_words(self) -> int:
        """Of the smallest training set."""
        return int(min(row["train_words"] for row in self.rows))

    @property
    def train_words_together(self) -> int:
        """About how many different words its seeds have trained on."""
        samples = len({result.sample_seed for result in self.results})
        counts = self.first.record["counts"]
        return int(min(samples * self.train_words, counts.get("all_train_words", self.train_words)))

    @cached_property
    def interval(self) -> tuple[float, float]:
        return interval(self.metric, self.totals / self.models, self.sizes)


@dataclass(frozen=True)
class Pair:
    """Two sides on the same test words, with the seeds that both have."""

    first: Runs
    other: Runs

    @classmethod
    def of(cls, first: Runs, other: Runs) -> "Pair":
        require_same_test(first.first, other.first)
        if TAGGER in (first.facets.probe, other.facets.probe):
            return cls(first, other)  # A tagger's seed is its model's, and has no match in a probe.
        if not (seeds := first.by_seed.keys() & other.by_seed.keys()):
            raise InputError(
                f"{first} has the seeds {listed(first.by_seed)}, and {other} has "
                f"{listed(other.by_seed)}. Probe both with the same --seed."
            )
        return cls(*(Runs({s: side.by_seed[s] for s in sorted(seeds)}) for side in (first, other)))

    @property
    def differences(self) -> NDArray[Any]:
        """For each seed and cluster. Times `scale`, so that counts of right words stay whole."""
        first, other = self.first, self.other
        return np.asarray(first.totals * other.models - other.totals * first.models)

    @property
    def scale(self) -> int:
        return self.first.models * self.other.models

    @property
    def seed_differences(self) -> list[float]:
        sides = np.broadcast_arrays(self.first.scores(), self.other.scores())
        return list((sides[0] - sides[1]).tolist())


def require_same_test(first: StoredResult, other: StoredResult) -> None:
    a, b = first.outcome, other.outcome
    same_words = a.rows == b.rows or _test_words(first) == _test_words(other)
    if same_words and a.gold == b.gold:
        if first.metric is not other.metric:
            advice = "Probe both with the same --metric."
            if TAGGER in (first.facets.probe, other.facets.probe):
                advice = "A tagger is tested by accuracy alone, so leave out --metric."
            raise InputError(
                f"{Runs.of([first])} is scored by {first.metric.title}, and {Runs.of([other])} by "
                f"{other.metric.title}. {advice}"
            )
        if not np.array_equal(a.clusters.sizes, b.clusters.sizes):
            raise InputError(
                f"{Runs.of([first])} and {Runs.of([other])} have other groups of rows. "
                "Probe both with the same --group."
            )
        return
    sides = " and ".join(
        f"{Runs.of([each])} ({each.outcome.clusters.sizes.sum():,} {scored_items([each.row()])})"
        for each in (first, other)
    )
    how = "against different labels" if same_words else "on different test words"
    raise InputError(
        f"{sides} were scored {how}, so they cannot be compared word by word. "
        "Probe both on the same corpus and task."
    )


def _test_words(result: StoredResult) -> list[object]:
    """Corpora with different training words may still have the same test file."""
    corpus, rows = result.tested.table, result.predictions()["row"].to_numpy()
    columns = [corpus.column(name, rows).to_pylist() for name in ("form", "position")]
    if corpus.kind == "text":  # Whatever template or chat was made of them.
        columns = [[each.forms for each in corpus.corpus.sentences(rows)]]
    return [*columns, result.outcome.clusters.sizes.tolist()]
