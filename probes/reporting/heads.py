"""The map of layers by attention heads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from featstore.results.metrics import metric_named
from probes import wording
from probes.grouping import grouped
from probes.reporting.content import Cell, Figure, HeatMap, Table, percent
from probes.reporting.files import save_figure
from probes.wording import Row


def head_maps(rows: Sequence[Row]) -> Iterator[tuple[Figure, Table]]:
    """One for each model, corpus and task. A cell is the mean over its seeds."""
    for same in grouped(rows, lambda row: (_title(row), row["selection"], row["label_map"])):
        cells = grouped(same, lambda row: (row["layer"], row["head"]))
        dev, test = (
            {(own[0]["layer"], own[0]["head"]): fmean(row[n] for row in own) for own in cells}
            for n in ("dev_score", "score")
        )
        layers, heads = (sorted(set(side)) for side in zip(*test, strict=True))
        title, best = _title(same[0]), max(dev, key=dev.__getitem__)
        scores = [[test.get((layer, head)) for head in heads] for layer in layers]
        chart = HeatMap(
            *("layer", "head", f"{metric_named(same[0]['metric']).title}, %"),
            *(list(map(str, layers)), list(map(str, heads))),
            [[None if score is None else 100 * score for score in line] for line in scores],
            limits=(100 * min(test.values()), 100 * max(test.values())),
        )
        note = (
            f"Dev picks head {best[1]} of layer {best[0]}, which scores "
            f"{wording.percent(test[best])} on test. The baseline is "
            f"{wording.percent(same[0]['baseline'])}."
        )
        lines: list[list[Cell]] = [
            [str(layer), *map(percent, line)] for layer, line in zip(layers, scores, strict=True)
        ]
        table = Table(f"Table of {title}", ["layer", *map(str, heads)], lines, folded=True)
        yield Figure(title, chart, note), table


def _title(row: Row) -> str:
    elsewhere = f" tested on {row['test_corpus']}" * (row["test_corpus"] != row["corpus"])
    share = f", fraction {row['train_fraction']:g}" * (row["train_fraction"] < 1)
    return (
        f"{row['model']} on {row['corpus']}{wording.rows_text({**row, 'site': None})}{elsewhere}: "
        f"{wording.task_text({**row, 'units': None})}{share}, {wording.probe_text(row)} probe, "
        f"{metric_named(row['metric']).title} in % by head"
    )


def draw_heads(rows: Sequence[Row], path: Path) -> None:
    """Further maps get the names heads-2.png and so on."""
    for number, (figure, _) in enumerate(head_maps(rows), 1):
        assert isinstance(figure.chart, HeatMap)
        own = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
        save_figure(replace(figure.chart, title=figure.title), own)
