import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import encoders
import featstore
from featstore import NotFoundError
from support import FORMS, SCRIPT, SENTENCES, contents, imports_of

BUILD = "build --model lm --corpus tiny"


def test_the_main_job(corpus, format, command):
    command("train --objective lm --source tiny --depth 4 --width 8 --epochs 1 --out models/lm")
    built = command(f"build --model models/lm --corpus tiny/ --format {format} --json").stdout
    shutil.rmtree("models")
    assert built.count("\n") == 1
    assert json.loads(built) | {"seconds": 0} == {
        "model": "lm",
        "corpus": "tiny",
        "sites": ["residual"],
        "layers": [0, 1, 2, 3, 4],
        "sentences": len(SENTENCES),
        "words": len(FORMS),
        "encoded_sentences": len(SENTENCES),
        "seconds": 0,
        "unknown_share": 0,
        "audit": {"unknown_words": 0},
        "rows": "word",
        "pooling": None,
    }
    (result,) = json.loads(command("probe --layer 4 --json").stdout)
    promised = "id model corpus layer layers task probe seed metric score accuracy dev_accuracy"
    assert set(result) >= {*promised.split(), "baseline", "words", "cached"}
    assert (result["layer"], result["layers"], result["task"]) == (4, [4], "upos")
    names = ("dev_accuracy", "accuracy", "accuracy_low", "accuracy_high", "baseline")
    scores = "{:.1f} {:.1f} {:.1f}-{:.1f} {:.1f}".format(*(100 * result[name] for name in names))
    row = f"4 upos linear 0 {scores} {result['words']} {result['classes']} yes".split()
    printed = [line.split() for line in command("probe --layer 4 --details").stdout.splitlines()]
    assert printed[4] == f"4 {scores.replace('-', ' to ')}".split()
    assert [*row, result["id"][:8]] in printed
    swept = json.loads(command("probe --layer all --task xpos --probe mlp --json").stdout)
    assert [(each["layer"], each["probe"]) for each in swept] == [(n, "mlp") for n in range(5)]
    assert featstore.open("store")["lm", 4, "tiny"][:10].compute().shape == (10, 8)


def test_ls_and_info_show_the_entry(model, corpus, command):
    said = command(f"{BUILD} --layers 0,2 --meta step=1000 --model-name [red]x\x1b").stdout
    assert "vocabulary lacks 0.0%" in said
    row = command("ls").stdout.splitlines()[2].split()
    assert row[:7] == ["[red]x\\x1b", "tiny", "0,2", str(len(FORMS)), "16", "float16", "hdf5"]
    listed = json.loads(command("ls --json").stdout)
    assert [(each["layer"], each["step"]) for each in listed] == [(0, 1000), (2, 1000)]
    assert json.loads(command("probe --layer 2 --json").stdout)[0]["step"] == 1000
    (entry,) = json.loads(command("info --json").stdout)
    assert Path(entry["layers"][1]["path"]).exists()
    assert entry["layers"][1]["path"] in command("info").stdout


