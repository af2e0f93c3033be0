"""Every command on a store in a bucket."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import featstore
import probes
from bucket_support import READER, plain_s3
from featstore import SettingError, StoreError
from featstore.storage.names import read_entry_name
from featstore.storage.paths import in_bulk
from featstore.storage.records import EntryName, read_record, stamped
from featstore.store import layout_of
from support import FORMS, PART_ROWS

PARTS = -(-len(FORMS) // PART_ROWS)


@pytest.fixture
def format():
    return None


@pytest.fixture
def filled(build, bucket):
    build(store=bucket)
    return featstore.open(bucket)


def test_it_holds_what_a_folder_holds_and_plain_zarr_reads_it(filled, build, bucket, s3):
    local, features = build(format="zarr").features, filled.features()
    pd.testing.assert_frame_equal(filled.catalog(), featstore.open("store").catalog())
    pd.testing.assert_frame_equal(features.context(), local.context())
    np.testing.assert_array_equal(features.layer(2)[::-3], local.layer(2)[::-3])
    np.testing.assert_array_equal(features.sentence(9, 1), local.sentence(9, 1))
    assert filled.path == bucket
    info = filled.info()
    plain_s3(s3).get(info["layers"][2]["path"], "fetched.zarr", recursive=True)
    np.testing.assert_array_equal(zarr.open_group("fetched.zarr")["activations"], local.layer(2))
    with plain_s3(s3).open(info["paths"]["words"]) as file:
        assert list(pd.read_parquet(file)["form"]) == list(FORMS)
    columns = ["id", "accuracy", "baseline", "vocabulary_baseline"]
    here, there = (probes.run(each, [1], epochs=2)[columns] for each in (local, features))
    pd.testing.assert_frame_equal(here, there)
    assert probes.run(features, [1], epochs=2)["cached"].all()
    assert not build(store=bucket).encoded_sentences


def test_the_commands(command, bucket, model, corpus, s3, serve, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("FEATSTORE_STORE", bucket)

    def run(line):
        return command(f"{line} --endpoint {s3}").stdout

    assert "Nothing was written" in run("build --model lm --corpus tiny --dry-run")
    run("build --model lm --corpus tiny")
    run("probe --layer 0,1 --epochs 1")
    assert json.loads(run("compare --layer 1 --epochs 1 --against layer=0 --json"))[0]["p"] > 0
    assert json.loads(run("info --json"))[0]["results"] == 2
    run("report --out report")
    assert "lm" in Path("report/index.html").read_text()
    run("evaluate --model lm --source tiny")
    assert "perplexity" in run("ls")
    run("export --layers 1 --out one.npy")
    run("import one.npy --corpus tiny --layers 1 --model-name again")
    store = featstore.open(endpoint=s3)
    np.testing.assert_array_equal(store["again", 1, "tiny"], store["lm", 1, "tiny"])
    store.add_labels("tiny", {"long": [str(len(form) > 3) for form in FORMS]})
    assert "long" in store.features("lm").tasks
    assert "All is intact" in run("verify")

    served = featstore.open(serve(bucket, endpoint=s3).url)
    np.testing.assert_array_equal(served["lm", 2, "tiny"], store["lm", 2, "tiny"])
    assert probes.run(served.features("lm"), [0], epochs=1)["cached"].all()
    assert list(served.features("lm").words["form"]) == list(FORMS)

    run("rm --model again")
    run("rm --model lm")
    left = [key for key in plain_s3(s3).find(bucket) if "/locks/" not in key]
    assert [key.rpartition("/")[2] for key in left] == ["featstore.json"]


def test_reads_go_through_the_cache(filled, bucket, relay, command):
    features = featstore.open(bucket, endpoint=relay.url).features()
    features.sentence(0, 1)
    assert relay.count("GET", "/c.") == 2  # The shard's index, and a block.
    assert relay.count("GET", ".parquet") == 1
    cold, asked = features.layer(1).compute(), relay.count("GET", "/c.")
    again = pickle.loads(pickle.dumps(featstore.open(bucket, endpoint=relay.url).features()))
    np.testing.assert_array_equal(again.layer(1), cold)
    assert relay.count("GET", "/c.") == asked == 2 * PARTS
    (shown,) = json.loads(command("cache --json").stdout)["layers"]
    assert (shown["store"], shown["layer"], shown["cached_blocks"]) == (bucket, 1, PARTS)
    assert len(json.loads(command(f"cache fill --store {bucket} --json").stdout)["layers"]) == 3
    assert not json.loads(command(f"cache clear --store {bucket} --json").stdout)["layers"]


@pytest.mark.parametrize("damage", ["flip", "swap", "cut", "delete"])
def test_a_damaged_shard_is_an_error_and_is_repaired(damage, filled, build, bucket, s3):
    plain, layer = plain_s3(s3), filled.info()["layers"][1]["path"]
    shard, other = (f"{layer}/activations/c.{part}.0" for part in (1, 2))
    data = plain.cat(shard)
    changed = {"flip": bytes([data[0] ^ 1]) + data[1:], "swap": plain.cat(other), "cut": data[:99]}
    plain.pipe(shard, changed[damage]) if damage in changed else plain.rm_file(shard)
    with pytest.raises(StoreError, match=r"c\.1\.0 is (damaged|missing)"):
        filled["lm", 1, "tiny"].compute()
    assert list(filled.verify(repair=True)["path"]) == [shard]
    assert build(store=bucket).encoded_sentences
    assert plain.cat(shard) == data
    assert filled.verify().empty


def test_more_than_a_thousand_keys_are_listed_and_removed(filled, bucket, s3, relay):
    layout = layout_of(bucket)
    record = read_record(layout.entry_name(name := EntryName("lm", "tiny")))
    folder = layout.entry(read_entry_name(layout, name).entry.id) / "more"

    def add(number):
        path = layout.entry_name(EntryName(f"m{number}", "tiny"))
        path.bucket.put(path.key, stamped(record | {"model": f"m{number}"}), None)
        path.bucket.put((folder / str(number)).key, b"", None)

    in_bulk(layout.root, add, range(1010))
    assert filled.catalog()["model"].nunique() == 1011
    filled.remove("m7", "tiny")
    assert featstore.open(bucket, endpoint=relay.url).catalog()["model"].nunique() == 1010
    assert not relay.count("GET", "/names/"), "Known names are not fetched again."
    layout.delete(folder)
    assert not plain_s3(s3).find(str(folder))


def test_keys_that_only_read_can_probe(filled, bucket, monkeypatch, command):
    for name, value in READER.items():
        monkeypatch.setenv(name, value)
    probe = f"probe --layer 1 --epochs 1 --store {bucket} --json"
    assert "--results DIR" in command(probe).stderr
    cached = [json.loads(command(f"{probe} --results mine").stdout)[0]["cached"] for _ in "ab"]
    assert cached == [False, True]
    assert "may put and delete" in command(f"rm --model lm --store {bucket}", code=1).stderr


def test_a_public_bucket_needs_no_keys(build, bucket, monkeypatch):
    expected = build(store="s3://public/store", layers=[0]).features.sentence(0, 0)
    for name in READER:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FEATSTORE_CACHE", "other")
    np.testing.assert_array_equal(
        featstore.open("s3://public//store/").features().sentence(0, 0), expected
    )
    with pytest.raises(StoreError, match=r"denies access. Set \$AWS_ACCESS_KEY_ID"):
        featstore.open(bucket)


def test_what_a_bucket_cannot_be_is_refused(build, bucket, s3):
    with pytest.raises(SettingError, match="holds Zarr"):
        build(store=bucket, format="hdf5")
    with pytest.raises(StoreError, match="There is no store at s3://"):
        featstore.open(bucket)
    plain_s3(s3).pipe(f"{bucket}/thesis.pdf", b"mine")
    with pytest.raises(StoreError, match="is not a store"):
        build(store=bucket)
    assert len(plain_s3(s3).find(bucket)) == 1
