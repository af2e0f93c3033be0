"""Builds and sweeps on a real cluster."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import urllib3
from distributed import Client, Security
from sklearn.svm import SVC

import featstore
import probes
from bucket_support import NO_OTHER_SETTINGS, WRITER, free_ports
from cluster_spy import watched
from cluster_support import Processes
from featstore import FeatstoreError, InputError, SettingError, progress
from featstore.compute.cluster import Cluster, local_client
from featstore.compute.devices import WORKER_NUMBER, resolve_device
from featstore.storage.writing.entries import EntryWriter
from support import FORMS, PART_ROWS, ROOT, SENTENCES, change_embedding, vocabulary
from text_support import statements

PARTS = -(-len(FORMS) // PART_ROWS)


@pytest.fixture(scope="module")
def _processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("cluster")).start() as processes:
        yield processes


@pytest.fixture
def cluster(_processes):
    """With two workers, on which `watched` notes what happens."""
    while sum(each.poll() is None for each in _processes.workers.values()) < 2:
        add_worker(_processes)
    _processes.wait()
    _processes.client.run(watched, "reset")
    return _processes


@pytest.fixture
def client(cluster):
    return cluster.client


@pytest.fixture
def format():
    return None


def add_worker(cluster):
    path = os.pathsep.join([str(ROOT / "tests" / "helpers"), os.environ.get("PYTHONPATH", "")])
    own = {"PYTHONPATH": path, "FEATSTORE_CACHE": str(cluster.folder / "cache")}
    return cluster.add_worker("--preload", "cluster_spy", **own, **WRITER, **NO_OTHER_SETTINGS)


def assert_same_entry(store, other="alone"):
    ours, theirs = featstore.open(store), featstore.open(other)
    unlike = ["format", "bytes"]
    pd.testing.assert_frame_equal(*(s.catalog().drop(columns=unlike) for s in (ours, theirs)))
    for layer in theirs.features().layers:
        found, expected = (s.features().layer(layer).compute() for s in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-6)
    assert ours.verify().empty


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.mark.parametrize("settings", [{}, {"format": "zarr", "context": "document"}])
def test_workers_build_what_one_process_builds(settings, build, client, encoder_calls, monkeypatch):
    bars, track = [], progress.track
    monkeypatch.setattr(progress, "track", lambda *given: bars.append(given) or track(*given))
    assert build(client=client, model="lm", **settings).encoded_sentences == len(SENTENCES)
    assert not encoder_calls.loads
    assert bars[1:] == [("Encoding", len(FORMS), "words")]
    seen = client.run(watched).values()
    assert [each["loads"] for each in seen] == [1, 1]
    assert sum(each["parts"] for each in seen) == PARTS
    assert max(size for each in seen for size in each["returned"]) < 20, "Bytes, for each task."
    build(store="alone", **settings)
    assert_same_entry("store")
    assert not list(Path().glob("store/features/*/run"))


def test_a_transformer_into_a_bucket_and_its_probes(build, bert, bucket, client):
    features = build(store=bucket, model=bert, client=client).features
    build(store="alone", model=bert)
    assert_same_entry(bucket)
    assert not probes.run(features, [1], epochs=1, client=client)["cached"].any()
    assert probes.run(features, [1], epochs=1)["cached"].all()


def test_workers_build_and_probe_texts_and_tokens(build, bert, client):
    statements().to_csv("pets.csv", index=False)
    for rows in ("text", "token"):
        settings = {"model": bert, "corpus": "pets.csv", "rows": rows, "layers": 1}
        features = build(store=rows, client=client, **settings).features
        alone = build(store=f"{rows}-alone", **settings).features
        assert_same_entry(rows, f"{rows}-alone")
        for probe in ("linear", SVC(), *["attention"] * (rows == "token")):
            settings = {"where": "position<9", "cv": 2, "probe": probe}
            found = probes.run(features, client=client, **settings)
            assert found["fold_scores"][0] == probes.run(alone, **settings)["fold_scores"][0]


def test_workers_build_several_sites_in_one_pass(build, client):
    for store, cluster in (("store", client), ("alone", None)):
        build(store=store, site="residual,cell", client=cluster)
    assert sum(each["parts"] for each in client.run(watched).values()) == PARTS
    assert_same_entry("store")
    np.testing.assert_allclose(
        *(featstore.open(s).features(site="cell").layer(2) for s in ("store", "alone")), atol=2e-3
    )


def test_an_overflow_in_later_parts_gives_one_scaled_layer(build, model, client, corpus, caplog):
    late = (corpus / "test.conllu").read_text().replace("\tthe\t", "\tzebra\t")
    (corpus / "test.conllu").write_text(late)
    assert "zebra" not in vocabulary(model)
    change_embedding(model, lambda weights: weights[0].fill(1e6))
    build(client=client)
    assert caplog.text.count("Layer 0 has values too large or too fine for its type") == 1
    assert len(list(Path().glob("store/features/*/0/*"))) == 1
    build(store="alone")
    assert list(featstore.open().catalog()["dtype"]) == ["float16x1024", "float16", "float16"]
    assert_same_entry("store")


def test_a_models_error_arrives_as_it_would_here(build, model, client):
    change_embedding(model, lambda weights: weights.fill(np.nan))
    with pytest.raises(InputError, match=r"NaN or infinity in layer 0 for sentence [0-9]"):
        build(client=client)
    assert featstore.open().catalog().empty


def test_workers_probe_as_one_process_does(store, features, client, command, cluster):
    settings = {"task": "upos,xpos", "seed": "0,1", "epochs": 2, "control": True}
    spread = probes.run(features, [0, 2], client=client, **settings)
    assert sum(each["layers"] for each in client.run(watched).values()) == 2
    assert probes.run(features, [0, 2], **settings)["cached"].all()
    shutil.rmtree("store/results")
    pd.testing.assert_frame_equal(spread, probes.run(features, [0, 2], **settings))
    line = f"probe --layer 0+1 --epochs 1 --mdl --results mine --scheduler {cluster.file} --json"
    assert json.loads(command(line).stdout)[0]["code_length"] > 0
    assert len(list(Path().glob("mine/*/result.json"))) == 2


def test_killed_workers_and_a_late_one_change_nothing(build, cluster, client):
    """One dies between a part's file and its record, the other in the middle of encoding."""
    names = [name for name, process in cluster.workers.items() if process.poll() is None]
    client.run(watched, "reset", stall="record")
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build, client=client)
        stalled = wait_until(
            lambda: [s["name"] for s in client.run(watched).values() if s["stalled"]]
        )
        client.run(watched, "reset", stall="encode")
        cluster.kill(stalled[0])
        wait_until(
            lambda: any(s["stalled"] for s in client.run(watched, on_error="ignore").values())
        )
        (other,) = set(names) - {stalled[0]}
        cluster.kill(other)
        add_worker(cluster)
        building.result()
    build(store="alone")
    assert_same_entry("store")
    assert not list(Path().rglob("*.partial"))


