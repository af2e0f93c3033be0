import json
import math
from pathlib import Path

import pandas as pd
import pytest
import sacrebleu
import torch

import encoders
import featstore
import probes
from encoders.evaluation.scoring import LoadedModel
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.network import AdaptiveHead
from featstore import InputError, StoreError
from support import SPLITS, conllu, imports_of, tagged_sentences, write_corpus
from training_support import (
    SMALL,
    network_of,
    next_word_scores,
    random_sentences,
    train_tiny,
    translated,
    write_lines,
    write_pair,
)

TEST = [*random_sentences(20, seed=4, lengths=(1, 9)), ["a", "zebra"]]


def test_the_adaptive_loss_is_torchs():
    torch.manual_seed(0)
    head, hidden, words = AdaptiveHead(32, 12_000), torch.randn(200, 32), torch.arange(200) * 60
    assert head.summed_loss(hidden, words).item() == pytest.approx(
        200 * head(hidden, words).loss.item()
    )


@pytest.mark.parametrize("shape", [{}, {"bidirectional": True, "input_feeding": True}])
def test_a_decoders_perplexity_is_that_of_one_sentence_at_a_time(shape):
    path = train_tiny("translation", **shape).path
    network, known, nats = network_of(path), read_model(path).vocabularies, []
    for words in TEST:
        said = known.target.number(translated(words))
        scores = next_word_scores(network, known.source.number(words), said)
        nats += (-scores[range(len(scores)), [*said, 1]]).tolist()
    result = encoders.evaluate(path, *write_pair("test", TEST))
    assert result.perplexity == pytest.approx(math.exp(sum(nats) / len(nats)), rel=1e-5)
    assert (result.sentences, result.words) == (len(TEST), len(nats) - len(TEST))
    assert result.unknown_share == 1 / result.words


def test_a_language_models_perplexity_is_that_of_the_text_in_one_pass():
    path = train_tiny("bilm", epochs=3).path
    number = read_model(path).vocabularies.source.number
    ids = torch.tensor([1, *(n for words in TEST for n in (*number(words), 1))])
    result = encoders.evaluate(path, write_lines("test", TEST))
    for prefix, text, found in (
        ("", ids, result.forward_perplexity),
        ("backward.", ids.flip(0), result.backward_perplexity),
    ):
        network = network_of(path, prefix)
        layers, _ = network.encoder(network.encoder.embedding(text[:-1, None]))
        assert found == pytest.approx(
            math.exp(network.head(layers[-1][:, 0], text[1:]).loss), rel=1e-5
        )
    assert (result.bleu, result.translations) == (None, None)


def test_bleu_is_sacrebleus_on_ordinary_text(command):
    english = ["The dog isn't here, Tom.", 'Is the cat "old" & grey?', "Tom sees the dog too."]
    german = [
        "Der Hund ist nicht hier, Tom.",
        'Ist die Katze "alt" & grau?',
        "Auch der Hund ist da.",
    ]
    source, target = write_lines("a.en", english * 14), write_lines("a.de", german * 14)
    settings = {"depth": 1, "width": 32, "epochs": 4, "device": "cpu"}
    encoders.train(source, "model", objective="translation", target=target, **settings)
    references = [german[0], "Leer.", german[1], "Auch der Hund ist nicht da."]
    write_lines("data/test.en", [english[0], "", *english[1:]])
    write_lines("data/test.de", references)
    line = "evaluate --model model --source data/test.en --target data/test.de --output out.de"
    result = json.loads(command(f"{line} --json").stdout)
    lines = Path("out.de").read_text("utf-8").splitlines()
    assert lines == result["translations"] == [german[0], "", *german[1:]]
    assert Path(result["translations_path"]).read_bytes() == Path("out.de").read_bytes()
    metric = sacrebleu.BLEU()
    assert 50 < result["bleu"] == metric.corpus_score(lines, [references]).score < 100
    assert (result["signature"], result["beam"]) == (str(metric.get_signature()), 5)
    assert f"BLEU        {result['bleu']:.1f} (beam 5; nrefs:1|case:mixed" in command(line).stdout
    Path("out.de").write_text("mine")
    assert "holds other text" in command(line, code=1).stderr
    assert Path("out.de").read_text() == "mine"
    assert "is an input" in command(f"{line} --output data/test.de --overwrite", code=2).stderr


