"""Results that are averaged: over seeds, and in a report also over models."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from featstore.errors import InputError, listed
from featstore.results.metrics import bootstrap_interval
from featstore.rows import Indices
from featstore.storage.records import Record
from probes.defaults import TAGGER
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.stored.access import stored_row
from probes.stored.listing import Facets, Stored
from probes.stored.rows import spread
from probes.wording import task_text


@dataclass(frozen=True, eq=False)
class Runs:
    by_seed: dict[int, list[Stored]]
    """With a result of each model for each seed."""

    @classmethod
    def of(cls, results: Iterable[Stored]) -> "Runs":
        groups = grouped(sorted(results, key=lambda r: r.seed), lambda result: result.seed)
        return cls({group[0].seed: group for group in groups})

    def __str__(self) -> str:
        facets = self.facets
        layers = f"layer {layers_text(facets.layers)}" if facets.layers else facets.probe
        return f"{self.first.tested.name}, {layers}, {task_text(self.row)}"

    @property
    def results(self) -> list[Stored]:
        return [result for group in self.by_seed.values() for result in group]

    @property
    def first(self) -> Stored:
        return self.results[0]

    @property
    def facets(self) -> Facets:
        return self.first.facets

    @cached_property
    def rows(self) -> list[Record]:
        return [stored_row(result, [result]) for result in self.results]

    @property
    def row(self) -> Record:
        return self.rows[0]

    def mean(self, field: str) -> float | None:
        """None unless every result has it."""
        values = [row.get(field) for row in self.rows]
        return None if None in values else fmean(values)  # type: ignore[arg-type]

    def mean_of(self, value: Callable[[Stored], float]) -> float:
        return fmean(map(value, self.results))

    @property
    def accuracies(self) -> list[float]:
        """One for each seed."""
        groups = self.by_seed.values()
        return [fmean(each.saved["scores"]["accuracy"] for each in group) for group in groups]

    @property
    def accuracy(self) -> float:
        return fmean(self.accuracies)

    @property
    def sd(self) -> float | None:
        return spread(self.accuracies)

    @cached_property
    def right(self) -> Indices:
        """For each test sentence, the right words of all the results together."""
        for result in self.results[1:]:
            require_same_test(self.first, result)
        total: Indices = np.sum([result.outcome.right for result in self.results], axis=0)
        return total

    @cached_property
    def interval(self) -> tuple[float, float]:
        if len(self.results) == 1:
            return self.row["accuracy_low"], self.row["accuracy_high"]
        return bootstrap_interval(self.right, len(self.results) * self.first.outcome.words)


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
    def sentence_differences(self) -> Indices:
        """Those of the two means, scaled to whole numbers."""
        first, other = self.first, self.other
        return first.right * len(other.results) - other.right * len(first.results)

    @property
    def difference(self) -> float:
        results = len(self.first.results) * len(self.other.results)
        return float(self.sentence_differences.sum() / (results * self.first.row["words"]))

    @property
    def interval(self) -> tuple[float, float]:
        """Of the difference, with both sides on the same drawn sentences."""
        results = len(self.first.results) * len(self.other.results)
        words = results * self.first.first.outcome.words
        return bootstrap_interval(self.sentence_differences, words)

    @property
    def seed_differences(self) -> list[float]:
        sides = np.broadcast_arrays(self.first.accuracies, self.other.accuracies)
        return list((sides[0] - sides[1]).tolist())


def require_same_test(first: Stored, other: Stored) -> None:
    a, b = first.outcome, other.outcome
    same_words = a.rows == b.rows or _test_words(first) == _test_words(other)
    if same_words and a.gold == b.gold:
        return
    sides = " and ".join(
        f"{Runs.of([each])} ({each.outcome.words.sum():,} words)" for each in (first, other)
    )
    how = "against different labels" if same_words else "on different test words"
    raise InputError(
        f"{sides} were scored {how}, so they cannot be compared word by word. "
        "Probe both on the same corpus and task."
    )


def _test_words(result: Stored) -> list[object]:
    """Corpora with different training words may still have the same test file."""
    corpus, rows = result.tested.corpus, result.predictions()["row"].to_numpy()
    columns = [corpus.column(name, rows).to_pylist() for name in ("form", "position")]
    return [*columns, result.outcome.words.tolist()]
