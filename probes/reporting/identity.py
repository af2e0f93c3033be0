"""Word identity by shift."""

from collections.abc import Callable, Iterator, Sequence

from probes.comparing.runs import Runs
from probes.grouping import grouped
from probes.parsing import Layers, layer_order, layers_text
from probes.reporting.content import Figure, Item, Line, Lines, Point, Table, number
from probes.reporting.layers import INTERVALS, score_cells
from probes.reporting.series import Series
from probes.reporting.study import Study, accuracy_point, best_of
from probes.stored.listing import Stored
from probes.wording import ratio

ByShift = dict[int, dict[Layers, Runs]]


def identity_items(
    results: Sequence[Stored], every: list[Series], notes: list[str]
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
        chart = Lines("shift of the word to identify", "test accuracy, %", [*lines, baseline])
        return Figure(title, chart, note)

    lines = [
        Line(label, _points(shifts, best_of), *looks[label]) for label, shifts in found.items()
    ]
    note = f"Each point is the layer with the best dev accuracy. {INTERVALS}"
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
    return [accuracy_point(shift, runs) for shift, by in shifts.items() if (runs := choose(by))]
