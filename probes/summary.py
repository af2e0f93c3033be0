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

_MOST_SENTENCES = 6

Seeds = Sequence[Row]
"""The results of one layer that differ only in their seed."""

_QUESTION: dict[str, Callable[[Row], str]] = {
    "model": lambda row: str(row["model"]),
    "corpus": lambda row: f"{row['corpus']}{rows_text(row)}",
    "tested on": lambda row: str(row["test_corpus"]),
    "task": task_text,
    "fraction": lambda row: f"{row['train_fraction']:g}",
    # Two results of one tagger differ in their beam, which a row does not have.
    "probe": lambda row: probe_text(row) + f" {row['id'][:6]}" * (not row["layers"]),
    "metric": lambda row: metric_named(row["metric"]).title,
    "version": lambda row: str(row["algorithm"]) if row["layers"] else "",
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
    varying = [name for name, text in _QUESTION.items() if len({*map(text, rows)} - {""}) > 1]
    questions = [
        grouped(alike, lambda row: tuple(row["layers"]))
        for alike in grouped(rows, lambda row: tuple(_QUESTION[name](row) for name in varying))
    ]
    tops = [_best(layers) for layers in questions]
    marks = {id(top): _mark(top, layers) for top, layers in zip(tops, questions, strict=True)}
    lines = [seeds for layers in questions for seeds in layers]
    counts = {len(seeds) for seeds in lines}
    columns: list[Column] = [
        *((name, _of_first(_QUESTION[name])) for name in varying),
        ("layer", lambda seeds: layers_text(seeds[0]["layers"]) or None),
        ("seeds", lambda seeds: len(seeds) if len(counts) > 1 else None),
        ("dev", _shown("dev_score")),
        ("test", _shown("score")),
        ("sd", lambda seeds: deviation(spread([row["score"] for row in seeds]))),
        ("95% interval", lambda seeds: "{} to {}".format(*map(percent, _interval(seeds)))),
        *((name, _shown(field)) for name, field in _BESIDE.items()),
        ("compression", _shown("compression", ratio)),
        ("", lambda seeds: marks.get(id(seeds))),
    ]
    telling = _telling_apart([top[0] for top in tops], varying)
    answers = [
        _answer(top, marks[id(top)], [f"{n} {_QUESTION[n](top[0])}" for n in telling])
        for top in tops
    ]
    if len(answers) > _MOST_SENTENCES:
        answers = ["The best layer of each is marked."] * any(marks.values())
    title = _title(rows, varying, min(counts) if len(counts) == 1 else 1)
    return Summary(title, *filled_columns(lines, columns), answers)


def _mark(top: Seeds, layers: list[list[Row]]) -> str | None:
    """Layers side by side are wider, so they do not compete with single ones."""
    rivals = [seeds for seeds in layers if len(seeds[0]["layers"]) == len(top[0]["layers"])]
    if len(rivals) == 1:
        return None
    return "best on dev" if len(rivals) == len(layers) else "best of its width on dev"


def _telling_apart(rows: Sequence[Row], names: list[str]) -> list[str]:
    """Without those that follow from the ones before, as a metric does from its task."""
    counts = [
        len({tuple(_QUESTION[name](row) for name in names[:end]) for row in rows})
        for end in range(len(names) + 1)
    ]
    return [name for name, (a, b) in zip(names, pairwise(counts), strict=True) if b > a]


def _title(rows: Sequence[Row], varying: list[str], seeds: int) -> str:
    row = rows[0]
    own = {name: text(row) for name, text in _QUESTION.items() if name not in varying}
    parts = [
        " on ".join(own[name] for name in ("model", "corpus") if name in own),
        any(r["test_corpus"] != r["corpus"] for r in rows)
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


def _strongest_baseline(seeds: Seeds) -> tuple[str, float]:
    row, metric = seeds[0], metric_named(seeds[0]["metric"])
    fields = baseline_names(row)
    if metric in TREE_METRICS.values():
        fields = {"a chain from left to right": "baseline"}
    elif metric.needs == "numbers":  # The mean by form can be worse than the plain mean.
        fields = fields | {"mean": "majority_baseline"}
    fields |= {"untrained twin": "untrained_score", "skip-gram": "skipgram_score"}
    scores = {name: s for name, each in fields.items() if (s := _mean(seeds, each)) is not None}
    name = max(scores, key=scores.__getitem__)
    return f"the {'best ' * (len(scores) > 1)}baseline ({name})", scores[name]


def _answer(seeds: Seeds, mark: str | None, about: list[str]) -> str:
    row, score, (low, high) = seeds[0], _mean(seeds, "score") or 0, _interval(seeds)
    name, baseline = _strongest_baseline(seeds)
    # From the figures as they are printed, so that the reader's own subtraction agrees.
    gap = round(100 * score, 1) - round(100 * baseline, 1)
    against = f"{abs(gap):.1f} points {'below' if gap < 0 else 'above'} {name}"
    against += ", which lies within its interval" * (low <= baseline <= high)
    subject = f"layer {layers_text(row['layers'])}" if row["layers"] else f"the {row['probe']}"
    if row["layer_weights"]:
        shares = [fmean(each) for each in zip(*(r["layer_weights"] for r in seeds), strict=True)]
        subject = f"the mix, in which layer {row['layers'][shares.index(max(shares))]} weighs most,"
    subject += f" is {mark}, and" if mark else ""
    text = f"{subject} scores {percent(score)} on test, {against}."
    return f"For {', '.join(about)}: {text}" if about else text[0].upper() + text[1:]
