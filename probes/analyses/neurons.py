"""Neurons: which units of a layer matter for a task, and how much of it a few of them hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from featstore import Features
from featstore.errors import InputError, NotFoundError, SettingError, listed, require_choice
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.outliers import find_outliers
from featstore.paths import PathLike
from featstore.results.result import ResultData, new_record
from featstore.rows import as_indices, spread
from featstore.storage.options import WORD
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, load_result
from featstore.wording import parse_units, whole_number
from probes.analyses.ranking import by_means, by_weights, examples, measure_units
from probes.estimators.builtin import ESTIMATORS
from probes.running.entries import Entries
from probes.running.jobs import Job, ResultCache, layer_key
from probes.running.planning import plan
from probes.running.runner import compute
from probes.spec import DEFAULT_MEMORY, RANKINGS, SHOWN_UNITS, ProbeSpec
from probes.stored.access import chosen_layer
from probes.stored.listing import Analysis
from probes.stored.rows import row_of
from probes.tasks.label_maps import GivenMap
from probes.tasks.spec import GivenWhere, TaskSpec
from probes.tasks.trees import head_rows

if TYPE_CHECKING:
    import pandas as pd

ALGORITHM = 2
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


@dataclass(frozen=True)
class Neurons:
    """Get one from `probes.neurons`."""

    id: str
    cached: bool
    outlier_words: int
    """Training words of many times the usual size, which had no part in the ranking."""
    ranking: pd.DataFrame = field(repr=False)
    """Every unit, the first first: rank, unit, score, tag, sign, top_words."""
    curve: pd.DataFrame = field(repr=False)
    """A probe for each choice of units: kept, units, id, accuracy, and its interval."""
    examples: pd.DataFrame = field(repr=False)
    """For the units shown, each top word in its sentence, with the unit's values there."""


def neurons(
    features: Features,
    layer: int | str,
    task: str | None = None,
    *,
    one_tag: str | None = None,
    ranking: str = RANKINGS[0],
    keep: int | str | Iterable[int] | None = None,
    show: int | str | Iterable[int] | None = None,
    l1: float | None = None,
    weight_decay: float | None = None,
    where: GivenWhere = None,
    missing: str = TaskSpec.missing,
    label_map: GivenMap = None,
    pooling: str | None = None,
    train_words: int | None = None,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
    device: str = ProbeSpec.device,
    out: PathLike | None = None,
) -> Neurons:
    """As `featstore neurons`, whose flags the arguments are."""
    import pandas as pd

    if not isinstance(features, Features):
        raise SettingError("Neurons need store.features(model, corpus).")
    require_choice("--ranking", ranking, RANKINGS)
    if ranking == "means" and (l1, weight_decay) != (None, None):
        raise SettingError("--l1 and --weight-decay are for --ranking weights.")
    spec = ProbeSpec.parse(
        layers=(layer := chosen_layer(features, layer, task)),
        metric="accuracy",
        task=task,
        probe="elastic",  # One probe for all the tags ranks the units for each.
        l1=l1,
        weight_decay=weight_decay,
        where=where,
        missing=missing,
        label_map=label_map,
        pooling=pooling,
        train_words=train_words,
        seed=whole_number("--seed", seed, 0),
        memory=memory,
        device=device,
    )
    (entry, rows), cache = unwrap(features), ResultCache()
    lines = plan(Entries(entry.layout, [entry]), [(entry, rows)], spec, cache)
    job, *more = (line["main"] for line in lines)
    if more:
        raise SettingError("Units are ranked for one --task at a time.")
    replace(job.spec, one_tag=one_tag)  # It refuses a task that has no tags.
    width = job.reader(layer).generation.width
    sizes = _sizes(keep, width)
    shown = parse_units("--show", show, width) if show is not None else None
    key = {name: value for name, value in job.key.items() if name not in ("probe", "settings")}
    key |= layer_key(entry, layer, job.spec) | {
        "analysis": "neurons",
        "ranking": [ranking, ALGORITHM],
    }
    key |= {"tag": one_tag, "keep": sizes, "show": shown and list(shown)}
    key |= {"weights": job.id} if ranking == "weights" else {}
    if cached := bool(record := load_result(entry.layout, fingerprint(key))):
        table = load_predictions(entry.layout, fingerprint(key))
    else:
        (result := _analyse(job, key, cache, spec)).save(entry.layout)
        record, table = result.record, result.predictions
    assert record is not None
    if out is not None:
        from probes.reporting.writing import write_analyses

        write_analyses([Analysis(record, entry, entry)], out)
    frames = (
        pd.DataFrame(table.to_pydict()),
        *(pd.DataFrame(record[k]) for k in ("curve", "examples")),
    )
    return Neurons(record["id"], cached, record["counts"]["outlier_words"], *frames)


def _sizes(keep: int | str | Iterable[int] | None, width: int) -> list[int]:
    if keep is None:
        return sorted({max(round(share * width), 1) for share in _SHARES} - {width})
    if isinstance(keep, str) and keep == "none":
        return []
    sizes = parse_units("--keep", keep)
    if not 0 < sizes[0] <= sizes[-1] < width:
        raise SettingError(f"--keep counts units, from 1 to {width - 1}. For no curve, give none.")
    return list(sizes)


