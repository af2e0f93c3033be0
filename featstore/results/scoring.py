"""From predicted labels to a stored result, and from that to the row that is shown."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.errors import DISK_FULL
from featstore.fingerprints import fingerprint
from featstore.meta import with_meta
from featstore.results.baselines import Baselines
from featstore.results.intervals import accuracy_interval, clusters_of
from featstore.results.metrics import right_words, tag_counts
from featstore.results.tasks import UNSEEN, Task
from featstore.storage.entry import OpenEntry
from featstore.storage.records import EntryName, Record
from featstore.storage.results import save_result
from featstore.storage.row_table import Corpus

log = logging.getLogger(__name__)

_SCORES = (
    *("accuracy", "dev_accuracy", "baseline", "majority_baseline", "vocabulary_baseline"),
    *("accuracy_low", "accuracy_high", "macro_f1"),
    *("seen_accuracy", "unseen_accuracy", "ambiguous_accuracy"),
)
_COUNTS = (
    *("words", "train_words", "dev_words", "test_sentences", "test_documents"),
    *("seen_words", "unseen_words", "ambiguous_words"),
    *("unlabelled_words", "unlabelled_train_words", "unlabelled_dev_words"),
    *("unseen_label_words", "unseen_labels", "classes", "target_words", "epochs", "best_epoch"),
    "outlier_words",
)
_PLAIN_TASK = {
    **dict.fromkeys(["where", "selection", "label_map", "target_counts", "train_word_limit"]),
    **dict.fromkeys(["pooling", "units", "one_tag"]),
    **{"missing": "skip", "train_fraction": 1.0, "probe_options": None},
}


def predictions_table(task: Task, predicted: pa.Array) -> pa.Table:
    return pa.table({"row": task.test.rows, "label": task.gold, "predicted": predicted})


def result_record(
    key: Record, *, dev_accuracy: float | None, epochs: int, best_epoch: int, device: str
) -> Record:
    """What training says of a result. `scored` adds the rest."""
    return {
        "id": fingerprint(key),
        "key": key,
        "scores": {"dev_accuracy": dev_accuracy},
        "counts": {"epochs": epochs, "best_epoch": best_epoch},
        "dev_history": [],
        "run": {"featstore": version("featstore"), "torch": version("torch"), "device": device},
    }


def scored(
    record: Record, task: Task, predictions: pa.Table, baselines: Baselines, tested: Corpus
) -> Record:
    """The record with the scores and counts that it lacks."""
    gold, right, tags = task.test.labels, right_words(predictions), baselines.by_form.tags
    kinds = {"seen": tags > 0, "unseen": tags == 0, "ambiguous": tags > 1}
    by_vocabulary = baselines.by_vocabulary
    scores = {
        "baseline": _share(baselines.by_form.commonest == gold),
        "majority_baseline": _share(np.equal(gold, baselines.majority)),
        "vocabulary_baseline": by_vocabulary and _share(by_vocabulary.commonest == gold),
        **{f"{kind}_accuracy": _share(right[chosen]) for kind, chosen in kinds.items()},
    }
    counts = {
        "train_words": len(task.train.rows),
        "all_train_words": task.all_train_words,
        "dev_words": len(task.dev.rows),
        **{f"{kind}_words": int(chosen.sum()) for kind, chosen in kinds.items()},
        "unlabelled_words": task.test.unlabelled,
        "unlabelled_train_words": task.train.unlabelled,
        "unlabelled_dev_words": task.dev.unlabelled,
        "unseen_label_words": int(np.sum(gold == UNSEEN)),
        "unseen_labels": len(task.gold.filter(gold == UNSEEN).unique()),
        "classes": len(task.classes),
    }
    record = _with(record, scores, counts) | {"classes": task.classes}
    return scored_alone(record, predictions, tested)


def scored_alone(record: Record, predictions: pa.Table, tested: Corpus) -> Record:
    """As `scored`, but only with what the predictions tell without the training words."""
    right, words, are_documents = clusters_of(predictions, tested)
    scores = {
        "accuracy": float(right.sum() / words.sum()),
        "macro_f1": float(np.mean([tag.f1 for tag in tag_counts(predictions).values()])),
    }
    counts = {
        "words": len(predictions),
        "test_sentences": len(np.unique(tested.sentence_numbers(predictions["row"].to_numpy()))),
        "test_documents": len(words) if are_documents else None,
    }
    record, (low, high) = _with(record, scores, counts), accuracy_interval(right[None], words)
    record["scores"] |= {"accuracy_low": low, "accuracy_high": high}
    return record


def is_scored(record: Record) -> bool:
    """Results of earlier releases have an interval that may be too narrow, or none."""
    return "test_documents" in record["counts"]


def has_baselines(record: Record) -> bool:
    """The earliest results have only the accuracy and one baseline."""
    return "macro_f1" in record["scores"]


def _with(record: Record, scores: Record, counts: Record) -> Record:
    return record | {"scores": scores | record["scores"], "counts": counts | record["counts"]}


def _share(flags: NDArray[np.bool_]) -> float | None:
    return float(flags.mean()) if len(flags) else None


def keep_result(
    entry: OpenEntry, record: Record, predictions: pa.Table, weights: Mapping[str, NDArray[Any]]
) -> bool:
    """False if it could not be stored."""
    try:
        return save_result(entry.layout, record, predictions, weights)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        # A colleague's read-only store can still be probed.
        log.warning(
            "This result is not stored, as %s cannot be written (%s). To keep results in another "
            "folder, give --results DIR.",
            entry.layout.own_results or "the store",
            error.strerror or error,
        )
        return False


def result_row(
    name: EntryName, record: Record, *, cached: bool, more: Record | None = None
) -> Record:
    """Names and meta come from the entry as it is now: two names can share one result."""
    key = record["key"]
    row = {
        "id": record["id"],
        "model": name.model,
        "corpus": name.corpus,
        "layer": key["layers"][0] if len(key["layers"]) == 1 else None,
        **{field: key[field] for field in ("layers", "task", "probe", "seed")},
        "algorithm": key["algorithm"],
        "penalty": record.get("penalty"),
        "metric": "accuracy",
        "score": record["scores"]["accuracy"],
        **{field: record["scores"].get(field) for field in _SCORES},
        **{field: record["counts"].get(field) for field in _COUNTS},
        "mean_accuracy": record["scores"]["accuracy"],
        "sd_accuracy": None,
        "test_corpus": name.corpus,
        **_PLAIN_TASK,
        **(more or {}),
        "cached": cached,
    }
    return with_meta(row, name.columns)
