"""A decoder's first token has a huge vector, which must decide no statistic."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import probes
from probing_support import code, plant_arrays
from support import tagged_sentences

SPLITS = {
    split: tagged_sentences(size, seed)
    for seed, (split, size) in enumerate({"train": 1000, "dev": 100, "test": 200}.items())
}
TAGS = np.array([tag for split in SPLITS.values() for words in split for _, tag in words])
FIRST = np.array(
    [n == 0 for split in SPLITS.values() for words in split for n in range(len(words))]
)
TRAIN = sum(map(len, SPLITS["train"]))
RANDOM = np.random.default_rng(0)
CLEAN = [
    np.array([code(tag) for tag in TAGS]) + RANDOM.standard_normal((len(TAGS), 12)) for _ in "ab"
]
HUGE = {
    "in two units": np.eye(12)[[2, 7]].sum(axis=0) * 3000,
    "everywhere": RANDOM.standard_normal((len(TAGS), 12)) * 3000,
}


def decoder(kind="in two units"):
    layers = [CLEAN[0], *(each + FIRST[:, None] * HUGE[kind] for each in CLEAN)]
    return plant_arrays("m", SPLITS, layers, dtype="float32")


def test_similarity_is_that_of_the_other_rows(command):
    features = decoder()
    every = probes.similarity(features).set_index(["layer", "other_layer"])
    later = probes.similarity(features, where="position>0").set_index(["layer", "other_layer"])
    for pair in ((0, 2), (1, 2)):
        assert every.loc[pair, "outlier_words"] == FIRST.sum()
        assert every.loc[pair, "cka"] == pytest.approx(later.loc[pair, "cka"])
        assert every.loc[pair, "svcca"] == pytest.approx(later.loc[pair, "svcca"])
    assert every.loc[(1, 2), "cka"] < 0.9
    assert every.loc[(0, 0), "outlier_words"] == later["outlier_words"].max() == 0
    assert f"up to {FIRST.sum():,}" in command("similarity").stdout
    assert f"{FIRST.sum():,} outliers are left out" in probes.report("store", "report").read_text()


def test_a_pair_does_not_depend_on_the_outliers_of_other_layers():
    layers = [*CLEAN, CLEAN[0] + FIRST[:, None] * HUGE["everywhere"]]
    together = probes.similarity(plant_arrays("m", SPLITS, layers))
    alone = probes.similarity(plant_arrays("m", SPLITS, layers, store="other"), layers=[0, 1])
    assert together["cka"][1] == pytest.approx(alone["cka"][1], abs=1e-12)


@pytest.mark.parametrize("kind", HUGE)
@pytest.mark.parametrize("flags", [{}, {"train_words": 500}, {"probe": "mlp", "epochs": 5}])
def test_a_probe_is_normalised_without_them_and_scores_every_word(kind, flags):
    features = decoder(kind)
    clean, row = probes.run(features, [0, 1], **flags).itertuples()
    assert (clean.outlier_words, row.words) == (0, clean.words)
    assert row.outlier_words == pytest.approx(row.train_words * FIRST.mean(), rel=0.1)
    mean = load_file(f"store/results/{row.id}/weights.safetensors")["mean"]
    np.testing.assert_allclose(mean, CLEAN[0][:TRAIN][~FIRST[:TRAIN]].mean(axis=0), atol=0.2)
    later = probes.load("store", row.id).predictions().query("position > 0")
    without = probes.run(features, 0, where="position>0", **flags)["accuracy"][0]
    assert later.eval("label == predicted").mean() > without - 0.02
    if kind == "in two units":
        assert row.accuracy > clean.accuracy - 0.03


@pytest.mark.parametrize("ranking", ["weights", "means"])
def test_neurons_are_ranked_without_them(command, ranking):
    features = decoder("everywhere")
    found = probes.neurons(features, 1, ranking=ranking, keep="none")
    later = probes.neurons(features, 0, ranking=ranking, keep="none", where="position>0")
    assert list(found.ranking["unit"]) == list(later.ranking["unit"])
    assert (found.outlier_words, later.outlier_words) == (len(SPLITS["train"]), 0)
    line = f"neurons --layer 1 --ranking {ranking} --keep none"
    assert "leaves out 1,000 outliers" in command(line).stdout
    assert json.loads(command(f"{line} --json").stdout)["outlier_words"] == 1000


def test_a_label_that_only_outliers_have_is_still_found():
    marked = np.where(TAGS == "ADJ", 3000, 0)[:, None] * np.eye(12)[5]
    features = plant_arrays("m", SPLITS, [RANDOM.standard_normal(marked.shape) + marked])
    assert probes.run(features, 0, one_tag="ADJ")["accuracy"][0] == 1
    assert probes.neurons(features, 0, one_tag="ADJ", keep="none").ranking["unit"][0] == 5


def test_the_table_says_how_many(command):
    decoder()
    header, _, line = command("probe --layer 1 --details").stdout.splitlines()[10:13]
    assert (header.split()[-3], line.split()[-3]) == ("outliers", "1,000")
