"""Each objective learns something that only it could, judged on sentences it has not seen."""

import random

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import encoders
from encoders.training import learner
from featstore import SettingError
from featstore.compute.products import has_bf16
from support import SPLITS, tagged_sentences, vocabulary, write_corpus
from training_support import (
    LETTERS,
    SMALL,
    log_of,
    random_sentences,
    train_tiny,
    translated,
    write_lines,
    write_pair,
)

LEARNS = {"depth": 1, "width": 48, "dropout": 0, "device": "cpu"}
TRAIN = random_sentences(1200)
UNSEEN = [s for s in random_sentences(200, seed=1, lengths=(4, 5)) if s not in TRAIN][:40]


def share_right(lines, expected):
    return np.mean([line.split() == words for line, words in zip(lines, expected, strict=True)])


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"attention": False, "epochs": 12},
        {"bidirectional": True, "residual": True, "depth": 2, "width": 24, "embedding_width": 12},
        {"input_feeding": True, "softmax": "full"},
        {"recipe": "belinkov2017", "epochs": 12, "batch_size": 16},
    ],
    ids=lambda shape: next(iter(shape), "usual"),
)
def test_translation_reorders_and_replaces(shape):
    source, target = write_pair("text", TRAIN)
    settings = LEARNS | {"epochs": 6} | shape
    encoders.train(source, "model", objective="translation", target=target, **settings)
    result = encoders.evaluate("model", *write_pair("test", UNSEEN))
    assert share_right(result.translations, map(translated, UNSEEN)) >= 0.8


def test_the_autoencoder_copies():
    encoders.train(write_lines("text", TRAIN), "model", objective="autoencoder", **LEARNS)
    result = encoders.evaluate("model", write_lines("test", UNSEEN))
    assert share_right(result.translations, UNSEEN) >= 0.9
    assert result.bleu > 90


def test_skipthought_predicts_the_next_sentence_and_never_across_documents():
    # Two-sentence documents. Across them, a capital sentence would be followed by a small one.
    def documents(sentences):
        return [line for words in sentences for line in (words, translated(words), "")]

    source = write_lines("text", documents(TRAIN))
    encoders.train(source, "model", objective="skipthought", epochs=8, **LEARNS)
    result = encoders.evaluate("model", write_lines("test", documents(UNSEEN)))
    assert share_right(result.translations, map(translated, UNSEEN)) >= 0.8
    assert log_of("model", "epoch")[-1]["perplexity"] < 1.1


def test_a_language_model_carries_its_state_from_the_sentence_before():
    # Sentences of one word, in a cycle. Alone, each would be one of six: perplexity √6.
    encoders.train(
        write_lines("text", list(LETTERS) * 200), "model", corpus_format="text", **LEARNS
    )
    assert (
        encoders.evaluate(
            "model", write_lines("test", list(LETTERS) * 20), corpus_format="text"
        ).perplexity
        < 1.2
    )


def test_a_bilm_learns_both_ways():
    # Either way, two of the five ids are a coin's toss, so the best perplexity is 2 ** 0.4.
    def text(path, count, seed):
        tosses = np.random.default_rng(seed).choice(["a", "b"], (count, 2))
        return write_lines(path, ([x, y, y.upper(), x.upper()] for x, y in tosses))

    encoders.train(text("text", 600, 0), "model", objective="bilm", epochs=4, **LEARNS)
    result = encoders.evaluate("model", text("test", 100, 1))
    assert 1.30 < result.forward_perplexity < 1.40
    assert 1.30 < result.backward_perplexity < 1.40
    assert result.perplexity**2 == pytest.approx(
        result.forward_perplexity * result.backward_perplexity
    )


def test_the_halves_of_a_bilm_are_trained_apart():
    both, alone = (load_file(train_tiny(o, o).path / "model.safetensors") for o in ("bilm", "lm"))
    assert set(both) == {*alone, *(f"backward.{name}" for name in alone)}
    for name, tensor in alone.items():
        np.testing.assert_array_equal(both[name], tensor)
        assert not np.array_equal(both[f"backward.{name}"], tensor)


def test_word2tag_uses_context_to_beat_the_most_frequent_tag(tmp_path):
    corpus = write_corpus(tmp_path / "tags", SPLITS | {"train": tagged_sentences(200, 3)})
    encoders.train(corpus, "model", objective="word2tag", epochs=3, **LEARNS)
    result = encoders.evaluate("model", corpus).result
    assert result["accuracy"] > 0.97 > 0.92 > result["baseline"]


