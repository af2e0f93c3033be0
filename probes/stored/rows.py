"""A result as a row: its settings, its scores, and those of the results that go with it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from featstore.layers import format_layers
from featstore.results.scoring import result_row
from featstore.results.tasks import dev_is_held_out
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from probes.defaults import TAGGER
from probes.running.jobs import ALGORITHM
from probes.tasks.spec import TaskSpec
from probes.tasks.where import where_text
from probes.training.settings import changed_flags

EARLIER = "An earlier release made this, with faults that are mended since. Run its command again."


def row_of(
    records: Mapping[str, Record],
    spec: TaskSpec,
    entries: tuple[OpenEntry, OpenEntry],
    seeds: Sequence[Record],
    *,
    cached: bool,
    more: Record | None = None,
) -> Record:
    """`records` are by role, and `seeds` differ from the main one only in their seed."""
    main, (entry, tested) = records["main"], entries
    key, accuracies = main["key"], [record["scores"]["accuracy"] for record in seeds]
    fields = {
        "mean_accuracy": statistics.fmean(accuracies),
        "sd_accuracy": spread(accuracies),
        "test_corpus": tested.name.corpus,
        "where": where_text(spec.where) or None,
        "selection": key.get("selection"),
        "missing": spec.missing,
        "label_map": spec.label_map and spec.label_map.name,
        "target_counts": None if spec.shift is None else "-".join(map(str, spec.target_counts)),
        "train_fraction": spec.train_fraction,
        "train_word_limit": spec.train_words,
        "probe_options": changed_flags(key["probe"], key["settings"]) or None,
        "pooling": spec.pooling,
        "one_tag": spec.one_tag,
        "units": spec.units and format_layers(spec.units),
        "metric": metric_of(spec),
        **companion_scores(records),
    }
    if spec.is_structural:
        fields |= {name: main["scores"][name] for name in ("spearman", "baseline_spearman")}
        fields["accuracy"] = None
    return result_row(entry.name, main, cached=cached, more=fields | (more or {}))


def metric_of(spec: TaskSpec) -> str:
    metrics = {"distance": "uuas", "depth": "root_accuracy"}
    return metrics[spec.name] if spec.is_structural else "accuracy"


def companion_scores(records: Mapping[str, Record]) -> Record:
    scores = {role: record["scores"] for role, record in records.items()}
    fields = {}
    if "control" in scores:
        fields["control_accuracy"] = scores["control"]["accuracy"]
        fields["selectivity"] = scores["main"]["accuracy"] - scores["control"]["accuracy"]
    fields |= scores.get("main_mdl", {})
    fields |= {f"control_{name}": value for name, value in scores.get("control_mdl", {}).items()}
    for role in ("untrained", "skipgram"):
        if role in scores:
            fields[f"{role}_accuracy"] = scores[role]["accuracy"]
    return fields


def cautions(corpus: Corpus, record: Record) -> Iterator[str]:
    """What a reader of this result should know, given the corpus that it was trained on."""
    yield from corpus.record.warnings
    if dev_is_held_out(corpus):
        yield f"{corpus.record.name} has no dev split, so a tenth of its train sentences stand in."
    yield from record.get("warnings", [])
    if record["key"]["probe"] != TAGGER and record["key"]["algorithm"] < ALGORITHM:
        yield EARLIER
    if record["counts"]["classes"] == 1:
        task = record["key"]["task"]
        yield f"All training words have the same {task}, so there is nothing to learn."


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation, which one value does not have."""
    return statistics.stdev(values) if len(values) > 1 else None
