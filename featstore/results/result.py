"""The one form of every result, from its predictions to its scores and the row that shows them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.errors import DISK_FULL, InputError
from featstore.fingerprints import fingerprint
from featstore.results.baselines import Baselines
from featstore.results.intervals import cluster_numbers, clusters_of, interval
from featstore.results.metrics import ACCURACY, AUROC, MACRO_F1, OF_NUMBERS, Metric, right_words
from featstore.results.predictions import Floats, Predictions
from featstore.results.tasks import UNSEEN, Task
from featstore.storage.layout import Layout
from featstore.storage.options import with_meta
from featstore.storage.records import EntryName, Record
from featstore.storage.results import save_result
from featstore.storage.row_table import RowTable

log = logging.getLogger(__name__)

Weights = Mapping[str, NDArray[Any]]

_SCORES = (
    *("baseline", "majority_baseline", "vocabulary_baseline", "macro_f1"),
    *("seen_accuracy", "unseen_accuracy", "ambiguous_accuracy"),
    *("length_baseline", "bag_of_words_baseline", "auroc", "r2", "spearman", "mean_error"),
    *("fold_scores", "target_scores", "layer_weights"),
)
_COUNTS = (
    *("words", "train_words", "dev_words", "test_sentences", "test_documents"),
    *("seen_words", "unseen_words", "ambiguous_words"),
    *("unlabelled_words", "unlabelled_train_words", "unlabelled_dev_words"),
    *("unseen_label_words", "unseen_labels", "classes", "target_words", "epochs", "best_epoch"),
    *("outlier_words", "test_groups"),
)


@dataclass(frozen=True)
class ResultData:
    """What a probe, a tagger, a code length or an analysis leaves in the store."""

    record: Record
    """Its id and key, its scores by metric, and its counts."""
    predictions: pa.Table = field(
        default_factory=lambda: pa.table({"row": pa.array([], pa.int64())})
    )
    weights: Weights = field(default_factory=dict)

    def save(self, layout: Layout) -> bool:
        """False if it could not be stored."""
        try:
            return save_result(layout, self.record, self.predictions, self.weights)
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            # A colleague's read-only store can still be probed.
            log.warning(
                "This result is not stored, as %s cannot be written (%s). To keep results in "
                "another folder, give --results DIR.",
                layout.own_results or "the store",
                error.strerror or error,
            )
            return False


def new_record(key: Record, scores: Record, counts: Record, device: str | None = None) -> Record:
    """`device` is where torch computed it, if it did."""
    run = {"featstore": version("featstore")}
    run |= {"torch": version("torch"), "device": device} if device else {}
    return {"id": fingerprint(key), "key": key, "scores": scores, "counts": counts, "run": run}


def with_test_scores(record: Record, metric: Metric, table: pa.Table, tested: RowTable) -> Record:
    """Adds what the predictions alone tell. Stored scores stay, but for their intervals."""
    predictions = Predictions.of(table)
    numbers, are_documents = cluster_numbers(predictions, tested)
    beside = OF_NUMBERS if predictions.are_numbers else [MACRO_F1, AUROC]
    scores: Record = {each.field: each.of(predictions) for each in beside}
    scores = {name: score for name, score in scores.items() if not np.isnan(score)}
    scores |= record["scores"]
    for each in {each.field: each for each in row_metrics(metric).values()}.values():
        totals, sizes = clusters_of(each, predictions, numbers)
        low, high = interval(each, totals[None], sizes)
        scores.setdefault(each.field, each.of(predictions))
        scores |= {f"{each.field}_low": low, f"{each.field}_high": high}
    if predictions.fold is not None:
        scores["fold_scores"] = [metric.score(fold) for fold in predictions.by_fold()]
    if predictions.are_numbers and len(names := record["classes"]) > 1:
        scores["target_scores"] = {
            name: {each.field: each.of(_of_target(predictions, n)) for each in OF_NUMBERS}
            for n, name in enumerate(names)
        }
    counts = {
        "words": len(table),
        "test_sentences": len(np.unique(tested.sentence_numbers(predictions.rows))),
        "test_documents": int(numbers.max()) + 1 if are_documents else None,
    }
    counts |= {} if predictions.group is None else {"test_groups": int(numbers.max()) + 1}
    return record | {"scores": scores, "counts": counts | record["counts"]}


def _of_target(predictions: Predictions, number: int) -> Predictions:
    gold, predicted = (each[:, [number]] for each in (predictions.gold, predictions.predicted))
    return predictions._replace(gold=gold, predicted=predicted)


def with_task_counts(record: Record, task: Task) -> Record:
    counts = {
        "train_words": round(np.mean([len(fold.seen.rows) for fold in task.parts])),
        "all_train_words": task.all_train_words,
        "dev_words": round(np.mean([len(fold.dev.rows) for fold in task.parts])),
        "unlabelled_words": task.test.unlabelled,
        "unlabelled_train_words": task.train.unlabelled,
        "unlabelled_dev_words": task.dev.unlabelled,
    }
    return record | {"counts": counts | record["counts"]}


def with_class_scores(
    record: Record, task: Task, table: pa.Table, baselines: Baselines, tested: RowTable
) -> Record:
    """Adds all that a probe's record lacks: its test scores, baselines and counts."""
    tables = {name: task.predictions(guesses) for name, guesses in baselines.guesses.items()}
    scores: Record = {name: task.metric.of(Predictions.of(each)) for name, each in tables.items()}
    counts: Record = {}
    if not task.has_numbers:
        gold, right, tags = task.test.labels, right_words(table), baselines.tags
        kinds = {"seen": right[tags > 0], "unseen": right[tags == 0], "ambiguous": right[tags > 1]}
        scores |= {f"{k}_accuracy": float(v.mean()) if len(v) else None for k, v in kinds.items()}
        counts = {
            **{f"{kind}_words": len(chosen) for kind, chosen in kinds.items()},
            "unseen_label_words": int(np.sum(gold == UNSEEN)),
            "unseen_labels": len(task.gold.filter(gold == UNSEEN).unique()),
            "classes": len(task.classes),
        }
    record = record | {"scores": scores | record["scores"], "counts": counts | record["counts"]}
    record = with_task_counts(record | {"classes": task.classes}, task)
    return with_test_scores(record, task.metric, table, tested)


