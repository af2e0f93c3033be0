"""The tasks that have figures of their own: word identity, transfer, and trees."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from featstore.results.metrics import Metric
from probes import wording
from probes.grouping import grouped
from probes.parsing import Layers, layer_order, layers_text
from probes.reporting.content import (
    Arcs,
    Cell,
    Figure,
    HeatMap,
    Item,
    Line,
    Lines,
    Point,
    Table,
    number,
    percent,
)
from probes.reporting.layers import INTERVALS, interval_cells, score_cells
from probes.reporting.study import (
    Series,
    Study,
    best_note,
    best_of,
    heading,
    mean_point,
    rank,
    score_axis,
    score_point,
)
from probes.statistics.runs import Runs
from probes.statistics.significance import NEEDS_SEEDS
from probes.stored.listing import StoredResult
from probes.wording import ratio

ByShift = dict[int, dict[Layers, Runs]]


def identity_items(
    results: Sequence[StoredResult], every: list[Series], notes: list[str]
) -> Iterator[Item]:
    found: dict[str, ByShift] = {}
    looks, baselines = {}, {}
    ordered = sorted(results, key=lambda result: result.spec.shift or 0)
    for same in grouped(ordered, lambda result: result.spec.shift):
        shift, study = same[0].spec.shift or 0, Study(same, every)
        notes += [f"At shift {shift}: {note}" for note in study.notes]
        for series in study.series:
            looks[series.label] = (series.style, series.untrained)
            found.setdefault(series.label, {})[shift] = study.by_layer(series)
            baselines[shift] = Point(shift, 100 * study.any_at(study.fraction).baseline)
    if not found:
        return
    baseline = Line("most frequent neighbour of each word", [*baselines.values()], None, True)

    def figure(title: str, lines: list[Line], note: str) -> Figure:
        chart = Lines(
            "shift of the word to identify", score_axis(results[0].metric), [*lines, baseline]
        )
        return Figure(title, chart, note)

    lines = [
        Line(label, _points(shifts, best_of), *looks[label]) for label, shifts in found.items()
    ]
    note = f"{best_note(results[0].metric)}. {INTERVALS}"
    yield figure("Word identity by shift", lines, note)
    for label, shifts in found.items():
        layers = sorted(
            {each for by_layer in shifts.values() for each in by_layer}, key=layer_order
        )
        lines = [
            Line(f"layer {layers_text(each)}", _points(shifts, lambda by: by.get(each)), style)  # noqa: B023
            for style, each in enumerate(layers)
        ]
        if len(lines) > 1:
            yield figure(f"Word identity by shift and layer: {label}", lines, INTERVALS)
    records = [
        {"model": label, "layer": layers_text(layers), "shift": number(shift, "{:g}".format)}
        | score_cells(runs)
        | {"compression": number(runs.mean("compression"), ratio)}
        | {"targets": number(runs.mean("target_words"))}
        for label, shifts in found.items()
        for shift, by_layer in shifts.items()
        for layers, runs in by_layer.items()
    ]
    note = "Each shift has its own test words: those whose neighbour is a target."
    yield Table.of("All scores", records, note, folded=True)


def _points(shifts: ByShift, choose: Callable[[dict[Layers, Runs]], Runs | None]) -> list[Point]:
    return [score_point(shift, runs) for shift, by in shifts.items() if (runs := choose(by))]


Matrix = dict[tuple[str, str], dict[Layers, Runs]]
"""By training corpus and test corpus."""


def transfer_items(
    results: Sequence[StoredResult], every: list[Series], notes: list[str]
) -> Iterator[Item]:
    """`results` include those on each corpus's own test words, which make the diagonal."""
    found: dict[str, Matrix] = {}
    for same in grouped(results, lambda result: (result.facets.corpus, result.tested.name.corpus)):
        corpora, study = (same[0].facets.corpus, same[0].tested.name.corpus), Study(same, every)
        notes += [f"From {corpora[0]} to {corpora[1]}: {note}" for note in study.notes]
        for series in study.series:
            found.setdefault(series.label, {})[corpora] = study.by_layer(series)
    found = {label: matrix for label, matrix in found.items() if any(a != b for a, b in matrix)}
    for label, matrix in found.items():
        yield from _matrix(label, matrix, results[0].metric)
    records = [
        {"model": label, "trained on": trained, "tested on": tested, "layer": layers_text(layers)}
        | score_cells(runs)
        | {
            "labels that training lacks": number(runs.mean("unseen_labels")),
            "their words": number(runs.mean("unseen_label_words")),
        }
        for label, matrix in found.items()
        for (trained, tested), by_layer in matrix.items()
        for layers, runs in by_layer.items()
    ]
    if records:
        note = "A word whose label the training corpus lacks counts as an error."
        yield Table.of("All scores", records, note, folded=True)