def test_parts_are_kept_when_the_store_cannot_be_asked_about_them(build, client, monkeypatch):
    def unreachable(_):
        raise OSError("No answer.")

    with monkeypatch.context() as patch:
        patch.setattr(EntryWriter, "catch_up", unreachable)
        with pytest.raises(OSError, match="No answer"):
            build(client=client)
    assert build().encoded_sentences == 0


def test_a_worker_of_an_ended_build_writes_nothing(build, client, monkeypatch):
    def interrupt(bar, *_):
        if bar._title != "Encoding":
            return
        # Both, since a write that has begun does finish.
        wait_until(lambda: all(each["stalled"] for each in client.run(watched).values()))
        raise KeyboardInterrupt

    client.run(watched, "reset", stall="encode", after=1)
    with monkeypatch.context() as patch:
        patch.setattr(progress.Bar, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            build(client=client, dtype="float32")
    featstore.open().remove("lm", "tiny")
    client.run(watched, "go on")
    build(store="next", client=client)
    assert not list(Path().glob("store/features/*"))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("no store", "does not see this build in .*store. Put the store"),
        ("no model", "cannot see the model"),
        ("other model", r"another model as .*lm \(changed: weights\)"),
        ("other version", r"runs featstore 0\.0\.1, not .* Install the same"),
    ],
)
def test_a_worker_that_cannot_take_part_is_named_first(fault, said, build, client):
    address = min(client.nthreads())
    client.run(watched, "reset", fault=fault, workers=[address])
    with pytest.raises(FeatstoreError, match=f"No work was begun.*\n{address}: .*{said}"):
        build(client=client)
    assert not sum(each["parts"] for each in client.run(watched).values())
    assert featstore.open().catalog().empty


