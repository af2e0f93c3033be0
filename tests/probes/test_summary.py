"""The one table of `probe`, its sentence, and the same in a notebook."""

import json
import pickle
import re
from statistics import fmean, stdev

import pandas as pd
import pytest

import probes
from probes.summary import summary

pytestmark = pytest.mark.parametrize("format", ["hdf5"])


def test_a_layer_has_one_line_with_its_mean_and_spread(store, command):
    line = "probe --seed 0,1,2 --train-fraction 0.3 --probe ridge --control"
    rows, printed = json.loads(command(f"{line} --json").stdout), command(line).stdout
    _, table, answer = printed.split("\n\n")
    lines = [each.split() for each in table.splitlines()[2:]]
    assert [cells[0] for cells in lines] == ["0", "1", "2"]
    for layer, cells in enumerate(lines):
        own = [100 * row["score"] for row in rows if row["layer"] == layer]
        assert list(map(float, cells[2:4])) == pytest.approx([fmean(own), stdev(own)], abs=0.051)
    (best,) = {row["layer"] for row in json.loads(command(f"{line} --layer best --json").stdout)}
    assert [cells[0] for cells in lines if cells[-1] == "dev"] == [str(best)]
    assert answer.startswith(f"Layer {best} is best on dev, and scores {lines[best][2]} on test")
    assert answer.count("\n") == 1
    detailed = command(f"{line} --details").stdout
    assert detailed.startswith(printed)
    assert all(each in detailed for each in ("macro F1", "precision", rows[0]["id"][:8]))


@pytest.mark.parametrize(
    ("baselines", "said"),
    [
        ({"baseline": 0.6}, "20.0 points above the baseline (most frequent tag)"),
        ({"baseline": 0.9}, "10.0 points below the baseline"),
        ({"baseline": 0.77}, "(most frequent tag), which lies within its interval"),
        ({"baseline": 0.5, "untrained_score": 0.9}, "below the best baseline (untrained twin)"),
        ({"baseline": 0.5, "bag_of_words_baseline": 0.9}, "below the best baseline (bag of words)"),
    ],
)
def test_the_sentence_goes_by_dev_and_claims_no_more_than_the_interval(
    baselines, said, store, command
):
    first, other = json.loads(command("probe --layer 1,2 --probe ridge --json").stdout)
    first |= {"dev_score": 0.9, "score": 0.8, "score_low": 0.75, "score_high": 0.85, **baselines}
    (answer,) = summary([first, other | {"dev_score": 0.5, "score": 0.99}]).answers
    assert answer.startswith("Layer 1 is best on dev, and scores 80.0 on test")
    assert said in answer


def test_each_question_of_a_sweep_has_its_own_best_layer(store, command):
    printed = command("probe --probe ridge --train-fraction 0.5,1").stdout
    assert printed.count("─\n") == 1
    assert len(re.findall(r"best on dev$", printed, re.MULTILINE)) == 2
    assert re.findall(r"^For (.*):", printed, re.MULTILINE) == ["fraction 0.5", "fraction 1"]


def test_a_notebook_shows_the_same_table_and_words_stay_text(build, store):
    features = build(model_name="<i>lm</i>").features
    table = probes.run(features, probe="ridge")
    result = probes.load(store, table["id"][0])
    for shown in (store, features, table, probes.results(store), result):
        assert "<table" in (page := shown._repr_html_())
        assert "&lt;i&gt;lm" in page
        assert "<i>" not in page
    assert "best on dev" in table._repr_html_()
    assert type(table[["layer", "score"]]) is pd.DataFrame
    assert pickle.loads(pickle.dumps(table)).equals(table)
    table["id"] = "mine"
    assert "mine" in table._repr_html_(), "A changed table must not show what it once held."


def test_unlike_results_are_never_averaged_or_taken_for_each_other(store, command):
    first, second, both = json.loads(command("probe --layer 1,2,1+2 --probe ridge --json").stdout)
    old = summary([first, first | {"algorithm": 1, "seed": 1}])
    assert (len(old.lines), "version" in old.headers, "seeds" in old.title) == (2, True, False)
    uneven = summary([first, first | {"seed": 1}, second])
    assert ("seeds" in uneven.headers, "seeds" in uneven.title) == (True, False)
    assert "tested on tiny" in summary([first, first | {"corpus": "other"}]).title
    wider = both | {"dev_score": 2}
    assert "is best of its width on dev" in summary([first, second, wider]).answers[0]
    assert "best" not in summary([first, wider]).answers[0]
