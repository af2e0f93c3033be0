"""Layer k is the plain model's hidden_states[k] on one sentence, pooled."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers

import encoders
import featstore
from encoders.models import token_model
from featstore import ConflictError, NotFoundError, SettingError
from support import SENTENCES, imports_of
from transformer_support import (
    SIZES,
    WIDE,
    Plain,
    assert_rows,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
)

SHORT = [words[:5] for words in SENTENCES[:20]]
DECODER = WIDE | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
SEQ2SEQ = SIZES | {"encoder_ffn_dim": 8, "decoder_attention_heads": 2, "decoder_layers": 1}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
ARCHITECTURES = {
    "albert": WIDE | {"embedding_size": 8},
    "bart": SEQ2SEQ | {"decoder_ffn_dim": 8},
    "bloom": SIZES,
    "convbert": WIDE | {"embedding_size": 16},
    "distilbert": SIZES | {"hidden_dim": 24},
    "electra": WIDE | {"embedding_size": 8},
    "fnet": WIDE,
    "fsmt": SEQ2SEQ | {"src_vocab_size": 300, "tgt_vocab_size": 300, "decoder_ffn_dim": 8},
    "gemma2": DECODER,
    "gpt_neox": WIDE,
    "llama": DECODER,
    "longformer": WIDE | {"attention_window": 4},
    "mixtral": DECODER | {"num_local_experts": 3},
    "modernbert": WIDE | {"pad_token_id": 0},
    "opt": SIZES | {"ffn_dim": 24, "word_embed_proj_dim": 8},
    "phi3": DECODER | {"original_max_position_embeddings": 12, "rope_parameters": LONG_ROPE},
    "xlnet": SIZES | {"d_head": 8, "d_inner": 24},
}


@pytest.mark.parametrize("pooling", ["mean", "first", "last"])
def test_rows_are_the_plain_models(tiny, corpus, small_parts, pooling):
    built = encoders.build("store", tiny, corpus, pooling=pooling, dtype="float32")
    assert built.audit["long_sentences"] == 0
    assert_rows(built.features, Plain.load(tiny).rows(SENTENCES, pooling))


@pytest.mark.parametrize(("layers", "budget"), [([0], 1), ([1], 60), ([0, 2], 4000), ([3], 100)])
def test_neither_the_batch_nor_the_other_layers_change_a_row(tiny, monkeypatch, layers, budget):
    monkeypatch.setitem(token_model.BATCH_TOKENS, "cpu", budget)
    built = encoders.build("store", tiny, SHORT, layers=layers, dtype="float32")
    assert_rows(built.features, Plain.load(tiny).rows(SHORT), layers)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_other_architectures(kind, tmp_path):
    """Among them are shared blocks, other widths, other axes, and padding that leaks."""
    tokenizer = tiny_tokenizer("wordpiece")
    plain = Plain(tiny_model(kind, tokenizer, **ARCHITECTURES[kind]), tokenizer)
    plain.whole.save_pretrained(tmp_path / kind)
    tokenizer.save_pretrained(tmp_path / kind)
    expected = plain.rows(SHORT)
    early = encoders.build("store", tmp_path / kind, SHORT, layers="0-1", dtype="float32")
    assert_rows(early.features, expected, [0, 1])
    assert_rows(encoders.build("store", tmp_path / kind, SHORT, dtype="float32").features, expected)


def test_two_models_joined_as_encoder_and_decoder(bert):
    joined = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(bert, bert)
    joined.save_pretrained("joined")
    built = encoders.build("store", "joined", SHORT, tokenizer=bert, dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows(SHORT))


def test_bigbird_gets_no_more_pieces_than_it_attends_to_fully():
    tokenizer, sparse = tiny_tokenizer("wordpiece"), {"block_size": 2, "num_random_blocks": 1}
    model = tiny_model("big_bird", tokenizer, **WIDE, **sparse)
    with pytest.raises(featstore.InputError, match="for good"):
        encoders.build("store", model, SHORT, tokenizer=tokenizer)
    model.save_pretrained("bird"), tokenizer.save_pretrained("bird")
    assert (
        encoders.build("store", "bird", [["the"] * 12, ["the"] * 13]).audit["long_sentences"] == 1
    )


@pytest.mark.parametrize("deepest", [0, 2, 3])
def test_only_the_blocks_asked_for_run(tiny, block_calls, deepest):
    encoders.build("store", tiny, SHORT, layers=range(deepest + 1))
    assert len({block for block, _ in block_calls}) == deepest


def test_two_threads_give_the_same_rows_and_leave_the_thread_count(bert, monkeypatch, threads):
    monkeypatch.setitem(token_model.BATCH_TOKENS, "cpu", 1)
    run, used = token_model.run_checked, set()
    monkeypatch.setattr(token_model, "run_checked", lambda n, *rest: used.add(n) or run(n, *rest))
    built = encoders.build("store", bert, SENTENCES, layers="0-2", dtype="float32", device="cpu")
    assert_rows(built.features, Plain.load(bert).rows(SENTENCES), [0, 1, 2])
    assert len(used) == (2 if threads == 2 else 1)
    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(torch.get_num_threads).result() == threads


def test_nan_stops_only_the_layers_that_have_it_and_names_the_sentence(bert):
    model = transformers.AutoModel.from_pretrained(bert)
    model.encoder.layer[2].output.dense.bias.data[0] = torch.nan
    model.save_pretrained(bert)
    assert encoders.build("store", bert, SHORT, layers="0-2").layers == [0, 1, 2]
    with pytest.raises(featstore.InputError, match=r"NaN or infinity in layer 3 for sentence \d"):
        encoders.build("store", bert, SHORT)


def test_a_repeated_sentence_is_encoded_once(bert, block_calls):
    built = encoders.build("store", bert, [["the", "dog"]] * 9 + [["walk"]], layers=[1])
    assert [sentences for _, sentences in block_calls] == [2]
    assert np.array_equal(built.features.sentence(0, 1), built.features.sentence(8, 1))


def test_token_types_are_passed_where_a_tokenizer_sets_them(bert):
    plain = Plain.load(bert)
    frame = json.loads(plain.tokenizer.backend_tokenizer.to_str())
    frame["post_processor"]["single"][-1]["SpecialToken"]["type_id"] = 1
    (bert / "tokenizer.json").write_text(json.dumps(frame))
    settings = json.loads((bert / "tokenizer_config.json").read_text())
    settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    (bert / "tokenizer_config.json").write_text(json.dumps(settings))
    sentences = [["the", "dog", "walk"], ["dog"]]
    features = encoders.build("store", bert, sentences, dtype="float32").features
    for number, words in enumerate(sentences):
        ids, _ = plain.pieces(words)
        expected = plain.states(ids, token_type_ids=[0] * (len(ids) - 1) + [1])[3][1:-1]
        np.testing.assert_allclose(features.sentence(number, 3), expected, atol=1e-4)


def test_weights_saved_in_half_precision_run_in_float32(bert):
    transformers.AutoModel.from_pretrained(bert).bfloat16().save_pretrained(bert)
    built = encoders.build("store", bert, SHORT, dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows(SHORT))


def test_a_repeated_build_imports_neither_torch_nor_transformers(bert, corpus):
    encoders.build("store", bert, corpus)
    loaded = imports_of("build", "--model", bert, "--corpus", corpus)
    assert "encoders.models.saved" in loaded
    assert not loaded & {"torch", "transformers", "huggingface_hub"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pooling": "last"}, "pooling from mean to last"),
        ({"input": "text"}, "input from words to text"),
        ({"window": 20}, "window"),
        ({"untrained": True, "model_name": "bert"}, "weights"),
    ],
)
def test_another_setting_is_never_taken_for_the_stored_one(bert, change, message):
    encoders.build("store", bert, SHORT)
    with pytest.raises(ConflictError, match=f"changed: .*{message}"):
        encoders.build("store", bert, SHORT, **change)


@pytest.mark.parametrize("part", ["weights", "config", "tokenizer"])
def test_a_changed_file_is_never_taken_for_the_stored_one(bert, part):
    encoders.build("store", bert, SHORT)
    if part == "tokenizer":
        path = bert / "tokenizer.json"
        path.write_text(path.read_text().replace('"dog"', '"cat"'))
    else:
        save_tiny(bert, **{"seed": 1} if part == "weights" else {"layer_norm_eps": 0.1})
    with pytest.raises(ConflictError, match=rf"changed: {part}\)"):
        encoders.build("store", bert, SHORT)


def test_a_moved_model_is_the_same_model(bert):
    encoders.build("store", bert, SHORT)
    (bert / "README.md").write_text("Notes")
    moved = bert.rename(bert.with_name("moved"))
    assert encoders.build("store", moved, SHORT).encoded_sentences == 0


@pytest.mark.parametrize("kind", ["bert", "model"])
def test_untrained_twins_are_seeded_and_named_apart(request, kind):
    folder, state = request.getfixturevalue(kind), torch.get_rng_state()
    settings = [{}, {"untrained": True}, {"untrained": True, "seed": 1}]
    built = [encoders.build("store", folder, SHORT, **each) for each in settings]
    built.append(encoders.build("other", folder, SHORT, untrained=True))
    suffixes = [each.model.removeprefix(folder.name) for each in built]
    assert suffixes == ["", "-untrained", "-untrained-seed1", "-untrained"]
    trained, first, second, again = (each.features.layer(2).compute() for each in built)
    assert np.array_equal(first, again)
    assert not np.allclose(first, trained, atol=1e-3)
    assert not np.allclose(first, second, atol=1e-3)
    assert torch.equal(torch.get_rng_state(), state)


def test_untrained_needs_no_weights(bert):
    (bert / "model.safetensors").unlink()
    encoders.build("store", bert, SHORT, untrained=True, seed=3)
    assert featstore.open("store").info()["description"]["encoder"]["seed"] == 3


def test_settings_that_would_do_nothing_are_refused(bert, model):
    for folder, setting in [
        (bert, {"seed": 1}),
        (bert, {"revision": "v1"}),
        (model, {"window": 9}),
    ]:
        with pytest.raises(SettingError, match=f"--{next(iter(setting))}"):
            encoders.build("store", folder, SHORT, **setting)
    with pytest.raises(NotFoundError, match=r"no layer 4\. Choose --layers from 0-3"):
        encoders.build("store", bert, SHORT, layers="3-4")


@pytest.mark.cuda
def test_cuda_gives_the_same_rows(tiny):
    built = encoders.build("store", tiny, SHORT, dtype="float32", device="cuda")
    assert_rows(built.features, Plain.load(tiny).rows(SHORT))


def test_bf16_is_near_float32_and_never_taken_for_it(tiny):
    build = partial(encoders.build, "store", tiny, SHORT, dtype="float32")
    exact = build().features.layer(3).compute()
    with pytest.raises(ConflictError, match="precision"):
        build(precision="bf16")
    coarse = build(precision="bf16", model_name="coarse").features.layer(3).compute()
    assert 1e-6 < np.linalg.norm(coarse - exact) / np.linalg.norm(exact) < 0.03


def test_a_model_in_memory_keeps_its_own_precision():
    tokenizer = tiny_tokenizer("bert")
    model = tiny_model("bert", tokenizer)
    with pytest.raises(SettingError, match="--precision does not apply"):
        encoders.build("store", model, SHORT, tokenizer=tokenizer, precision="bf16")


def test_bf16_is_refused_where_it_would_do_nothing():
    tokenizer = tiny_tokenizer("bert")
    for each in (tokenizer, tiny_model("falcon", tokenizer, **SIZES)):
        each.save_pretrained("falcon")
    with pytest.raises(SettingError, match="would do little"):
        encoders.build("store", "falcon", SHORT, precision="bf16")
