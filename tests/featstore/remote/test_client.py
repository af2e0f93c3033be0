"""A served store gives what its folder gives. test_slicing.py runs through one too."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import featstore
import probes
from featstore import NotFoundError, StoreError
from featstore.storage.records import EntryName
from featstore.store import layout_of
from support import ROOT, SPLITS, contents, part_files, write_corpus

in_one_format = pytest.mark.parametrize("format", ["hdf5"])


def steady(output):
    """Without what differs between any two runs."""
    rows = json.loads(output.stdout)
    return [{k: v for k, v in row.items() if k not in ("cached", "seconds")} for row in rows]


def test_commands_give_the_same_and_results_stay_here(service, store, command):
    lines = ["ls", "probe --layer all --control", "compare --layer 2 --against layer=0"]
    before, remote = contents(store.path), f"--store {service.url}"
    through = [steady(command(f"{line} --json {remote}")) for line in lines]
    command(f"export --out remote.npy --layers 1 {remote}")
    assert contents(store.path) == before
    assert len(list(Path("cache/results").glob("*/result.json"))) == 6
    assert all(row["cached"] for row in json.loads(command(f"{lines[1]} --json {remote}").stdout))
    assert through == [steady(command(f"{line} --json")) for line in lines]
    command("export --out local.npy --layers 1")
    assert Path("remote.npy").read_bytes() == Path("local.npy").read_bytes()


@in_one_format
def test_the_services_own_results_are_used_without_features(service, features, command):
    expected = probes.run(features, layers=[1, 2])
    remote = featstore.open(service.url)
    found = probes.run(remote.features(), layers=[1, 2])
    assert (found["cached"].all(), list(found["accuracy"])) == (True, list(expected["accuracy"]))
    command(f"report --store {service.url}")
    assert json.loads(Path("report/report.json").read_text())["results"] == sorted(expected["id"])
    assert service.rows_asked == []
    predictions = [probes.load(each, found["id"][0]).predictions() for each in (remote, "store")]
    assert predictions[0].equals(predictions[1])


def test_info_gives_addresses(service, store):
    remote = featstore.open(service.url + "/")
    info, local = remote.info(), store.info()
    assert info["layers"][1]["path"] == service.url + service.links(1)["zarr"]
    assert service.get(info["paths"]["words"].removeprefix(service.url)).status == 200
    assert {k for k in local if info[k] != local[k]} == {"layers", "paths"}
    assert remote.path == service.url


def test_entries_labels_and_rebuilds_show_at_once(service, store, build):
    remote = featstore.open(service.url)
    old = remote.features()
    first = old.layer(1)[:3].compute()
    build(model_name="second", layers=[0])
    store.add_labels("tiny", {"mark": ["x"] * len(old)})
    assert set(remote.features("second").words["mark"]) == {"x"}
    new = build(untrained=True, model_name="lm", overwrite=True).features.layer(1).compute()
    np.testing.assert_array_equal(remote["lm", 1, "tiny"], new)
    assert not np.array_equal(new[:3], first)
    np.testing.assert_array_equal(old.layer(1)[:3], first)
    with pytest.raises(StoreError, match="removed or replaced"):
        old.layer(1).compute()
    store.remove("second", "tiny")
    with pytest.raises(NotFoundError, match=f"{service.url} has no entry"):
        remote.features("second", "tiny")


@in_one_format
def test_corrected_labels_are_never_served_stale(service, build):
    assert "FIXED" not in set(featstore.open(service.url).features().words["upos"])
    fixed = {s: [[(w, "FIXED") for w, _ in words] for words in SPLITS[s]] for s in SPLITS}
    build(corpus=write_corpus(Path("fixed/tiny"), fixed))
    assert set(featstore.open(service.url).features().words["upos"]) == {"FIXED"}


def test_an_unfinished_layer_cannot_be_read(build, encoder_calls, serve):
    build(layers=[0])
    encoder_calls.fail_at = len(encoder_calls.layers) + 2
    with pytest.raises(KeyboardInterrupt):
        build(layers=[1])
    remote = featstore.open(serve().url)
    assert list(remote.catalog()["finished"]) == [True, False]
    with pytest.raises(NotFoundError, match="unfinished"):
        remote["lm", 1, "tiny"]


def test_damage_behind_the_service_is_an_error_at_once(service, store):
    part_files(store, 1)[0].write_bytes(b"")
    with pytest.raises(StoreError, match=r"store behind .* is damaged.*verify --repair"):
        featstore.open(service.url)["lm", 1, "tiny"][:3].compute()
    assert len(service.rows_asked) == 1


@in_one_format
def test_a_damaged_record_is_named_and_spoils_nothing_else(service, store, features, build, caplog):
    results = probes.run(features, layers=1, seed=[0, 1])
    (store.path / "results" / results["id"][0] / "result.json").write_text("{}")
    assert list(probes.results(service.url)["seed"]) == [1]
    assert f"{results['id'][0]}/result.json of {service.url} is damaged" in caplog.text
    build(model_name="second")
    layout_of("store").entry_name(EntryName("second", "tiny")).write_text("{}")
    assert len(featstore.open(service.url).features("lm", "tiny")) == len(features)
    assert service.get("/").status == 200
    assert b'id="tags"' in service.get(f"/results/{features._entry.name.key}?sentence=0").data


@in_one_format
def test_what_would_change_the_store_is_refused(service, command):
    for line in (
        "build --model lm --corpus tiny",
        "import x.npy --corpus tiny",
        "label tiny --corpus tiny",
        "rm --model lm",
        "verify",
        "serve",
    ):
        assert "can only be read" in command(f"{line} --store {service.url}", code=1).stderr


@in_one_format
def test_workers_of_a_cluster_fetch_for_themselves(service, features):
    remote = featstore.open(service.url).features()
    with Client(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as client:
        np.testing.assert_array_equal(remote.layer(1).compute(), features.layer(1).compute())
        assert client.submit(lambda f: f.words, remote).result().equals(features.words)


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/fixtures/**/featstore.json")), ids=lambda p: p.parent.name
)
def test_stores_of_every_release_are_served(fixture, serve):
    local = featstore.open(shutil.copytree(fixture.parent, "old"))
    remote = featstore.open(serve("old").url)
    assert remote.catalog().equals(local.catalog())
    assert probes.results(remote).equals(probes.results(local))
    for each in local.catalog().itertuples():
        both = (s.features(each.model, each.corpus, rows=each.rows) for s in (remote, local))
        np.testing.assert_array_equal(*(features.layer(each.layer) for features in both))
