"""Several processes and people on one store."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import featstore
import probes
from featstore import FeatstoreError
from support import SCRIPT, SENTENCES, change_embedding, contents, needs, plain_layers

PROBE = {"layers": [0], "epochs": 1, "device": "cpu"}

# The real command, which halts before its third part until the file `go` exists.
HALTING = """
import itertools, os, pathlib, time
import cli
from encoders.models.lstm.saved import LstmModel
from featstore.storage.writing import layers as layer_writing

layer_writing.PART_ROWS, calls, encode = (64, 64), itertools.count(), LstmModel.run

def halting(*arguments):
    if next(calls) == 2:
        pathlib.Path(f"halted-{os.getpid()}").touch()
        while not os.path.exists("go"):
            time.sleep(0.02)
    return encode(*arguments)

LstmModel.run = halting
cli.main()
"""


@pytest.fixture
def start(model, corpus, format):
    """Starts a build in a process of its own, and returns once it has said or done `until`."""
    started = []

    def start_build(flags, until=None):
        line = f"build --corpus tiny --format {format} --dtype float32 --device cpu {flags}"
        said = Path(f"said-{len(started)}")
        with said.open("w") as file:
            build = subprocess.Popen([sys.executable, "-c", HALTING, *line.split()], stderr=file)
        started.append(build)
        while not (until in said.read_text() if until else Path(f"halted-{build.pid}").exists()):
            assert build.poll() is None, said.read_text()
            time.sleep(0.02)
        return build

    yield start_build
    for build in started:
        build.kill()
        build.wait()


@pytest.fixture
def other(model):
    change_embedding(shutil.copytree(model, model.with_name("other")), lambda w: w.__imul__(2))
    return model.with_name("other")


def assert_holds(name, model):
    for layer, expected in enumerate(plain_layers(model, SENTENCES)):
        np.testing.assert_allclose(featstore.open()[name, layer, "tiny"], expected, atol=1e-5)


def test_a_build_under_way_blocks_no_reader_probe_or_other_build(start, build, model, other):
    first = build(layers=[0], dtype="float32").features.layer(0).compute()
    halted = start("--model lm")
    store = featstore.open()
    assert store.catalog()["finished"].tolist() == [True, False, False]
    np.testing.assert_array_equal(store["lm", 0, "tiny"], first)
    assert not probes.run(store.features("lm"), **PROBE)["cached"].any()
    build(model=other, dtype="float32")
    store.remove("other", "tiny", layers=[2])
    build(model=other, dtype="float32")
    assert store.verify().empty
    Path("go").touch()
    assert halted.wait(60) == 0
    assert_holds("lm", model)
    assert_holds("other", other)
    assert probes.run(store.features("lm"), **PROBE)["cached"].all()


def test_labels_that_change_during_a_build_stay_changed(start, build):
    words = len(build(layers=[0], dtype="float32").features)
    halted = start("--model lm")
    featstore.open().add_labels("tiny", {"upos": ["X"] * words}, overwrite=True)
    Path("go").touch()
    assert halted.wait(60) == 0
    assert set(featstore.open().features().words["upos"]) == {"X"}


def test_a_second_build_of_a_name_waits_and_a_kill_leaves_no_lock(start, other):
    first = start("--model lm")
    second = start("--model other --model-name lm --overwrite", until="Waiting")
    first.send_signal(signal.SIGKILL)
    Path("go").touch()
    assert second.wait(60) == 0
    assert_holds("lm", other)
    assert len(list(Path("store/features").iterdir())) == 1


def test_an_open_handle_never_gives_rows_of_the_entry_that_replaced_its_own(store, build, other):
    features = store.features()
    layer, dataset = features.layer(1), features.dataset(layer=1, task="upos")
    old = layer.compute()
    new = build(model=other, model_name="lm", overwrite=True).features.layer(1).compute()
    assert not np.array_equal(new, old)
    reads = [layer.compute, lambda: features.layer(1).compute(), lambda: dataset[len(old) - 1]]
    for read in reads:
        with pytest.raises(FeatstoreError, match="replaced"):
            read()
    np.testing.assert_array_equal(store["lm", 1, "tiny"], new)


def read_only(folder, line):
    """The real command, where not even root can write to the folder."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount --bind -o ro {folder} {folder}"
    if not shutil.which("unshare") or subprocess.run([*private, mount], check=False).returncode:
        pytest.skip("needs unshare, to mount a folder read-only")
    line = f"{mount} && {sys.executable} -c 'import cli; cli.main()' {line}"
    return subprocess.run([*private, line], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("format", ["hdf5"])
def test_a_read_only_store_is_probed_with_results_elsewhere(store, command):
    probe = "probe --epochs 1 --device cpu --layer"
    command(f"{probe} 0")
    before = contents(store.path)
    unsaved = read_only("store", f"{probe} 1")
    assert unsaved.returncode == 0
    assert "--results" in unsaved.stderr
    done = read_only("store", f"{probe} 0,1 --results mine")
    assert done.returncode == 0, done.stderr
    mine = featstore.open(results="mine")
    assert len(probes.results(mine)) == 2
    assert len(probes.results(store)) == len(list(Path("mine").rglob("result.json"))) == 1
    command("compare --layer 1 --against layer=0 --results mine")
    next(Path("mine").rglob("predictions.parquet")).write_bytes(b"")
    assert read_only("store", "verify --results mine --repair").returncode == 0
    assert len(probes.results(mine)) == 1
    assert contents(store.path) == before


@pytest.mark.parametrize("name", ["../../out", "/", "..", "a b/c", "模型", "-x", "a" * 300])
def test_any_name_stays_inside_the_store(build, tmp_path, name):
    def outside():
        return {k: v for k, v in contents(tmp_path).items() if not k.startswith("a/b/store/")}

    before = outside()
    features = build(store="a/b/store", layers=[0], model_name=name, corpus_name=name).features
    store = featstore.open("a/b/store")
    np.testing.assert_array_equal(store[name, 0, name], features.layer(0))
    assert outside() == before
    store.remove(name, name)
    assert outside() == before
    assert store.catalog().empty


@pytest.mark.parametrize(
    "moved", ["features", "features/*", "features/*/1", "corpora/*", "results"]
)
def test_rm_deletes_nothing_behind_a_link_that_leaves_the_store(store, moved):
    probes.run(store.features(), **PROBE)
    inside, outside = next(store.path.glob(moved)), Path("outside").absolute()
    inside.rename(outside)
    inside.symlink_to(outside)
    (outside / "thesis.tex").write_text("Years of work.")
    before = contents(outside)
    with suppress(FeatstoreError):
        store.remove("lm", "tiny")
    assert contents(outside) == before
    assert store.catalog().empty


@pytest.mark.parametrize("format", ["hdf5"])
def test_a_build_that_has_nothing_to_write_needs_no_right_to_write(build):
    store = build(layers=[0, 1], meta={"size": "small"}).features._entry.layout.root
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    as_a_user = [needs("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(*flags):
        line = [*as_a_user, SCRIPT, "build", "--model", "lm", "--corpus", "tiny", "--json", *flags]
        return subprocess.run(line, capture_output=True, text=True, check=False)

    assert json.loads(run("--layers", "1", "--meta", "size=small").stdout)["encoded_sentences"] == 0
    for flags in (["2"], ["1", "--meta", "size=large"], ["1", "--format", "zarr"]):
        assert "Permission denied" in run("--layers", *flags).stderr
