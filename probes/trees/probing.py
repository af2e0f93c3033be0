"""From a job of distance or depth to its stored result."""

from featstore.errors import InputError
from featstore.results.scoring import result_record, scored_alone
from probes.running.jobs import Job
from probes.running.shelf import Shelf
from probes.training.blocks import Source, for_all_units
from probes.training.normalisation import Normalisation
from probes.trees.scoring import Scores, chain
from probes.trees.training import Treebank, TreeLearner, evaluate, train_on_trees


def probe_trees(source: Source, job: Job, shelf: Shelf, statistics: Normalisation) -> None:
    task, corpus = shelf.task(job), job.entry.corpus
    trees = Treebank(corpus, job.spec.name)
    test, baseline = trees.sentences(task.test.rows), Scores(trees.task)
    for sentence in test:
        gold, span = trees.gold(sentence), trees.span(sentence)
        baseline.add(span.start, chain(trees.task, len(gold)), gold, trees.marks[span])
    if baseline.accuracy is None:
        raise InputError(
            f"No test sentence of {corpus.record.name} has enough words besides punctuation."
        )
    learner = TreeLearner(trees, task, job.settings, statistics, job.seed)
    train_on_trees(source, learner, trees, job.seed)
    scores, _ = evaluate(source, learner, learner.best, trees, test)
    record = result_record(
        job.key,
        dev_accuracy=learner.history[learner.best_epoch - 1].accuracy,
        epochs=len(learner.history),
        best_epoch=learner.best_epoch,
        device=str(statistics.mean.device),
    )
    record["dev_history"] = [score._asdict() for score in learner.history]
    record["scores"] |= {"spearman": scores.spearman, "macro_f1": None}
    record["scores"] |= {"baseline": baseline.accuracy, "baseline_spearman": baseline.spearman}
    record["counts"] |= {"train_words": len(task.train.rows), "dev_words": len(task.dev.rows)}
    record["counts"] |= {"classes": None, "unlabelled_words": task.test.unlabelled}
    record["counts"] |= {
        f"unlabelled_{s}_words": getattr(task, s).unlabelled for s in ("train", "dev")
    }
    predictions = scores.predictions()
    weights = {name: weight.cpu().contiguous().numpy() for name, weight in learner.best.items()}
    record = scored_alone(record | {"classes": []}, predictions, corpus)
    shelf.keep(job, record, predictions, for_all_units(source, weights))
