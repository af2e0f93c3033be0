"""Layers whose few huge units overflow float16 still take two bytes a value, for every reader."""

import h5py
import numpy as np
import pytest
import zarr

import featstore
import probes
from featstore.storage import hdf5
from featstore.storage.writing.layers import choose_part_rows
from featstore.storage.writing.precision import safe_dtype
from probing_support import one_word_sentences, plant_arrays

LABELS = np.arange(256) % 2
OUTSIDE_THE_SPEC = "ignore:Numcodecs codecs are not in the Zarr version 3"


def huge(size=90_000, late=False):
    values = np.random.default_rng(0).normal(size=(256, 8)).astype("f4") * 30
    values[:, 1] += 200 * LABELS
    values[200 if late else 3 :: 7, 0] *= size / 60
    return values


def planted(values, **settings):
    return plant_arrays("m", one_word_sentences(LABELS, 150, 50), [values], **settings)


def assert_close(found, values):
    np.testing.assert_allclose(found, values, rtol=5e-4, atol=1e-4)


@pytest.mark.filterwarnings(OUTSIDE_THE_SPEC)
@pytest.mark.parametrize("most_open", [16, 1])
@pytest.mark.parametrize(("size", "dtype"), [(9e4, "float16x32"), (5e6, "float16x1024")])
def test_featstore_h5py_and_zarr_read_the_true_values(
    size, dtype, most_open, format, small_parts, monkeypatch
):
    monkeypatch.setattr(hdf5, "MOST_OPEN_PARTS", most_open)
    features = planted(values := huge(size), format=format)
    (layer,) = (store := featstore.open()).info()["layers"]
    assert layer["dtype"] == dtype
    assert features._entry.layer(0).generation.row_bytes == 2 * 8
    assert_close(features.layer(0), values)
    if format == "hdf5":
        with h5py.File(layer["path"]) as file:
            outside = file["activations"][:]
    else:
        outside = zarr.open_group(layer["path"], mode="r")["activations"][:]
    np.testing.assert_array_equal(outside, features.layer(0))
    assert store.verify().empty


def test_a_late_overflow_takes_a_scale(small_parts):
    assert_close(planted(values := huge(late=True)).layer(0), values)
    assert list(featstore.open().catalog()["dtype"]) == ["float16x32"]


def test_copies_services_exports_and_pooling_have_the_true_values(serve):
    features = planted(values := huge())
    featstore.open().copy("copy", format="zarr")
    service = serve()
    for store in ("copy", service.url, service.url):
        np.testing.assert_array_equal(featstore.open(store)["m", 0, "made-up"], features.layer(0))
    assert_close(np.load(features.export("out.npy")), values)
    plain, pooled = (probes.run(features, 0, pooling=p, probe="mean-diff") for p in (None, "max"))
    means = (probes.load(None, each["id"][0]).scores(features) for each in (plain, pooled))
    np.testing.assert_allclose(*means, atol=1e-5)


def test_bfloat16_values_are_kept_exactly_also_where_a_unit_hardly_varies():
    values = huge()
    values[:, 2] = 1 + LABELS / 128
    assert safe_dtype(values) == "float32"
    values = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
    np.testing.assert_array_equal(planted(values).layer(0), values)
    assert list(featstore.open().catalog()["dtype"]) == ["float16x32"]


@pytest.mark.parametrize(
    ("layers", "width", "rows", "part_rows"),
    [
        (13, 768, 10**7, 8192),
        (33, 4096, 10**5, 1024),
        (33, 4096, 10**7, 16_384),
        (81, 8192, 10**7, 16_384),
        (32, 14_336, 10**7, 8192),
        (80, 28_672, 10**7, 4096),
    ],
)
def test_parts_grow_with_the_corpus_as_the_manual_says(layers, width, rows, part_rows):
    assert choose_part_rows([width] * layers, rows=rows) == part_rows
