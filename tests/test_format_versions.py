"""What each format version wrote must open, whole, and still count as cached."""

import shutil
from functools import partial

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


def test_an_old_result_opens_and_answers(old, format):
    (folder,) = (old / format / "results").iterdir()
    record = load_result(Layout(old / format), folder.name)
    (result,) = probes.run(featstore.open(old / format).features(), layers=[1]).itertuples()
    assert (result.id, result.cached, result.baseline) == (folder.name, True, 2 / 3)
    assert result.accuracy == record["scores"]["accuracy"]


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


def test_an_old_result_gains_the_newer_scores_without_being_rewritten(old, format):
    before = contents(old / format)
    ran = probes.run(featstore.open(old / format).features(), layers=[1])
    assert probes.results(old / format).equals(ran)
    assert (ran["unseen_words"][0], ran["majority_baseline"][0]) == (1, 1 / 3)
    assert ran["accuracy_low"][0] == ran["accuracy"][0]  # There is one test sentence.
    assert contents(old / format) == before


def test_each_kind_of_result_keeps_its_key_and_its_meaning(tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures" / "results-1" / "store", "store")
    store, run = featstore.open("store"), partial(probes.run, epochs=1)
    features = store.features("random", "corpus")
    coarse = {"label_map": {"DET": "closed", "NOUN": "open", "VERB": "open"}, "missing": "class"}
    sampled = {"where": "position=0,1", "train_fraction": 0.5, "train_words": 4}
    frames = [
        run(features, 1, control=True, mdl=True, test_corpus="corpus"),
        run(features, 1, test_corpus="other"),
        run(features, "0+1", "word@-1", target_counts="1-9", probe="zhang2018", hidden=2),
        run(features, 0, probe="belinkov2017", standardize=True, **coarse, **sampled),
    ]
    rows = [frame.iloc[0] for frame in frames]
    assert all(row["cached"] for row in rows)
    assert set(probes.results(store)["id"]) == {row["id"] for row in rows}
    for row in rows:
        result, tested = probes.load(store, row["id"]), store.features("random", row["test_corpus"])
        predictions = result.predictions()
        assert list(result.predict(tested)[predictions["row"]]) == list(predictions["predicted"])
    assert list(features.words["long"][:3]) == ["False", "False", "True"]


def test_trees_sentences_and_analyses_keep_their_keys():
    shutil.copytree(ROOT / "tests" / "fixtures" / "results-2" / "store", "store")
    assert all(later_kinds_of_result(featstore.open("store")))
    assert "Similarity" in probes.report("store", "report").read_text()


def later_kinds_of_result(store):
    """Whether each was stored already."""
    trees, texts = (store.features("random", corpus) for corpus in ("trees", "texts"))
    frames = [
        probes.run(trees, 1, "arc,distance,depth", epochs=1),
        probes.run(trees, 1, "upos", one_tag="DET", units=[0, 2], epochs=1),
        probes.run(texts, 1, epochs=1),
        probes.similarity(trees, layers=[0, 1]),
    ]
    found = probes.neurons(trees, 1, "upos", keep="none", show=0)
    return [found.cached, *(cached for frame in frames for cached in frame["cached"])]
