"""Surprisal against the plain model's own loss and logits."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

import encoders
import featstore
import probes
from encoders.models import language
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.network import load_network
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from featstore import ConflictError, InputError
from site_support import save_architecture
from support import SENTENCES, SPLITS
from text_support import jsonl
from transformer_support import written_corpus

TEXTS = ["the dog", "a light walk, del bank!", "the dog walks", "x", "the dog"]
CAUSAL, MASKED = transformers.AutoModelForCausalLM, transformers.AutoModelForMaskedLM


class Plain:
    def __init__(self, kind, auto=CAUSAL, **changes):
        self.folder = save_architecture(kind, auto=auto, **changes)
        self.model = auto.from_pretrained(self.folder).requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)

    def logs(self, ids):
        return self.model(torch.tensor([ids])).logits[0].double().log_softmax(-1).numpy()

    def nats(self, text, start=()):
        ids = [*start, *self.tokenizer(text)["input_ids"]]
        return np.append(np.nan, -self.logs(ids)[np.arange(len(ids) - 1), ids[1:]])


def column(result):
    return result.features.column("surprisal").to_numpy(float, na_value=np.nan)


@pytest.mark.parametrize("kind", ["gpt2", "opt", "gemma2", "mixtral", "mamba"])
def test_tokens_texts_and_the_loss_are_the_plain_models(kind):
    plain = Plain(kind, **({"final_logit_softcapping": 1.0} if kind == "gemma2" else {}))
    expected = [plain.nats(text) for text in TEXTS]
    tokens = encoders.surprisal("store", kind, TEXTS, rows="token")
    np.testing.assert_allclose(column(tokens), np.concatenate(expected), atol=1e-4)
    texts = encoders.surprisal("store", kind, TEXTS, rows="text")
    sums = [each[1:].sum() if len(each) > 1 else np.nan for each in expected]
    np.testing.assert_allclose(column(texts), sums, atol=1e-4)
    assert (tokens.missing, texts.missing) == (5, 1)
    assert texts.tokens == tokens.tokens == sum(map(len, expected)) - 5
    ids = plain.tokenizer(TEXTS[1], return_tensors="pt")["input_ids"]
    one = encoders.surprisal("other", plain.model, TEXTS[1:2], tokenizer=plain.tokenizer)
    assert one.loss == pytest.approx(float(plain.model(ids, labels=ids).loss), abs=1e-5)


def test_a_word_has_the_space_after_it_and_not_that_before():
    """Pimentel and Meister's formula, for each word."""
    plain, words = Plain("gpt2"), ["the", " dog", ",", " walk"]
    corpus = written_corpus(Path("one.conllu"), ["the", "dog+", ",", "walk"])
    pieces = [plain.tokenizer(word)["input_ids"] for word in words]
    edges, ids = np.cumsum([1, *map(len, pieces)]), [0, *np.concatenate(pieces)]
    chances, nats = np.exp(plain.logs(ids)), plain.nats("".join(words), [0])
    strings = plain.tokenizer.convert_ids_to_tokens(range(len(plain.tokenizer)))
    is_spaced = np.array([each.startswith("Ġ") for each in strings])
    over = -np.log(chances[edges - 1][:, is_spaced].sum(axis=1) + chances[edges - 1, 2])
    moved = [over[1] + np.log(chances[0, ~is_spaced].sum()), -over[1], over[3], over[4] - over[3]]
    result = encoders.surprisal("store", "gpt2", test=corpus, bos=True)
    np.testing.assert_allclose(column(result), np.add.reduceat(nats, edges[:-1]) + moved, atol=1e-4)
    assert result.loss == pytest.approx(nats[1:].mean(), abs=1e-5)
    assert list(np.isnan(column(encoders.surprisal("store", "gpt2", test=corpus)))) == [1, 0, 0, 0]


def test_a_long_sentence_is_scored_in_windows_with_each_token_once():
    plain, words = Plain("gpt2"), ["the", "dog", "the", "bank"] * 12
    result = encoders.surprisal("store", "gpt2", {"train": [words]}, window=20)
    whole = plain.tokenizer(" ".join(words))["input_ids"]
    assert (result.tokens, result.missing) == (len(whole) - 1, 1)
    short = encoders.surprisal("short", "gpt2", {"train": [words[:6]]})
    np.testing.assert_allclose(column(result)[:6], column(short), atol=1e-4)


def test_a_masked_model_gives_its_pseudo_log_likelihood():
    plain, expected = Plain("bert", MASKED), []
    for text in TEXTS:
        ids = plain.tokenizer(text)["input_ids"]
        masked = ([*ids[:n], plain.tokenizer.mask_token_id, *ids[n + 1 :]] for n in range(len(ids)))
        expected.append([-plain.logs(each)[n, ids[n]] for n, each in enumerate(masked)][1:-1])
    result = encoders.surprisal("store", "bert", TEXTS)
    np.testing.assert_allclose(column(result), list(map(sum, expected)), atol=1e-4)
    assert result.loss == pytest.approx(np.concatenate(expected).mean(), abs=1e-5)
    words = encoders.surprisal("words", "bert", {"train": [TEXTS[2].split()]})
    np.testing.assert_allclose(column(words), np.add.reduceat(expected[2], [0, 1, 2]), atol=1e-4)


def test_a_span_has_all_its_tokens_whichever_its_vector_has():
    nats = Plain("gpt2").nats("x the dog y")
    table = jsonl("spans.jsonl", [{"text": "x the dog y", "who": "the dog"}])
    encoders.build("store", "gpt2", test=table, span="who", pooling="last", layers=1)
    result = encoders.surprisal("store", "gpt2", test=table)
    assert (result.rows, result.features.layers) == ("span", [1])
    assert column(result) == pytest.approx([nats[1:4].sum()], abs=1e-4)