def test_an_autoencoder_answers_a_paragraph_with_one_line():
    path = train_tiny("autoencoder").path
    assert len(encoders.evaluate(path, write_lines("test", ["a . b c .", "d"])).translations) == 2


def test_scores_are_saved_with_the_model_and_reach_its_entries(command, corpus, monkeypatch):
    path, test = train_tiny("translation").path, write_pair("data/test", TEST)
    encoders.build("store", path, corpus, model_name="before")
    encoders.build("store", path, corpus, untrained=True)
    first = encoders.evaluate(path, *test)
    assert (first.cached, first.entries) == (False, ["before on tiny"])
    assert encoders.build("store", path, corpus, model_name="after").encoded_sentences == 0
    store = featstore.open("store")
    catalog = store.catalog().groupby("model").first()
    assert list(catalog["bleu"].dropna().items()) == [("after", first.bleu), ("before", first.bleu)]
    (row,) = probes.run(store.features("before"), layers=[1]).itertuples()
    assert (row.bleu, row.perplexity, row.scored_on) == (
        first.bleu,
        first.perplexity,
        "data/test.trg",
    )
    assert f"{first.perplexity:.1f}  data/test.trg" in command("ls --model after").stdout
    assert first.signature in command("info --model after").stdout

    greedy = encoders.evaluate(path, *test, beam=1)
    assert [s["name"] for s in store.info("after")["scores"]] == [first.name, greedy.name]
    with monkeypatch.context() as patch:
        patch.setattr(LoadedModel, "__init__", None)
        again = encoders.evaluate(path, *test)
    assert (again.cached, again.bleu, again.translations) == (True, first.bleu, first.translations)
    first.translations_path.write_text("edited\n")
    assert encoders.evaluate(path, *test).translations == first.translations
    write_pair("data/test", TEST[:5])
    assert encoders.evaluate(path, *test).sentences == 5


def test_other_weights_never_inherit_scores(corpus):
    path = train_tiny("lm").path
    encoders.evaluate(path, write_lines("test", TEST))
    other = train_tiny("lm", "other", seed=1).path
    (other / "scores.json").write_bytes((path / "scores.json").read_bytes())
    encoders.build("store", path, corpus)
    assert featstore.open("store").info()["scores"]
    encoders.build("store", other, corpus, model_name="model", overwrite=True)
    assert featstore.open("store").info()["scores"] == []


def test_saved_scores_need_no_torch():
    encoders.evaluate(train_tiny("lm").path, write_lines("test", TEST))
    assert "torch" not in imports_of("evaluate", "--model", "model", "--source", "test")


def test_word2tag_is_stored_as_a_probes_result_is(corpus, command):
    encoders.train(corpus, "tagger", objective="word2tag", task="Number", epochs=1, **SMALL)
    scored = json.loads(command(f"evaluate --model tagger --corpus {corpus} --json").stdout)
    result, features = scored["result"], featstore.open("store").features()
    (probe,) = probes.run(features, task="Number").to_dict("records")
    assert set(probe) - set(result) <= {"perplexity", "scored_on"}
    for field in ("model", "corpus", "task", "baseline", "words", "unlabelled_words", "classes"):
        assert result[field] == probe[field]
    assert (result["probe"], result["layer"], result["layers"]) == ("word2tag", None, [])
    table = pd.read_parquet(f"store/results/{result['id']}/predictions.parquet")
    test = features.select(split="test").words.assign(said=" ".join(scored["translations"]).split())
    assert list(table["predicted"]) == list(test.dropna(subset="Number")["said"])
    assert result["accuracy"] == scored["accuracy"] == (table["label"] == table["predicted"]).mean()

    encoders.build("store", "tagger", corpus, dtype="float32", overwrite=True)
    assert not encoders.evaluate("tagger", corpus).result["cached"]
    assert encoders.evaluate("tagger", corpus).result["cached"]
    command("rm --model tagger")
    assert not list(Path("store/results").iterdir())


