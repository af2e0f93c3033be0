"""A word2tag model's accuracy on a corpus, stored as a probe's is."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from encoders.building.build import build
from encoders.models.lstm.folder import SavedModel
from featstore import Store
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.results.baselines import baselines_of
from featstore.results.scoring import (
    is_scored,
    keep_result,
    predictions_table,
    result_record,
    result_row,
    scored,
)
from featstore.results.tasks import dev_is_held_out, load_task
from featstore.rows import Indices, spread
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names, read_plan
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, load_result
from featstore.storage.row_table import Corpus

if TYPE_CHECKING:
    from encoders.evaluation.scoring import LoadedModel

ALGORITHM = 1
"""Raise it when the same model and corpus would give another result."""


def tagger_entry(
    layout: Layout, folder: Path, saved: SavedModel, weights: str, **settings: Any
) -> OpenEntry:
    """A result belongs to an entry. Where the model has none, its top layer is built."""
    layers = [saved.shape.depth]
    for name in all_entry_names(layout):
        if (name.model, name.corpus) == (settings["model_name"], settings["corpus_name"]):
            plan = name.entry and read_plan(layout, name.entry.id)
            if name.entry and plan and plan.fingerprint.get("weights") == weights:
                layers = list(name.entry.layers)
                settings |= {k: v for k, v in plan.fingerprint.items() if k in ("dtype", "context")}
    return unwrap(build(Store(layout), folder, layers=layers, **settings).features)[0]


def tagger_result(
    entry: OpenEntry, saved: SavedModel, model: Callable[[], "LoadedModel"], task: str, beam: int
) -> Record:
    corpus, training = entry.corpus, saved.training
    key = {
        "algorithm": ALGORITHM,
        "entry": entry.id,
        "splits": corpus.record.splits_key,
        "probe": "word2tag",
        "settings": {"beam": beam},
        "layers": [],
        "task": corpus.require_task(task),
        "labels": corpus.record.labels[task],
        "seed": training["seed"],
    }
    stored = load_result(entry.layout, fingerprint(key))
    if stored and is_scored(stored):
        return result_row(entry.name, stored, cached=True)
    labelled = load_task(corpus, task)
    baselines = baselines_of(labelled, entry, entry)
    if stored:
        test = load_predictions(entry.layout, stored["id"])
        return result_row(
            entry.name, scored(stored, labelled, test, baselines, corpus), cached=True
        )

    def accuracy(rows: Indices) -> float:
        gold = corpus.column(task, rows).cast(pa.string())
        return float(pc.mean(pc.equal(gold, _tags(corpus, saved, model(), rows, beam))).as_py())

    test = predictions_table(labelled, _tags(corpus, saved, model(), labelled.test.rows, beam))
    record = result_record(
        key,
        # The sentences that stand in for a missing dev split are ones that the model has seen.
        dev_accuracy=None if dev_is_held_out(corpus) else accuracy(labelled.dev.rows),
        epochs=training["epochs_run"],
        best_epoch=training["epoch"],
        device=model().device,
    )
    # Fewer with --sentences.
    record["counts"]["train_words"] = min(len(labelled.train.rows), training["words"])
    record = scored(record, labelled, test, baselines, corpus)
    keep_result(entry, record, test, {})
    return result_row(entry.name, record, cached=False)


def _tags(
    corpus: Corpus, saved: SavedModel, model: "LoadedModel", rows: Indices, beam: int
) -> pa.Array:
    numbers = np.unique(corpus.sentence_numbers(rows))
    sentences = [saved.vocabularies.source.number(s.forms) for s in corpus.sentences(numbers)]
    tags = pa.array([tag for said in model.decode(sentences, beam) for tag in said], pa.string())
    return tags.filter(np.isin(spread(*corpus.boundaries[[numbers, numbers + 1]]), rows))
