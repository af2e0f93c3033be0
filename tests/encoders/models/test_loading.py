"""Folders as people save them, and what is refused."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers

import encoders
import featstore
from encoders.models.huggingface import HiddenStates
from featstore import FeatstoreError, InputError, NotFoundError
from support import SENTENCES, contents
from transformer_support import (
    SIZES,
    TINY,
    WIDE,
    Plain,
    assert_rows,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
)

WORDS = SENTENCES[:4]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("saved", ["with a head", "in shards", "pickled", "without a decoder"])
def test_however_a_model_was_saved(saved, tmp_path):
    kind = "t5" if saved == "without a decoder" else "bert"
    tokenizer = tiny_tokenizer(TINY[kind][0])
    auto = (
        transformers.AutoModelForTextEncoding if kind == "t5" else transformers.AutoModelForMaskedLM
    )
    model, folder = tiny_model(kind, tokenizer, auto, **TINY[kind][1]), tmp_path / "saved"
    model.save_pretrained(folder, max_shard_size=5000 if saved == "in shards" else "1GB")
    tokenizer.save_pretrained(folder)
    if saved == "pickled":
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    built = encoders.build("store", folder, WORDS, dtype="float32")
    assert_rows(built.features, Plain(model.base_model, tokenizer).rows(WORDS))


def test_a_checkpoint_without_a_tokenizer_takes_another_folders(bert, tmp_path):
    bare = shutil.copytree(bert, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match=r"no tokenizer files.*--tokenizer"):
        encoders.build("store", bare, WORDS)
    (bare / "tokenizer_config.json").write_text("{}")
    with pytest.raises(InputError, match="--tokenizer"):
        encoders.build("store", bare, WORDS)
    built = encoders.build("store", bare, WORDS, tokenizer=bert, dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows(WORDS))


def test_another_models_tokenizer_is_noticed(bert, tmp_path, caplog):
    tiny_tokenizer("bytes").save_pretrained(tmp_path / "other")
    with pytest.raises(InputError, match="model's own --tokenizer"):
        encoders.build("store", bert, WORDS, tokenizer="other")
    assert "Check that they belong together" in caplog.text


class Touch:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_that_would_run_code_is_refused(bert):
    (bert / "model.safetensors").unlink()
    torch.save({"weight": Touch()}, bert / "pytorch_model.bin")
    for trust in (False, True):
        with pytest.raises(InputError, match="could run code"):
            encoders.build("store", bert, WORDS, trust_remote_code=trust)
    assert not Path("ran").exists()


OWN_CODE = """
import os
from transformers import BertConfig, BertModel

os.makedirs("ran", exist_ok=True)

class OwnConfig(BertConfig):
    model_type = "own"