def _matrix(label: str, matrix: Matrix, metric: Metric) -> Iterator[Item]:
    trained, tested = (sorted({pair[side] for pair in matrix}) for side in (0, 1))
    chosen, cells = {}, []
    for corpus in trained:
        row = [matrix.get((corpus, other), {}) for other in tested]
        # Of the layers that were tested on the most corpora, the one that its own dev picks.
        every = [(layers, runs) for by_layer in row for layers, runs in by_layer.items()]
        ranks = {n: (sum(n in by for by in row), rank(runs)) for n, runs in every}
        chosen[corpus] = max(ranks, key=ranks.__getitem__)
        cells.append([by[chosen[corpus]].score if chosen[corpus] in by else None for by in row])
    names = [f"{corpus}, layer {layers_text(chosen[corpus])}" for corpus in trained]
    values = [[None if share is None else 100 * share for share in row] for row in cells]
    note = f"Test {metric.title} in %. "
    note += f"Each row has the layer with the best {metric.title} on its own dev split."
    chart = HeatMap("trained on", "tested on", score_axis(metric), names, tested, values)
    yield Figure(f"Transfer: {label}", chart, note)
    rows: list[list[Cell]] = [[n, *map(percent, row)] for n, row in zip(names, cells, strict=True)]
    yield Table(f"Transfer matrix: {label}", ["trained on", *tested], rows, note, folded=True)


_DRAWN, _DRAWN_LENGTHS = 3, range(8, 15)


def tree_items(study: Study) -> Iterator[Item]:
    row = study.any_at(study.fraction).row
    axis = partial(Lines, "layer", categories=list(map(layers_text, study.layers)))
    chart = axis(
        f"{study.metric.title}, %", study.lines(score_point), {"chain": 100 * row["baseline"]}
    )
    yield Figure(
        f"{heading(study.metric)} by layer", chart, f"Punctuation is left out. {INTERVALS}"
    )
    if (chain := row["baseline_spearman"]) is not None:
        chart = axis(
            "Spearman's correlation", study.lines(mean_point("spearman")), {"chain": chain}
        )
        yield Figure("Correlation by layer", chart, "The mean over sentence lengths from 5 to 50.")
    records: list[dict[str, Cell]] = [
        {
            "model": series.label,
            "layer": layers_text(layers),
            "fraction": number(fraction, "{:g}".format) if study.fractions != [1] else None,
            **interval_cells(
                runs, study.tests.get((series, layers, fraction), {}).get("marks", "")
            ),
            "sd": percent(runs.sd, wording.deviation),
            "dev": percent(runs.mean("dev_score")),
            "Spearman": number(runs.mean("spearman"), "{:.3f}".format),
        }
        for (series, layers, fraction), runs in study.cells.items()
    ]
    note = f"Means over the seeds. The chain gives {wording.percent(row['baseline'])}."
    note += (
        f" Marks show a difference from layer {layers_text(study.reference)}, as in compare."
        * bool(study.tests)
    )
    note += f" {NEEDS_SEEDS}" * any(test["needs_seeds"] for test in study.tests.values())
    yield Table.of("Scores", records, note)
    if row["task"] == "distance":
        best: Runs = max(filter(None, map(study.best, study.shown)), key=rank)
        yield from _drawn(best.first)


def _drawn(result: StoredResult) -> Iterator[Figure]:
    """The first test sentences of a length that fits the page, however well they went."""
    corpus, table = result.entry.corpus, result.predictions()
    rows = table["row"].to_numpy()
    numbers, lengths = corpus.sentence_numbers(rows), np.diff(corpus.boundaries)
    scored = np.unique(numbers)
    fitting = scored[np.isin(lengths[scored], _DRAWN_LENGTHS)]
    for sentence in corpus.sentences(
        (fitting if len(fitting) else scored[lengths[scored] < 15])[:_DRAWN]
    ):
        items = table.filter(numbers == sentence.number).to_pydict()
        words = [row - int(corpus.boundaries[sentence.number]) for row in items["row"]]
        gold, found = (
            sorted(
                (min(a, int(b)), max(a, int(b))) for a, b in zip(words, items[column], strict=True)
            )
            for column in ("label", "neighbour")
        )
        note = (
            f"The gold tree is above. Below is that of {result.facets.model}, layer "
            f"{layers_text(result.facets.layers)}, the best on dev. Wrong edges are dashed."
        )
        yield Figure(f"Sentence {sentence.number}", Arcs(sentence.forms, gold, found), note)
