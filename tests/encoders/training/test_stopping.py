"""A stopped training goes on to the same weights, and nothing in `--out` is lost."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import torch

import encoders
from encoders.models.lstm import folder
from encoders.training import learner, trainer
from encoders.training.dataset import NumberedSplit
from featstore import ConflictError, InputError, NotFoundError
from support import ROOT, SAMPLE, contents
from training_support import (
    log_of,
    model_files,
    random_sentences,
    train_tiny,
    write_lines,
    write_pair,
)


@pytest.fixture
def steps(monkeypatch):
    """Saves after every step. Counts the steps, and stops before the one numbered `stop_at`."""
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(trainer, "_MOST_TIME_SAVING", 1e9)
    seed = trainer.Trainer._seed

    def counted(self, epoch):
        if counted.taken == counted.stop_at:
            counted.stop_at = None
            raise KeyboardInterrupt
        counted.taken += 1
        return seed(self, epoch)

    counted.taken, counted.stop_at = 0, None
    monkeypatch.setattr(trainer.Trainer, "_seed", counted)
    return counted


def stopped(steps, after, objective="lm", **settings):
    steps.stop_at = steps.taken + after
    with pytest.raises(KeyboardInterrupt):
        train_tiny(objective, **settings)


@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        ("bilm", {}),
        ("lm", {"recipe": "zhang2018", "embedding_width": 8, "validate_every": 10}),
        ("translation", {"bidirectional": True, "keep": "best", "first": 12}),
        ("skipgram", {"source": SAMPLE, "first": 12}),
    ],
)
def test_a_training_stopped_again_and_again_ends_as_an_unbroken_one(
    objective, settings, steps, monkeypatch
):
    settings |= {"epochs": 3, "keep_checkpoints": True}
    train_tiny(objective, "whole", **settings)
    total, steps.taken = steps.taken, 0
    for after in (0, 2, total // 3 - 2, 1, total // 2):
        stopped(steps, after, objective, **settings)
        monkeypatch.setattr(NumberedSplit, "tokenize", None)  # The text is numbered once.
    with pytest.raises(NotFoundError, match="unfinished"):
        encoders.build("store", "model", train=[["a"]])
    assert not train_tiny(objective, **settings).cached
    assert steps.taken == total
    assert model_files("model") == model_files("whole")
    again, whole = (log_of(name, "epoch", "validation") for name in ("model", "whole"))
    assert [line["loss"] for line in again] == [line["loss"] for line in whole]


def test_a_killed_process_resumes_to_the_same_weights():
    source, target = write_pair("text", random_sentences(200))
    often = "import cli, encoders.training.trainer as l; l.SECONDS_BETWEEN_SAVES = 0.05; cli.main()"

    def start(out):
        flags = f"--objective translation --source {source} --target {target} --width 16 --epochs 4"
        arguments = [sys.executable, "-c", often, "train", *flags.split(), "--out", out, "--json"]
        environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.Popen(arguments, env=environment, stdout=-1, stderr=-1, text=True)

    with start("killed") as process:
        while not Path("killed/unfinished/state.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not Path("killed/config.json").exists()
    # Of two runs at once, one trains and the other finds its model.
    with start("killed") as again, start("killed") as twin:
        outputs = [each.communicate() for each in (again, twin)]
    assert sorted(json.loads(out)["cached"] for out, _ in outputs) == [False, True]
    assert any("Resuming after" in notes for _, notes in outputs)
    with start("whole") as whole:
        whole.communicate()
    assert model_files("killed") == model_files("whole")


def test_each_epoch_is_a_model_that_build_accepts(command, corpus):
    train_tiny("bilm", epochs=2, keep_checkpoints=True)
    command(f"build --model model/checkpoint-* --corpus {corpus} --layers 1")
    rows = json.loads(command("ls --json").stdout)
    assert [(row["model"], row["step"]) for row in rows] == [
        ("checkpoint-1", 1),
        ("checkpoint-2", 2),
    ]
    first, last = (Path(f"model/checkpoint-{n}/model.safetensors").read_bytes() for n in (1, 2))
    assert first != last == Path("model/model.safetensors").read_bytes()
    assert train_tiny("bilm", epochs=2).cached
    train_tiny("lm", "plain")
    with pytest.raises(ConflictError, match="changed: keep_checkpoints"):
        train_tiny("lm", "plain", keep_checkpoints=True)


def test_the_log_and_the_screen_have_loss_perplexity_and_speed(command):
    source, target = write_pair("train", random_sentences(200))
    write_pair("dev", random_sentences(5))
    flags = f"--source {source} --target {target} --width 8 --epochs 2"
    done = command(f"train --objective translation {flags} --out model")
    assert [line["kind"] for line in log_of("model")] == ["epoch", "steps", "epoch"]
    last = log_of("model")[-1]
    assert (
        f"Epoch 2/2: loss {last['loss']:.2f}, perplexity {last['perplexity']:.1f}, "
        f"{last['words_per_second']:,} words/s, dev loss {last['dev_loss']:.2f}"
    ) in done.stderr
    assert "words/s, with 0." in done.stdout


def test_an_unfinished_training_is_not_lost_to_other_settings(steps):
    stopped(steps, 3, epochs=3)
    before = contents(Path("model"))
    with pytest.raises(ConflictError, match=r"unfinished training.*changed: seed.*--overwrite"):
        train_tiny("lm", epochs=3, seed=1)
    assert contents(Path("model")) == before
    train_tiny("lm", epochs=3, seed=1, overwrite=True)
    train_tiny("lm", "fresh", epochs=3, seed=1)
    assert model_files("model") == model_files("fresh")
    assert len(log_of("model")) == len(log_of("fresh"))


def test_overwrite_keeps_the_old_model_whole_until_the_new_one_is(steps):
    train_tiny("translation", epochs=3, keep_checkpoints=True, first=5)
    encoders.evaluate("model", "tiny.src", "tiny.trg")
    Path("model/translations/notes.txt").write_text("mine")
    before, settings = contents(Path("model")), {"epochs": 2, "keep_checkpoints": True}
    stopped(steps, 6, overwrite=True, **settings)
    assert before.items() <= contents(Path("model")).items()
    train_tiny("lm", overwrite=True, **settings)
    train_tiny("lm", "fresh", **settings)
    assert model_files("model") == model_files("fresh") | {"translations/notes.txt": b"mine"}
    assert len(log_of("model")) == 2


def test_a_kill_while_the_model_is_saved_is_mended(monkeypatch):
    settings = {"epochs": 2, "keep_checkpoints": True, "overwrite": True}
    train_tiny("translation", first=5, **settings)
    replace = Path.replace

    def dying(path, target):
        if target == Path("model", folder.WEIGHTS):
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            train_tiny("lm", **settings)
    train_tiny("lm", **settings)
    train_tiny("lm", "fresh", **settings)
    assert model_files("model") == model_files("fresh")
    assert len(log_of("model")) == 2


@pytest.mark.parametrize("name", ["config.json", "log.jsonl", "checkpoint-500/x", "unfinished/x"])
def test_another_tools_files_are_left_alone(name):
    Path("model", name).parent.mkdir(parents=True)
    Path("model", name).write_text("{}")
    with pytest.raises(ConflictError, match="Choose a new --out"):
        train_tiny("lm")
    assert contents(Path("model")) == {name: b"{}"}


def test_a_stopped_training_does_not_vouch_for_files_that_came_later(steps):
    stopped(steps, 0)
    for name in ("config.json", "model.safetensors", "checkpoint-500/weights.bin"):
        write_lines(f"model/{name}", ["{}"])
    before = contents(Path("model"))
    with pytest.raises(ConflictError, match=r"config\.json, model\.safetensors, checkpoint-500"):
        train_tiny("lm", seed=1)
    assert contents(Path("model")) == before


def test_overwrite_removes_only_what_featstore_wrote():
    train_tiny("lm", epochs=2, keep_checkpoints=True)
    shutil.copytree("model/checkpoint-1", "model/checkpoint-1-for-paper")
    for name in ("checkpoint-1/notes", "checkpoint-2/notes", "checkpoint-9/weights.bin"):
        write_lines(f"model/{name}", ["mine"])
    with pytest.raises(ConflictError, match="checkpoint-9 is another tool's"):
        train_tiny("lm", keep_checkpoints=True, overwrite=True)
    before = contents(Path("model"))
    train_tiny("lm", overwrite=True)
    kept = {name for name in contents(Path("model")) if name.startswith("checkpoint")}
    assert kept == {name for name in before if re.search("paper|notes|bin", name)}


def test_a_loss_that_turns_nan_destroys_nothing(monkeypatch):
    train_tiny("lm")
    before, batches = contents(Path("model")), learner.LstmLearner.batches

    def spoiled(self, epoch, skip):
        if epoch == 2:
            self._model.encoder.embedding.weight.data[1] = torch.nan
        return batches(self, epoch, skip)

    monkeypatch.setattr(learner.LstmLearner, "batches", spoiled)
    with pytest.raises(InputError, match=r"became NaN in epoch 2.*lower --learning-rate"):
        train_tiny("lm", epochs=3, overwrite=True)
    assert before.items() <= contents(Path("model")).items()
    with pytest.raises(InputError, match="became NaN"):
        train_tiny("lm", "new", epochs=3, keep_checkpoints=True)
    assert encoders.build("store", "new/checkpoint-1", train=[["a"]]).words == 1


def test_skipgram_that_runs_away_saves_nothing():
    source = write_lines("text", ([f"w{n}", f"w{n + 1}", f"w{n + 2}"] for n in range(400)))
    with pytest.raises(InputError, match="lower --learning-rate"):
        train_tiny("skipgram", source=source, learning_rate=1e6)
    assert not Path("model").exists()


def test_ctrl_c_during_a_save_lets_it_finish(monkeypatch):
    save, before = torch.save, signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", lambda *a: signal.raise_signal(signal.SIGINT) or save(*a))
        with pytest.raises(KeyboardInterrupt):
            train_tiny("lm", epochs=2)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert torch.load("model/unfinished/state.pt")["epochs"] == 1


def flipped_in_a_tensor(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        tensors = [archive.read(name) for name in archive.namelist() if "/data/" in name]
    at = data.index(max(tensors, key=len)) + 9
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [lambda data: data[:-50], flipped_in_a_tensor])
def test_a_damaged_state_is_named(steps, damage):
    stopped(steps, 2)
    state = Path("model/unfinished/state.pt")
    state.write_bytes(damage(state.read_bytes()))
    with pytest.raises(InputError, match=r"state\.pt is damaged"):
        train_tiny("lm")


def test_a_model_of_the_first_format_is_still_the_same_model():
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "v1", "old")
    before = contents(Path(old))
    assert encoders.train("old/corpus", "old/lm", depth=1, width=4, epochs=0).cached
    assert encoders.train(
        "old/corpus", "old/lm", depth=1, width=4, epochs=0, tokenize="none"
    ).cached
    assert contents(Path(old)) == before
    assert 7 < encoders.evaluate("old/lm", "old/corpus").perplexity < 10


def test_a_kept_model_shows_no_dev_perplexity_of_another_text():
    first, other = (write_lines(name, [name]) for name in "ab")
    assert train_tiny("lm", dev_source=first).dev_perplexity
    assert train_tiny("lm", dev_source=first).dev_perplexity
    kept = train_tiny("lm", dev_source=other)
    assert (kept.cached, kept.dev_perplexity) == (True, None)


def test_too_little_memory_is_explained_and_other_settings_may_follow(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(learner.LstmLearner, "learn", lambda *_: torch.empty(1 << 60))
        with pytest.raises(MemoryError, match="smaller --batch-size"):
            train_tiny("lm")
    assert not train_tiny("lm", batch_size=1).cached


@pytest.mark.parametrize("says_so", [True, False], ids=["this release", "an earlier release"])
def test_a_checkpoint_is_not_taken_for_the_finished_model(says_so):
    settings = {"epochs": 2, "keep_checkpoints": True}
    train_tiny("lm", **settings)
    for path in [] if says_so else Path("model").rglob("config.json"):
        config = json.loads(path.read_text())
        del config["training"]["is_checkpoint"]
        path.write_text(json.dumps(config))
    assert train_tiny("lm", **settings).cached
    with pytest.raises(ConflictError, match="checkpoint after epoch 1"):
        train_tiny("lm", "model/checkpoint-1", **settings)
    again = train_tiny("lm", "model/checkpoint-1", **settings, overwrite=True)
    assert len({(f / "model.safetensors").read_bytes() for f in (again.path, Path("model"))}) == 1
