"""Which stored results a comparison means."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.results.predictions import Predictions
from featstore.results.result import row_metrics
from probes.estimators.hyperparameters import EstimatorSpec
from probes.grouping import grouped
from probes.spec import BASELINES, TAGGER
from probes.statistics.runs import Pair, Runs
from probes.stored.access import by_id
from probes.stored.listing import Facets, StoredResult
from probes.stored.selectors import (
    CHOSEN_BY,
    Tests,
    having,
    is_best,
    matching,
    metadata,
    parse_selectors,
    passing,
    require_each,
    settled,
)
from probes.tasks.label_maps import LabelMap

log = logging.getLogger(__name__)

Against = Mapping[str, Any] | Iterable[str] | str | None

_FOLLOWS = {
    "probe": ["probe_options", "pooling"],
    "corpus": ["test_corpus"],
    "meta": ["model"],
    "rows": ["pooling"],
}
"""What may change along with what --against names."""
_OF_THE_TASK = ("corpus", "task", "where", "selection", "missing", "label_map", "one_tag")


def pairs_by_id(results: list[StoredResult], ids: Sequence[str]) -> list[Pair]:
    if len(ids) < 2:
        raise SettingError("Give two ids or more: the first is compared with each of the others.")
    first, *others = (Runs.of([by_id(results, each)]) for each in ids)
    # Results that are named one by one are meant, whatever their seeds.
    return [Pair.of(first, Runs({first.first.seed: other.results})) for other in others]


def pairs_by_selectors(
    results: list[StoredResult], selectors: Mapping[str, Any], against: Against
) -> list[Pair]:
    changes, own = _parse_against(against, results), parse_selectors(selectors)
    if kind := changes.pop("baseline", None):
        if changes:
            raise SettingError("A baseline is that of the first side, so give no other --against.")
        require_each(chosen := settled(matching(results, own), own), selectors)
        return [Pair.of(first, _baselines(first, kind)) for first in _runs(chosen)]
    if changes.keys() & (flags := EstimatorSpec.flag_names()):
        changes = {flag: selectors.get(flag) for flag in flags} | changes
    changed = parse_selectors(changes)
    chosen = matching(results, own)
    if "model" in changed and "model" not in own:
        chosen = [result for result in chosen if not changed["model"](result)] or chosen
    chosen = settled(chosen, own)
    require_each(chosen, selectors)
    found = [(first, _others(results, first.facets, own, changed)) for first in _runs(chosen)]
    require_each([result for _, others in found for result in others], changes)
    pairs: dict[frozenset[Facets], Pair] = {}
    for first, others in found:
        for other in _runs(others):
            sides = frozenset([first.facets, other.facets])
            if len(sides) == 2 and sides not in pairs:
                pairs[sides] = _paired(first, other)
    if not pairs:
        raise NotFoundError("--against names the same results again. Name what differs.")
    return list(pairs.values())


def _others(
    results: list[StoredResult], first: Facets, own: Tests, changed: Tests
) -> list[StoredResult]:
    """The results that are as the first side in all but what --against names."""
    free = {facet for name in changed for facet in _FOLLOWS.get(name, [])}
    tests = {name: having(name, [v]) for name, v in first.by_name().items() if name not in free}
    if "test_corpus" in own:
        tested = first.test_corpus or first.corpus
        tests["test_corpus"] = lambda result: result.tested.name.corpus == tested
    if own.get("layers") is is_best:  # Each side has its own.
        tests["layers"] = is_best
    tests |= changed | {name: test for name, test in own.items() if name == "seed"}
    named = {name: changed[name] for name in ("model", "probe") if name in changed}
    taggers = passing(results, named | {"tagger": having("probe", [TAGGER])}) if named else []
    if taggers and not passing(results, tests):
        # A tagger has no layer, classifier or seed to match.
        results, tests = taggers, {name: t for name, t in tests.items() if name in _OF_THE_TASK}
    decided = {*tests, *named, *(["model"] if "meta" in tests else [])}
    return settled(matching(results, tests), decided)


def _paired(first: Runs, other: Runs) -> Pair:
    pair = Pair.of(first, other)
    for whole, kept in ((first, pair.first), (other, pair.other)):
        if unmatched := sorted(whole.by_seed.keys() - kept.by_seed.keys()):
            log.warning("Seeds %s of %s have no match, and are left out.", listed(unmatched), whole)
    return pair


def _runs(results: list[StoredResult]) -> list[Runs]:
    return [Runs.of(group) for group in grouped(results, lambda result: result.facets)]


def _parse_against(against: Against, results: list[StoredResult]) -> dict[str, Any]:
    if not against:
        raise SettingError("Say what differs, as in --against layer=1 or --against model=NAME.")
    if isinstance(against, Mapping):
        given = list(against.items())
    else:
        texts = [against] if isinstance(against, str) else against
        given = [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in texts]
    changes: dict[str, Any] = {}
    for key, value in given:
        name = {"layer": "layers"}.get(key, key.replace("-", "_"))
        if name == "seed":
            raise SettingError("Seeds are matched and averaged. To compare two, give their ids.")
        if name == "baseline" and str(value) in BASELINES:
            changes[name] = value
        elif name not in CHOSEN_BY and value != "" and any(key in metadata(r) for r in results):
            wanted = value if isinstance(value, list | tuple) else [value]
            changes.setdefault("meta", []).extend(f"{key}={each}" for each in wanted)
        elif name not in CHOSEN_BY or name in changes or value == "":
            raise SettingError(
                f"Cannot read --against for {key!r}. Give NAME=VALUE once for each flag or meta "
                "key that differs, as in layer=1, layer=0-3, model=bert or probe=mlp."
            )
        else:
            changes[name] = value
    return changes


def with_label_map(
    results: list[StoredResult], pair: Pair, label_map: LabelMap | None
) -> Pair | None:
    """The same two sides and seeds, with that map or with none. None if one is not stored."""
    sides = []
    for side in (pair.first, pair.other):
        if side.first.spec.label_map == label_map:  # Also a baseline, which is not stored.
            sides.append(side)
            continue
        keys = {(each.apart_from("label_map"), each.seed) for each in side.results}
        mapped = (each for each in results if each.spec.label_map == label_map)
        found = [each for each in mapped if (each.apart_from("label_map"), each.seed) in keys]
        if len(found) < len(keys):
            return None
        sides.append(Runs.of(found))
    return Pair(*sides)


Side = Any
"""A DataFrame with the column id, an id, several ids, or the name of a baseline."""


def pairs_of_sides(results: list[StoredResult], sides: Iterable[tuple[Side, Side]]) -> list[Pair]:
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


def _mean(results: list[StoredResult], side: Side, number: int) -> Runs:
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


def _predictions(result: StoredResult, kind: str) -> pa.Table:
    if result.spec.is_structural:
        raise InputError(f"{result.spec.task} has no most frequent tag. Its baseline is a chain.")
    if result.facets.selection:
        raise InputError("A selection's words are not stored. Probe with where=... instead.")
    task, baselines = result.task()
    if BASELINES[kind] not in baselines.guesses:
        has = [name for name, field in BASELINES.items() if field in baselines.guesses]
        lacks = "vocabulary of words" if kind == "vocabulary" else f"{kind} baseline for this task"
        raise InputError(f"{result.entry.name} has no {lacks}. Compare with {listed(has)}.")
    return task.predictions(baselines.guesses[BASELINES[kind]])


class _Baseline(StoredResult):
    """What a result's training words alone predict for its test words."""

    def __init__(self, result: StoredResult, kind: str, predictions: pa.Table) -> None:
        record, numbered = result.record, Predictions.of(predictions)
        metrics = row_metrics(result.metric).values()
        scores = record["scores"] | {metric.field: metric.of(numbered) for metric in metrics}
        key = record["key"] | {"layers": [], "probe": BASELINES[kind]}
        saved = record | {"scores": scores, "key": key}
        super().__init__(saved, result.spec, result.entry, result.tested)
        self._predictions = predictions

    def predictions(self) -> pa.Table:
        return self._predictions
