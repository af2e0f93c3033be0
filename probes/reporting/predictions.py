"""The best layer's predictions up close: ROC curves, predicted against true, the worst texts."""

from collections.abc import Iterator

import numpy as np

from featstore.results.predictions import Predictions
from probes import wording
from probes.parsing import layers_text
from probes.reporting.content import (
    Cell,
    Dots,
    Figure,
    Item,
    Line,
    Lines,
    Point,
    Scatter,
    Table,
    number,
    percent,
)
from probes.reporting.study import Series, Study
from probes.statistics.runs import Runs

_WORST = 10
_MOST_TARGETS = 4
_ONE_SEED = "It is from seed {}."


def prediction_items(study: Study, every: bool) -> Iterator[Item]:
    """For each series, or where a figure has room for one, the one that is best on dev."""
    best = {each: runs for each in study.series if (runs := study.best(each))}
    yield from _roc(best)
    yield from _layer_weights(best)
    ranked = sorted(best, key=lambda each: -best[each].dev_score)
    for series in ranked if every else ranked[:1]:
        runs = best[series]
        found = Predictions.of(runs.first.predictions())
        if found.are_numbers:
            yield from _against_truth(runs, found, _name(series, runs))
        if wording.is_by_text(runs.row) or runs.facets.rows == "span":
            yield from _worst(runs, found, _name(series, runs))


def _name(series: Series, runs: Runs) -> str:
    return f"{series.label}, layer {layers_text(runs.facets.layers)}"


def _roc(best: dict[Series, Runs]) -> Iterator[Figure]:
    curves = []
    for series, runs in best.items():
        if (area := runs.row["auroc"]) is not None:
            # The mean of the folds' curves: their probes' scores are on different scales.
            folds, xs = Predictions.of(runs.first.predictions()).by_fold(), np.linspace(0, 1, 501)
            ys = np.mean([np.interp(xs, *_curve(fold)) for fold in folds], axis=0)
            label = f"{_name(series, runs)} (AUROC {wording.percent(area)})"
            curves.append(
                Dots(label, 100 * np.append(0, xs), 100 * np.append(0, ys), style=series.style)
            )
    if curves:
        axes = "false positives, %", "true positives, %"
        note = f"Positive is {runs.first.saved['classes'][-1]}. The diagonal is chance. "
        note += f"Each curve is the layer that dev picks, from seed {runs.first.seed}."
        yield Figure("ROC curves", Scatter(*axes, curves, joined=True, diagonal=True), note)


def _curve(fold: Predictions) -> tuple[np.ndarray, np.ndarray]:
    assert fold.log_odds is not None
    assert fold.positive is not None
    places = np.unique(-fold.log_odds, return_inverse=True)[1]
    counts = (np.bincount(places, own).cumsum() for own in (~fold.positive, fold.positive))
    false, true = (np.append(0, each / each[-1]) for each in counts)
    return false, true


def _layer_weights(best: dict[Series, Runs]) -> Iterator[Item]:
    lines, layers = [], set[int]()
    for series, runs in best.items():
        if runs.row["layer_weights"]:
            shares = np.mean([row["layer_weights"] for row in runs.rows], axis=0).tolist()
            points = zip(runs.facets.layers, shares, strict=True)
            lines.append(
                Line(series.label, [Point(str(n), 100 * s) for n, s in points], series.style)
            )
            layers.update(runs.facets.layers)
    if lines:
        chart = Lines(
            "layer", "share of the mix, %", lines, categories=list(map(str, sorted(layers)))
        )
        yield Figure(
            "Weights of the layers", chart, "They start equal. Means over seeds and folds."
        )


def _against_truth(runs: Runs, found: Predictions, name: str) -> Iterator[Item]:
    targets, note = runs.first.saved["classes"], _ONE_SEED.format(runs.first.seed)
    for place, target in enumerate(targets[:_MOST_TARGETS]):
        dots = [Dots("", found.gold[:, place], found.predicted[:, place])]
        chart = Scatter(f"true {target}", f"predicted {target}", dots, diagonal=True)
        yield Figure(f"Predicted against true {target}: {name}", chart, note)
    if len(targets) == 2:
        across = int(not targets[0].lower().startswith(("lon", "lng", "x")))
        xs, ys = found.predicted[:, across], found.predicted[:, 1 - across]
        x, y = (f"predicted {targets[place]}" for place in (across, 1 - across))
        chart = Scatter(x, y, [Dots("", xs, ys, found.gold[:, across])], f"true {targets[across]}")
        yield Figure(f"Map of the predictions: {name}", chart, note)
    records: list[dict[str, Cell]] = [
        {"number": target, "R²": percent(own["r2"]), "Spearman": percent(own["spearman"])}
        | {"mean error": number(own["mean_error"], wording.amount)}
        for target, own in (runs.row["target_scores"] or {}).items()
    ]
    if records:
        yield Table.of(f"Each number: {name}", records, f"R² and Spearman are in %. {note}")


def _worst(runs: Runs, found: Predictions, name: str) -> Iterator[Table]:
    if found.are_numbers:
        gaps = np.abs(found.gold - found.predicted) / np.maximum(found.gold.std(axis=0), 1e-30)
        badness = gaps.mean(axis=1)
    elif found.log_odds is not None:
        sureness = found.log_odds if found.positive is None else np.abs(found.log_odds)
        badness = np.where(found.gold != found.predicted, sureness, -np.inf)
    else:
        return
    worst = [n for n in np.argsort(-badness, kind="stable")[:_WORST] if badness[n] > -np.inf]
    table, records = runs.first.tested.table, list[dict[str, Cell]]()
    for place in worst:
        row = found.rows[place : place + 1]
        (text,) = table.corpus.texts(table.sentence_numbers(row))
        record: dict[str, Cell] = {"text": wording.shortened(text, 300)}
        record["span"] = table.column("form", row)[0].as_py() if table.kind == "span" else None
        for side, values in {"true": found.gold, "predicted": found.predicted}.items():
            own = values[place]
            record[side] = ", ".join(f"{x:.4g}" for x in own) if own.ndim else found.labels[own]
        if not found.are_numbers:
            record["probability, %"] = percent(float(np.exp(-np.logaddexp(0, -badness[place]))))
        records.append(record)
    if records:
        note = "The largest errors." if found.are_numbers else "The most confident errors."
        yield Table.of(f"Most wrong: {name}", records, f"{note} Seed {runs.first.seed}.")
