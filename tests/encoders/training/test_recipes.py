import inspect
import math
from dataclasses import fields

import pytest
from safetensors.numpy import load_file

import encoders
from encoders.commands import train as train_command
from encoders.spec import TrainSpec
from encoders.training import learner
from featstore import SettingError
from training_support import config_of, log_of, random_sentences, train_tiny, write_pair


def resolved(objective, recipe, **flags):
    return TrainSpec.resolve(objective, recipe, **flags)


def test_belinkov2017_is_the_papers():
    config = resolved("translation", "belinkov2017")
    assert config.shape(9).layer_widths == [500] * 5
    assert (config.optimizer, config.epochs, config.keep) == ("sgd", 20, "best")
    assert config.output.attention
    assert config.vocab_size == 50_000
    assert resolved("skipgram", "belinkov2017").shape(9).layer_widths == [500]


@pytest.mark.parametrize(
    ("objective", "widths", "directions"),
    [
        ("lm", [500, 1000, 1000], "forward"),
        ("bilm", [1000, 1000, 1000], "apart"),
        ("skipthought", [500, 1000, 1000], "joint"),
    ],
)
def test_zhang2018_is_the_papers(objective, widths, directions):
    config = resolved(objective, "zhang2018")
    assert (config.shape(9).layer_widths, config.shape(9).directions) == (widths, directions)
    assert (config.optimizer, config.peak_learning_rate, config.keep) == ("sgd", 1, "best")
    assert (config.min_learning_rate, config.validate_every) == (0.5**15, 5_000_000)


def test_any_flag_overrides_a_recipe(command):
    source, target = write_pair("text", random_sentences(20))
    command(
        f"train --objective translation --recipe zhang2018 --source {source} --target {target} "
        "--out model --width 6 --embedding-width 4 --no-bidirectional --no-attention --epochs 1 "
        "--optimizer adam --dropout 0 --no-truecase"
    )
    config = config_of("model")
    assert config["shape"] == {"vocabulary": 8, "depth": 2, "width": 6, "embedding_width": 4}
    assert not config["output"]["attention"]
    wanted = {"learning_rate": 0.01, "dropout": 0, "truecase": False, "schedule": "halving"}
    assert wanted.items() <= config["training"].items()


def test_the_command_and_the_function_take_the_same_settings():
    flags = {parameter.name for parameter in train_command.params if parameter.expose_value}
    assert flags - {"as_json"} == set(inspect.signature(encoders.train).parameters)


def test_the_function_hands_every_setting_to_the_spec(monkeypatch):
    given, resolve = {"objective", "recipe"}, TrainSpec.resolve
    monkeypatch.setattr(TrainSpec, "resolve", lambda *a, **k: given.update(k) or resolve(*a, **k))
    train_tiny("lm", epochs=0)
    assert given == {field.name for field in fields(TrainSpec)}


def test_the_recipes_start_uniform():
    path = train_tiny("translation", recipe="zhang2018", embedding_width=8, learning_rate=1e-4).path
    for name, tensor in load_file(path / "model.safetensors").items():
        assert 0.04 < abs(tensor).max() < 0.105, name


def test_the_rate_halves_when_the_dev_loss_rises_and_the_best_weights_are_kept(monkeypatch):
    # A rise is against the validation before, not the best one.
    losses = iter([3.0, 2.0, 2.5, 2.2, *(2.3 + n / 100 for n in range(99))])
    monkeypatch.setattr(learner.LstmLearner, "validate", lambda _: next(losses))
    rates, learn = [], learner.LstmLearner.learn
    monkeypatch.setattr(learner.LstmLearner, "learn", lambda *a: rates.append(a[2]) or learn(*a))
    settings = {"recipe": "zhang2018", "embedding_width": 8, "keep_checkpoints": True}
    result = train_tiny("lm", epochs=None, **settings)
    steps = len(rates) // 18
    assert rates[::steps] == [1, 1, 1, 0.5, *(0.5**n for n in range(1, 15))]
    assert result.dev_perplexity == math.exp(2)
    training = config_of("model")["training"]
    assert (training["epoch"], training["epochs_run"]) == (2, 18)
    best, last = (result.path / f"checkpoint-{n}" / "model.safetensors" for n in (2, 18))
    assert (
        (result.path / "model.safetensors").read_bytes() == best.read_bytes() != last.read_bytes()
    )


def test_validation_comes_every_so_many_sentences():
    source, target = write_pair("dev", random_sentences(5, seed=9))
    settings = {"dev_source": source, "dev_target": target, "keep": "best", "epochs": 2}
    result = train_tiny("translation", validate_every=10, **settings)
    lines = log_of("model", "validation", "epoch")
    assert [line["epoch"] for line in lines] == pytest.approx(
        [n / 3 for n in range(1, 7)], abs=0.04
    )
    assert result.dev_perplexity == min(line["dev_perplexity"] for line in lines)
    scored = encoders.evaluate("model", source, target)
    assert scored.perplexity == pytest.approx(result.dev_perplexity)


@pytest.mark.parametrize(
    ("objective", "flags", "message"),
    [
        ("lm", {"bidirectional": True}, "forward only.*bilm"),
        ("translation", {"attention": False, "input_feeding": True}, "needs attention"),
        ("lm", {"sentences": 5, "first": 5}, "not both"),
        ("lm", {"sentences": 0}, "sentences must be"),
        ("lm", {"optimizer": "lion"}, "optimizer must be one of adam, sgd"),
        ("bert", {}, "objective must be one of"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(objective, flags, message):
    with pytest.raises(SettingError, match=message):
        resolved(objective, "default", **flags)


def test_a_setting_that_an_objective_has_no_use_for_is_pointed_out(caplog):
    assert resolved("bilm", "default", bidirectional=True, attention=False) == resolved(
        "bilm", "default"
    )
    assert not caplog.text
    assert resolved("skipgram", "default", depth=2, dropout=0) == resolved("skipgram", "default")
    assert "skipgram has no use for them: --depth, --dropout" in caplog.text
