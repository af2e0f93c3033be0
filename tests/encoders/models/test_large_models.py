"""Types of weights, loading only some blocks, memory, adapters and quantised folders."""

import json
import os
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import encoders
import featstore
from encoders.models import folders, hashes, loading, placement
from encoders.models.protocol import ModelOptions
from featstore import ConflictError, FeatstoreError, InputError, NotFoundError
from site_support import save_architecture
from text_support import PlainTexts, exact, pooled
from transformer_support import assert_rows

TEXTS = ["the dog", "a light walk, del bank!", "the cat", "walk the dog by the bank"]
CAUSAL = transformers.AutoModelForCausalLM


@pytest.fixture
def loaded(monkeypatch):
    """Gains the names and types of the weights of each model as it was read."""
    seen, load = [], loading.Skeleton.load

    def noting(*given, **keywords):
        model, missing = load(*given, **keywords)
        seen.append({name: each.dtype for name, each in model.named_parameters()})
        return model, missing

    monkeypatch.setattr(loading.Skeleton, "load", noting)
    return seen


@pytest.fixture
def room(monkeypatch):
    """Sets the bytes that are free."""
    monkeypatch.setattr(placement, "_TOO_SMALL_TO_ASK", 0)
    return lambda size: monkeypatch.setattr(placement, "free_memory", lambda _: size)


def plain_rows(model, tokenizer):
    plain = PlainTexts(model, transformers.AutoTokenizer.from_pretrained(tokenizer))
    return pooled([plain.of(text) for text in TEXTS])


@pytest.mark.parametrize("kind", ["llama", "bert", "t5", "mamba"])
def test_only_the_blocks_in_use_are_loaded_and_higher_layers_can_be_added(kind, loaded):
    model = save_architecture(kind, auto=CAUSAL if kind == "llama" else None, num_hidden_layers=5)
    whole = exact(model, TEXTS, "whole").features
    exact(model, TEXTS, layers="0-2")
    numbers = [
        {part for name in each for part in name.split(".")[:3] if part.isdecimal()}
        for each in loaded
    ]
    assert numbers == [set("01234"), set("01")]
    assert not any("lm_head" in name or "decoder.block" in name for each in loaded for name in each)
    assert_rows(exact(model, TEXTS).features, [whole.layer(layer) for layer in range(6)])


def test_a_model_whose_layers_are_not_its_list_of_blocks_is_loaded_whole(loaded):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_architecture("bert", "xlm"))
    config = transformers.XLMConfig(vocab_size=len(tokenizer), emb_dim=16, n_layers=3, n_heads=2)
    (model := transformers.XLMModel(config).eval()).save_pretrained("xlm")
    assert_rows(exact("xlm", TEXTS, rows="token", layers=2).features, plain_rows(model, "xlm"), [2])
    assert loaded[-1].keys() == dict(model.named_parameters()).keys()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_half_weights_give_the_models_own_values_under_a_fingerprint_of_their_own(
    kind, dtype, loaded
):
    model = transformers.AutoModel.from_pretrained(save_architecture(kind), dtype=dtype)
    model.save_pretrained(kind)
    tokenizer = transformers.AutoTokenizer.from_pretrained(kind)
    with torch.no_grad():
        inputs = (tokenizer(text, return_tensors="pt") for text in TEXTS)
        outputs = [model(**each, output_hidden_states=True).hidden_states for each in inputs]
    expected = pooled([[state[0].float().numpy() for state in each] for each in outputs])
    built = encoders.build("store", kind, TEXTS, rows="token", weights=dtype, site="residual,mlp")
    assert_rows(built.features, expected, within=1e-2)
    assert set(loaded[0].values()) == {getattr(torch, dtype)}
    assert not encoders.build("store", kind, TEXTS, rows="token", weights="saved").encoded_sentences
    with pytest.raises(ConflictError, match="weights_dtype"):
        encoders.build("store", kind, TEXTS, rows="token")
    pooling = encoders.build("store", kind, TEXTS, weights=dtype, layers=1).pooling
    assert pooling == {"llama": "last", "bert": "mean"}[kind]


def test_a_model_that_does_not_fit_is_refused_before_its_weights_are_fetched(
    room, command, monkeypatch
):
    model = save_architecture("llama", num_hidden_layers=8)
    size = 4 * transformers.AutoModel.from_pretrained(model).num_parameters()
    Path("texts.txt").write_text("\n".join(TEXTS))
    line = "build --model llama --corpus texts.txt"
    with monkeypatch.context() as on_the_hub:
        on_the_hub.setattr(folders.Folder, "has_weights", lambda _: False)
        on_the_hub.setattr(folders.Folder, "weight_files", lambda _: pytest.fail("fetched"))
        room(0.7 * size)
        assert "With --weights bfloat16 it takes" in command(line, 1).stderr
        dry = json.loads(command(f"{line} --site neurons --dry-run --json").stdout)
        assert (dry["weight_bytes"], dry["layers"]) == (size, [*range(1, 9)])
        assert "too little" in command(f"{line} --dry-run").stdout
        room(0.4 * size)
        assert "Lower --layers" in (said := command(line, 1).stderr)
        assert "which fits" not in said
    assert not Path("store").exists()
    room(0.7 * size)
    command(f"{line} --layers 2")
    command(line, 1)
    assert featstore.open().features().layers == [2]
    command(f"{line} --weights bfloat16 --model-name half")


