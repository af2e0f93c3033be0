"""Models and tokenizers that differ from BERT in what they report, save or mark."""

import shutil
from importlib.resources import files

import pytest
import transformers

import encoders
import probes
from featstore import ConflictError, InputError, SettingError
from support import SENTENCES, SPLITS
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
SEQ2SEQ = SIZES | {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "decoder_attention_heads": 2}
SEQ2SEQ |= {"decoder_layers": 1, "pad_token_id": 0, "decoder_start_token_id": 0}


def saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class FromTheEmbedding(Plain):
    def states(self, ids):
        *blocks, _, normed = super().states(ids)
        return [self.model.embeddings.weight[ids].detach().numpy(), *blocks, normed]


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.parametrize("kind", ["mamba", "falcon_mamba", "rwkv"])
def test_layer_0_is_the_embedding_also_where_the_model_does_not_report_it(kind, depth, tmp_path):
    tokenizer = tiny_tokenizer("wordpiece")
    model = tiny_model(kind, tokenizer, hidden_size=16, num_hidden_layers=depth)
    folder = saved(tmp_path / kind, model, tokenizer)
    expected = FromTheEmbedding(model, tokenizer).rows(SHORT)
    early = encoders.build("store", folder, SHORT, layers="0-1", dtype="float32")
    assert_rows(early.features, expected, [0, 1])
    assert_rows(encoders.build("store", folder, SHORT, dtype="float32").features, expected)
    live = encoders.build("store", model, SHORT, tokenizer=tokenizer, dtype="float32")
    assert_rows(live.features, expected)


def test_a_model_that_has_context_before_anything_it_reports_is_refused():
    tokenizer = tiny_tokenizer("wordpiece")
    model = tiny_model("mamba", tokenizer, hidden_size=16, num_hidden_layers=2)
    model.embeddings.register_forward_hook(lambda module, ids, vectors: vectors.cumsum(dim=1))
    with pytest.raises(InputError, match="is not the embedding"):
        encoders.build("store", model, SHORT, tokenizer=tokenizer)


def test_marians_positions_are_computed_and_need_no_saving(tmp_path):
    tokenizer = tiny_tokenizer("unigram")
    config = transformers.MarianConfig(vocab_size=len(tokenizer), eos_token_id=1, **SEQ2SEQ)
    model = transformers.MarianMTModel(config).eval()
    folder = saved(tmp_path / "marian", model, tokenizer)
    assert b"embed_positions" not in (folder / "model.safetensors").read_bytes()
    built = encoders.build("store", folder, SHORT, dtype="float32")
    assert_rows(built.features, Plain(model, tokenizer).rows(SHORT))


def test_the_tokenizer_of_mistral_common(tmp_path):
    folder = tmp_path / "mistral"
    folder.mkdir()
    shutil.copy(files("mistral_common") / "data" / "tekken_240718.json", folder / "tekken.json")
    tokenizer = transformers.MistralCommonBackend.from_pretrained(folder)
    model = tiny_model("mistral", tokenizer, **WIDE, num_key_value_heads=2)
    model.save_pretrained(folder)
    words = ["The", "[INST]", "barks", "</s>"]
    built = encoders.build("store", folder, [words], pooling="last", dtype="float32")
    ids = tokenizer(" " + " ".join(words))["input_ids"]
    ends = [len(tokenizer(" " + " ".join(words[: n + 1]))["input_ids"]) - 1 for n in range(4)]
    assert_rows(built.features, [state[ends] for state in Plain(model, tokenizer).states(ids)])


@pytest.mark.parametrize(
    ("kind", "german", "french"),
    [
        ("NllbTokenizer", "deu_Latn", "fra_Latn"),
        ("MBartTokenizer", "de_DE", "fr_XX"),
        ("MBart50Tokenizer", "de_DE", "fr_XX"),
    ],
)
def test_a_tokenizer_that_marks_a_language_must_be_told_which(kind, german, french, tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz1."]
    if kind == "NllbTokenizer":
        settings = {"vocab": {piece: n for n, piece in enumerate(pieces)}, "merges": []}
    else:
        settings = {"vocab": [(piece, -1.0) for piece in pieces]}
    tokenizer = getattr(transformers, kind)(**settings)
    model = tiny_model("mbart", tokenizer, **SEQ2SEQ)
    folder, before = saved(tmp_path / "m", model, tokenizer), tokenizer.src_lang
    with pytest.raises(SettingError, match=f"--language, from: .*{german}"):
        encoders.build("store", folder, SHORT)
    with pytest.raises(SettingError, match="has no language 'German'"):
        encoders.build("store", folder, SHORT, language="German")
    built = encoders.build("store", folder, SPLITS, language=german, dtype="float32")
    live = encoders.build(
        "store", model, SPLITS, tokenizer=tokenizer, language=german, dtype="float32"
    )
    assert tokenizer.src_lang == before
    tokenizer.src_lang = german
    for each in (built, live):
        assert_rows(each.features, Plain(model, tokenizer).rows(SENTENCES))
    with pytest.raises(ConflictError, match=f"language from {german} to {french}"):
        encoders.build("store", folder, SPLITS, language=french, dtype="float32")
    encoders.build("store", folder, SPLITS, language=french, corpus_name="french")
    assert list(probes.run(built.features, 1, test_corpus="french")["test_corpus"]) == ["french"]


def test_a_language_is_refused_where_it_would_do_nothing(bert, model):
    for each in (bert, model):
        with pytest.raises(SettingError, match="--language does not apply"):
            encoders.build("store", each, SHORT, language="deu_Latn")


class AfterTheStart(Plain):
    def pieces(self, words):
        ids, owners = super().pieces(words)
        return [self.tokenizer.bos_token_id, *ids], [None, *owners]


def test_bos_puts_the_start_token_before_each_sentence_once(tmp_path, bert, corpus, command):
    gpt2 = save_tiny(tmp_path / "gpt2", "gpt2")
    built = encoders.build("store", gpt2, SHORT, bos=True, dtype="float32")
    assert_rows(built.features, AfterTheStart.load(gpt2).rows(SHORT))
    with pytest.raises(ConflictError, match="changed: bos"):
        encoders.build("store", gpt2, SHORT, dtype="float32")
    opened = encoders.build("store", bert, SHORT, bos=True, dtype="float32")
    assert_rows(opened.features, Plain.load(bert).rows(SHORT))
    t5 = save_tiny(tmp_path / "t5", "t5")
    assert "Leave out --bos" in command(f"build --model {t5} --corpus {corpus} --bos", 2).stderr
