"""Small models of many architectures, with the modules of their sites named by hand."""

from pathlib import Path

import numpy as np
import transformers

import featstore
from text_support import PlainTexts, exact
from transformer_support import SIZES, TINY, WIDE, assert_rows, tiny_model, tiny_tokenizer

SITES = ["attention", "heads", "mlp", "neurons"]
_LLAMA = ["layers", "self_attn.o_proj", "self_attn.o_proj", "mlp", "mlp.down_proj"]
_NORMED = ["post_attention_layernorm", _LLAMA[2], "post_feedforward_layernorm", _LLAMA[4]]
_GROUPED = WIDE | {"num_key_value_heads": 1, "head_dim": 12}
_IDS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}

ARCHITECTURES = {
    "bert": ["encoder.layer", *["attention.output.dense"] * 2, *["output.dense"] * 2],
    "gpt2": ["h", "attn.c_proj", "attn.c_proj", "mlp", "mlp.c_proj"],
    "t5": ["block", *["layer.0.SelfAttention.o"] * 2, *["layer.1.DenseReluDense.wo"] * 2],
    "bart": ["layers", *["self_attn.out_proj"] * 2, "fc2", "fc2"],
    "llama": _LLAMA,
    "qwen3": _LLAMA,
    "gemma2": ["layers", *_NORMED],
    "gpt_neox": ["layers", *["attention.dense"] * 2, "mlp", "mlp.dense_4h_to_h"],
    "mixtral": _LLAMA[:4],
    "opt": ["decoder.layers", *["self_attn.out_proj"] * 2, "fc2", "fc2"],
    "falcon": ["h", *["self_attention.dense"] * 2, "mlp", "mlp.dense_4h_to_h"],
    "bloom": ["h", *["self_attention.dense"] * 2, *["mlp.dense_4h_to_h"] * 2],
}
"""The list of blocks, and then within a block the module of each of SITES."""
_BART = {"encoder_layers": 3, "decoder_layers": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
_SETTINGS = {
    **{kind: settings for kind, (_, settings) in TINY.items()},
    "gpt2": TINY["gpt2"][1] | {"n_positions": 80},
    "t5": TINY["t5"][1] | {"decoder_start_token_id": 0},
    "bart": _BART | {"d_model": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2},
    **dict.fromkeys(["llama", "qwen3", "gemma2"], _GROUPED | _IDS),
    "gpt_neox": WIDE | _IDS,
    "mixtral": _GROUPED | _IDS | {"num_local_experts": 3},
    "opt": SIZES | _IDS | {"ffn_dim": 24, "word_embed_proj_dim": 16},
    **dict.fromkeys(["falcon", "bloom", "mamba"], SIZES | _IDS),
    "granite": WIDE | _IDS | {"residual_multiplier": 0.3},
}


def save_architecture(kind, folder=None, auto=None, **changes):
    has_decoder = kind in ("t5", "bart")
    tokenizer = tiny_tokenizer("unigram" if has_decoder else TINY.get(kind, ["bytes"])[0])
    auto = auto or (transformers.AutoModelForSeq2SeqLM if has_decoder else transformers.AutoModel)
    folder = Path(folder or kind)
    tiny_model(kind, tokenizer, auto, **_SETTINGS[kind] | changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def assert_sites(model, kind, texts, layers=None, plain=None):
    plain, (blocks, *modules) = plain or PlainTexts.load(model), ARCHITECTURES[kind]
    sites, seen = dict(zip(SITES, modules, strict=False)), {}
    every = range(1, len(plain.model.get_submodule(blocks)) + 1)
    for site, name in sites.items():
        for layer in layers or every:
            own = seen.setdefault(site, {}).setdefault(layer, [])

            def keep(_, given, output, own=own, is_input=site in ("heads", "neurons")):
                own.append((given[0] if is_input else output).flatten(0, -2).numpy().copy())

            plain.model.get_submodule(f"{blocks}.{layer - 1}.{name}").register_forward_hook(keep)
    for text in texts:
        plain.of(text)
    exact(model, texts, "sites", rows="token", site=list(sites), layers=layers)
    store = featstore.open("sites")
    for site, by_layer in seen.items():
        expected = {layer: np.concatenate(each) for layer, each in by_layer.items()}
        assert_rows(store.features(site=site), expected, list(expected))
    heads = store.info(site="heads")["description"]["site"]["heads"]
    assert heads == [0] + [plain.whole.config.num_attention_heads] * len(every)
