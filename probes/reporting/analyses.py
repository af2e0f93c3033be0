"""Sections for the results that are no probes: neurons, similarity and interventions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from featstore.storage.options import WORD, kind_text
from probes.grouping import grouped
from probes.parsing import parse_names
from probes.reporting.content import (
    Cell,
    Figure,
    Heat,
    HeatMap,
    Item,
    Line,
    Lines,
    Point,
    Section,
    Table,
    number,
    percent,
)
from probes.reporting.layers import INTERVALS
from probes.spec import ProbeSpec
from probes.stored.listing import Analysis, StoredResult
from probes.stored.rows import EARLIER
from probes.tasks.spec import TaskSpec, where_text
from probes.wording import OUTLIERS, Row, shortened

_MEASURES = {"cka": "linear CKA", "svcca": "SVCCA"}
_RANKINGS = {
    "weights": "The score is the share of a class's weight mass that is left when the unit's turn "
    "comes, in an elastic-net probe on standardised units.",
    "means": "The score is the gap between class means, in standard deviations of the unit.",
}


def is_chosen(analysis: Analysis, selectors: Mapping[str, Any]) -> bool:
    """By model, corpus, rows, site and task. Any other flag speaks of probes alone."""
    sides = analysis.entry.name, analysis.other.name
    own = {
        "model": {side.model for side in sides},
        "corpus": {sides[0].corpus},
        "rows": {sides[0].rows},
        "site": {side.site for side in sides},
        "task": {analysis.key["task"]},
    }
    return all(
        name in own and (own[name] | {"all"}).intersection(parse_names(name, value, own[name]))
        for name, value in selectors.items()
        if value is not None
    )


def not_drawn_by(analyses: Sequence[Analysis], results: list[StoredResult]) -> list[StoredResult]:
    """A ranking's own probes are points of its curve, and would each fill a section."""
    points = (point["id"] for each in analyses for point in each.record.get("curve", []))
    drawn = {*points, *(each.record.get("ranker", each.key.get("weights")) for each in analyses)}
    return [
        result
        for result in results
        if result.id not in drawn
        or (result.facets.probe, result.spec.units, result.spec.one_tag)
        == (ProbeSpec.probe, None, None)
    ]


def analysis_sections(analyses: Sequence[Analysis]) -> list[Section]:
    def question(each: Analysis) -> object:
        models = frozenset(str(side.name) for side in (each.entry, each.other))
        return models, str(each.key.get("where")), each.key.get("selection"), each.key["algorithm"]

    alike = (each for each in analyses if each.key["analysis"] == "similarity")
    ranked = (each for each in analyses if each.key["analysis"] == "neurons")
    return [*map(_neurons, ranked), *map(_similarity, grouped(alike, question))]


def _words(analysis: Analysis) -> str:
    spec, selection = TaskSpec.of_result(analysis.record), analysis.key.get("selection")
    parts = [
        spec.label_map and f" as {spec.label_map.name}",
        spec.pooling and f" by {spec.pooling} pooling",
        spec.where and f" where {where_text(spec.where)}",
        selection and f" on selection {selection[:6]}",
        spec.train_words and f" from {spec.train_words:,} words",
    ]
    return "".join(str(part) for part in parts if part)


def _neurons(analysis: Analysis) -> Section:
    key, record = analysis.key, analysis.record
    ranking, counts, kind = key["ranking"][0], record["counts"], analysis.entry.name.rows
    units: list[dict[str, Cell]] = [
        {
            "rank": number(row["rank"]),
            "unit": number(row["unit"], str),
            "score": number(row["score"], "{:.3f}".format),
            "for": f"{row['tag']} ({'low' if row['sign'] < 0 else 'high'})",
            f"top {kind}s": "  ".join(shortened(form, 60) for form in row["top_words"]) or None,
        }
        for row in record["shown"]
    ]
    words: list[list[Cell]] = [
        [
            number(e["unit"], str),
            Heat(tuple(map(shortened, e["words"])), tuple(e["values"]), e["position"]),
        ]
        for e in record["examples"]
    ]
    shades = "Orange is above the unit's mean and blue below, fully so at four standard deviations."
    items: list[Item] = [
        *_curve_items(record["curve"]),
        Table.of("Units", units, _RANKINGS[ranking]),
        Table(
            f"Top {kind}s" + " in their sentences" * (kind == WORD),
            ["unit", "sentence"],
            words,
            shades,
        ),
    ]
    task = key["task"] + ("" if key["tag"] is None else f" {key['tag']}") + _words(analysis)
    title = f"Neurons of {analysis.entry.name}: layer {key['layer']}, {task}, by {ranking}"
    title += f", seed {key['seed']}" * bool(key["seed"])
    note = f"{counts['units']:,} units, ranked on {counts['train_words']:,} training examples."
    return Section(title, [note, *_outlier_notes([analysis])], items)


