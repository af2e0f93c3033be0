"""Each statistic against an answer that was worked out another way."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import featstore
import probes
from featstore.storage.results import all_results
from featstore.store import layout_of
from probes.statistics.significance import holm, randomization_p, trials_for
from probing_support import made_up_splits, plant, sentences


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=10))
def test_the_randomization_test_agrees_with_exact_enumeration(differences):
    totals = np.array(list(product([1, -1], repeat=len(differences)))) @ differences
    exact = np.mean(np.abs(totals) >= abs(sum(differences)))
    assert randomization_p(np.array(differences), 40_000) == pytest.approx(exact, abs=0.01)
    assert randomization_p(np.array(differences), 10**9) == pytest.approx(exact, abs=2e-9)


def test_p_is_uniform_under_the_null_even_where_a_sentences_words_err_together():
    random, ps = np.random.default_rng(0), []
    for _ in range(300):
        lengths = random.integers(1, 30, 300)
        first, other = (random.binomial(lengths, random.beta(1, 0.5, 300)) for _ in range(2))
        ps.append(randomization_p(first - other, 499))
    assert stats.kstest(ps, "uniform").pvalue > 0.05


def test_p_is_never_zero_and_is_one_for_equal_results():
    assert randomization_p(np.ones(200, int), 999) == 1 / 1000
    assert randomization_p(np.ones(5000, int), 10**7 - 1) == pytest.approx(1e-7, 1e-4)
    assert randomization_p(np.zeros(200, int), 999) == 1


def test_holms_correction_on_a_worked_example():
    assert holm([0.04, 0.005, 0.03, 0.01, 0.9]) == pytest.approx([0.09, 0.025, 0.09, 0.04, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize("family", [1, 9, 10, 11, 100])
def test_the_trials_let_a_whole_family_reach_the_smallest_level(family):
    trials = trials_for(family)
    assert max(holm([1 / (trials + 1)] * family)) < 0.001
    assert (trials == 10_000) == (family <= 10)


def test_f1_and_confusions_equal_scikit_learns(command):
    splits = made_up_splits()
    splits["test"] = [[w for w in words if w[1] != "ADJ"] for words in splits["test"]]
    splits["test"] += sentences("wow/INTJ")
    row = probes.run(plant("m", splits), 1).iloc[0]
    result = probes.load("store", row["id"][:8])
    gold, predicted = result.predictions()[["label", "predicted"]].to_numpy().T
    assert "ADJ" in predicted  # So there is a tag on each side that the other lacks.
    assert row["macro_f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="macro"))
    expected = metrics.precision_recall_fscore_support(gold, predicted, zero_division=0)
    tags = result.tags().sort_values("tag")
    np.testing.assert_allclose(tags[["precision", "recall", "f1", "words"]].T, expected)
    np.testing.assert_array_equal(result.confusion(), metrics.confusion_matrix(gold, predicted))
    assert row["accuracy_low"] < metrics.accuracy_score(gold, predicted) < row["accuracy_high"]
    shown = command("probe --layer 1 --details").stdout
    assert ["INTJ", "1", "0.0", "0.0", "0.0"] in map(str.split, shown.splitlines())


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_the_code_is_near_uniform_for_random_labels_and_short_for_planted_ones(probe):
    features = plant("m", noise=[0.3])
    drawn = np.random.default_rng(0).choice(list("abcd"), len(features))
    featstore.open().add_labels("made-up", {"random": drawn})
    rows = probes.run(featstore.open().features(), 1, "random,upos", mdl=True, probe=probe)
    assert list(rows["uniform_code_length"]) == list(2.0 * rows["train_words"])
    assert list(rows["compression"]) == list(rows["uniform_code_length"] / rows["code_length"])
    assert 0.95 < rows["compression"][0] < 1.005
    assert rows["compression"][1] > 8


def test_a_code_without_features_is_that_of_counting_the_labels_sent_so_far():
    splits = {split: [[("same", "X")]] * size for split, size in (("dev", 9), ("test", 1))}
    splits = {"train": sentences("same/X same/X same/X same/Y") * 250, **splits}
    splits["dev"] += [[("same", "Y")]] * 3
    bits = probes.run(plant("m", splits, noise=()), 0, mdl=True)["code_length"][0]
    assert bits == pytest.approx(1000 * stats.entropy([3, 1], base=2), rel=0.01)
    (record,) = (r for r in all_results(layout_of("store"), print).values() if "blocks" in r)
    ends = np.cumsum([block["words"] for block in record["blocks"]])
    assert list(ends) == [1, 2, 4, 8, 16, 32, 63, 125, 250, 500, 1000]
    assert record["blocks"][0]["bits"] == 1
