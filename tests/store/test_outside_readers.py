"""What docs/store-format.md promises to programs that do not use featstore."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import featstore
from support import FORMS, PART_ROWS, TAGS, part_files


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