def test_a_worker_without_the_store_is_named_before_a_sweep(features, client):
    client.run(watched, "reset", fault="no store")
    with pytest.raises(FeatstoreError, match=r"cannot read lm on tiny.*same path"):
        probes.run(features, [0], client=client)


def test_workers_on_this_machine(command, model, corpus, build, monkeypatch):
    before = dict(os.environ)
    done = command("build --model lm --corpus tiny --workers 2 --json")
    assert json.loads(done.stdout)["encoded_sentences"] == len(SENTENCES)
    assert dict(os.environ) == before
    build(store="alone")
    assert_same_entry("store")
    monkeypatch.setattr(
        "featstore.compute.cluster.local_client", None
    )  # What is stored starts no cluster.
    command("build --model lm --corpus tiny --workers 2")
    for flag in ("", "--workers 2"):
        command(f"probe --layer 0 --epochs 1 {flag}")


def test_threads_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Any LocalCluster leaves it set.
    with local_client(2) as client:
        client.wait_for_workers(2)
        names = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", WORKER_NUMBER]
        seen = client.run(lambda: [os.environ[name] for name in names])
        assert not any(client.run(lambda: os.environ.get("MALLOC_TRIM_THRESHOLD_")).values())
    assert sorted(seen.values()) == [["3", "3", "0"], ["3", "3", "1"]]
    monkeypatch.setenv(WORKER_NUMBER, "5")
    asked = [("auto", 4), ("cuda", 2), ("cuda:0", 4), ("cpu", 4), ("auto", 0)]
    assert [resolve_device(*each) for each in asked] == ["cuda:1", "cuda:1", "cuda:0", "cpu", "cpu"]


def test_what_is_no_cluster_is_refused(command, build, monkeypatch):
    monkeypatch.setattr("featstore.compute.cluster._SECONDS_TO_CONNECT", 0.2)
    line, nobody = "build --model lm --corpus tiny", f"tcp://127.0.0.1:{free_ports(1)[0]}"
    assert "not both" in command(f"{line} --workers 2 --scheduler {nobody}", code=2).stderr
    assert "No Dask scheduler answers" in command(f"{line} --scheduler {nobody}", code=1).stderr
    assert "no scheduler file" in command(f"{line} --scheduler none.json", code=1).stderr
    Path("empty.json").write_text("{}")
    assert "has no address" in command(f"{line} --scheduler empty.json", code=1).stderr
    with pytest.raises(SettingError, match="not a str"):
        build(client=nobody)
    with pytest.raises(SettingError, match="save_pretrained"):
        build(model=object(), model_name="mine", client=Cluster(lambda: None))


def test_a_scheduler_that_dies_is_an_error_and_no_hang(build, tmp_path, caplog):
    with Processes(tmp_path).start() as alone, ThreadPoolExecutor(1) as pool:
        building = pool.submit(build, client=alone.client)
        wait_until(lambda: "has no worker. Waiting" in caplog.text)
        alone.scheduler.kill()
        with pytest.raises(FeatstoreError, match="scheduler has gone"):
            building.result(100)


def test_only_the_command_can_reach_its_own_cluster():
    with local_client(1) as client:
        info = client.scheduler_info()
        (address, worker), *_ = info["workers"].items()
        assert {each[:6] for each in (info["address"], address, worker["nanny"])} == {"tls://"}
        assert Path(worker["local_directory"]).parents[1].stat().st_mode & 0o077 == 0
        with pytest.raises(OSError):  # noqa: PT011
            Client(info["address"], security=Security.temporary(), timeout=1, set_as_default=False)
        page = f"http://127.0.0.1:{info['services']['dashboard']}/json/identity.json"
        assert urllib3.request("GET", page).status == 404


def test_a_build_stops_when_every_worker_is_paused_for_memory(build, monkeypatch, tmp_path):
    monkeypatch.setattr("featstore.compute.workers._SECONDS_BETWEEN_POLLS", 0.1)
    with Processes(tmp_path).start() as processes:
        processes.add_worker("--memory-limit", "50MB")
        processes.wait()
        with pytest.raises(FeatstoreError, match=r"paused every worker.*--memory-limit"):
            build(client=processes.client)
