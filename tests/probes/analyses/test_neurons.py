import json
import sys
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import featstore
import probes
from featstore import FeatstoreError
from probes.analyses.ranking import by_weights
from probing_support import made_up_splits, plant_arrays
from support import imports_of

PLANTED = {"NOUN": 3, "VERB": 17, "DET": 28, "ADJ": 9}
WIDTH, CONSTANT, HUGE = 40, 5, 6


@pytest.fixture
def planted():
    """One unit for each tag, low for ADJ, each at another scale. The rest are noise."""
    splits, random = made_up_splits(), np.random.default_rng(0)
    tags = np.array([tag for split in splits.values() for words in split for _, tag in words])
    values = random.standard_normal((len(tags), WIDTH))
    for tag, unit in PLANTED.items():
        values[:, unit] += (tags == tag) * (-5 if tag == "ADJ" else 5)
    values[:, CONSTANT] = 7
    scales = 10.0 ** random.integers(-3, 3, WIDTH)
    scales[HUGE], scales[PLANTED["VERB"]] = 1e4, 1e-4
    return plant_arrays("m", splits, [(values + 20) * scales])


@pytest.mark.parametrize("ranking", ["weights", "means"])
def test_planted_units_come_first_whatever_their_scale(ranking, planted):
    found = probes.neurons(planted, 0, ranking=ranking, keep=[4, 20])
    top = found.ranking.head(4)
    assert dict(zip(top["tag"], top["unit"], strict=True)) == PLANTED
    assert dict(zip(top["tag"], top["sign"], strict=True)) == {
        t: 1 - 2 * (t == "ADJ") for t in PLANTED
    }
    assert found.ranking["unit"].iloc[-1] == CONSTANT
    assert found.ranking["score"].is_monotonic_decreasing
    curve = found.curve.set_index(["kept", "units"])
    assert curve.loc[("top", 4), "accuracy"] > 0.97
    assert curve.loc[("bottom", 20), "accuracy"] < curve["majority_baseline"].iloc[0] + 0.05
    same = probes.run(planted, 0, units=sorted(PLANTED.values()))
    assert (same["id"][0], same["cached"][0]) == (curve.loc[("top", 4), "id"], True)

    verbs = probes.neurons(planted, 0, one_tag="VERB", ranking=ranking, keep=1)
    assert verbs.ranking["unit"][0] == PLANTED["VERB"]
    assert probes.load("store", verbs.curve["id"][1]).classes == ["VERB", "not VERB"]
    assert verbs.curve["accuracy"][1] > 0.97


def test_means_and_top_words_are_the_plain_ones(planted, monkeypatch):
    monkeypatch.setattr("probes.analyses.ranking._ROWS", 100)
    train = planted.select(split="train")
    (X, y), forms = train.numpy(0), train.words["form"]
    Z = (X - X.mean(axis=0, dtype=float)) / X.std(axis=0, dtype=float).clip(min=1e-30)
    gaps = [
        np.abs(Z[y == a].mean(axis=0) - Z[y == b].mean(axis=0)) for a, b in combinations(PLANTED, 2)
    ]
    found = probes.neurons(planted, 0, ranking="means", keep="none", show=[9, 17])
    ranked = found.ranking[:-1]
    np.testing.assert_allclose(ranked["score"], np.mean(gaps, axis=0)[ranked["unit"]], atol=1e-5)
    for row in ranked.itertuples():
        assert row.top_words == list(forms[np.argsort(-row.sign * Z[:, row.unit])].unique()[:5])
    first = found.examples.iloc[0]
    assert list(found.examples["unit"].unique()) == [9, 17]
    assert first["values"][first["position"]] == pytest.approx(Z[:, 9].min(), abs=0.01)
    nouns = probes.neurons(planted, 0, one_tag="NOUN", ranking="means", keep="none").ranking
    gap = Z[y == "NOUN", 3].mean() - Z[y != "NOUN", 3].mean()
    assert nouns["score"][0] == pytest.approx(gap, abs=1e-5)


