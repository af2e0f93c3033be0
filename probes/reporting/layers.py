"""Accuracy by layer: the table of layers by models, its figures, and every score."""

from collections.abc import Iterator

from probes import wording
from probes.comparing.comparison import NEEDS_SEEDS
from probes.comparing.runs import Runs
from probes.parsing import layers_text
from probes.reporting.content import Cell, Figure, Item, Line, Lines, Point, Table, number, percent
from probes.reporting.series import Series
from probes.reporting.study import Study, accuracy_point

INTERVALS = "Bars are 95% intervals, of the mean over seeds."
MOST_FREQUENT = "most frequent tag"

_BY_LAYER = {
    "selectivity": ("Selectivity by layer", "accuracy less the control's, points", 100),
    "compression": ("Compression by layer", "uniform / online code length", 1),
}


def layer_items(study: Study, references: dict[str, float]) -> Iterator[Item]:
    """`references` are the accuracies of skip-gram and word2tag models, by their labels."""
    yield _layer_table(study, references)
    shown = [each for each in study.series if study.by_layer(each)]
    levels: dict[str, float | None] = {
        MOST_FREQUENT: study.any_at(study.fraction).baseline,
        **references,
    }
    by_vocabulary = {_first(study, each).mean("vocabulary_baseline") for each in shown} - {None}
    if len(by_vocabulary) == 1:
        levels[f"{MOST_FREQUENT} by vocabulary"] = by_vocabulary.pop()
    single = [layers[0] for layers in study.layers if len(layers) == 1]
    # With the layers in between, so that a slope means the same throughout.
    steps = [str(layer) for layer in range(single[0], single[-1] + 1)] if single else []
    categories = steps + [layers_text(layers) for layers in study.layers if len(layers) > 1]

    def line(series: Series, points: list[Point]) -> Line:
        return Line(series.label, points, series.style, series.untrained)

    lines = [
        line(each, [accuracy_point(layers_text(n), r) for n, r in study.by_layer(each).items()])
        for each in shown
    ]
    drawn = {label: 100 * level for label, level in levels.items() if level is not None}
    chart = Lines("layer", "test accuracy, %", lines, drawn, categories)
    yield Figure("Accuracy by layer", chart, INTERVALS)
    for field, (title, label, scale) in _BY_LAYER.items():
        values = {s: {n: r.mean(field) for n, r in study.by_layer(s).items()} for s in shown}
        lines = [
            line(s, [Point(layers_text(n), scale * v) for n, v in by.items() if v is not None])
            for s, by in values.items()
        ]
        if lines := [each for each in lines if each.points]:
            chart = Lines("layer", label, lines, categories=categories)
            fewer = any(_fewer_seeds(r, field) for s in shown for r in study.by_layer(s).values())
            yield Figure(title, chart, "Each point is over the seeds that have it." * fewer)


def _fewer_seeds(runs: Runs, field: str) -> int | None:
    """How many have this field, if only some do."""
    seeds = len(runs.seeds_with(field))
    return seeds if 0 < seeds < len(runs.by_seed) else None


def _first(study: Study, series: Series) -> Runs:
    return next(iter(study.by_layer(series).values()))


def _layer_table(study: Study, references: dict[str, float]) -> Table:
    shown = [each for each in study.series if study.by_layer(each)]

    def cell(series: Series, layers: tuple[int, ...]) -> Cell:
        runs = study.cells.get(place := (series, layers, study.fraction))
        marks = study.tests.get(place, {}).get("marks", "")
        return percent(runs.accuracy, marks=marks) if runs else None

    def score(series: Series, name: str) -> Cell:
        value = series.facts.get(name)
        return number(value, "{:.1f}".format) if isinstance(value, int | float) else None

    rows: list[list[Cell]] = [
        *([layers_text(layers), *(cell(s, layers) for s in shown)] for layers in study.layers),
        *(
            [label, *(percent(_first(study, s).mean(field)) for s in shown)]
            for label, field in (
                ("majority", "majority_baseline"),
                (MOST_FREQUENT, "baseline"),
                ("by vocabulary", "vocabulary_baseline"),
            )
        ),
        *([label, *[percent(value)] * len(shown)] for label, value in references.items()),
        ["BLEU", *(score(s, "bleu") for s in shown)],
        ["perplexity", *(score(s, "perplexity") for s in shown)],
    ]
    note = "Test accuracy in %, averaged over seeds."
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
            f" Not tested, for lack of layer {layers_text(study.reference)}: {', '.join(untested)}."
        )
    if texts := {str(s.facts["scored_on"]): None for s in shown if "scored_on" in s.facts}:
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
    note = "Scores are in %, and are means over the seeds. sd is that of the accuracy over them."
    return Table.of("All scores", records, note, folded=True)


def score_cells(runs: Runs) -> dict[str, Cell]:
    shares = {
        "dev": "dev_accuracy",
        "baseline": "baseline",
        "macro F1": "macro_f1",
        **{kind: f"{kind}_accuracy" for kind in ("seen", "unseen", "ambiguous", "control")},
        "selectivity": "selectivity",
    }
    counts = {"train words": "train_words", "test words": "words", "classes": "classes"}
    return {
        "accuracy": percent(runs.accuracy),
        "95% low": percent(runs.interval[0]),
        "95% high": percent(runs.interval[1]),
        "sd": percent(runs.sd, wording.deviation),
        "seeds": number(len(runs.by_seed)),
        **{header: percent(runs.mean(field)) for header, field in shares.items()},
        "seeds with a control": number(_fewer_seeds(runs, "selectivity")),
        **{header: number(runs.mean(field)) for header, field in counts.items()},
    }
