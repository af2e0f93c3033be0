"""Scores that need no training: stored probes on other words, and a tagger on a probe's words."""

import logging
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, compress

import numpy as np
import pyarrow as pa

from featstore import progress
from featstore.corpus.sentences import Sentence
from featstore.corpus.splits import SPLITS, Overlap, SplitEvidence
from featstore.errors import NotFoundError, listed
from featstore.results.metrics import AUROC
from featstore.results.predictions import Guesses, Predictions
from featstore.results.result import Weights, new_record, row_metrics
from featstore.rows import Rows, Vectors
from featstore.storage.entry import OpenEntry
from featstore.storage.options import RESIDUAL
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, results_of
from featstore.storage.row_table import Corpus
from probes.estimators.base import Estimator, joined
from probes.grouping import grouped
from probes.parsing import Layers
from probes.running.entries import Entries, other_prompts, require_same_words
from probes.running.jobs import Job, ResultCache, data_key
from probes.spec import TAGGER
from probes.tasks.inputs import input_reader
from probes.tasks.label_maps import LabelMap
from probes.tasks.spec import ATTENTION, TaskSpec

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096


def in_blocks(
    entry: OpenEntry,
    layers: Layers,
    spec: TaskSpec,
    rows: Rows,
    probes: Sequence[Weights],
    selected: Rows,
) -> Iterator[tuple[slice, int, Vectors]]:
    """A run of the rows, a probe's number, and the vectors that it reads. It needs no torch."""
    attends = spec.pooling == ATTENTION
    readers = [
        [input_reader(entry, layer, spec, selected, weights) for layer in layers]
        for weights in (probes if attends else probes[:1])
    ]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        for number, weights in enumerate(probes):
            if number < len(readers):
                vectors = np.hstack([reader.read(rows[span]) for reader in readers[number]])
            yield span, number, vectors[:, weights["units"]] if "units" in weights else vectors


def guess(
    job: Job, entry: OpenEntry, rows: Rows, probes: Sequence[tuple[Estimator, Weights, bool]]
) -> list[Guesses]:
    """Each probe reads what `job` does, and says whether it predicts numbers."""
    selected = job.selection.rows if entry is job.entry else entry.table.rows
    found, weights = [list[Guesses]() for _ in probes], [each[1] for each in probes]
    for _, number, vectors in in_blocks(entry, job.layers, job.spec, rows, weights, selected):
        estimator, own, are_numbers = probes[number]
        found[number].append(estimator.guess(own, vectors, are_numbers=are_numbers))
    return list(map(Guesses.joined, found))


def transfer(jobs: list[Job], cache: ResultCache) -> None:
    warnings = {
        job: found
        for group in grouped(jobs, lambda job: (job.entry.name.corpus, job.tested.name.corpus))
        for found in [_shared_sentences(group[0].entry.corpus, group[0].tested.corpus)]
        for job in group
    }
    with progress.track("Testing", len(jobs), "probes") as bar:
        for group in grouped(jobs, lambda job: (job.inputs, job.layers)):
            rows = reduce(np.union1d, (cache.task(job).test.rows for job in group))
            folds = {job: cache.weights(job.at_home) for job in group}
            probes = [(j.estimator, w, j.spec.has_numbers) for j in group for w in folds[j]]
            every = iter(guess(group[0], group[0].tested, rows, probes))
            for job in group:
                home, task = cache.record(job.at_home), cache.task(job)
                kept = (f"dev_{task.metric.field}", "layer_weights")
                scores = {name: each for name, each in home["scores"].items() if name in kept}
                counts = {n: home["counts"][n] for n in ("epochs", "best_epoch", "outlier_words")}
                record = new_record(job.key, scores, counts)
                record |= {name: home[name] for name in ("dev_history", "run", "penalty")}
                record["warnings"] = warnings[job] + other_prompts(job.entry, job.tested)
                own = [next(every).part(np.searchsorted(rows, f.test.rows)) for f in task.parts]
                cache.keep(job, cache.scored(job, record, own, joined(folds[job])))
            bar.advance(len(group))


def _shared_sentences(trained: Corpus, tested: Corpus) -> list[str]:
    texts, splits = SplitEvidence(to_split=False), []
    for corpus, split in ((trained, "train"), (tested, "test")):
        for forms in compress(chain.from_iterable(corpus.scan_forms()), corpus.in_split(split)):
            texts.add(Sentence(forms))
            splits.append(SPLITS.index(split))
    return Overlap(texts, np.array(splits, np.int8)).warnings(tested.name, trained.name)


def word2tag_columns(
    entries: Entries, models: list[str], jobs: list[Job], cache: ResultCache
) -> list[Record]:
    """A tagger has one task, so the first of the models that has a job's counts."""
    if not models:
        return [{} for _ in jobs]
    found: dict[bytes, Record] = {}
    for name, job in {job.task_key: job for job in jobs}.items():
        task, tagged = cache.task(job), (_tagged(entries, model, job) for model in models)
        own = task.predictions(task.gold)
        tables = (tagger_predictions(t, own, job.spec.label_map) for t in tagged if t)
        predictions = next(filter(None, tables), None)
        found[name] = {
            # A tagger's predictions rank nothing.
            f"word2tag_{n}": m.of(predictions) if predictions and m is not AUROC else None
            for n, m in row_metrics(task.metric).items()
        }
    lacking = [job for job in jobs if found[job.task_key].get("word2tag_accuracy") is None]
    tasks = listed(dict.fromkeys(f"{job.spec.task} on {job.tested.name.corpus}" for job in lacking))
    problem = (
        f"{listed(models)} has no word2tag result for the test words of {tasks}. "
        "Store one with featstore evaluate --model FOLDER --corpus PATH."
    )
    if len(lacking) == len(jobs):
        raise NotFoundError(problem)
    if lacking:
        log.warning("%s", problem)
    return [found[job.task_key] for job in jobs]


def _tagged(entries: Entries, model: str, job: Job) -> pa.Table | None:
    spec = job.spec
    if spec.tree or spec.pooling or spec.one_tag is not None or spec.cv or spec.has_numbers:
        return None
    try:
        tagger = entries.beside(job.tested, model=model, site=RESIDUAL)
    except NotFoundError:
        return None
    require_same_words(job.tested, tagger)
    wanted = data_key(tagger, (), TaskSpec(task=job.spec.task)) | {"probe": TAGGER}
    records = results_of(entries.layout, tagger.id).values()
    current = [record for record in records if wanted.items() <= record["key"].items()]
    if not current:
        return None
    widest = max(current, key=lambda record: record["key"]["settings"]["beam"])
    return load_predictions(entries.layout, widest["id"])


def tagger_predictions(
    tagged: pa.Table, own: pa.Table, label_map: LabelMap | None
) -> Predictions | None:
    """On the rows and labels of a probe's `own`. None unless the tagger has all of them."""
    shared = np.isin(tagged["row"].to_numpy(), own["row"].to_numpy())
    if shared.sum() < len(own):
        return None
    tags = tagged["predicted"].filter(shared).to_pylist()
    if label_map:
        tags = [label_map.classes.get(tag, "") for tag in tags]
    return Predictions.of(own.set_column(2, "predicted", pa.array(tags, pa.string())))