def test_the_ranking_is_neuroxs(planted, monkeypatch):
    # NeuroX imports imbalanced-learn, but needs none of it here.
    monkeypatch.setitem(
        sys.modules, "imblearn.under_sampling", SimpleNamespace(RandomUnderSampler=0)
    )
    neurox = pytest.importorskip("neurox.interpretation.linear_probe")
    X, y = planted.select(split="train").numpy(0)
    Z = (X - X.mean(axis=0)) / np.where(
        X.std(axis=0) > 1e-5 * X.mean(axis=0), X.std(axis=0), np.inf
    )
    classes, numbers = np.unique(y, return_inverse=True)
    torch.manual_seed(0)
    theirs = neurox.train_logistic_regression_probe(
        Z.astype("f4"), numbers, 1e-4, 1e-4, learning_rate=0.01
    )
    named = {tag: number for number, tag in enumerate(classes)}
    ordering, cutoffs = neurox.get_neuron_ordering(theirs, named)
    assert set(probes.neurons(planted, 0, keep="none").ranking["unit"][:4]) == set(ordering[:4])
    ours, *_ = by_weights(theirs.linear.weight.detach().numpy().astype(float), None)
    assert all(set(ours[:n]) == set(ordering[:n]) for n in cutoffs)


def test_a_probe_on_some_units_equals_one_on_a_store_of_just_those(planted):
    units = [3, 4, 17, 30]
    narrow = plant_arrays("narrow", made_up_splits(), [planted.layer(0)[:, units].compute()])
    for probe in ("linear", "mlp"):
        chosen = probes.run(planted, 0, units="3-4,17,30", probe=probe, epochs=3)
        assert chosen["accuracy"][0] == probes.run(narrow, 0, probe=probe, epochs=3)["accuracy"][0]
        result, test = probes.load("store", chosen["id"][0]), planted.select(split="test")
        assert list(result.predict(test)) == list(result.predictions()["predicted"])
    assert list(chosen["units"]) == ["3-4,17,30"]


def test_the_l1_penalty_shrinks_the_noise(planted):
    def noise(l1):
        return probes.neurons(planted, 0, l1=l1, one_tag="NOUN", keep="none").ranking["score"][4]

    assert noise(0.01) < noise(0) / 2


def test_the_command_reads_once_is_cached_and_is_reported(planted, command, chunks_read):
    said = command("neurons --layer 0 --keep 2,4 --out figures").stdout
    assert "bottom" in said
    assert "Top words in their sentences" in Path("figures/index.html").read_text()
    chunks_read.clear()
    again = json.loads(command("neurons --layer 0 --keep 2,4 --json").stdout)
    assert (again["cached"], len(again["ranking"]), chunks_read) == (True, WIDTH, [])
    assert "torch" not in imports_of("neurons", "--layer", 0, "--keep", "2,4")
    command("report")
    page = Path("report/index.html").read_text()
    assert (page.count("<section"), page.count("<h2>Neurons of m on made-up: layer 0, upos")) == (
        2,
        1,
    )
    store = featstore.open("store")
    store.copy("copy")
    assert probes.neurons(featstore.open("copy").features(), 0, keep=[2, 4]).cached
    store.add_labels("made-up", {"upos": list(planted.words["xpos"])}, overwrite=True)
    assert "no results" in command("report", code=1).stderr


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"one_tag": "noun"}, "Choose from: ADJ, DET"),
        ({"keep": 40}, "from 1 to 39"),
        ({"show": "38-40"}, "units are 0 to 39"),
        ({"task": "upos,xpos"}, "one --task"),
        ({"ranking": "means", "l1": 0.1}, "for --ranking weights"),
        ({"where": "upos=NOUN"}, "same upos"),
    ],
)
def test_what_cannot_be_ranked_is_refused(settings, said, planted):
    with pytest.raises(FeatstoreError, match=said):
        probes.neurons(planted, 0, **settings)


def test_words_without_a_label_can_be_a_class():
    splits = {
        split: [[(form, "_" if tag == "DET" else tag) for form, tag in words] for words in some]
        for split, some in made_up_splits().items()
    }
    lacks = np.array([tag == "_" for some in splits.values() for s in some for _, tag in s])
    values = np.random.default_rng(0).standard_normal((len(lacks), 4))
    values[:, 2] += 9 * lacks
    features = plant_arrays("m", splits, [values])
    found = probes.neurons(features, 0, missing="class", ranking="means", keep="none")
    assert found.ranking.loc[0, ["unit", "tag"]].tolist() == [2, "(none)"]


def test_a_layer_may_be_a_numpy_integer(planted):
    first, again = (
        probes.neurons(planted, n, ranking="means", keep="none") for n in (np.int64(0), 0)
    )
    assert (again.id, again.cached) == (first.id, True)