def test_the_head_reads_a_few_places_at_a_time_and_a_shared_beginning_once(monkeypatch, threads):
    plain, seen, logits = Plain("gpt2"), [], language.LanguageModel._logits
    monkeypatch.setattr(language, "_LOGITS_AT_ONCE", 16 * len(plain.tokenizer))
    monkeypatch.setattr(
        language.LanguageModel, "_logits", lambda s, x: seen.append(len(x)) or logits(s, x)
    )
    texts = [f"the dog walks by {n}." for n in range(100, 200)]
    result = encoders.surprisal("store", "gpt2", texts)
    assert max(seen) == 16
    assert sum(seen) < result.tokens / 4
    np.testing.assert_allclose(column(result), [plain.nats(t)[1:].sum() for t in texts], atol=1e-4)


def test_an_lstm_has_the_surprisal_of_its_equations(model, corpus, features):
    saved = read_model(model)
    network, sums = load_network(saved, load_file(model / "model.safetensors")), []
    for words in SENTENCES:
        ids = [BOUNDARY_ID, *saved.vocabularies.source.number(words)]
        sums.append(network(None, Padded.of([ids]), None)[0].item())
    result = encoders.surprisal("store", model, corpus)
    assert result.loss * result.tokens == pytest.approx(sum(sums), rel=1e-5)
    by_sentence = result.features.table.groupby("sentence")["surprisal"].sum()
    np.testing.assert_allclose(
        by_sentence[: len(SPLITS["train"])], sums[: len(SPLITS["train"])], atol=1e-3
    )
    unknown = encoders.surprisal("other", model, {"train": [["the", "zyzzyva", "dog"]]})
    assert (list(np.isnan(column(unknown))), unknown.tokens) == ([0, 1, 0], 3)


def test_the_column_is_this_models_and_can_be_probed_selected_exported_and_served(
    corpus, command, serve
):
    for seed in (0, 1):
        save_architecture("gpt2", f"m{seed}", CAUSAL, seed=seed)
        command(f"build --model m{seed} --corpus tiny --layers 1")
    first, again = (
        json.loads(command("surprisal --model m0 --corpus tiny --json").stdout) for _ in range(2)
    )
    assert again == first | {"cached": True}
    store = featstore.open()
    assert "surprisal" not in store.features("m1").table
    values = (features := store.features("m0")).table["surprisal"]
    row = probes.run(features, 1, "surprisal").iloc[0]
    assert (row["metric"], row["unlabelled_words"]) == ("r2", len(SPLITS["test"]))
    chosen = probes.run(features, 1, where=f"surprisal>{values.median()}").iloc[0]
    assert (
        chosen["words"]
        == (features.select(split="test").table["surprisal"] > values.median()).sum()
    )
    command("export --model m0 --out x.npy --words x.parquet")
    store.copy("copy")
    for other in (featstore.open("copy"), featstore.open(serve().url)):
        assert other.features("m0").table["surprisal"].equals(values)
    assert pd.read_parquet("x.parquet")["surprisal"].equals(values)
    assert pickle.loads(pickle.dumps(features)).table["surprisal"].equals(values)
    assert store.verify().empty
    for where in ("store", serve().url):
        assert "surprisal" in command(f"info --model m0 --store {where}").stdout
    assert "replaces" in command("surprisal --model m0 --corpus tiny --bos").stderr
    assert probes.results(store).empty
    assert not probes.run(store.features("m0"), 1, "surprisal")["cached"][0]
    save_architecture("gpt2", "m0", CAUSAL, seed=2)
    with pytest.raises(ConflictError, match="changed: weights"):
        encoders.surprisal(store, "m0", corpus)


def test_pairs_have_an_accuracy_by_group_and_their_worst(command):
    plain = Plain("gpt2")
    pairs = [(f"the dog {a}", f"the dog {b}") for a, b in zip("abcdefgh", "stuvwxyz", strict=True)]
    pairs += [("a dog", "b dog"), ("the", "the")]
    rows = [{"good": a, "bad": b, "kind": f"k{n % 2}"} for n, (a, b) in enumerate(pairs)]
    jsonl("pairs.jsonl", rows)
    line = "surprisal --model gpt2 --corpus pairs.jsonl --pairs good,bad --group kind"
    found = json.loads(command(f"{line} --json").stdout)
    # A first token has a score only after the start token.
    nats = [[np.nansum(plain.nats(s, [0] * (a[0] != b[0]))) for s in (a, b)] for a, b in pairs]
    ahead = np.diff(nats).ravel()
    assert found["accuracy_low"] < found["accuracy"] == (ahead > 0).mean() < found["accuracy_high"]
    assert [each["accuracy"] for each in found["groups"]] == [
        (ahead[n::2] > 0).mean() for n in (0, 1)
    ]
    assert found["worst"][0]["bad"] == pairs[ahead.argmin()][1]
    assert found["loss"] * found["tokens"] == pytest.approx(np.sum(nats), rel=1e-5)
    assert "The worst pairs" in command(line).stdout
    assert not Path("store").exists()


@pytest.mark.parametrize(
    ("kind", "said"), [("bert", "no head"), ("llama", "no head"), ("t5", "encoder-decoder")]
)
def test_a_model_that_predicts_no_tokens_is_refused(kind, said):
    with pytest.raises(InputError, match=said):
        encoders.surprisal("store", save_architecture(kind), TEXTS)
    assert not Path("store").exists()
