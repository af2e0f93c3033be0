"""Each metric against the library that defines it, and each interval against a bootstrap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from seqeval.metrics import f1_score as seqeval_f1
from sklearn import metrics

from featstore.results.entities import are_entity_tags
from featstore.results.intervals import clusters_of, interval
from featstore.results.metrics import METRICS, MeanError
from featstore.results.predictions import Predictions

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-creative-work", "I-creative-work"]
BIOES = [*BIO, "E-PER", "S-PER", "E-LOC", "S-LOC"]


def drawn(kind, seed=0, rows=300):
    random, places = np.random.default_rng(seed), np.arange(rows)
    if kind == "numbers":
        gold = random.normal(size=(rows, 2)).round(1) * [1, 50]
        return Predictions(places, gold, gold + random.normal(size=gold.shape) * [1, 20], ())
    if kind == "two classes":
        gold = (random.random(rows) < 0.2).astype(int)
        odds = (1.5 * gold + random.normal(size=rows) - 1).round(1)  # With ties.
        return Predictions(places, gold, (odds > 0).astype(int), "ab", odds, gold == 1)
    gold = random.choice(4, rows, p=[0.55, 0.25, 0.1, 0.1])
    predicted = np.where(random.random(rows) < 0.7, gold, random.integers(0, 5, rows))
    return Predictions(places, gold, predicted, BIO[:5], sentence=places // 5)


def mean_spearman(gold, predicted):
    return np.mean([stats.spearmanr(a, b)[0] for a, b in zip(gold.T, predicted.T, strict=True)])


PEERS = {
    "accuracy": lambda p: metrics.accuracy_score(p.gold, p.predicted),
    "macro_f1": lambda p: metrics.f1_score(p.gold, p.predicted, average="macro"),
    "mcc": lambda p: metrics.matthews_corrcoef(p.gold, p.predicted),
    "auroc": lambda p: metrics.roc_auc_score(p.gold, p.log_odds),
    "r2": lambda p: metrics.r2_score(p.gold, p.predicted),
    "spearman": lambda p: mean_spearman(p.gold, p.predicted),
    "mean_error": lambda p: metrics.mean_absolute_error(p.gold, p.predicted),
}


@pytest.mark.parametrize("name", PEERS)
def test_a_metric_is_that_of_scikit_learn(name):
    metric = METRICS.get(name, MeanError())
    for predictions in (drawn(metric.needs, seed) for seed in range(5)):
        assert metric.score(predictions) == pytest.approx(PEERS[name](predictions))


@given(st.data(), st.sampled_from([BIO, BIOES]))
def test_entity_f1_is_seqevals_also_on_tags_out_of_order(data, tags):
    pair = st.tuples(*[st.integers(0, len(tags) - 1)] * 2, st.booleans())
    sentences = data.draw(st.lists(st.lists(pair, min_size=1, max_size=8), min_size=1, max_size=6))
    gold = [[a for a, _, _ in words] for words in sentences]
    predicted = [[a if is_right else b for a, b, is_right in words] for words in sentences]
    numbers = np.repeat(np.arange(len(gold)), list(map(len, gold)))
    flat = map(np.concatenate, (gold, predicted))
    ours = Predictions(np.arange(len(numbers)), *flat, tags, sentence=numbers)
    named = ([[tags[n] for n in words] for words in side] for side in (gold, predicted))
    assert METRICS["entity_f1"].score(ours) == pytest.approx(seqeval_f1(*named, zero_division=0))


def test_only_tags_of_entities_are_taken_for_them():
    assert all(map(are_entity_tags, [BIO, BIOES, ["B", "I", "O"], ["B-NP", "I-NP"]]))
    assert not any(map(are_entity_tags, [["S", "L"], ["O"], ["O", "PER"], ["B", "I"], []]))


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize("name", METRICS)
def test_an_interval_is_as_wide_as_a_bootstrap_of_whole_groups(name, folds):
    metric, groups = METRICS[name], np.arange(600) // 5
    predictions = drawn(metric.needs, rows=600)._replace(fold=groups % folds)
    totals, sizes = clusters_of(metric, predictions, groups)
    low, high = interval(metric, totals[None], sizes)

    def resampled(numbers):
        rows = (5 * numbers[:, None] + np.arange(5)).ravel()
        own = Predictions._make(x[rows] if isinstance(x, np.ndarray) else x for x in predictions)
        return metric.of(own._replace(rows=predictions.rows, sentence=groups))

    draws = np.random.default_rng(0).integers(0, 120, (400, 120))
    assert high - low == pytest.approx(2 * 1.96 * np.std(list(map(resampled, draws))), rel=0.2)
    assert low < metric.of(predictions) < high
    assert totals.sum() / sizes.sum() == pytest.approx(metric.of(predictions))
