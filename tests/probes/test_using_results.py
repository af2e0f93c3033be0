"""What is done with a probe once it is trained, and ways to look at a layer."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity

import featstore
import probes
from featstore import InputError
from probing_support import plant, plant_texts, survey
from support import contents
from text_support import exact, save_reader, statements


@pytest.mark.parametrize("probe", ["linear", "ridge", "mean-diff"])
def test_scores_are_the_stored_odds_and_rise_along_the_direction(probe):
    features = plant_texts(*survey())
    result = probes.load(None, probes.run(features, 0, "label", probe=probe)["id"][0])
    test = features.select(split="test", position=0)
    chances, odds = result.scores(test), result.predictions()["log_odds"]
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(-odds)), atol=1e-5)
    assert list(result.predict(test)) == list(np.where(chances > 0.5, "yes", "no"))
    assert np.corrcoef(test.layer(0).compute() @ result.direction(), odds)[0, 1] > 0.99999


def test_many_classes_have_a_direction_and_a_probability_each():
    features = plant_texts(*survey())
    result = probes.load(None, probes.run(features, 0, "kind", cv=3, units="0-3")["id"][0])
    assert list(result.direction().argmax(axis=1)) == [0, 1, 2]
    assert not result.direction()[:, 4:].any()
    np.testing.assert_allclose(result.scores(features).sum(axis=1), 1)
    with pytest.raises(InputError, match="model"):
        result.scores(plant_texts(*survey(), model="other"))


def test_the_best_layer_is_chosen_on_dev_and_never_on_test(command):
    frame, x = survey(300)
    frame["split"] = np.repeat(["train", "dev", "test"], 100)
    noise = np.random.default_rng(5).normal(size=x.shape)
    on_dev, on_test = (
        np.where((frame["split"] == s).to_numpy()[:, None], noise, x) for s in ("test", "dev")
    )
    features = plant_texts(frame, on_test, on_dev, noise)
    (row,) = json.loads(command("probe --layer best --task label --json").stdout)
    every = probes.results()
    assert row["layer"] == 1 != every["layer"][every["score"].idxmax()]
    assert list(probes.results(layers="best")["id"]) == [row["id"]]
    assert list(probes.compare(layer="best", against="layer=2")["layer"]) == [1]
    assert probes.pca(features, "best").attrs["layer"] == 1


def test_predict_reads_new_texts_as_the_probe_was_trained_and_stores_nothing(command):
    model, settings = save_reader("gpt2", "gpt2"), {"template": "Q: {text}", "pooling": "max"}
    statements().to_csv("pets.csv", index=False)
    new = statements(12, seed=1)[["statement"]].map("={}".format)
    new.to_csv("new.csv", index=False)
    rows = probes.run(exact(model, "pets.csv", **settings).features, 2, "label,score")
    features = exact(model, "new.csv", "other", **settings).features
    order = [list(features.table["text"]).index(f"Q: {text}") for text in new["statement"]]
    before, line = contents(Path("store")), "predict --model gpt2 --corpus new.csv"
    said = pd.DataFrame(json.loads(command(f"{line} --result {rows['id'][0]} --json").stdout))
    chances = probes.load(None, rows["id"][0]).scores(features)[order]
    assert list(said["text"]) == list(new["statement"])
    assert list(said["predicted"]) == list(np.where(chances > 0.5, "1", "0"))
    np.testing.assert_allclose(said["probability"], np.maximum(chances, 1 - chances), atol=1e-4)
    command(f"{line} --task score --out out.csv")
    written = pd.read_csv("out.csv")
    assert written["text"].str.startswith("'=").all()
    numbers = probes.load(None, rows["id"][1]).scores(features)[order]
    np.testing.assert_allclose(written["predicted_score"], numbers, atol=1e-2)
    assert "--overwrite" in command(f"{line} --task score --out out.csv", 1).stderr
    assert contents(Path("store")) == before
    save_reader("bert", "bert")
    assert "model" in command("predict --model bert --corpus new.csv --task label", 1).stderr


def test_pca_is_scikit_learns_and_is_drawn(command):
    features = plant("m", dtype="float32")
    found, peer = probes.pca(features, 2), PCA(2)
    expected = peer.fit_transform(features.layer(2).compute())
    np.testing.assert_allclose(found[["pc1", "pc2"]], expected, atol=1e-3)
    assert found.attrs["variance"] == pytest.approx(peer.explained_variance_ratio_, rel=1e-4)
    command("plot pca --layer 2 --color upos --where upos!=DET --out pca.svg")
    assert "<!-- NOUN -->" in Path("pca.svg").read_text()
    assert "<!-- DET -->" not in Path("pca.svg").read_text()
    assert "colour" in command("plot pca --layer 2 --color colour", 1).stderr


def test_neighbours_are_the_nearest_by_cosine_within_a_selection():
    nouns = plant("m").select(upos="NOUN")
    (cosines,) = cosine_similarity(x := nouns.layer(1).compute(), x[7:8]).T
    nearest, found = np.argsort(-cosines)[1:6], nouns.neighbours(row=7, layer=1, k=5)
    assert list(found.index) == list(nearest)
    assert list(found["form"]) == list(nouns.table["form"][nearest])
    np.testing.assert_allclose(found["similarity"], cosines[nearest], atol=1e-5)
    with pytest.raises(featstore.NotFoundError, match="but no -1"):
        nouns.neighbours(-1, 1)


def test_a_report_has_curves_a_map_the_mix_and_the_worst_texts():
    frame, x = survey()
    features = plant_texts(frame.assign(text="<i> " + frame["text"]), x, x[::-1])
    rows = probes.run(features, 0, "rare,lat+lon", cv=2)
    probes.run(features, None, "kind", probe="mix", epochs=2)
    page = probes.report().read_text()
    for title in ("ROC curves", "against true lon", "Map of the", "Weights of the layers"):
        assert title in page
    found = probes.load(None, rows["id"][0]).predictions().query("label != predicted")
    worst = found["text"][found["log_odds"].abs().idxmax()]
    assert worst.replace("<i>", "&lt;i&gt;") in page
    assert "<i> w" not in page
