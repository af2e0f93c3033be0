"""Pairs whose sides a caller has put together: means of any results, and baselines."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from featstore.errors import InputError, SettingError, listed
from featstore.results.baselines import baselines_of
from featstore.results.scoring import predictions_table
from probes.comparing.runs import Pair, Runs
from probes.defaults import BASELINES
from probes.stored.access import by_id
from probes.stored.listing import Stored
from probes.tasks.loading import load

Side = Any
"""A DataFrame with the column id, an id, several ids, or the name of a baseline."""


def pairs_of_sides(results: list[Stored], sides: Iterable[tuple[Side, Side]]) -> list[Pair]:
    pairs = []
    for number, pair in enumerate(sides, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise SettingError(f"Pair {number} is not two sides. Give pairs=[(first, other), ...].")
        first, other = _mean(results, pair[0], number), pair[1]
        if isinstance(other, str) and other in BASELINES:
            pairs.append(Pair.of(first, _baselines(first, other)))
        else:
            pairs.append(both := Pair.of(first, second := _mean(results, other, number)))
            if len(both.first.results + both.other.results) < len(first.results + second.results):
                raise InputError(f"The sides of pair {number} have other seeds. Give the same.")
    if not pairs:
        raise SettingError("Give at least one pair.")
    return pairs


def _ids(side: Side) -> list[str]:
    return [side] if isinstance(side, str) else list(side["id"] if hasattr(side, "id") else side)


def _mean(results: list[Stored], side: Side, number: int) -> Runs:
    if not (ids := _ids(side)):
        raise SettingError(f"A side of pair {number} has no result. Check how it was chosen.")
    runs = Runs.of(by_id(results, each) for each in ids)
    counts = {seed: len(group) for seed, group in runs.by_seed.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"A side of pair {number} has more results for some seeds than for others "
            f"({listed(f'{n} for seed {seed}' for seed, n in counts.items())}). Probe the rest."
        )
    return runs


def _baselines(runs: Runs, kind: str) -> Runs:
    """Each is found once for each sample of the training words."""
    found: dict[object, pa.Table] = {}
    for result in runs.results:
        if (result.facets, result.sample_seed) not in found:
            found[result.facets, result.sample_seed] = _predictions(result, kind)
    return Runs.of(_Baseline(r, kind, found[r.facets, r.sample_seed]) for r in runs.results)


def _predictions(result: Stored, kind: str) -> pa.Table:
    if result.spec.is_structural:
        raise InputError(f"{result.spec.name} has no most frequent tag. Its baseline is a chain.")
    if result.facets.selection:
        raise InputError("A selection's words are not stored. Probe with where=... instead.")
    task = load(
        result.entry, result.entry.corpus.rows, result.spec, result.tested, result.sample_seed
    )
    baselines = baselines_of(task, result.entry, result.tested)
    if (memorised := baselines.by_form if kind == "form" else baselines.by_vocabulary) is None:
        raise InputError(f"{result.entry.name} has no vocabulary of words. Compare with form.")
    return predictions_table(task, pa.array(task.classes, pa.string()).take(memorised.commonest))


class _Baseline(Stored):
    """What a result's training words alone predict for its test words."""

    def __init__(self, result: Stored, kind: str, predictions: pa.Table) -> None:
        record = result.record
        scores = record["scores"] | {"accuracy": record["scores"][BASELINES[kind]]}
        key = record["key"] | {"layers": [], "probe": BASELINES[kind]}
        saved = record | {"scores": scores, "key": key}
        super().__init__(saved, result.spec, result.entry, result.tested)
        self._predictions = predictions

    def predictions(self) -> pa.Table:
        return self._predictions
