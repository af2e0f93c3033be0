"""A word2tag model's accuracy on a corpus, stored as a probe's is."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from encoders.building.build import build
from encoders.models.lstm.folder import SavedModel
from encoders.spec import EvaluateSpec
from featstore import Store
from featstore.corpus.folders import name_of
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.paths import PathLike, last_part
from featstore.results.baselines import baselines_of
from featstore.results.metrics import ACCURACY
from featstore.results.result import (
    ResultData,
    has_interval,
    new_record,
    result_row,
    with_class_scores,
)
from featstore.results.tasks import STORED_SPLITS, dev_is_held_out, load_task
from featstore.rows import Indices, spread
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names, read_plan
from featstore.storage.records import EntryName, Record
from featstore.storage.results import load_predictions, load_result
from featstore.storage.row_table import Corpus

if TYPE_CHECKING:
    from encoders.evaluation.scoring import LoadedModel

ALGORITHM = 1
"""Raise it when the same model and corpus would give another result."""
_PROBE_COLUMNS = {
    **dict.fromkeys(["where", "selection", "label_map", "target_counts", "train_word_limit"]),
    **dict.fromkeys(["pooling", "units", "head", "one_tag", "probe_options", "cv", "group"]),
    **{"missing": "skip", "train_fraction": 1.0},
}
"""As a probe on all the words has them, so that the two kinds of row go in one table."""


def tagger_entry(
    layout: Layout,
    folder: Path,
    saved: SavedModel,
    weights: str,
    source: PathLike,
    spec: EvaluateSpec,
) -> OpenEntry:
    """A result belongs to an entry. Where the model has none, its top layer is built."""
    model = spec.model_name or last_part(folder)
    corpus = spec.corpus_name or name_of([Path(source).expanduser()], is_whole=True)
    settings: dict[str, Any] = {"layers": [saved.shape.depth]}
    for name in all_entry_names(layout):
        if name.key == EntryName(model, corpus).key and name.entry:
            plan = read_plan(layout, name.entry.id)
            if plan and plan.fingerprint.get("weights") == weights:
                settings = {k: v for k, v in plan.fingerprint.items() if k in ("dtype", "context")}
                settings["layers"] = list(name.entry.layers)
    settings |= spec.reading.changed() | {"overwrite": spec.overwrite, "device": spec.device}
    built = build(Store(layout), folder, source, model_name=model, corpus_name=corpus, **settings)
    return unwrap(built.features)[0]


def tagger_result(
    entry: OpenEntry, saved: SavedModel, model: Callable[[], "LoadedModel"], task: str, beam: int
) -> Record:
    corpus, training = entry.corpus, saved.training
    key = {
        "algorithm": ALGORITHM,
        "entry": entry.id,
        "splits": STORED_SPLITS.key(corpus),
        "probe": "word2tag",
        "settings": {"beam": beam},
        "layers": [],
        "task": corpus.require_task(task),
        "labels": corpus.record.labels[task],
        "seed": training["seed"],
    }

    def row(record: Record, *, cached: bool) -> Record:
        columns = _PROBE_COLUMNS | {"test_corpus": entry.name.corpus}
        return result_row(entry.name, record, ACCURACY, columns, cached=cached)

    stored = load_result(entry.layout, fingerprint(key))
    if stored and has_interval(stored):
        return row(stored, cached=True)
    labelled = load_task(corpus, task)
    baselines = baselines_of(labelled, entry, entry)
    if stored:
        test = load_predictions(entry.layout, stored["id"])
        return row(with_class_scores(stored, labelled, test, baselines, corpus), cached=True)

    def accuracy(rows: Indices) -> float:
        gold = corpus.column(task, rows).cast(pa.string())
        return float(pc.mean(pc.equal(gold, _tags(corpus, saved, model(), rows, beam))).as_py())

    test = labelled.predictions(_tags(corpus, saved, model(), labelled.test.rows, beam))
    # The sentences that stand in for a missing dev split are ones that the model has seen.
    scores = {"dev_accuracy": None if dev_is_held_out(corpus) else accuracy(labelled.dev.rows)}
    counts = {
        "epochs": training["epochs_run"],
        "best_epoch": training["epoch"],
        "train_words": min(len(labelled.train.rows), training["words"]),  # Fewer with --sentences.
    }
    record: Record = new_record(key, scores, counts, model().device) | {"dev_history": []}
    record = with_class_scores(record, labelled, test, baselines, corpus)
    ResultData(record, test).save(entry.layout)
    return row(record, cached=False)


def _tags(
    corpus: Corpus, saved: SavedModel, model: "LoadedModel", rows: Indices, beam: int
) -> pa.Array:
    numbers = np.unique(corpus.sentence_numbers(rows))
    sentences = [saved.vocabularies.source.number(s.forms) for s in corpus.sentences(numbers)]
    tags = pa.array([tag for said in model.decode(sentences, beam) for tag in said], pa.string())
    return tags.filter(np.isin(spread(*corpus.boundaries[[numbers, numbers + 1]]), rows))