def has_interval(record: Record) -> bool:
    """Results of earlier releases have an interval that may be too narrow, or none."""
    return "test_documents" in record["counts"]


def has_baselines(record: Record) -> bool:
    """The earliest results have only the accuracy and one baseline."""
    return "macro_f1" in record["scores"]


def row_metrics(metric: Metric) -> dict[str, Metric]:
    """A row has its own metric under "score", and for classes accuracy, whatever that metric is."""
    return {"score": metric} | ({} if metric.needs == "numbers" else {"accuracy": ACCURACY})


def result_row(
    name: EntryName, record: Record, metric: Metric, columns: Record, *, cached: bool
) -> Record:
    """Names and meta come from the entry as it is now: two names can share one result."""
    key, scores = record["key"], record["scores"]
    row = {
        "id": record["id"],
        **name.parts,
        "layer": key["layers"][0] if len(key["layers"]) == 1 else None,
        **{each: key[each] for each in ("layers", "task", "probe", "seed", "algorithm")},
        "penalty": record.get("penalty"),
        "metric": metric.name,
    }
    for column, each in {"score": metric, "accuracy": ACCURACY}.items():
        forms = ("{}", "dev_{}", "{}_low", "{}_high")
        row |= {form.format(column): scores.get(form.format(each.field)) for form in forms}
        row |= {f"mean_{column}": scores.get(each.field), f"sd_{column}": None}
    row |= {each: scores.get(each) for each in _SCORES}
    row |= {each: record["counts"].get(each) for each in _COUNTS}
    return with_meta(row | columns | {"cached": cached}, name.columns)


def weights_by_fold(weights: Weights, folds: int | None) -> list[Weights]:
    if not folds:
        return [weights]
    parts = [(*name.partition("."), each) for name, each in weights.items()]
    return [{name: w for fold, _, name, w in parts if fold == f"fold{n}"} for n in range(folds)]


def directions_of(folds: Sequence[Weights], width: int, *, are_numbers: bool) -> Floats:
    """(classes or targets, units), each of length 1. Two classes have one, toward the second."""
    if any("output.weight" not in w or w.keys() & {"hidden.weight", "query"} for w in folds):
        linear = "linear, ridge or mean-diff"
        raise InputError(f"This probe is not linear, so it has no direction. Use --probe {linear}.")
    matrix = np.array([each["output.weight"].T for each in folds], np.float64).mean(axis=0)
    if "units" in folds[0]:
        wide = np.zeros((len(matrix), width))
        wide[:, folds[0]["units"]], matrix = matrix, wide
    if not are_numbers:  # Only the differences between logits mean anything.
        matrix = matrix[1:] - matrix[0] if len(matrix) == 2 else matrix - matrix.mean(axis=0)
    if not (sizes := np.linalg.norm(matrix, axis=1, keepdims=True)).any():
        raise InputError("This probe found nothing in its layer, so it has no direction.")
    return np.asarray(matrix / np.where(sizes > 0, sizes, 1))
