"""From a job of distance or depth to its stored result."""

from dataclasses import replace

import torch

from featstore.errors import InputError
from featstore.results.scoring import scored_alone
from probes.running.jobs import Job
from probes.running.shelf import ResultCache
from probes.training.blocks import Source, for_all_units
from probes.training.normalisation import Normalisation
from probes.trees.scoring import Scores, chain
from probes.trees.training import Treebank, TreeLearner, evaluate, train_on_trees


@torch.inference_mode(False)
def probe_trees(source: Source, job: Job, shelf: ResultCache, normalisation: Normalisation) -> None:
    task, corpus = shelf.task(job), job.entry.corpus
    trees = Treebank(corpus, job.spec.name)
    test, baseline = trees.sentences(task.test.rows), Scores(trees.task)
    for sentence in test:
        gold, span = trees.gold(sentence), trees.span(sentence)
        baseline.add(span.start, chain(trees.task, len(gold)), gold, trees.punctuation[span])
    if baseline.accuracy is None:
        raise InputError(
            f"No test sentence of {corpus.record.name} has enough words besides punctuation."
        )
    # A tree needs all its words, so dev says whether the units of outliers are better shrunk.
    scales = [normalisation]
    if normalisation.outliers:
        scales.append(replace(normalisation, whitening=normalisation.outliers.whitening))
    learners = [TreeLearner(trees, task, job.settings, each, job.seed) for each in scales]
    for learner in learners:
        train_on_trees(source, learner, trees, job.seed)
    learner = max(learners, key=lambda each: each.best_dev.rank(job.settings))
    scores, _ = evaluate(source, learner, learner.best, trees, test)
    record = job.trained(
        learner.history, learner.best_epoch, normalisation.outlier_rows, str(source.device)
    )
    record["scores"] |= {"spearman": scores.spearman, "macro_f1": None}
    record["scores"] |= {"baseline": baseline.accuracy, "baseline_spearman": baseline.spearman}
    record["counts"] |= {"train_words": len(task.train.rows), "dev_words": len(task.dev.rows)}
    record["counts"] |= {"all_train_words": task.all_train_words}
    record["counts"] |= {"classes": None, "unlabelled_words": task.test.unlabelled}
    record["counts"] |= {
        f"unlabelled_{s}_words": getattr(task, s).unlabelled for s in ("train", "dev")
    }
    predictions = scores.predictions()
    weights = {name: weight.cpu().contiguous().numpy() for name, weight in learner.best.items()}
    record = scored_alone(record | {"classes": []}, predictions, corpus)
    shelf.keep(job, record, predictions, for_all_units(source, weights))