def _outlier_notes(analyses: list[Analysis]) -> list[str]:
    counts = [each.record["counts"].get("outlier_words") for each in analyses]
    if None in counts:
        return [EARLIER]
    most = f"Up to {max(counts):,}" if len(set(counts)) > 1 else f"{counts[0]:,}"
    return [f"{most} outliers are left out. {OUTLIERS}"] * any(counts)


def _curve_items(curve: list[dict[str, float]]) -> Iterator[Item]:
    if not curve:
        return
    whole, *some = curve

    def point(row: dict[str, float]) -> Point:
        interval = 100 * row["accuracy_low"], 100 * row["accuracy_high"]
        return Point(row["units"], 100 * row["accuracy"], interval)

    kinds = grouped(some, lambda row: row["kept"])
    lines = [Line(str(rows[0]["kept"]), list(map(point, rows)), n) for n, rows in enumerate(kinds)]
    levels = {"all units": 100 * whole["accuracy"], "majority": 100 * whole["majority_baseline"]}
    chart = Lines("units kept", "test accuracy, %", lines, levels)
    note = f"Each point is a linear probe that was trained on those units alone. {INTERVALS}"
    yield Figure("Accuracy with a few units", chart, note.replace(", of the mean over seeds", ""))
    records = [
        {"kept": str(row["kept"]), "units": number(row["units"])}
        | {"accuracy": percent(row["accuracy"]), "macro F1": percent(row["macro_f1"])}
        for row in curve
    ]
    yield Table.of("All scores", records, folded=True)


def _similarity(pairs: list[Analysis]) -> Section:
    first, other = sorted((pairs[0].entry.name, pairs[0].other.name), key=str)
    cells: dict[tuple[int, int], dict[str, float | None]] = {}
    for pair in pairs:
        a, b, scores = pair.key["layer"], pair.key["test"]["layer"], pair.record["scores"]
        cells |= {(a, b): scores} if pair.entry.name == first else {}
        cells |= {(b, a): scores} if pair.other.name == first else {}
    rows, columns = (sorted(set(side)) for side in zip(*cells, strict=True))
    sides = [each.model + kind_text(None, each.site) for each in (first, other)]
    items: list[Item] = []
    for measure, name in _MEASURES.items():
        values = [[cells.get((a, b), {}).get(measure) for b in columns] for a in rows]
        chart = HeatMap(
            *(f"layer of {sides[0]}", f"layer of {sides[1]}", f"{name}, %"),
            *(list(map(str, rows)), list(map(str, columns))),
            [[None if value is None else 100 * value for value in line] for line in values],
        )
        lines: list[list[Cell]] = [
            [str(a), *(number(value, "{:.3f}".format) for value in line)]
            for a, line in zip(rows, values, strict=True)
        ]
        items += [Figure(name[0].upper() + name[1:], chart)]
        items += [Table(f"Table of {name}", ["layer", *map(str, columns)], lines, folded=True)]
    models = " and ".join(dict.fromkeys(sides))
    title = f"Similarity of {models} on {first.corpus}{kind_text(first.rows, None)}"
    title += _words(pairs[0])
    note = f"On {pairs[0].record['counts']['words']:,} {first.rows}s."
    if (chance := max(scores.get("cka_baseline") or 0 for scores in cells.values())) >= 0.01:
        note += f" On so few, unrelated layers would have a CKA of up to {chance:.2f}."
    return Section(title, [note, *_outlier_notes(pairs)], items)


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
