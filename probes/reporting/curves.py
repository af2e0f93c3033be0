"""Accuracy against the probe's data, the encoder's data or any metadata, and over the baseline."""

from collections.abc import Iterator

from featstore.wording import in_number_order
from probes import wording
from probes.comparing.runs import Runs
from probes.defaults import BASELINES
from probes.parsing import layers_text
from probes.reporting.content import (
    Bars,
    Cell,
    Figure,
    Item,
    Line,
    Lines,
    Point,
    Table,
    number,
    percent,
)
from probes.reporting.layers import INTERVALS, MOST_FREQUENT
from probes.reporting.series import ENCODER_DATA, Series, families
from probes.reporting.study import Study, accuracy_point

_BEST = "Each point is the layer with the best dev accuracy."
_ACCURACY = "test accuracy, %"


def curve_items(study: Study, x: str | None, baseline: str) -> Iterator[Item]:
    if x != ENCODER_DATA:
        yield from _against(study, ENCODER_DATA, "encoder data", "the encoder's training sentences")
    if x:
        yield from _against(study, x, x, x, by_layer=True)
    best = {
        (series, fraction): runs
        for series in study.series
        for fraction in study.fractions
        if (runs := study.best(series, fraction))
    }
    if len(study.fractions) > 1:
        yield _probe_data(study, best)
    yield from _over_baseline(study, best, baseline)


def _against(
    study: Study, x: str, title: str, x_label: str, *, by_layer: bool = False
) -> Iterator[Item]:
    found = families([each for each in study.series if study.by_layer(each)], x)
    values = {each.facts[x] for family in found.values() for each in family}
    if len(values) < (1 if by_layer else 2):
        return
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    categories = [] if numeric else sorted(map(str, values), key=in_number_order)
    order = categories or sorted(values)
    levels = {MOST_FREQUENT: 100 * study.any_at(study.fraction).baseline}

    def line(label: str, points: dict[Series, Runs | None], style: int) -> Line:
        placed = {s.facts[x] if numeric else str(s.facts[x]): r for s, r in points.items() if r}
        return Line(label, [accuracy_point(at, placed[at]) for at in order if at in placed], style)

    lines = [
        line(label, {each: study.best(each) for each in family}, family[0].style)
        for label, family in found.items()
    ]
    joined = [", ".join(each.label for each in family) for family in found.values() if family[1:]]
    note = f"{_BEST} {INTERVALS}" + f" Lines join: {'; '.join(joined)}." * bool(joined)
    yield Figure(
        f"Accuracy against {title}", Lines(x_label, _ACCURACY, lines, levels, categories), note
    )
    for label, family in found.items() if by_layer and len(study.layers) > 1 else []:
        lines = [
            line(f"layer {layers_text(n)}", {s: study.by_layer(s).get(n) for s in family}, style)
            for style, n in enumerate(study.layers)
        ]
        if len(family) > 1:
            chart = Lines(x_label, _ACCURACY, [n for n in lines if n.points], levels, categories)
            yield Figure(f"Each layer against {title}: {label}", chart, INTERVALS)


def _probe_data(study: Study, best: dict[tuple[Series, float], Runs]) -> Figure:
    lines = [
        Line(
            each.label,
            [accuracy_point(100 * f, runs) for (s, f), runs in best.items() if s is each],
            each.style,
            each.untrained,
        )
        for each in study.series
    ]
    baseline = [Point(100 * f, 100 * study.any_at(f).baseline) for f in study.fractions]
    lines.append(Line(MOST_FREQUENT, baseline, style=None, dashed=True))
    chart = Lines("the probe's training sentences, % of all", _ACCURACY, lines)
    return Figure("Accuracy against probe data", chart, f"{_BEST} {INTERVALS}")


def _over_baseline(
    study: Study, best: dict[tuple[Series, float], Runs], baseline: str
) -> Iterator[Item]:
    name = MOST_FREQUENT + " by vocabulary" * (baseline == "vocabulary")
    levels = {place: runs.mean(BASELINES[baseline]) for place, runs in best.items()}
    gains = {place: best[place].accuracy - b for place, b in levels.items() if b is not None}
    groups = [
        Line(
            f"{100 * fraction:g}% of the training sentences",
            [Point(s.label, 100 * gain) for (s, f), gain in gains.items() if f == fraction],
            style,
        )
        for style, fraction in enumerate(reversed(study.fractions))
    ]
    note = f"Each bar is the layer with the best dev accuracy, less the {name} of the same data."
    if len(gains) < len(best):
        note += " Models without a vocabulary of words are left out."
    if groups := [group for group in groups if group.points]:
        yield Figure("Points over baseline", Bars(f"accuracy less the {name}", groups), note)
    records: list[dict[str, Cell]] = [
        {
            "model": series.label,
            "encoder sentences": number(_size(series)),
            "fraction": number(fraction, "{:g}".format),
            "train words": number(runs.mean("train_words")),
            "best layer on dev": layers_text(runs.facets.layers),
            "accuracy": percent(runs.accuracy),
            "95% low": percent(runs.interval[0]),
            "95% high": percent(runs.interval[1]),
            name: percent(levels[series, fraction]),
            "points over it": percent(gains.get((series, fraction)), wording.points),
        }
        for (series, fraction), runs in best.items()
    ]
    yield Table.of("Best layers", records, "The figures above as numbers.", folded=True)


def _size(series: Series) -> float | None:
    size = series.facts.get(ENCODER_DATA)
    return size if isinstance(size, int | float) else None
