"""From predicted labels to a stored result, and from that to the row that is shown."""

import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.corpora.corpus import Corpus
from featstore.fingerprints import fingerprint
from featstore.meta import with_meta
from featstore.reading.entry import OpenEntry
from featstore.results.tasks import UNSEEN, Labels, Task
from featstore.rows import Indices
from featstore.storage.names import EntryName
from featstore.storage.records import Record
from featstore.storage.results import save_result

log = logging.getLogger(__name__)


def predictions_table(corpus: Corpus, task: str, rows: Indices, predicted: pa.Array) -> pa.Table:
    labels = corpus.column(task, rows).cast(pa.string())
    return pa.table({"row": rows, "label": labels, "predicted": predicted})


def accuracy_of(predictions: pa.Table) -> float:
    right = pc.sum(pc.equal(predictions["label"], predictions["predicted"])).as_py()
    return float(right / len(predictions))


def result_record(
    key: Record,
    task: Task,
    predictions: pa.Table,
    baseline: Labels,
    *,
    dev_accuracy: float | None,
    epochs: int,
    best_epoch: int,
    device: str,
) -> Record:
    gold = task.test.labels
    return {
        "id": fingerprint(key),
        "key": key,
        "scores": {
            "accuracy": accuracy_of(predictions),
            "dev_accuracy": dev_accuracy,
            "baseline": float(np.mean(baseline == gold)),
        },
        "counts": {
            "words": len(gold),
            "train_words": len(task.train.rows),
            "dev_words": len(task.dev.rows),
            "unlabelled_words": task.test.unlabelled,
            "unlabelled_train_words": task.train.unlabelled,
            "unlabelled_dev_words": task.dev.unlabelled,
            "unseen_label_words": int(np.sum(gold == UNSEEN)),
            "classes": len(task.classes),
            "epochs": epochs,
            "best_epoch": best_epoch,
        },
        "classes": task.classes,
        "dev_history": [],
        "run": {"featstore": version("featstore"), "torch": version("torch"), "device": device},
    }


def keep_result(
    entry: OpenEntry, record: Record, predictions: pa.Table, weights: Mapping[str, NDArray[Any]]
) -> None:
    try:
        save_result(entry.layout, record, predictions, weights)
    except OSError as error:
        # A colleague's read-only store can still be probed.
        log.warning("This result is not stored, as the store cannot be written: %s", error)


def result_row(name: EntryName, record: Record, *, cached: bool) -> Record:
    """Names and meta come from the entry as it is now: two names can share one result."""
    key = record["key"]
    row = {
        "id": record["id"],
        "model": name.model,
        "corpus": name.corpus,
        "layer": key["layers"][0] if len(key["layers"]) == 1 else None,
        **{field: key[field] for field in ("layers", "task", "probe", "seed")},
        "metric": "accuracy",
        "score": record["scores"]["accuracy"],
        **record["scores"],
        **record["counts"],
        "cached": cached,
    }
    return with_meta(row, name.columns)
