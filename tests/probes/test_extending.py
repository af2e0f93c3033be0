"""A new metric, estimator or splitter is one class, and all that comes after it follows."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.neighbors import NearestCentroid

import probes
from featstore.features import unwrap
from featstore.results.metrics import METRICS, Metric
from featstore.results.tasks import StoredSplits
from probes.estimators.base import Estimator, Fitted
from probes.estimators.builtin import ESTIMATORS
from probes.running.entries import Entries
from probes.running.jobs import ResultCache
from probes.running.planning import plan
from probes.running.runner import compute
from probes.spec import ProbeSpec
from probing_support import plant


class Matthews(Metric):
    name, title = "mcc", "MCC"

    def score(self, predictions):
        return matthews_corrcoef(predictions.gold, predictions.predicted)


class NearestMean(Estimator):
    name = "nearest-mean"

    def fit(self, source, tasks, seeds):
        for task in tasks:
            x, y = source.tensor(task.train.rows).numpy(), task.train.labels
            yield Fitted({"means": np.stack([x[y == c].mean(0) for c in range(len(task.classes))])})

    def predict(self, weights, vectors):
        return np.square(vectors[:, None] - weights["means"]).sum(2).argmin(1)


@pytest.fixture
def features(monkeypatch):
    monkeypatch.setitem(METRICS, "mcc", Matthews())
    monkeypatch.setitem(ESTIMATORS, "nearest-mean", NearestMean())
    return plant("m", dtype="float32")


def by_sklearn(features, layer, split, units=slice(None)):
    (x, y), (other, gold) = (
        features.select(split=each).numpy(layer, "upos") for each in ("train", split)
    )
    return np.asarray(gold), NearestCentroid().fit(x[:, units], y).predict(other[:, units])


def test_they_are_in_the_table_with_baselines_a_control_and_an_interval(features, command):
    (row,) = probes.run(features, 1, probe="nearest-mean", metric="mcc", control=True).itertuples()
    gold, predicted = by_sklearn(features, 1, "test")
    assert (row.probe, row.metric, row.majority_baseline) == ("nearest-mean", "mcc", 0)
    assert row.score == pytest.approx(matthews_corrcoef(gold, predicted))
    assert row.dev_score == pytest.approx(matthews_corrcoef(*by_sklearn(features, 1, "dev")))
    assert row.accuracy == pytest.approx(np.mean(gold == predicted))
    assert row.selectivity == pytest.approx(row.score - row.control_score)
    assert row.control_score != row.control_accuracy

    sentences = features.select(split="test").words["sentence"].to_numpy()
    places = [np.flatnonzero(sentences == each) for each in np.unique(sentences)]

    def resampled(numbers):
        rows = np.concatenate([places[number] for number in numbers])
        return matthews_corrcoef(gold[rows], predicted[rows])

    expected = stats.bootstrap(
        [range(len(places))], resampled, n_resamples=400, method="basic", rng=0
    )
    width = row.score_high - row.score_low
    assert width == pytest.approx(2 * 1.96 * expected.standard_error, rel=0.15)
    assert row.score_low + width / 2 == pytest.approx(row.score)

    printed = command("probe --layer 1 --probe nearest-mean --metric mcc").output
    assert "MCC in %" in printed
    assert f"{100 * row.score_low:.1f} to {100 * row.score_high:.1f}" in printed


def test_they_are_in_compare_and_in_the_report(features, command):
    low, high = probes.run(features, [1, 2], probe="nearest-mean", metric="mcc")["score"]
    (row,) = probes.compare(layer=2, against="layer=1").itertuples()
    assert (row.metric, row.score, row.other_score) == ("mcc", high, low)
    assert row.difference == pytest.approx(high - low)
    assert 0 < row.difference_low < row.difference < row.difference_high
    assert row.p < 0.001
    assert "MCC in %" in command("compare --layer 2 --against layer=1").output

    page = probes.report().read_text()
    assert "nearest-mean probe, by MCC" in page
    assert "MCC by layer" in page
    (scores,) = Path("report/tables").glob("*all-scores.csv")
    lines = list(csv.DictReader(scores.read_text().splitlines()))
    assert [float(line["MCC"]) for line in lines] == pytest.approx([100 * low, 100 * high])


def test_a_new_estimator_is_cached_takes_some_units_and_predicts(features, command):
    first, again = (probes.run(features, 2, probe="nearest-mean", units="0-3") for _ in range(2))
    assert (first["cached"][0], again["cached"][0]) == (False, True)
    predicted = probes.load(None, first["id"][0]).predict(features.select(split="test"))
    assert list(predicted) == list(by_sklearn(features, 2, "test", slice(4))[1])
    assert "has no --epochs" in command("probe --probe nearest-mean --epochs 2", 2).stderr


def test_dev_chooses_by_the_metric_and_two_metrics_are_never_paired(features, monkeypatch):
    class Errors(Metric):
        name = title = "errors"

        def score(self, predictions):
            return np.mean(predictions.gold != predictions.predicted)

    monkeypatch.setitem(METRICS, "errors", Errors())
    plain, macro, worst = (
        probes.run(features, 1, metric=name).iloc[0] for name in ("accuracy", "macro_f1", "errors")
    )
    assert worst["accuracy"] < plain["accuracy"] - 0.05
    words = probes.load(None, macro["id"]).predictions()
    assert macro["score"] == pytest.approx(f1_score(words.label, words.predicted, average="macro"))
    with pytest.raises(ValueError, match="the same --metric"):
        probes.compare(None, plain["id"], macro["id"])
    assert list(probes.results(metric="macro_f1")["id"]) == [macro["id"]]
    monkeypatch.delitem(METRICS, "errors")
    assert sorted(probes.results()["metric"]) == ["accuracy", "macro_f1"]


def test_a_splitter_decides_the_rows_and_is_in_the_key(features):
    class Swapped(StoredSplits):
        def split(self, table, selected):
            rows = super().split(table, selected)
            return rows | {"dev": rows["test"], "test": rows["dev"]}

        def key(self, table):
            return super().key(table) | {"swapped": True}

    (entry, rows), cache = unwrap(features), ResultCache()
    spec = ProbeSpec.parse(layers=1, probe="nearest-mean")
    ((job,),) = (
        line.values() for line in plan(Entries(entry.layout), [(entry, rows)], spec, cache)
    )
    compute([job, swapped := replace(job, splitter=Swapped())], cache, spec)
    plain, other = (cache.record(each)["scores"] for each in (job, swapped))
    assert plain["accuracy"] == other["dev_accuracy"] != other["accuracy"] == plain["dev_accuracy"]