def test_the_store_comes_from_the_flag_else_the_environment(model, corpus, command, monkeypatch):
    monkeypatch.setenv("FEATSTORE_STORE", "from-environment")
    command(BUILD)
    command(f"{BUILD} --store from-flag")
    stores = {path.parent.name for path in Path().glob("*/featstore.json")}
    assert stores == {"from-environment", "from-flag"}


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("build --model lm --corpus absent", 1, "absent does not exist"),
        ("build --model lm --corpus empty.txt", 1, "empty.txt holds no sentences"),
        ("build --model lm --corpus bad.conllu", 1, "bad.conllu, line 2: "),
        ("build --model absent --corpus tiny", 1, "absent is not a model"),
        ("build --model lm", 2, "--corpus"),
        (f"{BUILD} --layers 2-3", 1, "no layer 3. Choose --layers from 0-2"),
        (f"{BUILD} --layers 3-1", 2, "Write 4, 0-4, 0,2 or all"),
        (f"{BUILD} --meta step", 2, "key=value"),
        (f"{BUILD} --device cuda:99", 1, "CUDA devices"),
        (f"{BUILD} --store tiny", 1, "tiny is not a store"),
        (f"{BUILD} --store empty.txt", 1, "empty.txt is not a store"),
        ("train --source absent.txt --out new", 1, "absent.txt does not exist"),
        ("train --source empty.txt --out new", 1, "holds no sentences"),
        ("probe --layer 1", 1, r"no layer 1 \(stored: 0\). Add it: featstore build --layers 1"),
        ("probe --layer 9", 1, "The model's layers are 0-2"),
        ("probe --model bert", 1, "It holds: lm on tiny"),
        ("probe --task pos", 1, "Choose --task from: upos, xpos, Number"),
        ("probe --memory lots", 2, "2GB"),
        ("probe --seed -1", 2, "seeds"),
        ("probe --store absent", 1, "There is no store at"),
        ("ls --store tiny", 1, "not a store"),
        ("rm --model bert", 1, "It holds: lm on tiny"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    model, corpus, command, line, code, message
):
    encoders.build("store", model, corpus, layers=[0])
    Path("empty.txt").touch()
    Path("bad.conllu").write_text("# sent_id = 1\n1\tdog\n")
    before = contents(Path())
    result = command(line, code)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1
    assert re.search(message, result.stderr.splitlines()[-1])
    assert contents(Path()) == before


def test_several_entries_are_listed_as_choices(model, corpus, command):
    command(BUILD)
    command(f"{BUILD} --model-name second")
    assert "lm on tiny, second on tiny" in command("probe --layer 1", 1).stderr
    assert "second on tiny" in command("probe --layer 1 --model second").stdout


def test_debug_shows_the_traceback(command):
    with pytest.raises(NotFoundError):
        command("build --model lm --corpus absent --debug")


@pytest.mark.parametrize("words", [["--help"], ["probe", "--help"]])
def test_help_loads_no_large_library(words):
    modules = imports_of(*words)
    assert "click" in modules
    assert not modules & {"torch", "numpy", "pandas", "dask", "pyarrow", "rich"}


def test_a_users_own_files_do_not_shadow_the_packages(model, corpus):
    encoders.build("store", model, corpus)
    for name in ("cli.py", "probes.py", "encoders.py"):
        Path(name).write_text("raise SystemExit('shadowed')")
    done = subprocess.run([SCRIPT, "probe", "--layer", "1"], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:10]) == (0, "lm on tiny")


def test_a_terminal_shows_rate_and_time_left_and_ctrl_c_stops_cleanly(corpus):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 120, 0, 0))
    line = "train --source tiny --width 8 --epochs 1000000 --out endless"
    with subprocess.Popen(
        [SCRIPT, *line.split()],
        stdin=terminal,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        shown = b""
        try:
            for pattern in (rb"Training.*[\d,]+ words/s, [^\n]*\d:\d\d left", rb"Stopped"):
                while not re.search(pattern, shown):
                    assert select.select([screen], [], [], 120)[0], shown
                    shown += os.read(screen, 4096)
                if b"Stopped" not in shown:
                    process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
    assert b"Traceback" not in shown
    assert not Path("endless/config.json").exists()


@pytest.mark.parametrize("format", ["hdf5"])
def test_a_flag_that_overrides_an_earlier_one_says_so(store, command):
    assert "Only the last --model counts" in command("ls --model other --model=lm").stderr
    assert not command("ls --model lm").stderr


@pytest.mark.parametrize("start", [[SCRIPT], [sys.executable, "-m", "featstore"]])
def test_a_users_own_modules_do_not_replace_ours(model, corpus, start):
    for name in ("cli", "probes", "encoders"):
        Path(f"{name}.py").write_text("raise SystemExit('It ran a file of the user.')")
    lines = (
        ["build --model lm --corpus tiny --workers 1"]
        if len(start) == 1
        else ["build --model lm --corpus tiny", "probe --layer 1 --workers 1"]
    )
    for line in lines:
        subprocess.run([*start, *line.split()], check=True, env=os.environ | {"PYTHONPATH": "."})
    assert featstore.open().features().layers == [0, 1, 2]
