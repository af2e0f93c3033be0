"""The answer of a sweep: one table with a line for each layer, and a sentence that reads it."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from featstore.results.metrics import TREE_METRICS, metric_named
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.stored.rows import best_layers, spread
from probes.wording import (
    Column,
    Row,
    baseline_names,
    deviation,
    filled_columns,
    percent,
    probe_text,
    ratio,
    rows_text,
    task_text,
)

BEST = "best on dev"
_MOST_SENTENCES = 6

Seeds = Sequence[Row]
"""The results of one layer that differ only in their seed."""

_QUESTION: dict[str, Callable[[Row], str]] = {
    "model": lambda row: str(row["model"]),
    "corpus": lambda row: f"{row['corpus']}{rows_text(row)}",
    "tested on": lambda row: str(row["test_corpus"]),
    "task": task_text,
    "fraction": lambda row: f"{row['train_fraction']:g}",
    "probe": probe_text,
    "metric": lambda row: metric_named(row["metric"]).title,
}
"""What a line is about, besides its layer."""
TEXT_COLUMNS = (*_QUESTION, "")
_BESIDE = {
    "baseline": "baseline",
    "length": "length_baseline",
    "bag of words": "bag_of_words_baseline",
    "control": "control_score",
    "selectivity": "selectivity",
    "untrained": "untrained_score",
    "skip-gram": "skipgram_score",
    "word2tag": "word2tag_score",
}


class Summary(NamedTuple):
    title: str
    headers: list[str]
    lines: list[list[Any]]
    answers: list[str]


def summary(rows: Sequence[Row]) -> Summary:
    varying = [name for name, text in _QUESTION.items() if len({*map(text, rows)}) > 1]
    questions = [
        grouped(alike, lambda row: tuple(row["layers"]))
        for alike in grouped(rows, lambda row: tuple(_QUESTION[name](row) for name in varying))
    ]
    tops = [_best(layers) for layers in questions]
    marked = {id(top) for top, layers in zip(tops, questions, strict=True) if layers[1:]}
    columns: list[Column] = [
        *((name, _of_first(_QUESTION[name])) for name in varying),
        ("layer", lambda seeds: layers_text(seeds[0]["layers"]) or None),
        ("dev", _shown("dev_score")),
        ("test", _shown("score")),
        ("sd", lambda seeds: deviation(spread([row["score"] for row in seeds]))),
        ("95% interval", lambda seeds: "{} to {}".format(*map(percent, _interval(seeds)))),
        *((name, _shown(field)) for name, field in _BESIDE.items()),
        ("compression", _shown("compression", ratio)),
        ("", lambda seeds: BEST if id(seeds) in marked else None),
    ]
    telling = _telling_apart([top[0] for top in tops], varying)
    answers = [
        _answer(top, id(top) in marked, [f"{n} {_QUESTION[n](top[0])}" for n in telling])
        for top in tops
    ]
    if len(answers) > _MOST_SENTENCES:
        answers = [f"Each of the {len(tops)} questions has its best layer marked."] * bool(marked)
    lines = [seeds for layers in questions for seeds in layers]
    return Summary(_title(rows, varying), *filled_columns(lines, columns), answers)


def _telling_apart(rows: Sequence[Row], names: list[str]) -> list[str]:
    """Without those that follow from the ones before, as a metric does from its task."""
    counts = [
        len({tuple(_QUESTION[name](row) for name in names[:end]) for row in rows})
        for end in range(len(names) + 1)
    ]
    return [name for name, (a, b) in zip(names, pairwise(counts), strict=True) if b > a]


def _title(rows: Sequence[Row], varying: list[str]) -> str:
    row, seeds = rows[0], len({row["seed"] for row in rows})
    own = {name: text(row) for name, text in _QUESTION.items() if name not in varying}
    parts = [
        " on ".join(own[name] for name in ("model", "corpus") if name in own),
        all(r["test_corpus"] != r["corpus"] for r in rows)
        and "tested on" in own
        and f"tested on {own['tested on']}",
        own.get("task"),
        own.get("fraction", "1") != "1" and f"fraction {own['fraction']}",
        "probe" in own and f"{own['probe']} probe",
        f"{own.get('metric', 'scores')} in %",
        seeds > 1 and f"mean of {seeds} seeds",
    ]
    return ", ".join(str(part) for part in parts if part)


def _of_first(text: Callable[[Row], str]) -> Callable[[Seeds], str]:
    return lambda seeds: text(seeds[0])


def _mean(seeds: Seeds, field: str) -> float | None:
    values = [row[field] for row in seeds if row.get(field) is not None]
    return fmean(values) if values else None


def _shown(field: str, show: Callable[[Any], object] = percent) -> Callable[[Seeds], object]:
    return lambda seeds: show(_mean(seeds, field))


def _interval(seeds: Seeds) -> tuple[float, float]:
    """It spans that of every seed."""
    return min(row["score_low"] for row in seeds), max(row["score_high"] for row in seeds)


def _best(layers: list[list[Row]]) -> Seeds:
    every = (row for seeds in layers for row in seeds)
    top = best_layers((tuple(row["layers"]), row["seed"], row["dev_score"] or 0) for row in every)
    return next(seeds for seeds in layers if tuple(seeds[0]["layers"]) == top)


def _answer(seeds: Seeds, has_rivals: bool, about: list[str]) -> str:
    row, score, (low, high) = seeds[0], _mean(seeds, "score") or 0, _interval(seeds)
    is_tree = metric_named(row["metric"]) in TREE_METRICS.values()
    fields = {"a chain from left to right": "baseline"} if is_tree else baseline_names(row)
    name, baseline = max(((n, _mean(seeds, f) or 0) for n, f in fields.items()), key=lambda x: x[1])
    # From the figures as they are printed, so that the reader's own subtraction agrees.
    gap = round(100 * score, 1) - round(100 * baseline, 1)
    which = "best baseline" if len(fields) > 1 else "baseline"
    against = f"{abs(gap):.1f} points {'above' if gap > 0 else 'below'} the {which} ({name})"
    if low <= baseline <= high:
        against = f"which cannot be told from the {which} ({name}, {percent(baseline)})"
    subject = f"layer {layers_text(row['layers'])}" if row["layers"] else f"the {row['probe']}"
    if shares := row["layer_weights"]:
        heaviest = row["layers"][shares.index(max(shares))]
        subject = f"the mix, in which layer {heaviest} weighs most,"
    subject += " is best on dev, and" * has_rivals
    text = f"{subject} scores {percent(score)} on test, {against}."
    return f"For {', '.join(about)}: {text}" if about else text[0].upper() + text[1:]
