"""One series up close: F1 differences, confusions, and examples."""

from collections import Counter
from collections.abc import Iterator, Sequence

from featstore.errors import listed
from featstore.results.metrics import TagCounts, confusions
from featstore.storage.records import Record
from probes import wording
from probes.parsing import layers_text
from probes.reporting.content import (
    Bars,
    Cell,
    Excerpt,
    Figure,
    HeatMap,
    Item,
    Line,
    Point,
    Table,
    number,
    percent,
)
from probes.reporting.study import Series, Study
from probes.statistics.comparison import SIDES, Disagreements, by_class, tag_differences
from probes.statistics.runs import Pair, Runs
from probes.stored.listing import StoredResult
from probes.tasks.label_maps import LabelMap

_MOST_TAGS = 20
_EXAMPLE_TAGS = 5
_EXAMPLES = 2
_REACH = 10
_POINTS = "difference in F1, in points"


def error_items(
    study: Study, every: bool, results: list[StoredResult], maps: Sequence[LabelMap]
) -> Iterator[Item]:
    """For each series, or only for the one that is best on dev."""
    best = {each: runs for each in study.series if (runs := study.best(each))}
    ranked = sorted(best, key=lambda each: -best[each].dev_score)
    for series in best if every else ranked[:1]:
        names, pair = _sides(study, series, ranked)
        if pair:
            yield from _differences(pair, names, results, maps)
        yield from _confusions(best[series], _name(series, best[series]))
        if pair:
            yield from _disagreements(pair, names)


def _sides(study: Study, series: Series, ranked: list[Series]) -> tuple[list[str], Pair | None]:
    """The top layer against the reference layer; with only one layer, against the next model."""
    layers = study.by_layer(series)
    others = [each for each in layers if each != study.reference]
    if others and study.reference in layers:
        top = max(others, key=lambda each: (len(each) == 1, each))
        sides = [(series, layers[top]), (series, layers[study.reference])]
    else:
        models = [series, *(each for each in ranked if each is not series)][:2]
        sides = [(each, runs) for each in models if (runs := study.best(each))]
    if len(sides) < 2:
        return [], None
    names = [_name(*side) for side in sides]
    if sides[0][0] is sides[1][0]:
        names[1] = names[1].removeprefix(f"{series.label}, ")
    return names, study.paired(sides[0][1], sides[1][1])


def _name(series: Series, runs: Runs) -> str:
    return f"{series.label}, layer {layers_text(runs.facets.layers)}"


def _differences(
    pair: Pair, names: list[str], results: list[StoredResult], maps: Sequence[LabelMap]
) -> Iterator[Item]:
    title = " less ".join(names)
    if not pair.first.first.spec.label_map:  # Or the classes below would repeat it.
        yield from _by_tag(pair, title)
    kinds = {"direct_": "predicted directly", "fine_": "from fine tags"}
    for label_map in maps:
        classes = by_class(results, pair, label_map)
        groups = [
            Line(name, [Point(c["class"], 100 * c[f"{kind}difference"]) for c in classes], style)
            for style, (kind, name) in enumerate(kinds.items())
            if classes[0][f"{kind}difference"] is not None
        ]
        note = (
            f"Classes of {label_map.name}: {' and '.join(group.label for group in groups)}. "
            "From fine tags, F1 is micro-averaged within each class."
        )
        yield Figure(f"F1 by coarse class: {title}", Bars(_POINTS, groups), note)
        records = [
            {"class": c["class"], wording.scored_items([pair.first.row]): number(c["words"])}
            | {h: cell for k, name in kinds.items() for h, cell in _f1_cells(c, k, name).items()}
            for c in classes
        ]
        yield Table.of(f"F1 of every class: {title}", records, folded=True)


def _by_tag(pair: Pair, title: str) -> Iterator[Item]:
    tags = tag_differences(pair)
    shown = sorted(tags[:_MOST_TAGS], key=lambda tag: -tag["difference"])
    bars = Line("", [Point(tag["tag"], 100 * tag["difference"]) for tag in shown], 0)
    note = f"Means over the seeds that both sides have: {listed(pair.first.by_seed)}."
    note += f" The {_MOST_TAGS} commonest of {len(tags):,} tags." * (len(tags) > _MOST_TAGS)
    yield Figure(f"F1 by tag: {title}", Bars(_POINTS, [bars]), note)
    unit = wording.scored_items([pair.first.row])
    records = [{"tag": t["tag"], unit: number(t["words"]), **_f1_cells(t, "", "")} for t in tags]
    yield Table.of(f"F1 of every tag: {title}", records, folded=True)


def _f1_cells(record: Record, prefix: str, kind: str) -> dict[str, Cell]:
    suffix = f", {kind}" if kind else ""
    return {
        f"first F1{suffix}": percent(record[f"{prefix}f1"]),
        f"other F1{suffix}": percent(record[f"{prefix}other_f1"]),
        f"difference{suffix}": percent(record[f"{prefix}difference"], wording.points),
    }


def _confusions(runs: Runs, name: str) -> Iterator[Item]:
    pairs: Counter[tuple[str, str]] = Counter()
    for result in runs.results:
        pairs.update(confusions(result.predictions()))
    counts: dict[str, TagCounts] = runs.first.outcome.tags
    gold = [tag for tag, each in counts.items() if each.gold]
    tags, times = gold[:_MOST_TAGS], len(runs.results)
    shares: list[list[float | None]] = [
        [100 * pairs[row, column] / (times * counts[row].gold) for column in tags] for row in tags
    ]
    unit = wording.scored_items([runs.row])
    chart = HeatMap("gold tag", "predicted tag", f"% of the gold tag's {unit}", tags, tags, shares)
    note = f"The {_MOST_TAGS} commonest of {len(gold):,} tags." * (len(gold) > _MOST_TAGS)
    yield Figure(f"Confusions: {name}", chart, note)
    show = "{:,.0f}".format if times == 1 else "{:,.1f}".format
    records: list[dict[str, Cell]] = [
        {
            "gold": row,
            "predicted": column,
            unit: number(words / times, show),
            "% of gold": percent(words / (times * counts[row].gold)),
        }
        for (row, column), words in sorted(
            pairs.items(), key=lambda p: (len(set(p[0])) == 1, -p[1])
        )
    ]
    note = "Errors first." + f" Counts are means over {times} probes." * (times > 1)
    yield Table.of(f"Every confusion: {name}", records, note, folded=True)


def _disagreements(pair: Pair, names: list[str]) -> Iterator[Item]:
    found, title = Disagreements(pair, {}), " against ".join(names)
    if not (counts := found.counts()):
        return
    first, other = pair.first.first, pair.other.first
    models = " and ".join(dict.fromkeys([first.facets.model, other.facets.model]))
    note = f"The first is {names[0]}, and the other {names[1]}; from seed {first.seed} of {models}."
    records: list[dict[str, Cell]] = [
        {"gold": each["tag"], **{f"{s} right": number(each[f"{s}_right"]) for s in SIDES}}
        for each in counts
    ]
    yield Table.of(f"Disagreements: {title}", records, note, folded=True)
    records = [
        {
            "sentence": Excerpt(*wording.excerpt(each["words"], each["position"], _REACH)),
            "gold": each["tag"],
            "right": each["right"],
            "first": each["predicted"],
            "other": each["other_predicted"],
        }
        for each in found.examples(_EXAMPLES, [each["tag"] for each in counts[:_EXAMPLE_TAGS]])
        if each["right"] != "neither"
    ]
    note += " The first cases in the test split, for the tags with the most."
    if records:
        yield Table.of(f"Examples: {title}", records, note)