def test_auto_spreads_only_what_one_gpu_cannot_hold(room, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    room(1100)

    def placed(weights, device="auto"):
        needs = placement.Needs(weights, 0)
        return placement.place(needs, needs, ModelOptions(device=device), "m")

    assert [placed(200), placed(700), placed(200, "cuda:1")] == ["cuda:0", "auto", "cuda:1"]
    for too_large in ((800,), (300, "cuda:1")):
        with pytest.raises(FeatstoreError, match="there is room for"):
            placed(*too_large)


def test_blocks_that_accelerate_keeps_elsewhere_give_the_same_rows(monkeypatch):
    model = save_architecture("llama")
    expected = exact(model, TEXTS, "whole", site="neurons").features
    spread = {"embed_tokens": "cpu", "layers.0": "cpu", "layers.1": "disk", "norm": "cpu"}
    monkeypatch.setattr(loading, "place", lambda *_: spread | {"rotary_emb": "cpu"})
    found = exact(model, TEXTS, site="neurons", layers="1-2").features
    assert_rows(found, {n: expected.layer(n) for n in (1, 2)}, [1, 2])


def save_adapter(base, folder, auto=CAUSAL, seed=0, **settings):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, init_lora_weights=False, **settings)
    (model := peft.get_peft_model(auto.from_pretrained(base), config)).save_pretrained(folder)
    return model.eval().get_base_model()


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("kind", "auto", "settings"),
    [
        ("llama", CAUSAL, {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}),
        ("llama", CAUSAL, {"target_modules": ["o_proj", "lm_head", "embed_tokens"]}),
        ("llama", CAUSAL, {"target_modules": r"model\.layers\.2\..*v_proj", "use_dora": True}),
        ("llama", transformers.AutoModel, {"modules_to_save": ["norm"]}),
        ("bert", transformers.AutoModelForSequenceClassification, {"task_type": "SEQ_CLS"}),
        ("t5", transformers.AutoModelForSeq2SeqLM, {"task_type": "SEQ_2_SEQ_LM"}),
    ],
)
def test_a_lora_folder_gives_what_peft_gives(kind, auto, settings):
    base = save_architecture(kind, auto=auto)
    expected = plain_rows(save_adapter(base, "lora", auto, **settings), base)
    assert_rows(exact("lora", TEXTS, rows="token", layers=1).features, expected, [1])
    assert_rows(exact("lora", TEXTS, rows="token").features, expected)
    assert not np.allclose(
        exact(base, TEXTS, rows="token").features.layer(3), expected[3], atol=1e-3
    )


def test_both_the_adapter_and_its_base_are_in_the_fingerprint():
    save_adapter(base := save_architecture("llama", auto=CAUSAL), "lora")
    exact("lora", TEXTS)
    save_architecture("llama", auto=CAUSAL, seed=1)
    with pytest.raises(ConflictError, match=r"changed: weights\)"):
        exact("lora", TEXTS)
    save_adapter(save_architecture("llama", auto=CAUSAL), "lora", seed=1)
    with pytest.raises(ConflictError, match=r"changed: adapter\)"):
        exact("lora", TEXTS)
    save_architecture("gpt2", base)
    with pytest.raises(InputError, match="does not fit its base"):
        exact("lora", TEXTS, "other")
    base.rename("moved")
    with pytest.raises(NotFoundError, match="needs its base model"):
        exact("lora", TEXTS, "other")


def test_a_quantised_folder_gives_what_transformers_gives():
    base = save_architecture(
        "llama", auto=CAUSAL, hidden_size=64, intermediate_size=64, head_dim=32
    )
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True)
    model = CAUSAL.from_pretrained(base, quantization_config=settings, device_map="cpu")
    model.save_pretrained("quantised")
    found = exact("quantised", TEXTS, tokenizer=base, rows="token", layers="0-2").features
    assert_rows(found, plain_rows(model, base), [0, 1, 2], within=2e-2)
    with pytest.raises(AssertionError):
        assert_rows(found, plain_rows(CAUSAL.from_pretrained(base), base), [0, 1, 2], within=2e-2)


def test_weights_are_hashed_once_and_again_when_they_change(bert, monkeypatch):
    read, plain = [], hashes.file_fingerprint
    monkeypatch.setattr(hashes, "file_fingerprint", lambda p: read.append(p.name) or plain(p))
    monkeypatch.setattr(hashes, "LEAST_BYTES", 0)
    exact(bert, TEXTS)
    monkeypatch.setattr(hashes, "_SETTLED_SECONDS", 0)
    for _ in range(3):
        exact(bert, TEXTS)
    assert read.count("model.safetensors") in (1, 2)  # A file that is just written is not noted.
    before = (weights := bert / "model.safetensors").stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ConflictError, match="changed: weights"):
        exact(bert, TEXTS)


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a machine without mps")
def test_mps_is_refused_where_there_is_none(bert):
    with pytest.raises(InputError, match="no Apple GPU"):
        exact(bert, TEXTS, device="mps")


@pytest.mark.parametrize("device", ["mps", pytest.param("cuda:1", marks=pytest.mark.cuda)])
def test_another_device_gives_the_same_rows(bert, device):
    if not (
        torch.backends.mps.is_available() if device == "mps" else torch.cuda.device_count() > 1
    ):
        pytest.skip(f"needs {device}")
    expected = exact(bert, TEXTS, "cpu", device="cpu", site="heads").features
    found = exact(bert, TEXTS, device=device, site="heads").features
    assert_rows(found, {n: expected.layer(n) for n in (1, 2, 3)}, [1, 2, 3])
