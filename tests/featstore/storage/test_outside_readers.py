"""What docs/reference/store-format.md promises to programs that do not use featstore."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import featstore
from featstore.storage.writing import layers as layer_writing
from support import FORMS, PART_ROWS, ROOT, SCRIPT, TAGS, part_files


def plain_read(path):
    if path.endswith(".zarr"):
        return zarr.open_group(path, mode="r")["activations"][:]
    with h5py.File(path) as file:
        return file["activations"][:]


def test_plain_libraries_read_a_moved_store(store):
    moved = featstore.open(shutil.move(store.path, "moved"))
    info = moved.info()
    values = plain_read(info["layers"][2]["path"])
    np.testing.assert_array_equal(values, moved["lm", 2, "tiny"].compute())
    assert list(pd.read_parquet(info["paths"]["words"])["form"]) == list(FORMS)
    assert list(pd.read_parquet(info["paths"]["labels"]["upos"])["upos"]) == list(TAGS)
    assert pd.read_parquet(info["paths"]["sentences"])["length"].sum() == len(FORMS)


def test_a_missing_part_is_nan_and_no_other_layers_file_stands_in(store, monkeypatch):
    path = store.info()["layers"][1]["path"]
    part_files(store, 1)[0].unlink()
    monkeypatch.chdir(part_files(store, 2)[0].parent)
    values = plain_read(path)
    assert np.isnan(values[:PART_ROWS]).all()
    assert np.isfinite(values[PART_ROWS:]).all()


@pytest.mark.parametrize("format", ["zarr"])
def test_xarray_opens_a_zarr_layer(store):
    data = xr.open_zarr(store.info()["layers"][0]["path"], consolidated=False)
    assert data["activations"].dims == ("word", "unit_16")


@pytest.mark.parametrize("format", ["hdf5"])
def test_an_outside_reader_neither_blocks_nor_is_harmed_by_a_build(build, store):
    with h5py.File(store.info()["layers"][1]["path"]) as file:
        before = file["activations"][:]
        part_files(store, 1)[1].unlink()
        assert build().encoded_sentences > 0
        np.testing.assert_array_equal(file["activations"][:], before)


def test_workers_of_a_real_cluster_read_layers_and_selections(store, monkeypatch):
    nouns = store.features().select(upos="NOUN")
    expected = nouns.layer(2).compute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        np.testing.assert_array_equal(client.compute(nouns.layer(2)).result(), expected)
        vectors, _ = client.submit(type(nouns).numpy, nouns, 2).result()
        np.testing.assert_array_equal(vectors, expected)


WITH_FEW_FILES = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))\n"


@pytest.fixture
def many_parts(monkeypatch):
    """Of many chunks each, which HDF5 does not put in one run."""
    monkeypatch.setattr(layer_writing, "PART_ROWS", (256, 256))
    monkeypatch.setattr(layer_writing, "CHUNK_BYTES", 16)
    values = np.random.default_rng(0).standard_normal((60 * 256 + 3, 2), np.float32)
    np.save("lm-layer4.npy", values)
    given = [[(f"w{n}", "X")] * 3 for n in range(len(values) // 3)]
    settings = {"model_name": "lm", "columns": "form,upos", "dtype": "float32"}

    def store(path="store"):
        featstore.open(path, create=True).import_files("lm-layer4.npy", given, **settings)
        return featstore.open(path).info()["layers"][0]["path"]

    return values, store


def read_with_few_files(program):
    program = f"{WITH_FEW_FILES}{program}\nimport numpy; numpy.save('read.npy', vectors)"
    path = os.pathsep.join([str(SCRIPT.parent), os.environ["PATH"]])
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PATH": path})
    return np.load("read.npy")


def test_a_layer_of_more_parts_than_a_process_may_open(many_parts):
    values, store = many_parts
    whole = f"import h5py; vectors = h5py.File({store()!r})['activations'][:]"
    np.testing.assert_array_equal(read_with_few_files(whole), values)
    shutil.move("store", "moved")
    assert featstore.open("moved").verify().empty
    with pytest.raises(OSError, match="external"):
        plain_read(featstore.open("moved").info()["layers"][0]["path"])
    np.testing.assert_array_equal(plain_read(store("moved")), values)


def test_the_manuals_recipe_reads_it_also_after_a_move(many_parts):
    values, store = many_parts
    store("elsewhere")
    shutil.move("elsewhere", "store")
    page = (ROOT / "docs" / "reference" / "store-format.md").read_text()
    recipe = page.split("```")[1].removeprefix("python").replace('"minilm"', '"lm"')
    np.testing.assert_array_equal(read_with_few_files(recipe), values)


def test_it_is_never_a_number_while_a_part_is_lost_and_is_whole_after_the_repair(many_parts):
    values, store = many_parts
    path = store()
    part_files(featstore.open(), 4)[7].write_bytes(b"")
    Path(path).unlink()
    featstore.open().verify(repair=True)
    with pytest.raises(OSError, match="external"):
        plain_read(path)
    np.testing.assert_array_equal(plain_read(store()), values)
