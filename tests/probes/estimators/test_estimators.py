"""Ridge, the difference of means, attention, a mix of layers, and scikit-learn's own."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import probes
from featstore import InputError, SettingError
from probes.estimators.closed_form import PENALTIES
from probing_support import plant_texts, survey, with_frame


@pytest.fixture
def data():
    """With its splits, as a frame, its vectors, and the features that hold them."""
    frame, x = survey(300, width=20)
    frame["split"] = np.repeat(["train", "dev", "test"], 100)
    return frame, x.astype("f4"), plant_texts(frame, x)


def probed(features, task, layers=0, **settings):
    row = probes.run(features, layers, task, **settings).iloc[0]
    return row, probes.load(None, row["id"])


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def test_ridge_is_scikit_learns_under_the_penalty_that_is_best_on_dev(data):
    frame, x, features = data
    y = frame[["lat", "lon"]].to_numpy()
    row, result = probed(features, "lat+lon")
    fits = {alpha: scaled(Ridge(alpha)).fit(x[:100], y[:100]) for alpha in PENALTIES}
    best = max(fits, key=lambda alpha: fits[alpha].score(x[100:200], y[100:200]))
    assert min(PENALTIES) < best == row["penalty"] < max(PENALTIES)
    predicted = with_frame(result, frame[200:])[["predicted_lat", "predicted_lon"]]
    np.testing.assert_allclose(predicted, fits[best].predict(x[200:]), atol=1e-2)
    slopes = fits[best][1].coef_ / fits[best][0].scale_
    unit = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    np.testing.assert_allclose(result.direction(), unit, atol=1e-4)


@pytest.mark.parametrize("task", ["label", "kind"])
def test_ridge_and_the_nearest_mean_classify_as_in_scikit_learn(task, data):
    frame, x, features = data
    (row, ridge), (_, means) = (probed(features, task, probe=p) for p in ("ridge", "mean-diff"))
    for result, peer in (
        (ridge, scaled(RidgeClassifier(row["penalty"]))),
        (means, NearestCentroid()),
    ):
        expected = peer.fit(x[:100], frame[task][:100]).predict(x[200:])
        assert list(with_frame(result, frame[200:])["predicted"]) == list(expected)


def test_the_direction_of_the_means_is_their_difference(data):
    frame, x, features = data
    yes = (frame["label"][:100] == "yes").to_numpy()
    gap = x[:100][yes].mean(axis=0) - x[:100][~yes].mean(axis=0)
    direction = probed(features, "label", probe="mean-diff")[1].direction()
    np.testing.assert_allclose(direction, gap / np.linalg.norm(gap), atol=1e-5)


@pytest.mark.parametrize("task", ["label", "kind", "lat"])
@pytest.mark.parametrize("width", [8, 300])
def test_a_fold_is_trained_on_all_other_rows_as_scikit_learn_would(task, width):
    frame, x = survey(width=width)
    row, result = probed(plant_texts(frame, x), task, cv=4)
    found, scores = with_frame(result, frame), []
    for test in (found["fold"].to_numpy() == fold for fold in range(4)):
        peer = Ridge(row["penalty"]) if task == "lat" else LogisticRegression(C=1 / row["penalty"])
        scores.append(
            scaled(peer).fit(x[~test], frame[task][~test]).score(x[test], frame[task][test])
        )
    assert row["score"] == pytest.approx(np.mean(scores), abs=0.05)
    assert row["train_words"] == 150


def test_attention_finds_the_one_word_that_tells_where_a_mean_drowns_it():
    frame, _ = survey(400)
    frame["text"] = [f"{text} {text} {text}" for text in frame["text"]]
    random = np.random.default_rng(0)
    x, places = random.normal(size=(400, 12, 6)), random.integers(0, 12, 400)
    x[np.arange(400), places, 0] = 6
    x[np.arange(400), places, 1] = np.where(frame["label"] == "yes", 2, -2)
    features = plant_texts(frame, x.reshape(-1, 6))
    (mean, _), (row, result) = (
        probed(features, "label", cv=2, probe=p) for p in ("linear", "attention")
    )
    assert mean["score"] < 0.8 < 0.95 < row["score"]
    assert np.mean(result.predict(features) == features.table["label"]) > 0.95
    with pytest.raises(InputError, match="no direction"):
        result.direction()


@pytest.mark.parametrize("task", ["label", "lat"])
def test_a_mix_gives_most_weight_to_the_layer_that_knows(task, command):
    frame, x = survey(400)
    noise = np.random.default_rng(1).normal(size=(2, *x.shape))
    features = plant_texts(frame, noise[0], x, 100 * noise[1])
    (row, _), (alone, _) = probed(features, task, "all", probe="mix"), probed(features, task, 1)
    assert row["layers"] == [0, 1, 2]
    assert sum(row["layer_weights"]) == pytest.approx(1)
    assert row["layer_weights"][1] > 0.6
    assert row["score"] > alone["score"] - 0.05
    printed = command(f"probe --task {task} --probe mix --details").stdout
    assert "layer 1 weighs most" in printed
    assert f"{100 * row['layer_weights'][1]:.1f}" in printed


@pytest.mark.parametrize(
    ("peer", "task"),
    [
        (scaled(LogisticRegression(class_weight={"yes": 3})), "label"),
        (RandomForestClassifier(5, random_state=3), "kind"),
        (SVC(), "kind"),
        (Ridge(2), "lat"),
    ],
)
def test_a_scikit_learn_estimator_gives_what_it_gives_alone_and_is_never_pickled(peer, task, data):
    frame, x, features = data
    row, result = probed(features, task, probe=peer)
    assert not hasattr(peer, "n_features_in_")
    expected = list(peer.fit(x[:100], frame[task][:100]).predict(x[200:]))
    expected = pytest.approx(expected, rel=1e-3) if task == "lat" else expected
    assert list(with_frame(result, frame[200:])["predicted"]) == expected
    assert probed(features, task, probe=peer)[0]["cached"]
    suffixes = {path.suffix for path in Path("store/results", row["id"]).iterdir()}
    assert suffixes == {".json", ".parquet", ".safetensors"}
    test = features.select(split="test", position=0)
    if task == "kind":
        with pytest.raises(InputError, match="holds no pickles"):
            result.predict(test)
    else:
        assert list(result.predict(test)) == expected


def test_one_estimators_result_is_never_taken_for_anothers(data):
    class Constant(ClassifierMixin, BaseEstimator):
        answer = "yes"

        def fit(self, x, y):
            self.classes_ = np.unique(y)
            return self

        def predict(self, x):
            return np.full(len(x), Constant.answer)

    features = data[2]
    alike = [RidgeClassifier(), RidgeClassifier(1 + 1e-12), scaled(RidgeClassifier())]
    alike += [scaled(RidgeClassifier(2.0)), "ridge"]
    assert not any(probed(features, "label", probe=each)[0]["cached"] for each in alike)
    yes = probed(features, "label", probe=Constant())[0]["score"]
    Constant.answer = "no"
    assert probed(features, "label", probe=Constant())[0]["score"] == pytest.approx(1 - yes)
    assert len(probes.results()) == 7


def test_an_estimator_that_is_not_linear_transfers_also_after_it_was_stored(data):
    frame, x, features = data
    away, other = survey(300, seed=1, width=20)
    plant_texts(away.assign(split=frame["split"]), other, corpus="away")
    probed(features, "label", probe=SVC())
    expected = SVC().fit(x[:100], frame["label"][:100]).score(other[200:], away["label"][200:])
    assert probed(features, "label", probe=SVC(), test_corpus="away")[0]["score"] == expected


def test_estimators_that_cannot_do_the_task_are_refused(data):
    for probe, said in ((SVC, "such as LogisticRegression"), (Ridge(), "is no classifier")):
        with pytest.raises(SettingError, match=said):
            probed(data[2], "label", probe=probe)
    with pytest.raises(InputError, match="all its training rows at once"):
        probed(data[2], "label", probe=SVC(), memory=1000)
