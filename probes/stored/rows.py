"""A result as a row: its settings, its scores, and those of the results that go with it."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from featstore.results.metrics import confusions, tag_counts
from featstore.results.result import result_row, row_metrics
from featstore.results.tasks import dev_is_held_out
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from featstore.storage.row_table import RowTable
from probes.estimators.builtin import options_of
from probes.grouping import grouped
from probes.parsing import Layers, layer_order
from probes.running.jobs import ALGORITHM
from probes.spec import TAGGER
from probes.tasks.loading import metric_of
from probes.tasks.spec import TaskSpec

EARLIER = "An earlier release made this, with faults that are mended since. Run its command again."


def row_of(
    records: Mapping[str, Record],
    spec: TaskSpec,
    entry: OpenEntry,
    tested: OpenEntry,
    seeds: Sequence[Record] = (),
    more: Record | None = None,
    *,
    cached: bool = True,
) -> Record:
    """`records` are by role, and `seeds` differ from the main one only in their seed."""
    main, metric = records["main"], metric_of(spec)
    scores = {role: record["scores"] for role, record in records.items()}
    columns = {
        "test_corpus": tested.name.corpus,
        "selection": main["key"].get("selection"),
        **spec.columns(),
        "probe_options": options_of(main["key"]) or None,
    }
    for name, each in row_metrics(metric).items():
        values = [record["scores"][each.field] for record in seeds or [main]]
        columns |= {f"mean_{name}": statistics.fmean(values), f"sd_{name}": spread(values)}
        roles = (role for role in ("control", "untrained", "skipgram") if role in scores)
        columns |= {f"{role}_{name}": scores[role][each.field] for role in roles}
    if "control" in scores:
        columns["selectivity"] = scores["main"][metric.field] - columns["control_score"]
    columns |= scores.get("main_mdl", {})
    columns |= {f"control_{name}": value for name, value in scores.get("control_mdl", {}).items()}
    if spec.is_structural:
        columns |= {name: main["scores"][name] for name in ("spearman", "baseline_spearman")}
        columns["accuracy"] = None
    return result_row(entry.name, main, metric, columns | (more or {}), cached=cached)


def cautions(table: RowTable, record: Record) -> Iterator[str]:
    """What a reader of this result should know, given the corpus that it was trained on."""
    has_own_splits = not record["key"].keys() & {"cv", "group"}
    yield from table.warnings if has_own_splits else ()
    if dev_is_held_out(table) and has_own_splits:
        yield f"{table.name} has no dev split, so a tenth of its train sentences stand in."
    yield from record.get("warnings", [])
    if record["key"]["probe"] != TAGGER and record["key"]["algorithm"] < ALGORITHM:
        yield EARLIER
    if record["counts"].get("classes") == 1:
        task = record["key"]["task"]
        yield f"All training words have the same {task}, so there is nothing to learn."


def best_layers(found: Iterable[tuple[Layers, int, float]]) -> Layers:
    """By dev, from each result's layers, seed and dev score. A tie goes to the lowest.

    A concatenation is wider, so it competes only with its like.
    """
    by_layers = grouped(sorted(found, key=lambda each: layer_order(each[0])), lambda each: each[0])
    rivals = [same for same in by_layers if len(same[0][0]) == len(by_layers[0][0][0])]
    shared = set.intersection(*({seed for _, seed, _ in same} for same in rivals))

    def mean(same: list[tuple[Layers, int, float]]) -> float:
        return statistics.fmean(dev for _, seed, dev in same if seed in shared or not shared)

    return max(rivals, key=mean)[0][0]


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation, which one value does not have."""
    return statistics.stdev(values) if len(values) > 1 else None


def tag_rows(predictions: pa.Table) -> list[Record]:
    """A share of no words is 0, as in scikit-learn."""
    return [
        {
            "tag": tag,
            "words": counts.gold,
            "precision": counts.right / max(counts.predicted, 1),
            "recall": counts.right / max(counts.gold, 1),
            "f1": counts.f1,
        }
        for tag, counts in tag_counts(predictions).items()
    ]


def confusion_rows(predictions: pa.Table) -> list[Record]:
    return [
        {"gold": gold, "predicted": predicted, "words": words}
        for (gold, predicted), words in confusions(predictions).items()
    ]
