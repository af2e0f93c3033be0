"""The metric suits the task, and baselines, controls, comparisons and reports follow it."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from seqeval.metrics import f1_score
from sklearn.metrics import mean_absolute_error, r2_score

import cli
import probes
from probing_support import made_up_splits, plant, plant_texts, survey


def test_the_default_metric_suits_the_labels():
    frame, x = survey()
    frame = frame.assign(stars=frame.index % 5 + 1, year=1500 + frame.index * 2)
    wanted = {"label": "accuracy", "rare": "auroc", "kind": "accuracy", "stars": "accuracy"}
    wanted |= {"lat": "r2", "lat+lon": "r2", "year": "r2"}
    rows = probes.run(plant_texts(frame, x), 0, list(wanted)).set_index("task")
    assert dict(rows["metric"]) == wanted
    assert list(rows.index[rows["auroc"].notna()]) == ["label", "rare"]
    assert list(rows["accuracy"].isna()) == list(rows["metric"] == "r2")
    assert probes.run(plant_texts(frame, x), 0, "stars", metric="r2")["probe"][0] == "ridge"


def test_entities_are_scored_as_seqeval_scores_them(command):
    tags = {"DET": "B-NP", "ADJ": "I-NP", "NOUN": "I-NP"}
    splits = {
        split: [[(form, tags.get(tag, "O")) for form, tag in words] for words in sentences]
        for split, sentences in made_up_splits().items()
    }
    row = probes.run(plant("m", splits), 1, "upos", control=True).iloc[0]
    words = probes.load(None, row["id"]).predictions().groupby("sentence")
    expected = f1_score(*(list(words[side].agg(list)) for side in ("label", "predicted")))
    assert (row["metric"], row["score"]) == ("entity_f1", pytest.approx(expected))
    assert row["control_score"] < row["score"] < row["accuracy"] - 0.05
    assert "entity F1 in %" in command("probe --layer 1 --task upos").output


def test_several_numbers_are_predicted_at_once_and_a_row_that_lacks_one_is_left_out(command):
    frame, x = survey()
    frame.loc[3, "lon"] = None
    plant_texts(frame, x, np.random.default_rng(5).normal(size=x.shape))
    row, blind = json.loads(command("probe --task lat+lon --cv 2 --control --json").stdout)
    found = probes.load(None, row["id"]).predictions()
    folds = [
        (own[["label_lat", "label_lon"]], own[["predicted_lat", "predicted_lon"]])
        for _, own in found.groupby("fold")
    ]
    assert row["fold_scores"] == pytest.approx([r2_score(*fold) for fold in folds])
    assert row["mean_error"] == pytest.approx(np.mean([mean_absolute_error(*f) for f in folds]))
    assert np.mean([own["r2"] for own in row["target_scores"].values()]) == pytest.approx(row["r2"])
    assert (row["words"], row["unlabelled_words"], row["accuracy"]) == (199, 1, None)
    assert row["score"] > 0.6 > 0.1 > max(row["control_score"], row["baseline"], blind["score"])
    (compared,) = probes.compare(layer=0, against="layer=1").itertuples()
    assert compared.difference == pytest.approx(row["score"] - blind["score"])
    assert compared.p < 0.001
    assert "mean error" in command("probe --task lat+lon --cv 2 --details").output


def test_baselines_show_when_length_or_words_alone_give_the_label():
    frame, x = survey(400)
    yes = frame["label"] == "yes"
    frame["text"] += np.where(yes, " true", " fake")
    frame["text"] += np.where(frame["lat"] > 40, " w1 w2 w3", "")
    frame["long"] = np.where(frame["lat"] > 40, "yes", "no")
    settings = {"cv": 3, "metric": "auroc", "control": True}
    by_word, by_length = probes.run(plant_texts(frame, x), 0, "label,long", **settings).itertuples()
    assert by_word.bag_of_words_baseline > 0.99
    assert by_length.length_baseline > 0.99
    assert by_word.majority_baseline == 0.5
    assert [by_word.length_baseline, by_word.control_score] == pytest.approx([0.5, 0.5], abs=0.1)
    (row,) = probes.compare(task="label", against="baseline=bag_of_words").itertuples()
    assert row.other_score == pytest.approx(by_word.bag_of_words_baseline)
    assert row.difference_high < 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--task kind --metric auroc", "needs two classes, and kind has 3"),
        ("--task kind --metric entity_f1", "needs tags such as B-PER"),
        ("--task label --metric r2", "label is to be predicted as a number, but has 'no'"),
        ("--task height", "has 'tall' in"),
        ("--task lat+lon --metric accuracy", "several numbers"),
        ("--task lat --probe mean-diff", "this task has numbers"),
        ("--task lat --mdl", "--mdl is for classes"),
        ("--task label --cv 1", "--cv"),
        ("--task label --probe ridge --epochs 2", "has no --epochs"),
        ("--task label --probe mix", "two layers or more"),
    ],
)
def test_what_does_not_fit_the_task_is_refused(flags, said):
    frame, x = survey()
    plant_texts(frame.assign(height=frame["lat"].astype(object).mask(frame.index == 9, "tall")), x)
    result = CliRunner().invoke(cli.main, ["probe", *flags.split()], catch_exceptions=False)
    assert result.exit_code
    assert said in " ".join(result.stderr.split())
