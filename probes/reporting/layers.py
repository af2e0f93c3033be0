"""A task's scores by layer, against the data of probe and encoder, and over the baseline."""

from collections.abc import Iterator

from featstore.errors import listed
from featstore.wording import in_number_order
from probes import wording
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
from probes.reporting.study import (
    ENCODER_DATA,
    Series,
    Study,
    best_note,
    families,
    heading,
    mean_point,
    score_axis,
    score_point,
)
from probes.spec import BASELINES
from probes.statistics.runs import Runs
from probes.statistics.significance import NEEDS_SEEDS

INTERVALS = "Any bars or bands are 95% intervals, of the mean over seeds."
MOST_FREQUENT = "most frequent tag"


def layer_items(study: Study, references: dict[str, float]) -> Iterator[Item]:
    """`references` are the scores of skip-gram and word2tag models, by their labels."""
    yield _layer_table(study, references)
    metric, levels = study.metric, _baselines(study.any_at(study.fraction)) | references
    by_vocabulary = {_first(study, s).mean("vocabulary_baseline") for s in study.shown} - {None}
    if len(by_vocabulary) == 1:
        levels[f"{MOST_FREQUENT} by vocabulary"] = by_vocabulary.pop() or 0
    single = [layers[0] for layers in study.layers if len(layers) == 1]
    # With the layers in between, so that a slope means the same throughout.
    steps = [str(layer) for layer in range(single[0], single[-1] + 1)] if single else []
    categories = steps + [layers_text(layers) for layers in study.layers if len(layers) > 1]
    drawn = {label: 100 * level for label, level in levels.items()}
    chart = Lines("layer", score_axis(metric), study.lines(score_point), drawn, categories)
    yield Figure(f"{heading(metric)} by layer", chart, INTERVALS)
    for field, label, scale in (
        ("selectivity", f"{metric.title} less the control's, points", 100),
        ("compression", "uniform / online code length", 1),
    ):
        if lines := study.lines(mean_point(field, scale)):
            chart = Lines("layer", label, lines, categories=categories)
            fewer = any(
                _fewer_seeds(r, field) for s in study.shown for r in study.by_layer(s).values()
            )
            note = "Each point is over the seeds that have it." * fewer
            yield Figure(f"{field.capitalize()} by layer", chart, note)


def _baselines(runs: Runs) -> dict[str, float]:
    return {name: runs.mean(field) or 0 for name, field in wording.baseline_names(runs.row).items()}


def _baseline_name(study: Study) -> str:
    return next(iter(wording.baseline_names(study.any_at(study.fraction).row)))


def _fewer_seeds(runs: Runs, field: str) -> int | None:
    """How many have this field, if only some do."""
    seeds = len(runs.seeds_with(field))
    return seeds if 0 < seeds < len(runs.by_seed) else None


def _first(study: Study, series: Series) -> Runs:
    return next(iter(study.by_layer(series).values()))


