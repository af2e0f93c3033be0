"""Each site against hooks on modules that are named by hand, and the decoder against its model."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import transformers

import encoders
import featstore
from featstore import InputError, NotFoundError, SettingError
from featstore.storage.writing import layers as layer_writing
from site_support import ARCHITECTURES, SITES, assert_sites, save_architecture
from support import SENTENCES
from text_support import exact, jsonl, pooled
from transformer_support import Plain, assert_rows

TEXTS = ["the dog", "a light walk, del bank!", "x", "the bank", "walk the dog by the bank"]


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_sites_are_what_plain_hooks_give(kind):
    assert_sites(save_architecture(kind), kind, TEXTS)


def test_one_pass_gives_every_site_and_goes_no_deeper_than_it_must(bert, corpus, block_calls):
    def passes(store, **settings):
        block_calls.clear()
        encoders.build(store, bert, corpus, **settings)
        return sum(sentences for _, sentences in block_calls)

    distinct = len(set(map(tuple, SENTENCES)))
    assert passes("store", site=["residual", *SITES]) == 3 * distinct
    assert passes("store", site=SITES) == 0
    assert passes("other", site="heads,neurons", layers="0-2") == distinct  # Block 2 never ends.
    assert featstore.open("other").features(site="heads").layers == [1, 2]
    assert featstore.open().features().site == "residual"


def test_sites_with_other_parts_and_buffers_on_disk_give_the_same_rows(bert, corpus, monkeypatch):
    exact(bert, corpus, "plain", site="residual,neurons")
    monkeypatch.setattr(layer_writing, "PART_ROWS", (16, 1024))
    monkeypatch.setattr(layer_writing, "PART_BYTES", 64 * 4 * 64)
    exact(bert, corpus, site="neurons", layers=2)
    exact(bert, corpus, site="residual,neurons")
    sizes = set()
    for site in ("residual", "neurons"):
        found, wanted = (featstore.open(s).features(site=site) for s in ("store", "plain"))
        assert_rows(found, {n: wanted.layer(n) for n in wanted.layers}, wanted.layers)
        sizes.add(found._entry.plan().part_rows)
    assert sizes == {32, 64}
    assert not list(Path("store").glob("tmp*"))


def test_a_model_in_memory_has_sites_and_keeps_no_hook(bert, corpus):
    plain = Plain.load(bert)
    own = exact(plain.whole, corpus, tokenizer=plain.tokenizer, site="mlp").features
    saved = exact(bert, corpus, site="mlp").features
    assert_rows(own, {n: saved.layer(n) for n in saved.layers}, [1, 2, 3])
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in plain.whole.modules())


@pytest.mark.parametrize(
    ("kind", "site", "has"),
    [
        ("mixtral", "neurons", "residual, attention, heads, mlp."),
        ("mamba", "attention", "residual."),
        ("granite", "mlp", "residual."),  # It scales what it adds, outside any module.
        ("t5", "cell", "residual, attention, heads, mlp, neurons, decoder."),
        ("gpt2", "decoder", "residual, attention, heads, mlp, neurons."),
    ],
)
def test_a_site_that_a_model_lacks_is_refused_with_those_it_has(kind, site, has):
    with pytest.raises(NotFoundError) as refusal:
        encoders.build("store", save_architecture(kind), TEXTS, site=site)
    assert str(refusal.value).endswith(f"Choose --site from: {has}")
    assert not Path("store").exists()


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_decoders_layers_are_those_of_training_on_the_target(kind):
    model = save_architecture(kind)
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    table = jsonl("pairs.jsonl", [{"de": a, "en": b, "split": "train"} for a, b in pairs])
    whole = transformers.AutoModelForSeq2SeqLM.from_pretrained(model).requires_grad_(False)
    encode = partial(transformers.AutoTokenizer.from_pretrained(model), return_tensors="pt")
    outputs = (
        whole(encode(a)["input_ids"], labels=encode(b)["input_ids"], output_hidden_states=True)
        for a, b in pairs
    )
    expected = [[state[0].numpy() for state in each.decoder_hidden_states] for each in outputs]
    settings = {"site": "decoder", "text_column": "de,en"}
    tokens = exact(model, table, **settings).features
    assert_rows(tokens, pooled(expected))
    assert set(tokens.table["segment"].dropna()) == {1}
    first = exact(model, table, rows="text", layers="0-1", **settings).features
    assert_rows(first, pooled(expected, "last"), [0, 1])


def test_a_tagged_corpus_is_the_target_of_a_file_of_sources(corpus):
    model, sources = save_architecture("t5"), [f"walk {n}" for n in range(len(SENTENCES))]
    Path("sources.txt").write_text("\n".join(sources))
    features = exact(model, corpus, site="decoder", source="sources.txt").features
    words = features.table.dropna(subset="upos")
    assert set(words.query("token == '▁dog'")["upos"]) == {"NOUN"}
    assert list(features.table.groupby("sentence")["text"].first()) == sources
    Path("sources.txt").write_text("\n".join(sources[1:]))
    with pytest.raises(InputError, match=f"has {len(sources) - 1} lines"):
        exact(model, corpus, site="decoder", source="sources.txt")
    with pytest.raises(InputError, match="needs a source and a target"):
        exact(model, corpus, "other", site="decoder")
    with pytest.raises(SettingError, match="on its own"):
        exact(model, corpus, site="decoder,mlp")


def test_attention_and_mlp_add_up_to_the_next_layer_as_stored(corpus):
    exact(save_architecture("gpt_neox"), corpus, site="residual,attention,mlp")
    stream, attention, mlp = (
        featstore.open().features(site=site) for site in ("residual", "attention", "mlp")
    )
    total = stream.layer(1) + attention.layer(2) + mlp.layer(2)
    np.testing.assert_allclose(total, stream.layer(2), atol=1e-5)


def test_batches_that_run_at_once_keep_their_own_sites(threads):
    assert_sites(save_architecture("gpt2"), "gpt2", [f"{n} {'dog ' * (n % 9)}" for n in range(90)])
