"""A model in memory is hashed as it is now, and handed back as it was."""

import copy
import pickle
import random

import accelerate
import numpy as np
import peft
import pytest
import torch
import transformers
from tokenizers.normalizers import Replace

import encoders
from featstore import ConflictError, InputError, SettingError
from support import SENTENCES
from transformer_support import TINY, Plain, assert_rows, tiny_model, tiny_tokenizer

WORDS = SENTENCES[:6]


@pytest.fixture
def tokenizer():
    return tiny_tokenizer("wordpiece")


@pytest.fixture
def masked(tokenizer):
    return tiny_model("bert", tokenizer, transformers.AutoModelForMaskedLM, **TINY["bert"][1])


def train(model, tokenizer, after_step):
    """With dropout, mixed precision, a part in eval mode and each kind of random number."""
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    model.train()
    model.bert.embeddings.eval()
    for step in range(3):
        ids = tokenizer(" ".join(random.choice(WORDS)), return_tensors="pt")["input_ids"]
        with torch.autocast("cpu"):
            (model(ids, labels=ids).loss * np.random.uniform(1, 2)).backward()
            after_step(step)
        optimiser.step()
        optimiser.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("tapped", [False, True])
def test_building_inside_a_training_loop_changes_nothing(masked, tokenizer, tapped):
    undisturbed = train(copy.deepcopy(masked), tokenizer, lambda step: None)
    taps = ["bert.embeddings", *(f"bert.encoder.layer.{n}" for n in range(3))]
    given = {"model": masked, "tokenizer": tokenizer}
    if tapped:
        given = {"model": encoders.TappedModel(masked, taps, tokenizer)}
    snapshots = []

    def build(step):
        settings = {"corpus": WORDS, "model_name": f"step{step}", "dtype": "float32", **given}
        built = encoders.build("store", meta={"step": step}, **settings)
        assert built.encoded_sentences == len(WORDS)
        assert encoders.build("store", **settings).encoded_sentences == 0
        snapshots.append((built.features, pickle.loads(pickle.dumps(masked)).bert.eval()))

    weights = train(masked, tokenizer, build)
    assert all(torch.equal(weights[name], undisturbed[name]) for name in weights)
    assert (masked.training, masked.bert.embeddings.training) == (True, False)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in masked.modules())
    assert masked(torch.tensor([[5]]), output_hidden_states=True).hidden_states[3].requires_grad
    for features, model in snapshots:
        assert_rows(features, Plain(model, tokenizer).rows(WORDS))


def test_all_is_put_back_after_a_failure(masked, tokenizer):
    def draw_and_fail(*_):
        torch.rand(1), random.random(), np.random.rand()
        raise KeyboardInterrupt

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]

    masked.train().bert.encoder.register_forward_hook(draw_and_fail)
    before = states()
    with pytest.raises(KeyboardInterrupt):
        encoders.build("store", masked, WORDS, tokenizer=tokenizer, device="cpu")
    assert states() == before
    assert masked.bert.encoder.training
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("change", ["weights", "outputs", "tokenizer"])
def test_a_changed_model_is_never_taken_for_the_stored_one(masked, tokenizer, change):
    encoders.build("store", masked, WORDS, tokenizer=tokenizer)
    if change == "weights":
        masked.bert.embeddings.word_embeddings.weight.data[-1, 0] += 1e-3
    elif change == "outputs":
        without_a_unit = torch.arange(24) != 5
        neurons = masked.bert.encoder.layer[2].intermediate
        neurons.register_forward_hook(lambda _, inputs, output: output * without_a_unit)
    else:
        tokenizer.backend_tokenizer.normalizer = Replace("e", "E")
    with pytest.raises(ConflictError, match=f"changed: .*{change}"):
        encoders.build("store", masked, WORDS, tokenizer=tokenizer)


def test_a_tokenizer_set_up_for_training_cuts_nothing(masked, tokenizer):
    expected = Plain(masked.bert, tokenizer).rows([["walking", "[MASK]"]])
    tokenizer.padding_side = "left"
    tokenizer("a b", truncation=True, max_length=3, padding="max_length")
    settings = {"tokenizer": tokenizer, "dtype": "float32"}
    built = encoders.build(
        "store", torch.nn.DataParallel(masked), [["walking", "[MASK]"]], **settings
    )
    assert_rows(built.features, expected)
    assert built.model == "BertForMaskedLM"


def test_a_half_precision_model_runs_as_it_is(masked, tokenizer):
    expected = Plain(masked.bert, tokenizer).rows(WORDS)
    built = encoders.build("store", masked.bfloat16(), WORDS, tokenizer=tokenizer)
    assert_rows(built.features, expected, within=0.1)
    assert masked.dtype == torch.bfloat16


def test_a_module_that_does_more_in_train_is_told_of_both_changes(masked, tokenizer):
    layer, modes = masked.train().bert.encoder.layer[0], []
    layer.train = lambda mode: modes.append(mode) or torch.nn.Module.train(layer, mode)
    encoders.build("store", masked, WORDS, tokenizer=tokenizer)
    assert modes == [False, True]


def test_lora_is_run_and_a_learnt_prompt_is_refused(masked, tokenizer):
    prompt = peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=2)
    with pytest.raises(InputError, match="learnt prompt"):
        encoders.build(
            "store",
            peft.get_peft_model(copy.deepcopy(masked.bert), prompt),
            WORDS,
            tokenizer=tokenizer,
        )
    model = peft.get_peft_model(masked.bert, peft.LoraConfig(init_lora_weights=False))
    built = encoders.build("store", model, WORDS, tokenizer=tokenizer, dtype="float32")
    assert_rows(built.features, Plain(model.merge_and_unload().eval(), tokenizer).rows(WORDS))


def test_accelerates_mixed_precision_is_off_during_a_build(masked, tokenizer):
    expected = Plain(masked.bert, tokenizer).rows(WORDS)
    model = accelerate.Accelerator(mixed_precision="bf16", cpu=True).prepare(masked.bert)
    wrapped = model.forward
    built = encoders.build("store", model, WORDS, tokenizer=tokenizer, dtype="float32")
    assert_rows(built.features, expected)
    assert model.forward is wrapped


def test_what_is_missing_is_named(masked, tokenizer):
    with pytest.raises(SettingError, match="pass tokenizer="):
        encoders.build("store", masked, WORDS)
    with pytest.raises(SettingError, match="--untrained does not apply"):
        encoders.build("store", masked, WORDS, tokenizer=tokenizer, untrained=True)
    with pytest.raises(SettingError, match=r"A Linear cannot be built.*TappedModel"):
        encoders.build("store", torch.nn.Linear(2, 2), WORDS)


@pytest.mark.cuda
def test_a_model_goes_to_the_device_and_comes_back(masked, tokenizer):
    built = encoders.build(
        "store", masked, WORDS, tokenizer=tokenizer, device="cuda", dtype="float32"
    )
    assert masked.device.type == "cpu"
    assert_rows(built.features, Plain(masked.bert, tokenizer).rows(WORDS))