def _layer_table(study: Study, references: dict[str, float]) -> Table:
    shown = study.shown

    def cell(series: Series, layers: tuple[int, ...]) -> Cell:
        runs = study.cells.get(place := (series, layers, study.fraction))
        marks = study.tests.get(place, {}).get("marks", "")
        return percent(runs.score, marks=marks) if runs else None

    def score(series: Series, name: str) -> Cell:
        value = series.metadata.get(name)
        return number(value, "{:.1f}".format) if isinstance(value, int | float) else None

    baselines = {"mean" if study.metric.needs == "numbers" else "majority": "majority_baseline"}
    baselines |= wording.baseline_names(study.any_at(study.fraction).row)
    baselines["by vocabulary"] = "vocabulary_baseline"
    rows: list[list[Cell]] = [
        *([layers_text(layers), *(cell(s, layers) for s in shown)] for layers in study.layers),
        *(
            [label, *(percent(_first(study, s).mean(field)) for s in shown)]
            for label, field in baselines.items()
        ),
        *([label, *[percent(value)] * len(shown)] for label, value in references.items()),
        ["BLEU", *(score(s, "bleu") for s in shown)],
        ["perplexity", *(score(s, "perplexity") for s in shown)],
    ]
    note = f"Test {study.metric.title} in %, averaged over seeds."
    if study.tests:
        note += (
            f" Marks show a difference from the column's layer {layers_text(study.reference)}: "
            f"* p < 0.05, ** p < 0.01, *** p < 0.001, by {wording.tests_text(study.tests.values())}"
            f", with Holm's correction for a family of {len(study.tests)}."
        )
    if any(test["needs_seeds"] for test in study.tests.values()):
        note += f" {NEEDS_SEEDS}"
    if fewer := study.tested_on_fewer_seeds:
        note += f" Tested only on the seeds that both layers have: {'; '.join(fewer)}."
    if untested := [s.label for s in shown if study.reference not in study.by_layer(s)]:
        note += (
            f" Not tested, for lack of layer {layers_text(study.reference)}: {listed(untested)}."
        )
    if texts := {str(s.metadata["scored_on"]): None for s in shown if "scored_on" in s.metadata}:
        note += f" BLEU and perplexity are on {', '.join(texts)}."
    headers = ["layer", *(each.label for each in shown)]
    return Table("Layer by model", headers, [row for row in rows if any(row[1:])], note)


def scores_table(study: Study) -> Table:
    records = [
        {
            "model": series.label,
            "layer": layers_text(layers),
            "fraction": number(fraction, "{:g}".format) if study.fractions != [1] else None,
            **score_cells(runs),
            "code bits": number(runs.mean("code_length")),
            "compression": number(runs.mean("compression"), wording.ratio),
            "control's compression": number(runs.mean("control_compression"), wording.ratio),
            "p": number(study.tests.get((series, layers, fraction), {}).get("p"), wording.p_text),
            "Holm's p": number(
                study.tests.get((series, layers, fraction), {}).get("p_holm"), wording.p_text
            ),
        }
        for series in study.series
        for fraction in reversed(study.fractions)
        for layers, runs in study.by_layer(series, fraction).items()
    ]
    note = "Scores are in %, and are means over the seeds. "
    note += f"sd is that of the {study.metric.title} over them."
    return Table.of("All scores", records, note, folded=True)


def interval_cells(runs: Runs, marks: str = "") -> dict[str, Cell]:
    (low, high), score = runs.interval, percent(runs.score, marks=marks)
    return {runs.metric.title: score, "95% low": percent(low), "95% high": percent(high)}