def test_word2tag_never_trains_on_the_test_split_of_a_single_file():
    sentences = [[(f"w{n}", "NOUN"), *words] for n, words in enumerate(tagged_sentences(50, 0))]
    Path("all.conllu").write_text(conllu(sentences))
    assert (
        encoders.train("all.conllu", "tagger", objective="word2tag", epochs=1, **SMALL).sentences
        == 40
    )
    scored = encoders.evaluate("tagger", "all.conllu")
    words = featstore.open("store").features().select(position=0).words
    known = set(read_model(Path("tagger")).vocabularies.source.words)
    assert set(words[words["form"].isin(known)]["split"]) == {"train"}
    assert scored.accuracy == scored.result["accuracy"]


def test_word2tag_has_no_dev_accuracy_on_sentences_that_it_has_seen(tmp_path):
    corpus = write_corpus(tmp_path / "two", {name: SPLITS[name] for name in ("train", "test")})
    encoders.train(corpus, "tagger", objective="word2tag", epochs=1, **SMALL)
    assert encoders.evaluate("tagger", corpus).result["dev_accuracy"] is None


def test_scoring_the_training_text_is_pointed_out(caplog):
    encoders.evaluate(train_tiny("lm").path, "tiny.src")
    assert "no held-out scores" in caplog.text


def test_text_in_another_form_than_the_models_is_pointed_out(caplog):
    raw, tokenised = write_lines("raw", ["Well, then."]), write_lines("split", ["Well , then ."])
    encoders.evaluate(train_tiny("lm").path, raw)
    assert "raw looks raw, but the model expects tokenised" in caplog.text
    encoders.evaluate(train_tiny("lm", "moses", source=raw).path, tokenised)
    assert "split looks tokenised, but the model expects raw" in caplog.text


def test_word2tag_is_not_scored_on_another_task(corpus):
    encoders.train(corpus, "tagger", objective="word2tag", epochs=1, first=20, **SMALL)
    with pytest.raises(InputError, match=r"100% of the tags.*learnt for upos"):
        encoders.evaluate("tagger", corpus, task="xpos")
    assert not Path("store").exists()
    words = sum(map(len, SPLITS["train"][:20]))
    assert encoders.evaluate("tagger", corpus).result["train_words"] == words


def test_an_untrained_twin_with_other_words_gets_no_scores(corpus):
    for name in "ab":
        train_tiny("lm", name, source=write_lines(f"{name}.txt", [name]), epochs=0)
        encoders.build("store", name, corpus)
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
    assert encoders.evaluate("a", "b.txt").entries == ["a on tiny"]


def test_word2tag_stores_no_result_for_part_of_a_corpus(tmp_path, caplog):
    corpus = write_corpus(tmp_path / "one", {"train": SPLITS["train"]})
    encoders.train(corpus, "tagger", objective="word2tag", epochs=1, **SMALL)
    assert encoders.evaluate("tagger", corpus).result is None
    assert "No result is stored" in caplog.text
    assert not Path("store").exists()


def test_what_cannot_be_scored_is_refused(bert):
    path = train_tiny("translation").path
    with pytest.raises(InputError, match="is a transformer"):
        encoders.evaluate(bert, "tiny.src")
    with pytest.raises(InputError, match="skipgram model, which has no score"):
        encoders.evaluate(train_tiny("skipgram", "words").path, "tiny.src")
    with pytest.raises(InputError, match="has 30 lines, but short has 1"):
        encoders.evaluate(path, "tiny.src", write_lines("short", ["A"]))
    with pytest.raises(StoreError, match="no store at"):
        encoders.evaluate(path, "tiny.src", "tiny.trg", store="typo")
    assert not (path / "scores.json").exists()
