"""Structural probes by layer, and some of their trees."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probes import wording
from probes.comparing.comparison import NEEDS_SEEDS
from probes.comparing.runs import Runs
from probes.parsing import layers_text
from probes.reporting.content import (
    Arcs,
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
from probes.reporting.layers import INTERVALS
from probes.reporting.study import Study, accuracy_point, rank
from probes.stored.listing import Stored

_DRAWN, _DRAWN_LENGTHS = 3, range(8, 15)


def tree_items(study: Study) -> Iterator[Item]:
    row = study.any_at(study.fraction).row
    metric, shown = wording.METRICS[row["metric"]], [s for s in study.series if study.by_layer(s)]
    axis = Lines("layer", "", [], categories=list(map(layers_text, study.layers)))
    lines = [
        Line(
            s.label,
            [accuracy_point(layers_text(n), r) for n, r in study.by_layer(s).items()],
            s.style,
            s.untrained,
        )
        for s in shown
    ]
    chart = replace(
        axis, y_label=f"{metric}, %", lines=lines, levels={"chain": 100 * row["baseline"]}
    )
    yield Figure(
        f"{metric[0].upper()}{metric[1:]} by layer", chart, f"Punctuation is left out. {INTERVALS}"
    )
    if row["baseline_spearman"] is not None:
        lines = [
            Line(
                s.label,
                [
                    Point(layers_text(n), r.mean("spearman") or 0)
                    for n, r in study.by_layer(s).items()
                ],
                s.style,
                s.untrained,
            )
            for s in shown
        ]
        chart = replace(
            axis,
            y_label="Spearman's correlation",
            lines=lines,
            levels={"chain": row["baseline_spearman"]},
        )
        yield Figure("Correlation by layer", chart, "The mean over sentence lengths from 5 to 50.")
    records: list[dict[str, Cell]] = [
        {
            "model": series.label,
            "layer": layers_text(layers),
            "fraction": number(fraction, "{:g}".format) if study.fractions != [1] else None,
            metric: percent(
                runs.accuracy,
                marks=study.tests.get((series, layers, fraction), {}).get("marks", ""),
            ),
            "95% low": percent(runs.interval[0]),
            "95% high": percent(runs.interval[1]),
            "sd": percent(runs.sd, wording.deviation),
            "dev": percent(runs.mean("dev_accuracy")),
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
        best: Runs = max(filter(None, map(study.best, shown)), key=rank)
        yield from _drawn(best.first)


def _drawn(result: Stored) -> Iterator[Figure]:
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
