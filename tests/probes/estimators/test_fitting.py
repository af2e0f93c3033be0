"""The classifiers on made-up features, where the best possible accuracy is known."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from featstore.results.tasks import LabelledRows, Task
from probes.estimators import sources
from probes.estimators.fitting import fit
from probes.estimators.hyperparameters import PRESETS
from probes.estimators.normalisation import measure
from probes.estimators.sources import BlockCache, read_ahead, shuffled_buffers
from probing_support import with_predictions

TRAIN, DEV, TEST = slice(0, 4000), slice(4000, 5000), slice(5000, 7000)
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((7000, 12), np.float32)
NOISY = (X @ RANDOM.standard_normal((12, 5)) + RANDOM.gumbel(size=(7000, 5))).argmax(axis=1)
XOR = (X[:, 0] * X[:, 1] > 0).astype(int)


def cache_of(vectors, memory=10**9, device="cpu"):
    return BlockCache(da.from_array(vectors.astype(np.float32)), len(vectors), memory, device)


def task_of(labels):
    rows = np.arange(len(labels))
    splits = (LabelledRows(rows[s], labels[s].astype(np.int32), 0) for s in (TRAIN, DEV, TEST))
    return Task("made up", [str(n) for n in range(labels.max() + 1)], *splits, pa.array([]), 0)


def fitted_together(vectors, labellings, probe="linear", seed=0, device="cpu"):
    tasks = list(map(task_of, labellings))
    cache, settings = cache_of(vectors, device=device), PRESETS[probe]
    fits = fit(cache, tasks, [seed] * len(tasks), settings)
    return [with_predictions(each, vectors[TEST]) for each in fits]


def fitted(vectors, labels, *settings, **named):
    return fitted_together(vectors, [labels], *settings, **named)[0]


def accuracy(vectors, labels, probe="linear", **settings):
    return np.mean(fitted(vectors, labels, probe, **settings).predictions == labels[TEST])


def test_probes_in_lanes_learn_the_bits_that_each_learns_alone(threads):
    labellings = [NOISY, XOR, NOISY[::-1]]
    for labels, together in zip(labellings, fitted_together(X, labellings), strict=True):
        np.testing.assert_equal(together.weights, fitted(X, labels).weights)
    assert torch.get_num_threads() == threads


def test_the_linear_probe_agrees_with_a_converged_logistic_regression():
    exact = LogisticRegression(tol=1e-8, max_iter=1000).fit(X[TRAIN], NOISY[TRAIN])
    assert np.mean(fitted(X, NOISY).predictions == exact.predict(X[TEST])) > 0.96
    assert accuracy(X, NOISY) == pytest.approx(exact.score(X[TEST], NOISY[TEST]), abs=0.01)


def test_a_direction_that_dominates_every_unit_hides_nothing():
    shared = 100 * np.random.default_rng(1).standard_normal((len(X), 1))
    hidden = np.hstack([X + shared, shared])
    assert accuracy(hidden, NOISY) == pytest.approx(accuracy(X, NOISY), abs=0.01)


def test_only_the_mlp_learns_what_is_not_linear():
    assert accuracy(X, XOR, "linear") < 0.6
    assert accuracy(X, XOR, "mlp") > 0.95


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_random_labels_stay_at_chance_and_stop_early(probe):
    labels = np.random.default_rng(1).integers(0, 4, len(X))
    result = fitted(X, labels, probe)
    assert np.mean(result.predictions == labels[TEST]) == pytest.approx(0.25, abs=0.03)
    assert len(result.history) < 10
    assert result.history[result.best_epoch - 1].score == max(h.score for h in result.history)


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_the_scale_of_a_layer_changes_nothing(probe):
    plain = fitted(X, NOISY, probe).predictions
    np.testing.assert_array_equal(fitted(X * 2.0**-14, NOISY, probe).predictions, plain)
    for changed in (X * 1e-4, X * 1e5, X + 50, X * 1e-25, X * 1e25):
        assert np.mean(fitted(changed, NOISY, probe).predictions == plain) > 0.98


def test_constant_units_are_harmless():
    padded = np.hstack([X, np.zeros((len(X), 1)), np.full((len(X), 1), 0.1)])
    assert accuracy(padded, NOISY) == pytest.approx(accuracy(X, NOISY), abs=0.01)
    assert set(fitted(padded[:, -2:], NOISY).predictions) == {np.bincount(NOISY[TRAIN]).argmax()}


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_test_words_change_no_weight(probe):
    vectors, labels = X.copy(), NOISY.copy()
    vectors[TEST], labels[TEST] = 9, 0
    np.testing.assert_equal(fitted(vectors, labels, probe).weights, fitted(X, NOISY, probe).weights)


def test_statistics_equal_numpys():
    rows = np.arange(100, 6000, 3)
    vectors = X + X[:, :1] + 1000
    measured = measure(cache_of(vectors), rows, replace(PRESETS["linear"], ridge=1e-9))
    np.testing.assert_allclose(measured.mean, vectors[rows].astype(float).mean(axis=0), rtol=1e-6)
    whitened = (vectors[rows] - measured.mean.numpy()) @ measured.whitening.numpy()
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(12), atol=0.01)


@given(share=st.floats(0.01, 1), memory=st.sampled_from([0, 200_000, 10**9]))
def test_an_epoch_gives_every_row_once_with_its_place(monkeypatch, share, memory):
    monkeypatch.setattr(sources, "BUFFER_ROWS", 1500)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(X)) <= share)
    cache, order = cache_of(X, memory), np.random.default_rng(0)
    for _ in range(2):
        buffers = read_ahead(shuffled_buffers(cache, rows, order))
        vectors, places = zip(*((each.clone(), at) for each, at in buffers), strict=True)
        assert sorted(np.concatenate(places)) == list(range(len(rows)))
        np.testing.assert_array_equal(torch.cat(vectors), X[rows[np.concatenate(places)]])


@pytest.mark.cuda
@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_cuda_agrees_with_the_cpu(probe):
    on_cpu = accuracy(X, NOISY, probe)
    assert accuracy(X, NOISY, probe, device="cuda") == pytest.approx(on_cpu, abs=0.01)


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_whitening_the_words_or_the_weights_trains_the_same_probe(probe, monkeypatch):
    mixed = X @ np.random.default_rng(1).standard_normal((X.shape[1],) * 2) + 3
    held = fitted(mixed, NOISY, probe)
    monkeypatch.setattr("probes.estimators.fitting.MOST_ROWS_HELD", 0)
    streamed = fitted(mixed, NOISY, probe)
    assert held.history[0].loss == pytest.approx(streamed.history[0].loss, rel=1e-3)
