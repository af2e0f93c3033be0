"""Each way to do less arithmetic gives the plain model's rows, and is taken where it can be."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import encoders
from encoders.models import trial
from encoders.models.huggingface import HiddenStates
from encoders.models.passes import tree_pass
from encoders.tokens.trees import USUAL_NODES, packed, prefix_trees
from featstore.compute.products import Dense
from featstore.storage.writing import layers as layer_writing
from site_support import assert_sites, save_architecture
from text_support import PlainTexts, exact, pooled
from transformer_support import assert_rows, tiny_tokenizer

TEXTS = [f"Answer yes or no: is {n} a dog{'?' * (n % 3)}" for n in range(70)]
FORKED = [f"{'AB'[n % 2]}{text[1:]}" for n, text in enumerate(TEXTS)]
"""They share much, but no prefix."""
UNLIKE = [f"{n * 7919 % 1000}{' dog' * (n % 6)}"[::-1] + "x" * 60 * (n == 9) for n in range(70)]
SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=40), min_size=1, max_size=20)


@given(SEQUENCES, st.sampled_from(["shared", "packed", "both ways"]))
def test_each_token_of_a_tree_has_its_position_and_sees_just_its_own_sequence(sequences, kind):
    trees = prefix_trees(sequences) if kind == "shared" else packed(dict(enumerate(sequences)))
    batch, places = tree_pass(trees, torch.device("cpu"), causal=kind != "both ways")
    assert sorted(places) == list(range(len(sequences)))
    sees = batch.visible().flatten(0, 2)
    for number, path in places.items():
        assert batch.ids.flatten()[path].tolist() == sequences[number]
        assert batch.positions.flatten()[path].tolist() == list(range(len(path)))
        for position, place in enumerate(path):
            seen = path if kind == "both ways" else path[: position + 1]
            assert list(np.flatnonzero(sees[place])) == list(seen % sees.shape[1])


@pytest.fixture
def batches(monkeypatch):
    found, forward = [], HiddenStates._forward

    def noted(network, batch, **options):
        found.append(batch)
        return forward(network, batch, **options)

    monkeypatch.setattr(HiddenStates, "_forward", noted)
    return found


def tokens_in(batches):
    return sum(batch.ids.numel() for batch in batches)


@pytest.mark.parametrize("texts", [TEXTS, FORKED], ids=["prefix", "trees"])
@pytest.mark.parametrize(
    ("kind", "settings", "shares"),
    [
        *((kind, {}, True) for kind in ("gpt2", "llama", "opt", "mixtral", "gemma2")),
        ("gemma2", {"sliding_window": 28}, False),  # Only the longest texts pass it.
        *((kind, {}, False) for kind in ("mamba", "bloom", "bert")),
    ],
)
def test_rows_are_the_plain_models_with_or_without_sharing(kind, settings, shares, texts, batches):
    plain = PlainTexts.load(model := save_architecture(kind, **settings))
    states = [plain.of(text) for text in texts]
    if kind == "mamba":  # It does not report its embedding.
        expected = {3: pooled(states)[-1]}
        assert_rows(exact(model, texts, rows="token", layers=3).features, expected, [3])
    else:
        assert_rows(exact(model, texts, rows="token").features, pooled(states))
    assert (tokens_in(batches) < 0.7 * sum(len(each[0]) for each in states)) == shares
    assert (batches[-1].start > 0) == (shares and texts is TEXTS)


def test_sites_and_words_come_from_trees_too():
    assert_sites(model := save_architecture("llama"), "llama", TEXTS)
    sentences = [text.split() for text in TEXTS]
    expected = PlainTexts.load(model).rows(sentences)
    assert_rows(exact(model, {"train": sentences}).features, expected)


@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_a_prefix_runs_once_for_all_parts(batches, monkeypatch, pooling):
    monkeypatch.setattr(layer_writing, "PART_ROWS", (16, 16))
    plain = PlainTexts.load(model := save_architecture("llama"))
    texts = [f"Answer yes or no, and briefly: {n % 10}{n}" for n in range(64)]
    built = exact(model, {"train": texts}, rows="text", pooling=pooling)
    assert_rows(built.features, pooled([plain.of(text) for text in texts], pooling))
    assert sum(batch.start > 0 for batch in batches) == 1 + 4  # The trial, and each part.
    assert sum(bool(batch.past) and not batch.start for batch in batches) == 1 + 1


@pytest.mark.parametrize("rows", ["token", "word"])
def test_surprisal_and_edits_are_the_same_behind_a_prefix(batches, monkeypatch, rows):
    model = save_architecture("gpt2", auto=transformers.AutoModelForCausalLM)
    corpus = {split: [text.split() for text in TEXTS] for split in ("train", "test")}

    def scored(store):
        exact(model, corpus, store, rows=rows)
        nats = encoders.surprisal(store, model, corpus, rows=rows).features.column("surprisal")
        edited = encoders.intervene(store, model, corpus, layers=[0, 2], ablate=[1, 2], rows=rows)
        losses = edited[["loss_before", "loss_after", "loss_random"]].to_numpy().ravel()
        return np.append(nats.to_numpy(float, na_value=np.nan), losses)

    found = scored("store")
    assert batches[-1].start > 0
    monkeypatch.setattr("encoders.models.packing.Packer._allows", lambda *_: False)
    np.testing.assert_allclose(found, scored("plain"), atol=1e-4)
    assert batches[-1].positions is None


@pytest.mark.parametrize(("kind", "packs"), [("bert", True), ("gpt2", True), ("bloom", False)])
def test_short_texts_lie_side_by_side_with_next_to_no_padding(kind, packs, batches):
    plain = PlainTexts.load(model := save_architecture(kind))
    texts = UNLIKE if kind != "bert" else UNLIKE[10:]
    assert_rows(exact(model, texts, rows="token").features, pooled(map(plain.of, texts)))
    trees = [batch for batch in batches if batch.positions is not None]
    assert (len(trees) > 1) == packs  # The first is the trial's.
    assert sum(int((batch.mask == 0).sum()) for batch in trees[1:]) < USUAL_NODES


@pytest.mark.parametrize("kind", ["bert", "llama", "mixtral", "mamba"])
def test_the_last_block_multiplies_only_the_tokens_that_are_kept(kind, monkeypatch):
    plain, counts = PlainTexts.load(model := save_architecture(kind)), []
    multiply, texts = Dense.__call__, ["a light walk by the bank", "x the dog walks", "the bank!"]
    monkeypatch.setattr(Dense, "__call__", lambda d, x: counts.append(x.shape) or multiply(d, x))
    built = exact(model, texts, rows="text", pooling="last", layers=2)
    expected = pooled(map(plain.of, texts), "last")
    assert_rows(built.features, {2: expected[1 if kind == "mamba" else 2]}, [2])
    assert (counts[-1][:-1] == (len(texts),)) == (kind in ("bert", "llama"))


def test_on_a_gpu_a_causal_model_is_padded_in_half_precision_too(monkeypatch, batches):
    plain = PlainTexts.load(model := save_architecture("llama"))
    monkeypatch.setattr(trial, "PADS_COARSE", ("cpu", "cuda"))
    built = exact(model, UNLIKE[:9], rows="text", weights="bfloat16")
    assert not batches[-1].mask.all()
    expected = pooled(map(plain.of, UNLIKE[:9]), "last")[-1]
    np.testing.assert_allclose(built.features.layer(3).compute(), expected, atol=0.1)


@pytest.mark.cuda
@pytest.mark.parametrize("texts", [TEXTS, FORKED, UNLIKE], ids=["prefix", "trees", "packed"])
def test_a_gpu_takes_the_same_shortcuts(texts, batches):
    plain = PlainTexts.load(model := save_architecture("llama"))
    built = exact(model, texts, rows="text", device="cuda")
    assert_rows(built.features, pooled(map(plain.of, texts), "last"))
    assert sum(batch.ids.is_cuda and batch.positions is not None for batch in batches) > 1


def test_tokens_that_are_not_kept_still_fill_their_experts():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_heads": 2, "num_layers": 2}
    routing = {"num_experts": 2, "expert_capacity": 14, "num_sparse_encoder_layers": 2}
    tokenizer = tiny_tokenizer("unigram")
    config = transformers.SwitchTransformersConfig(vocab_size=len(tokenizer), **sizes, **routing)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained("switch")
    tokenizer.save_pretrained("switch")
    texts = ["the dog walks by a light bank " * 2]
    tokens = exact("switch", texts, rows="token").features
    last = exact("switch", texts, rows="text", pooling="last").features
    assert len(tokens) > 14
    assert_rows(last, [tokens.layer(n)[-1:].compute() for n in tokens.layers])
