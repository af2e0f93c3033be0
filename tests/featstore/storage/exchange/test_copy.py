import json
import shutil

import numpy as np
import pandas as pd
import pytest

import featstore
import probes
from encoders.models.lstm.saved import LstmModel
from featstore import ConflictError, NotFoundError, SettingError, StoreError
from featstore.storage import parts
from featstore.storage.chunks import LayerReader
from support import FORMS, PART_ROWS, ROOT, TAGS, change_embedding, contents, part_files

PARTS = -(-len(FORMS) // PART_ROWS)


@pytest.fixture
def format():
    return "hdf5"


@pytest.fixture
def reads(monkeypatch):
    """Lists the rows of each read from a folder. Fails read number `fail_at`."""
    stored = LayerReader.stored

    def counted(self, rows):
        if len(counted.rows) == counted.fail_at:
            counted.fail_at = None
            raise KeyboardInterrupt
        counted.rows.append(rows)
        return stored(self, rows)

    counted.rows, counted.fail_at = [], None
    monkeypatch.setattr(LayerReader, "stored", counted)
    return counted


def assert_same(copy, original):
    unlike = ["format", "bytes"]
    pd.testing.assert_frame_equal(*(s.catalog().drop(columns=unlike) for s in (copy, original)))
    ours, theirs = copy.features(), original.features()
    pd.testing.assert_frame_equal(ours.context(), theirs.context())
    pd.testing.assert_series_equal(ours.column("vocabulary_id"), theirs.column("vocabulary_id"))
    for layer in theirs.layers:
        np.testing.assert_array_equal(ours.layer(layer), theirs.layer(layer))
    assert copy.verify().empty


def test_there_and_back_through_every_kind_of_store(build, bucket, serve, command, tmp_path):
    probes.run(build(meta={"step": 7}).features, [1], epochs=1)
    original = featstore.open("store")
    original.add_labels("tiny", {"long": [str(len(form) > 3) for form in FORMS]})
    steps = [
        ("store", "zarr --format zarr"),
        (serve("zarr").url, bucket),
        (bucket, "back --format hdf5"),
    ]
    for source, target in steps:
        (row,) = json.loads(command(f"copy --store {source} --to {target} --json").stdout)
        assert (row["layers"], row["results"]) == ([0, 1, 2], 1)
    assert not list(tmp_path.glob("cache/*/*/blocks/*/*")), "A copy would flush the cache."
    for target in ("zarr", bucket, "back"):
        assert_same(featstore.open(target), original)
    back = featstore.open("back")
    assert set(back.catalog()["format"]) == {"hdf5"}
    assert probes.run(back.features(), [1], epochs=1)["cached"].all()
    assert not build(store="back", overwrite=True).encoded_sentences
    assert "long" in back.features().tasks


def test_a_stopped_copy_resumes_a_part_at_a_time(store, reads):
    reads.fail_at = PARTS + 2
    with pytest.raises(KeyboardInterrupt):
        store.copy("copy")
    assert not featstore.open("copy").catalog()["finished"].any()
    store.copy("copy")
    assert len(reads.rows) == 3 * PARTS
    assert max(map(len, reads.rows)) == PART_ROWS
    assert list(store.copy("copy")["copied_bytes"]) == [0]
    assert_same(featstore.open("copy"), store)


def test_a_part_that_arrives_damaged_never_counts(store, monkeypatch):
    write = parts.write_file

    def garble(path, data):
        write(path, data[:-1] + b"?" if "part-000001" in path.name else data)

    with monkeypatch.context() as patch:
        patch.setattr(parts, "write_file", garble)
        with pytest.raises(StoreError, match=r"part-000001.* did not arrive whole"):
            store.copy("copy", layers=[1])
    assert not featstore.open("copy").catalog()["finished"].any()
    assert store.copy("copy", layers=[1])["copied_bytes"][0] == PART_ROWS * 16 * 2
    assert featstore.open("copy").verify().empty


def test_damage_in_the_original_is_not_copied(store):
    first, second, *_ = part_files(store, 1)
    shutil.copy(first, second)
    with pytest.raises(StoreError, match=f"{second.name} is damaged"):
        store.copy("copy")


def test_layers_and_names_can_be_chosen(store, build):
    build(model_name="other", untrained=True)
    probes.run(store.features("lm"), [0, 2], epochs=1)
    assert list(store.copy("copy", "lm", layers="2", model_name="mine")["results"]) == [1]
    assert featstore.open("copy").catalog()[["model", "layer"]].values.tolist() == [["mine", 2]]
    assert list(store.copy("copy", corpus_name="small")["model"]) == ["lm", "other"]
    assert featstore.open("copy").verify().empty
    with pytest.raises(SettingError, match="Choose it with --model"):
        store.copy("copy", model_name="both")
    with pytest.raises(NotFoundError, match="no layer 9"):
        store.copy("none", layers=[9])


def test_a_store_is_converted_in_place(store):
    before = store["lm", 2, "tiny"].compute()
    store.copy(store, format="zarr")
    assert set(store.catalog()["format"]) == {"zarr"}
    assert not list(store.path.rglob("*.h5"))
    np.testing.assert_array_equal(store["lm", 2, "tiny"], before)


@pytest.mark.parametrize("other", ["labels for upos", "values in layer 0-2", "weights"])
def test_what_differs_is_replaced_only_when_asked(
    other, store, build, model, monkeypatch, tmp_path
):
    encode = LstmModel.run

    def on_another_machine(*given):
        for batch in encode(*given):
            yield batch._replace(vectors={n: v * 1.001 for n, v in batch.vectors.items()})

    if other == "weights":
        change_embedding(model, lambda weights: weights.__imul__(2))
    if other.startswith("values"):
        monkeypatch.setattr(LstmModel, "run", on_another_machine)
    build(store="copy")
    if other.startswith("labels"):
        store.add_labels("tiny", {"upos": ["X", *TAGS[1:]]}, overwrite=True)
    before = contents(tmp_path / "copy")
    with pytest.raises(ConflictError, match=f"{other}.*--overwrite"):
        store.copy("copy")
    assert contents(tmp_path / "copy") == before
    store.copy("copy", overwrite=True)
    assert_same(featstore.open("copy"), store)


def test_a_service_is_no_target(store, service):
    with pytest.raises(StoreError, match="can only be read"):
        store.copy(service.url)


def test_the_first_format_is_copied_whole(tmp_path):
    old = featstore.open(shutil.copytree(ROOT / "tests/fixtures/v1/hdf5", tmp_path / "old"))
    rows, new = old.copy("new"), featstore.open("new")
    assert rows["results"].sum() == len(list(old.path.glob("results/*"))) > 0
    for row in old.catalog().itertuples():
        key = row.model, row.layer, row.corpus
        np.testing.assert_array_equal(new[key], old[key])
    assert new.verify().empty


def test_a_correction_or_metadata_in_the_target_is_a_difference(build):
    build(meta={"size": 1})
    source = featstore.open("store")
    source.copy("other")
    build(store="other", meta={"size": 2})
    featstore.open("other").add_labels("tiny", {"upos": ["X"] * len(FORMS)}, overwrite=True)
    with pytest.raises(ConflictError, match=r"labels for upos.*--meta size"):
        source.copy("other")
    source.copy("other", overwrite=True)
    assert_same(featstore.open("other"), source)


@pytest.mark.parametrize("line", ["export --out", "report --out", "probe --layer 1 --results"])
def test_an_output_is_never_an_address(line, features, command):
    probes.run(features, [1], epochs=1)
    assert "local path" in command(f"{line} s3://lab/x.hdf5", code=2).stderr
