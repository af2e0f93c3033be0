"""The default probe against what a researcher would write: scikit-learn, with C chosen on dev."""

import itertools
import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import probes
from probes.estimators import fitting, logistic
from probes.estimators.logistic import PENALTIES
from probing_support import one_word_sentences, plant_arrays


def planted(train, width, classes, signal, seed=0, held_out=1000):
    random = np.random.default_rng(seed)
    labels = random.permutation(train + 2 * held_out) % classes
    means = random.standard_normal((classes, width)) * signal / width**0.5
    vectors = (means[labels] + random.standard_normal((len(labels), width))) * random.uniform(
        0.1, 10, width
    )
    splits = one_word_sentences(labels, train, held_out)
    return plant_arrays("m", splits, [vectors + 3], dtype="float32")


def peer(features, strengths, biases=(1,)):
    (x, y), *others = (features.select(split=s).numpy(0, "upos") for s in ("train", "dev", "test"))
    scaler = StandardScaler().fit(x.astype(float))
    dev, test = ((scaler.transform(x), y) for x, y in others)
    fits = []
    for c, bias in itertools.product(strengths, biases):
        fits.append(LogisticRegression(C=c, max_iter=999, tol=1e-6).fit(scaler.transform(x), y))
        fits[-1].intercept_ *= bias
    best = max(fits, key=lambda each: each.score(*dev))
    return best.score(*test), best.predict(test[0])


@pytest.mark.parametrize(
    ("train", "width", "classes", "signal"),
    [(50, 200, 8, 5), (50, 8, 3, 2), (200, 400, 8, 4), (1000, 100, 2, 1), (6000, 400, 5, 2)],
)
def test_it_is_within_a_point_of_a_tuned_logistic_regression(train, width, classes, signal):
    features = planted(train, width, classes, signal, held_out=3000)
    row = probes.run(features, 0).iloc[0]
    assert row["accuracy"] > peer(features, np.logspace(-4, 2, 7))[0] - 0.01
    assert (row["penalty"] in PENALTIES) == (train < 4096)


@pytest.mark.parametrize(("width", "most_axes"), [(20, 2000), (300, 2000), (300, 50)])
def test_its_penalty_is_one_over_scikit_learns_c(width, most_axes, monkeypatch):
    monkeypatch.setattr(logistic, "_MOST_AXES", most_axes)
    monkeypatch.setattr(logistic, "_MAIN_AXES", 16)
    features = planted(100, width, 4, 3)
    row = probes.run(features, 0).iloc[0]
    predicted = probes.load("store", row["id"]).predictions()["predicted"]
    assert np.mean(predicted == peer(features, [1 / row["penalty"]], (1, 0))[1]) > 0.98


@pytest.mark.parametrize("flags", [{"probe": "mlp"}, {"epochs": 40}])
def test_a_probe_that_descends_also_learns_from_fifty_rows(flags):
    features = planted(50, 200, 8, 7)
    solved, other = (probes.run(features, 0, **each)["accuracy"][0] for each in ({}, flags))
    assert other > solved - 0.1 > 0.6


def test_classes_that_the_sample_has_few_of_are_not_drowned_by_the_bias():
    random = np.random.default_rng(0)
    labels = np.concatenate([np.repeat(range(6), [30, 8, 3, 3, 3, 3]), np.arange(2000) % 6])
    vectors = random.standard_normal((6, 300))[labels] * 0.35 + random.standard_normal((2050, 300))
    features = plant_arrays("m", one_word_sentences(labels, 50, 1000), [vectors], dtype="float32")
    assert probes.run(features, 0)["accuracy"][0] > peer(features, np.logspace(-4, 2, 7))[0] + 0.03


def test_seeds_share_their_whitened_rows_and_each_learns_what_it_would_alone(monkeypatch):
    features, made, held = planted(200, 30, 4, 3), [], fitting.InMemory
    monkeypatch.setattr(fitting, "InMemory", lambda rows: made.append(rows) or held(rows))
    together = probes.run(features, 0, probe="mlp", epochs=2, seed=[0, 1, 2])
    assert len(made) == 3
    assert len(set(map(id, made))) == 1
    weights = probes.load("store", together["id"][2]).scores(features)
    shutil.rmtree("store/results")
    alone = probes.run(features, 0, probe="mlp", epochs=2, seed=2)
    np.testing.assert_array_equal(probes.load("store", alone["id"][0]).scores(features), weights)