def test_skipgram_puts_words_of_one_topic_together():
    draw, topics = random.Random(0), [[f"{t}{n}" for n in range(30)] for t in "xyz"]
    source = write_lines("text", (draw.choices(draw.choice(topics), k=10) for _ in range(1500)))
    result = encoders.train(source, "model", objective="skipgram", width=16)
    assert result.train_perplexity is None
    entry = encoders.build("store", "model", train=topics, dtype="float32").features
    assert entry.layers == [0]
    vectors = entry.layer(0).compute()
    rows = [vocabulary(result.path).index(form) for form in entry.words["form"]]
    np.testing.assert_array_equal(
        vectors, load_file("model/model.safetensors")["encoder.embedding.weight"][rows]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1)
    topic = np.array([form[0] for form in entry.words["form"]])
    assert (topic[nearest] == topic).all()


def test_words_seen_once_train_the_unknown_word():
    lines = [["name", f"n{number}", "ends"] for number in range(400)]
    encoders.train(write_lines("text", lines), "model", epochs=4, **SMALL)
    result = encoders.evaluate("model", write_lines("test", [["name", "Zed", "ends"]] * 20))
    assert result.unknown_share == pytest.approx(1 / 3)
    assert result.perplexity < 1.7  # A quarter of the names stand in: 4 ** (1 / 4) at best.


@pytest.mark.parametrize("objective", ["lm", "translation", "word2tag"])
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        ("cpu", torch.float16),
        pytest.param("cuda", None, marks=pytest.mark.cuda),
    ],
)
def test_mixed_precision_trains_as_float32_does(objective, device, dtype, monkeypatch):
    """The CPU's float16 stands in for CUDA's, with the same scaler."""
    is_native = dtype == torch.bfloat16 and has_bf16(torch.device("cpu"))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", is_native)
    settings = {"epochs": 2, "dropout": 0, "learning_rate": 0.003}
    settings |= {} if objective == "lm" else {"bidirectional": True, "input_feeding": True}
    plain = train_tiny(objective, "plain", precision="float32", **settings)
    if dtype and not is_native:
        monkeypatch.setattr(learner, "product_type", lambda *_: dtype)
    mixed = train_tiny(objective, "mixed", device=device, **settings)
    assert mixed.train_perplexity != plain.train_perplexity
    assert mixed.train_perplexity == pytest.approx(plain.train_perplexity, rel=0.1)
    assert {t.dtype for t in load_file("mixed/model.safetensors").values()} == {np.dtype("float32")}


@pytest.mark.parametrize("objective", ["translation", "word2tag"])
def test_a_decoder_can_be_smaller_than_its_encoder(objective):
    shape = {"depth": 3, "width": 8, "bidirectional": True, "input_feeding": True, "epochs": 3}
    trained = train_tiny(objective, "small", decoder_depth=1, decoder_width=12, **shape)
    weights = load_file("small/model.safetensors")
    assert weights["decoder.stack.blocks.0.weight_hh_l0"].shape == (48, 12)
    assert not any(name.startswith("decoder.stack.blocks.1") for name in weights)
    first, *_, last = (line["loss"] for line in log_of(trained.path, "epoch"))
    assert last < first
    with pytest.raises(SettingError, match="--decoder-depth is at most --depth, 3"):
        train_tiny(objective, "deep", decoder_depth=4, **shape)


@pytest.mark.parametrize(
    ("epochs", "run", "converged", "rates"),
    [(None, 6, True, [1, 1, 1, 2, 2, 4]), (3, 3, False, [1] * 3)],
)
def test_plateau_halves_at_a_stall_and_ends_at_two_in_a_row(
    epochs, run, converged, rates, monkeypatch
):
    losses, last_rates, learn = iter([3, 2, 1.995, 1.5, 1.6, 1.495]), [], learner.LstmLearner.learn

    def noting(self, batch, rate, seed):
        self.rate = rate
        return learn(self, batch, rate, seed)

    monkeypatch.setattr(learner.LstmLearner, "learn", noting)
    monkeypatch.setattr(
        learner.LstmLearner, "validate", lambda self: last_rates.append(self.rate) or next(losses)
    )
    trained = train_tiny("lm", "lm", schedule="plateau", epochs=epochs, learning_rate=0.01)
    assert (trained.epochs, trained.converged) == (run, converged)
    assert [0.01 / rate for rate in last_rates] == pytest.approx(rates)