def _analyse(job: Job, key: Record, cache: ResultCache, spec: ProbeSpec) -> ResultData:
    task, corpus = cache.task(job), job.entry.table
    if key["tag"] is not None and key["tag"] not in task.classes:
        raise NotFoundError(
            f"No training word has the tag {key['tag']!r}. Choose from: {listed(task.classes)}."
        )
    if len(task.classes) < 2:
        raise InputError(
            f"All training words have the same {task.name}, so no unit tells any apart."
        )
    ranker, outliers = _without_outliers(job, key["tag"], cache)
    task = cache.task(ranker)
    tag = None if key["tag"] is None else task.classes.index(key["tag"])
    forms, names = corpus.forms
    # For each row, the words whose vectors it holds.
    words = np.column_stack([corpus.rows, *([head_rows(corpus)] if job.spec.is_arc else [])])
    types = words[task.train.rows] if job.spec.pooling else forms[words[task.train.rows]]
    statistics = measure_units(job.reader(key["layer"]), task, types)
    if "weights" in key:
        compute([ranker], cache, spec)
        weights = cache.weights(ranker)[0]["output.weight"].T * statistics.spread
        order, scores, by_class = by_weights(weights, tag)
    else:
        order, scores, by_class = by_means(statistics, tag)
    tags = np.abs(by_class[:, order]).argmax(axis=0) if tag is None else np.full(len(order), tag)
    is_low = by_class[tags, order] < 0
    extremes = zip(order, statistics.extreme_rows[is_low.astype(int), :, order], strict=True)
    top_rows = [words[r[r >= 0], unit * words.shape[1] // len(order)] for unit, r in extremes]
    table = pa.table(
        {
            "rank": np.arange(1, len(order) + 1),
            "unit": order,
            "score": scores[order].astype(np.float64),
            "tag": [task.classes[each] for each in tags],
            "sign": np.where(is_low, -1, 1),
            "top_words": [
                [] if job.spec.pooling else [names[f] for f in forms[r]] for r in top_rows
            ],
        }
    )
    places = np.argsort(order)[key["show"]] if key["show"] else range(len(order))[:SHOWN_UNITS]
    counts = {"units": len(order), "train_words": len(task.train.rows), "outlier_words": outliers}
    record = new_record(key, {}, counts) | {
        "curve": _curve(job, key, order, cache, spec),
        "examples": [
            example
            for n in places
            for example in examples(job, int(order[n]), top_rows[n], statistics, is_low=is_low[n])
        ],
        "shown": table.take(list(places)).to_pylist(),
        "ranker": ranker.id,
    }
    if job.spec.label_map:
        record["label_map_name"] = job.spec.label_map.name
    return ResultData(record, table)


def _without_outliers(job: Job, tag: str | None, cache: ResultCache) -> tuple[Job, int]:
    """With the number of its training words that were outliers."""
    whole = cache.task(replace(job, spec=replace(job.spec, train_words=None)))
    rows = np.union1d(whole.train.rows, whole.dev.rows)
    huge = rows[find_outliers(job.reader(job.layers[0]), rows)]
    task = cache.task(job)
    is_huge = np.isin(task.train.rows, huge)
    left = {task.classes[label] for label in np.unique(task.train.labels[~is_huge])}
    if not len(huge) or len(left) < 2 or tag not in {*left, None}:
        return job, 0  # Then their size is what there is to find.
    if job.spec.pooling and (table := job.entry.table).kind != WORD:  # Or its next token stands in.
        numbers = table.sentence_numbers(huge)
        huge = spread(table.boundaries[numbers], table.boundaries[numbers + 1])
    kept = np.setdiff1d(as_indices(job.selection.rows), huge, assume_unique=True)
    return replace(job, selection=replace(job.selection, rows=kept)), int(is_huge.sum())


def _curve(job: Job, key: Record, order: Any, cache: ResultCache, spec: ProbeSpec) -> list[Record]:
    """Each point is a probe of its own, trained on those units alone."""
    if not key["keep"]:
        return []
    task = replace(job.spec, one_tag=key["tag"])
    drawn = np.random.default_rng([job.seed, 2]).permutation(len(order))
    whole = replace(job, spec=task, estimator=ESTIMATORS[ProbeSpec.probe])
    jobs = {("all", len(order)): whole}
    for kept, units in (("top", order), ("bottom", order[::-1]), ("random", drawn)):
        for size in key["keep"]:
            chosen = tuple(sorted(map(int, units[:size])))
            jobs[kept, size] = replace(whole, spec=replace(task, units=chosen))
    compute(list(jobs.values()), cache, spec)
    fields = ("id", "accuracy", "accuracy_low", "accuracy_high", "macro_f1", "majority_baseline")
    points = []
    for (kept, size), each in jobs.items():
        row = row_of({"main": cache.record(each)}, each.spec, job.entry, job.entry)
        points.append({"kept": kept, "units": size, **{name: row[name] for name in fields}})
    return points
