"""Scores trained probes on the test words of other corpora."""

from dataclasses import replace
from functools import reduce
from itertools import chain, compress

import numpy as np

from featstore import progress
from featstore.corpus.sentences import Sentence
from featstore.corpus.splits import SPLITS, Overlap, Texts
from featstore.storage.row_table import Corpus
from probes.grouping import grouped
from probes.running.jobs import Job
from probes.running.shelf import ResultCache
from probes.stored.predicting import predict


def at_home(job: Job) -> Job:
    """The result whose classifier a transfer uses."""
    return replace(job, test_entry=None) if job.test_entry else job


def transfer_jobs(jobs: list[Job], shelf: ResultCache) -> None:
    warnings = {
        job: found
        for group in grouped(jobs, lambda job: (job.entry.name.corpus, job.tested.name.corpus))
        for found in [_shared_sentences(group[0].entry.corpus, group[0].tested.corpus)]
        for job in group
    }
    with progress.track("Testing", len(jobs), "probes") as bar:
        for group in grouped(
            jobs, lambda job: (job.tested.id, job.layers, job.spec.reading(job.tested.corpus))
        ):
            rows = reduce(np.union1d, (shelf.task(job).test.rows for job in group))
            weights = [shelf.weights(at_home(job)) for job in group]
            every = predict(group[0].tested, group[0].layers, group[0].spec, rows, weights)
            for job, predicted, arrays in zip(group, every, weights, strict=True):
                home = shelf.record(at_home(job))
                record = {
                    "id": job.id,
                    "key": job.key,
                    "scores": {"dev_accuracy": home["scores"]["dev_accuracy"]},
                    "counts": {
                        n: home["counts"][n] for n in ("epochs", "best_epoch", "outlier_words")
                    },
                    **{name: home[name] for name in ("dev_history", "run", "penalty")},
                    "warnings": warnings[job],
                }
                own = predicted[np.searchsorted(rows, shelf.task(job).test.rows)]
                shelf.keep_classifier(job, record, own, arrays)
            bar.advance(len(group))


def _shared_sentences(trained: Corpus, tested: Corpus) -> list[str]:
    texts, splits = Texts(to_split=False), []
    for corpus, split in ((trained, "train"), (tested, "test")):
        for forms in compress(chain.from_iterable(corpus.scan_forms()), corpus.in_split(split)):
            texts.add(Sentence(forms))
            splits.append(SPLITS.index(split))
    return Overlap(texts, np.array(splits, np.int8)).warnings(
        tested.record.name, trained.record.name
    )