def score_cells(runs: Runs) -> dict[str, Cell]:
    shares = {
        "dev": "dev_score",
        "baseline": "baseline",
        "length": "length_baseline",
        "bag of words": "bag_of_words_baseline",
        **wording.other_scores(runs.metric.name),
        "control": "control_score",
        "selectivity": "selectivity",
    }
    unit = wording.scored_items([runs.row])
    counts = {f"train {unit}": "train_words", f"test {unit}": "words", "classes": "classes"}
    return {
        **interval_cells(runs),
        "sd": percent(runs.sd, wording.deviation),
        "seeds": number(len(runs.by_seed)),
        **{header: percent(runs.mean(field)) for header, field in shares.items()},
        "mean error": number(runs.mean("mean_error"), wording.amount),
        "seeds with a control": number(_fewer_seeds(runs, "selectivity")),
        **{header: number(runs.mean(field)) for header, field in counts.items()},
    }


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
    found = families(study.shown, x)
    values = {each.metadata[x] for family in found.values() for each in family}
    if len(values) < (1 if by_layer else 2):
        return
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in values)
    categories = [] if numeric else sorted(map(str, values), key=in_number_order)
    order = categories or sorted(values)
    levels = {name: 100 * each for name, each in _baselines(study.any_at(study.fraction)).items()}

    def line(label: str, points: dict[Series, Runs | None], style: int) -> Line:
        placed = {
            s.metadata[x] if numeric else str(s.metadata[x]): r for s, r in points.items() if r
        }
        return Line(label, [score_point(at, placed[at]) for at in order if at in placed], style)

    lines = [
        line(label, {each: study.best(each) for each in family}, family[0].style)
        for label, family in found.items()
    ]
    joined = [
        listed((each.label for each in family), 12) for family in found.values() if family[1:]
    ]
    note = f"{best_note(study.metric)}. {INTERVALS}" + f" Lines join: {'; '.join(joined)}." * bool(
        joined
    )
    yield Figure(
        f"{heading(study.metric)} against {title}",
        Lines(x_label, score_axis(study.metric), lines, levels, categories),
        note,
    )
    for label, family in found.items() if by_layer and len(study.layers) > 1 else []:
        lines = [
            line(f"layer {layers_text(n)}", {s: study.by_layer(s).get(n) for s in family}, style)
            for style, n in enumerate(study.layers)
        ]
        if len(family) > 1:
            chart = Lines(
                x_label,
                score_axis(study.metric),
                [n for n in lines if n.points],
                levels,
                categories,
            )
            yield Figure(f"Each layer against {title}: {label}", chart, INTERVALS)


def _probe_data(study: Study, best: dict[tuple[Series, float], Runs]) -> Figure:
    lines = [
        s.line([score_point(100 * f, best[s, f]) for f in study.fractions if (s, f) in best])
        for s in study.series
    ]
    baseline = [Point(100 * f, 100 * study.any_at(f).baseline) for f in study.fractions]
    lines.append(Line(_baseline_name(study), baseline, style=None, dashed=True))
    chart = Lines("the probe's training sentences, % of all", score_axis(study.metric), lines)
    return Figure(
        f"{heading(study.metric)} against probe data",
        chart,
        f"{best_note(study.metric)}. {INTERVALS}",
    )


def _over_baseline(
    study: Study, best: dict[tuple[Series, float], Runs], baseline: str
) -> Iterator[Item]:
    names = {"form": _baseline_name(study), "vocabulary": f"{MOST_FREQUENT} by vocabulary"}
    name = names.get(baseline, baseline.replace("_", " "))
    levels = {place: runs.mean(BASELINES[baseline]) for place, runs in best.items()}
    gains = {place: best[place].score - b for place, b in levels.items() if b is not None}
    groups = [
        Line(
            f"{100 * fraction:g}% of the training sentences",
            [Point(s.label, 100 * gain) for (s, f), gain in gains.items() if f == fraction],
            style,
        )
        for style, fraction in enumerate(reversed(study.fractions))
    ]
    note = f"{best_note(study.metric, 'bar')}, less the {name} of the same data."
    if len(gains) < len(best):
        lacking = "a vocabulary of words" if baseline == "vocabulary" else "it"
        note += f" Models without {lacking} are left out."
    if groups := [group for group in groups if group.points]:
        yield Figure(
            "Points over baseline", Bars(f"{study.metric.title} less the {name}", groups), note
        )
    records: list[dict[str, Cell]] = [
        {
            "model": series.label,
            "encoder sentences": number(_size(series)),
            "fraction": number(fraction, "{:g}".format),
            f"train {wording.scored_items([runs.row])}": number(runs.mean("train_words")),
            "best layer on dev": layers_text(runs.facets.layers),
            **interval_cells(runs),
            name: percent(levels[series, fraction]),
            "points over it": percent(gains.get((series, fraction)), wording.points),
        }
        for (series, fraction), runs in best.items()
    ]
    yield Table.of("Best layers", records, "The figures above as numbers.", folded=True)


def _size(series: Series) -> float | None:
    size = series.metadata.get(ENCODER_DATA)
    return size if isinstance(size, int | float) else None