class OwnModel(BertModel):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_when_trusted(bert, monkeypatch, tmp_path):
    monkeypatch.setattr(
        transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.setattr(sys, "path", sys.path.copy())
    expected = Plain.load(bert).rows(WORDS)
    (bert / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    edit_config(bert, model_type="own", auto_map=classes)
    for untrained in (False, True):
        with pytest.raises(InputError, match="pass --trust-remote-code"):
            encoders.build("store", bert, WORDS, untrained=untrained)
    assert not Path("ran").exists()
    built = encoders.build("store", bert, WORDS, trust_remote_code=True, dtype="float32")
    assert_rows(built.features, expected)
    (bert / "own.py").write_text(OWN_CODE + "# changed")
    with pytest.raises(featstore.ConflictError, match="changed: code"):
        encoders.build("store", bert, WORDS, trust_remote_code=True, dtype="float32")


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation_internal"])
def test_a_config_cannot_choose_a_kernel_to_download(bert, key):
    expected = Plain.load(bert).rows(WORDS)
    edit_config(bert, **{key: "someone/kernel"})
    assert_rows(encoders.build("store", bert, WORDS, dtype="float32").features, expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit_config(f, num_hidden_layers=4), r"would be random: encoder\.layer\.3"),
        (lambda f: edit_config(f, intermediate_size=8), "of another shape"),
        (lambda f: edit_config(f, model_type="novel"), "cannot load.*newer transformers"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "files are whole"),
        (lambda f: (f / "model.safetensors").unlink(), "no PyTorch weights"),
        (lambda f: (f / "tokenizer.json").write_text("{"), "files are whole"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is missing or damaged"),
        (lambda f: edit_config(f, quantization_config={"bits": 4}), "cannot load"),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "holds an adapter"),
    ],
)
def test_a_spoilt_folder_is_an_error(bert, spoil, message):
    spoil(bert)
    with pytest.raises(InputError, match=message):
        encoders.build("store", bert, WORDS)
    assert not Path("store").exists()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", WIDE | {"image_size": 16}),
        ("whisper", SIZES | {"decoder_attention_heads": 2, "pad_token_id": 0, "vocab_size": 9}),
    ],
)
def test_a_model_of_images_or_sound_is_refused(kind, settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(kind)
    tiny_tokenizer("bytes").save_pretrained(kind)
    with pytest.raises(InputError, match=f"not a text model: a {kind} model"):
        encoders.build("store", kind, WORDS)


def test_a_missing_extra_names_its_install_command(bert, corpus, command, monkeypatch):
    command("build --model bert --corpus tiny")
    for module in ("transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    for flags in ("bert --pooling last --model-name b", "bert --untrained", "someone/model"):
        assert "pip install '.[hf]'" in command(f"build --corpus tiny --model {flags}", 1).stderr
    assert "Nothing needed encoding" in command("build --model bert --corpus tiny").stdout


def test_weights_that_change_during_a_build_stop_it(bert, monkeypatch):
    run = HiddenStates.run
    monkeypatch.setattr(
        HiddenStates, "run", lambda *a: os.utime(bert / "model.safetensors") or run(*a)
    )
    with pytest.raises(InputError, match="changed during the build"):
        encoders.build("store", bert, WORDS)


@pytest.fixture
def memory(monkeypatch):
    """A pass over more than `most` pieces fails as torch's allocator does."""
    run, limit = HiddenStates.run, {"most": 10**6}

    def limited(self, batch, capture):
        if batch.ids.numel() > limit["most"]:
            torch.empty(1 << 50)
        return run(self, batch, capture)

    monkeypatch.setattr(HiddenStates, "run", limited)
    return limit


def test_too_little_memory_is_met_with_smaller_batches(bert, corpus, memory, caplog):
    memory["most"] = 50
    built = encoders.build("store", bert, corpus, dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows(SENTENCES))
    assert 0 < caplog.text.count("Trying half as many") < 8


def test_finished_parts_stay_when_memory_runs_out(bert, memory, small_parts):
    sentences = {"train": [["the", "dog"]] * 64 + [["walk"] * 38]}
    memory["most"] = 30
    with pytest.raises(
        FeatstoreError, match=r"too little memory for bert.*parts are kept"
    ) as raised:
        encoders.build("store", bert, sentences)
    assert isinstance(raised.value, MemoryError)
    memory["most"] = 100
    assert encoders.build("store", bert, sentences).encoded_sentences == 1


@pytest.mark.parametrize(
    "models",
    [
        "--model 'run/*'",
        "--model run/checkpoint-20 run/checkpoint-100",
        "--model run/checkpoint-20 --model 'run/checkpoint-*'",
    ],
)
def test_several_checkpoints_are_built_in_order(models, corpus, command, tmp_path):
    for step in (100, 20):
        save_tiny(tmp_path / "run" / f"checkpoint-{step}", seed=step)
    (tmp_path / "run" / "logs").mkdir()
    lines = command(f"build {models} --corpus tiny --layers 1 --json").stdout.splitlines()
    assert [json.loads(line)["model"] for line in lines] == ["checkpoint-20", "checkpoint-100"]
    store = featstore.open("store")
    assert sorted(store.catalog()["step"]) == [20, 100]
    expected = Plain.load("run/checkpoint-100").rows(SENTENCES)
    assert_rows(store.features("checkpoint-100"), expected, [1], within=1e-3)


def test_models_of_one_name_are_told_apart(corpus, command, tmp_path):
    for seed, run in enumerate("ab"):
        save_tiny(tmp_path / run / "final", seed=seed)
    line = "build --model '*/final' --corpus tiny --layers 0"
    command(line)
    command(f"{line} --model-name x-{{name}}")
    names = list(featstore.open("store").catalog()["model"])
    assert names == ["a/final", "b/final", "x-a/final", "x-b/final"]
    before = contents(tmp_path / "store")
    assert "cannot share one --model-name" in command(f"{line} --model-name x", 2).stderr
    assert "No model folder matches" in command("build --model 'c/*' --corpus tiny", 1).stderr
    assert contents(tmp_path / "store") == before


def test_a_mistyped_folder_lists_its_neighbours(bert):
    for name in (Path("bret"), "./bret", "bret"):
        with pytest.raises(NotFoundError, match=r"bret is not a model.*Nearby: bert"):
            encoders.build("store", name, WORDS)
