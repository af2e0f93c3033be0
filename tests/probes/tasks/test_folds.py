"""Folds and groups: what is tested on has had no part in the probe."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import probes
from featstore import InputError
from probing_support import plant, plant_texts, survey, with_frame


def probed(features, **settings):
    row = probes.run(features, 0, **{"task": "label"} | settings).iloc[0]
    return row, probes.load(None, row["id"])


def test_each_row_is_tested_once_in_folds_that_are_even_and_keep_groups_whole(command):
    frame, x = survey()
    plant_texts(frame, x)
    (row,) = json.loads(command("probe --task rare --cv 4 --group town --json").stdout)
    found = with_frame(probes.load(None, row["id"]), frame)
    assert (row["metric"], row["words"], row["test_groups"]) == ("auroc", 200, 50)
    assert list(found["label"]) == list(frame["rare"])
    assert (found.groupby(frame["town"])["fold"].nunique() == 1).all()
    folds = [own for _, own in found.groupby("fold")]
    assert np.ptp([len(own) for own in folds]) <= 8
    assert np.ptp([(own["label"] == "yes").sum() for own in folds]) < 4  # A town has four rows.
    each = [roc_auc_score(own["label"], own["log_odds"]) for own in folds]
    assert row["fold_scores"] == pytest.approx(each)
    assert row["score"] == row["auroc"] == pytest.approx(np.mean(each))
    assert row["score_low"] < row["score"] < row["score_high"]


@pytest.mark.parametrize("cv", [None, 5])
def test_a_probe_that_can_only_tell_groups_apart_is_at_chance_on_new_ones(cv):
    frame, _ = survey(800)
    towns = np.arange(800) % 100
    frame = frame.assign(town=towns, label=np.where(towns % 2, "yes", "no"))
    features = plant_texts(frame, np.random.default_rng(0).normal(size=(100, 150))[towns])
    (leaky, _), (grouped, _) = probed(features, cv=cv), probed(features, cv=cv, group="town")
    assert leaky["score"] > 0.95
    assert grouped["score_low"] < 0.5 < grouped["score_high"]
    assert grouped["test_groups"] == (100 if cv else 10)
    assert grouped["score_high"] - grouped["score_low"] > (0.18 if cv else 0.5)


@pytest.mark.parametrize("probe", ["linear", "ridge", "mean-diff", "mlp"])
def test_a_folds_test_rows_change_nothing_of_its_probe(probe):
    frame, x = survey()
    settings = {"cv": 3, "probe": probe} | ({"epochs": 2} if probe == "mlp" else {})
    before = with_frame(probed(plant_texts(frame, x), **settings)[1], frame)
    spoilt = (before["fold"] == 0).to_numpy() & (np.arange(len(x)) % 2 == 0)
    other = plant_texts(frame, np.where(spoilt[:, None], 3 * x[::-1], x), model="spoilt")
    after = with_frame(probed(other, **settings)[1], frame)
    is_same = (before["log_odds"] == after["log_odds"]).to_numpy()
    assert list(is_same) == list((before["fold"] == 0) & ~spoilt)


def test_copies_and_the_words_of_a_sentence_stay_in_one_fold_and_a_seed_draws_others():
    frame, x = survey(120)
    frame.loc[60:, "text"] = frame["text"][:60].str.upper().to_numpy()
    features = plant_texts(frame, x)
    first, second = (with_frame(probed(features, cv=3, seed=n)[1], frame)["fold"] for n in (0, 1))
    assert list(first[:60]) == list(first[60:])
    assert (first == second).mean() < 0.6
    words = probed(plant("words"), task="upos", cv=3)[1].predictions()
    assert (words.groupby("sentence")["fold"].nunique() == 1).all()
    assert set(words["fold"]) == {0, 1, 2}


def test_a_transfer_tests_each_group_with_the_fold_that_has_not_seen_it():
    (frame, x), (away, other) = survey(), survey(seed=1)
    features = plant_texts(frame, x)
    plant_texts(away := away[::-1].reset_index(drop=True), other[::-1], corpus="away")
    plant_texts(away.drop(columns="town"), other[::-1], corpus="townless")
    settings = {"cv": 4, "group": "town", "probe": "mean-diff", "metric": "auroc"}
    home = with_frame(probed(features, **settings)[1], frame).groupby(frame["town"])["fold"].first()
    row, result = probed(features, test_corpus="away", **settings)
    assert list(with_frame(result, away)["fold"]) == list(home[away["town"]])
    townless, _ = probed(features, test_corpus="townless", **settings)
    assert row["words"] == townless["words"] == 200
    assert townless["score"] == pytest.approx(row["score"], abs=0.1)


def test_sweeps_memory_and_threads_change_no_result(threads):
    frame, x = survey()
    settings = {"layers": 0, "cv": 3, "group": "town"}
    alone = probes.run(plant_texts(frame, x, store="alone"), task="kind", memory=0, **settings)
    swept = probes.run(plant_texts(frame, x), task="label,kind,lat", control=True, **settings)
    for name in ("id", "fold_scores", "penalty"):
        assert swept[name][1] == alone[name][0]


def test_all_folds_and_tasks_read_a_layer_once(chunks_read):
    features = plant_texts(*survey())
    chunks_read.clear()
    probes.run(features, 0, "label,kind,lat", cv=5, probe="ridge", control=True)
    assert len(chunks_read) == len(set(chunks_read)) > 0


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cv": 3, "group": "rare"}, "only 2 groups by rare for 3 folds"),
        ({"group": "rare"}, "only 2 groups by rare for train, dev and test"),
        ({"cv": 5, "task": "once"}, "has only the once 'no' to train on"),
        ({"cv": 5, "task": "thrice"}, r"All test rows of fold \d .* no AUROC"),
        ({"cv": 3, "group": "gaps"}, "--group gaps has no value in"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(settings, said):
    frame, x = survey()
    frame["gaps"] = frame["town"].mask(frame.index == 7)
    for name, count in (("once", 1), ("thrice", 3)):
        frame[name] = np.where(frame.index < count, "yes", "no")
    with pytest.raises(InputError, match=said):
        probed(plant_texts(frame, x), **settings)
    assert probes.results().empty
