"""What edits of a model did, beside their random controls."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from featstore.storage.options import kind_text
from probes.grouping import grouped
from probes.parsing import parse_names
from probes.reporting.content import Cell, Figure, Line, Lines, Point, Section, Table, number
from probes.wording import Row


def intervention_sections(rows: Sequence[Row], selectors: Mapping[str, Any]) -> Iterator[Section]:
    """They are chosen by model, corpus and site. Any other flag speaks of probes alone."""
    for name, given in selectors.items():
        if given is not None:
            is_own = name in ("model", "corpus", "site")
            rows = [
                r
                for r in rows
                if is_own and {r[name], "all"} & {*parse_names(name, given, [r[name]])}
            ]
    for same in grouped(rows, lambda row: (row["model"], row["edit"], row["scored"])):
        row, metric = same[0], same[0]["metric"]
        title = f"{row['model']}{kind_text(None, row['site'])} on {row['corpus']}: {row['edit']}"
        unit = "pairs" if metric == "accuracy" else "texts"
        note = (
            f"Fitted on {row['fit_corpus']}, and scored on {row['texts']:,} {unit}. The control is "
            f"the mean of {row['draws']} random edits of the same size. Intervals are of 95%."
        )
        yield Section(title, [note], [_figure(same, metric), _table(same, metric)])


def _figure(rows: Sequence[Row], metric: str) -> Figure:
    """Along the scales where there are more of those than layers."""
    layers, scales = ({row[name] for row in rows} for name in ("layer", "scale"))
    x, series = ("scale", "layer") if len(scales) > len(layers) else ("layer", "scale")
    factor, lines = 100 if metric == "accuracy" else 1, []
    for style, own in enumerate(grouped(rows, lambda row: row[series])):
        name = "edit" if own[0][series] is None else f"{series} {own[0][series]:g}"
        edited, random = [], []
        for row in own:
            low, high = row["change_low"], row["change_high"]
            interval = None if low is None else (factor * low, factor * high)
            edited.append(Point(f"{row[x]:g}", factor * row["change"], interval))
            random.append(Point(f"{row[x]:g}", factor * (row["change"] - row["excess"])))
        lines += [Line(name, edited, style), Line(f"{name}, random", random, style, dashed=True)]
    label = "change in accuracy, points" if metric == "accuracy" else "change in loss, nats a token"
    order = [f"{value:g}" for value in sorted({row[x] for row in rows})]
    return Figure(f"Change by {x}", Lines(x, label, lines, {"no change": 0}, order))


def _table(rows: Sequence[Row], metric: str) -> Table:
    factor, digits = (100, 1) if metric == "accuracy" else (1, 3)
    columns = {stage: f"{metric}_{stage}" for stage in ("before", "after", "random")}
    columns |= {"after less random": "excess", "low": "excess_low", "high": "excess_high"}
    records: list[dict[str, Cell]] = [
        {"layer": str(row["layer"]), "scale": number(row["scale"], "{:g}".format)}
        | {
            name: number(row[key] and factor * row[key], f"{{:z.{digits}f}}".format)
            for name, key in columns.items()
        }
        for row in rows
    ]
    return Table.of("Accuracy in %" if metric == "accuracy" else "Loss", records)
