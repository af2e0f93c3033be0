"""What each format version wrote must open, whole. Features still count as cached."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import encoders
import featstore
import probes
from featstore.storage.layout import Layout
from featstore.storage.results import load_result
from support import ROOT, contents, plain_layers
from transformer_support import Plain, assert_rows

SENTENCES = [
    ["the", "dog", "barks"],
    ["a", "cat", "sleeps"],
    ["the", "cat", "barks"],
    ["a", "bird", "sleeps"],
]


@pytest.fixture(params=sorted((ROOT / "tests" / "fixtures").glob("v*")), ids=lambda path: path.name)
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


def test_an_old_store_opens(old, format):
    features = featstore.open(old / format).features("lm", "corpus")
    assert list(features.words["form"]) == [form for words in SENTENCES for form in words]
    assert list(features.words["upos"]) == ["DET", "NOUN", "VERB"] * 4
    for layer, expected in enumerate(plain_layers(old / "lm", SENTENCES)):
        np.testing.assert_allclose(features.layer(layer).compute(), expected, atol=1e-4)


def test_an_old_model_keeps_its_fingerprint_and_its_values(old, format):
    kept = encoders.build(old / format, old / "lm", old / "corpus")
    assert kept.encoded_sentences == 0
    anew = encoders.build("store", old / "lm", old / "corpus").features
    np.testing.assert_allclose(anew.layer(1), kept.features.layer(1), atol=1e-4)


def test_an_old_result_opens_until_and_after_it_is_probed_again(old, format):
    (folder,) = (old / format / "results").iterdir()
    record, before = load_result(Layout(old / format), folder.name), contents(old / format)
    (row,) = probes.results(old / format).itertuples()
    assert (row.id, row.algorithm, row.accuracy) == (folder.name, 1, record["scores"]["accuracy"])
    assert (row.baseline, row.unseen_words, row.majority_baseline) == (2 / 3, 1, 1 / 3)
    assert row.accuracy_high - row.accuracy_low > 0.9  # There is one test sentence.
    assert "An earlier release made this" in probes.report(old / format, "report").read_text()
    assert contents(old / format) == before
    (anew,) = probes.run(featstore.open(old / format).features(), layers=[1]).itertuples()
    assert (anew.cached, list(probes.results(old / format)["id"])) == (False, [anew.id])
    assert len(probes.load(old / format, row.id).predictions()) == 3
    assert list(probes.compare(old / format, anew.id, row.id)["other_algorithm"]) == [1]


def test_results_of_two_versions_are_never_averaged_or_paired(old):
    features = featstore.open(old / "hdf5").features()
    probes.run(features, layers=[0], seed=[0, 1])
    probes.run(features, layers=[1], seed=1)
    rows = probes.results(old / "hdf5", layers=1)
    assert (list(rows["algorithm"]), rows["sd_accuracy"].isna().all()) == ([1, 2], True)
    assert list(probes.compare(old / "hdf5", layers=0, against="layer=1")["seeds"]) == [[1]]


def test_an_old_transformer_entry_and_an_old_import_keep_their_fingerprints_and_values(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "pieces-1", tmp_path / "old")
    store, corpus = featstore.open(old / "store"), ROOT / "tests" / "fixtures" / "v1" / "corpus"
    expected = Plain.load(old / "bert").rows(SENTENCES)
    for input in ("words", "text"):
        kept = encoders.build(store, old / "bert", corpus, layers=1, input=input, model_name=input)
        assert kept.encoded_sentences == 0
        assert_rows(kept.features, expected, [1], within=1e-3)
    before = store.info("imported")
    assert_rows(store.import_files(old / "imported-layer1.npy", corpus), expected, [1], within=1e-3)
    assert store.info("imported") == before


@pytest.fixture
def second(tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures" / "v1" / "corpus", tmp_path / "corpus")
    return shutil.copytree(ROOT / "tests" / "fixtures" / "models-2", tmp_path / "old")


@pytest.mark.parametrize(("name", "context"), [("de", "sentence"), ("bilm", "document")])
def test_a_model_of_format_2_keeps_its_fingerprint_values_and_scores(second, name, context):
    settings = {"layers": [2], "dtype": "float32", "context": context}
    kept = encoders.build(second / "store", second / name, "corpus", **settings)
    anew = encoders.build("store", second / name, "corpus", **settings)
    assert kept.encoded_sentences == 0
    np.testing.assert_allclose(anew.features.layer(2), kept.features.layer(2), atol=1e-5)
    text = [second / "text.en", second / "text.de"][: 2 if name == "de" else 1]
    saved, again = (encoders.evaluate(second / name, *text, name=n) for n in ("text", "again"))
    assert (saved.cached, again.cached) == (True, False)
    assert again.perplexity == pytest.approx(saved.perplexity, rel=1e-5)
    assert again.translations == saved.translations
    assert (
        featstore.open(second / "store").info(name)["scores"][0]["perplexity"] == saved.perplexity
    )


def test_a_tagger_of_format_2_and_its_result_are_still_cached(second):
    settings = {"depth": 1, "width": 3, "embedding_width": 2, "epochs": 3}
    assert encoders.train("corpus", second / "tagger", objective="word2tag", **settings).cached
    assert encoders.evaluate(second / "tagger", "corpus", store=second / "store").result["cached"]


def copy_of(fixture):
    return featstore.open(shutil.copytree(ROOT / "tests" / "fixtures" / fixture / "store", "store"))


def assert_weights_give_the_predictions(store, row):
    result, tested = probes.load(store, row.id), store.features(row.model, row.test_corpus)
    predictions = result.predictions()
    assert list(result.predict(tested)[predictions["row"]]) == list(predictions["predicted"])
    assert predictions.eval("label == predicted").mean() == row.accuracy


def test_each_kind_of_result_keeps_its_meaning():
    rows = probes.results(store := copy_of("results-1"))
    assert sorted(rows["probe"]) == ["belinkov2017", "linear", "linear", "zhang2018"]
    assert (rows["selectivity"].count(), rows["compression"].count()) == (1, 2)
    for row in rows.itertuples():
        assert_weights_give_the_predictions(store, row)
    assert list(store.features("random", "corpus").words["long"][:3]) == ["False", "False", "True"]


def test_trees_sentences_and_analyses_are_reported_until_they_are_made_again():
    rows = probes.results(store := copy_of("results-2"))
    assert {"arc", "distance", "depth", "upos", "label"} == set(rows["task"])
    page = probes.report(store, "report").read_text()
    trees = store.features("random", "trees")
    assert not probes.similarity(trees, layers=[0, 1])["cached"].any()
    assert not probes.neurons(trees, 1, "upos", keep="none", show=0).cached
    again = probes.report(store, "report").read_text()
    for title in ("Similarity of", "Neurons of"):
        assert page.count(title) == again.count(title) > 0
    assert page.count("An earlier release") > again.count("An earlier release")


def test_a_list_with_interleaved_splits_and_results_of_algorithm_2_are_still_cached():
    features = (store := copy_of("store-2")).features()
    assert [list(features.select(split=s).rows) for s in ("dev", "test")] == [[4, 5], [6, 7]]
    assert len(features.select(split="train")) == 16
    rows = probes.run(features, 0, train_fraction=[0.5, 1], seed=1, control=True)
    assert rows["cached"].all()
    for row in rows.itertuples():
        assert_weights_give_the_predictions(store, row)
    assert probes.similarity(features)["cached"].all()
    assert probes.neurons(features, 0, keep="none", show=0).cached


def test_rows_of_texts_tokens_and_spans_keep_their_fingerprints_tables_and_values():
    store, old = copy_of("store-3"), ROOT / "tests" / "fixtures"
    for rows, settings in {"text": {}, "token": {"span": "who"}, "span": {"span": "who"}}.items():
        given = old / "v1" / "lm", old / "store-3" / "texts.csv"
        kept, anew = (
            encoders.build(s, *given, rows=rows, layers=1, **settings) for s in (store, "new")
        )
        assert kept.encoded_sentences == 0
        assert kept.features.table.equals(anew.features.table)
        np.testing.assert_allclose(kept.features.layer(1), anew.features.layer(1), atol=1e-3)
    assert set(store.features(rows="token").select(span="who").table["token"]) == {"dog", "cat"}


def test_sites_scaled_layers_surprisal_and_an_intervention_keep_their_values():
    store, old = copy_of("store-4"), ROOT / "tests" / "fixtures" / "v1"
    given, settings = (old / "lm", old / "corpus"), {"layers": 1, "site": "cell"}
    kept, anew = (encoders.build(each, *given, **settings) for each in (store, "new"))
    assert kept.encoded_sentences == 0
    np.testing.assert_allclose(kept.features.layer(1), anew.features.layer(1), atol=1e-3)
    for layer, name in enumerate(["hdf5", "zarr"]):
        expected = np.arange(1, 25).reshape(12, 2) * [1, 8192]
        np.testing.assert_array_equal(store[name, layer, "corpus"], expected)
    kept, anew = (encoders.surprisal(each, *given) for each in (store, "new"))
    assert (kept.cached, anew.cached) == (True, False)
    np.testing.assert_allclose(*(r.features.column("surprisal") for r in (kept, anew)), atol=1e-5)
    kept, anew = (
        encoders.intervene(each, *given, layers=1, ablate=0, draws=2).iloc[0]
        for each in (store, "new")
    )
    assert (kept["cached"], anew["cached"]) == (True, False)
    assert kept["loss_after"] == pytest.approx(anew["loss_after"], abs=1e-5)
    features = store.features("lm", site="residual")
    assert probes.run(features, 1, cv=2, probe="ridge", metric="mcc")["cached"].all()


def test_a_model_of_format_3_keeps_its_decoder_and_its_scores(second):
    model = shutil.copytree(ROOT / "tests" / "fixtures" / "models-3" / "de", "de")
    text = second / "text.en", second / "text.de"
    saved, again = (encoders.evaluate(model, *text, name=name) for name in ("text", "again"))
    assert (saved.cached, again.cached) == (True, False)
    assert again.perplexity == pytest.approx(saved.perplexity, rel=1e-5)
    assert again.translations == saved.translations
    target = ["source,target", "the dog,der Hund"]
    Path("pairs.csv").write_text("\n".join(target))
    built = encoders.build("store", model, "pairs.csv", text_column=target[0], site="decoder")
    assert (built.layers, built.features.layer(1).shape[1]) == ([0, 1], 6)
