"""h5py and zarr hand back a fill value, or wrong bytes, for most of this."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import featstore
from featstore import StoreError
from featstore.storage.parts import Parts
from support import PART_ROWS, SENTENCES, change_embedding, contents, part_files


def stored_bytes(store, rows):
    return store["lm", 1, "tiny"][rows].compute().astype("<f2").tobytes()


def flip_a_byte(path, chunk, _):
    path.write_bytes(path.read_bytes().replace(chunk, bytes([chunk[0] ^ 1]) + chunk[1:]))


DAMAGE = {
    "missing": lambda path, *_: path.unlink(),
    "empty": lambda path, *_: path.write_bytes(b""),
    "cut short": lambda path, *_: path.write_bytes(path.read_bytes()[:-700]),
    "all zeros": lambda path, *_: path.write_bytes(bytes(path.stat().st_size)),
    "flipped byte": flip_a_byte,
    "zeroed chunk": lambda path, chunk, _: path.write_bytes(
        path.read_bytes().replace(chunk, bytes(len(chunk)))
    ),
    "swapped": lambda path, _, other: shutil.copyfile(other, path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_part_is_an_error_and_only_it_is_encoded_again(store, build, damage):
    layer = store["lm", 1, "tiny"]
    values, files = layer.compute(), part_files(store, 1)
    DAMAGE[damage](files[1], stored_bytes(store, slice(PART_ROWS, PART_ROWS + 8)), files[2])
    with pytest.raises(StoreError, match=files[1].name):
        layer.compute()
    np.testing.assert_array_equal(layer[:PART_ROWS].compute(), values[:PART_ROWS])
    files[1].unlink(missing_ok=True)
    assert 0 < build().encoded_sentences < len(SENTENCES) / 2
    np.testing.assert_array_equal(store["lm", 1, "tiny"].compute(), values)


@pytest.mark.parametrize("source", [(1, 2), (2, 1)], ids=["another part", "another layer"])
def test_a_part_swapped_together_with_its_record_is_an_error(store, source):
    layer, part = source
    shutil.copyfile(part_files(store, layer)[part], part_files(store, 1)[1])
    shutil.copyfile(
        next(store.path.glob(f"features/*/{layer}/*/part-00000{part}.json")),
        next(store.path.glob("features/*/1/*/part-000001.json")),
    )
    with pytest.raises(StoreError, match="belongs to another part"):
        store["lm", 1, "tiny"].compute()


def test_a_part_mended_with_other_rounding_changes_the_layers_checksum(store, build, monkeypatch):
    """Another machine rounds otherwise, and results of the old values must not be reused."""
    before, write = store.features()._entry.layer(1).checksum, Parts.write
    part_files(store, 1)[1].unlink()
    monkeypatch.setattr(Parts, "write", lambda self, part, v: write(self, part, v * 1.001))
    assert build().features._entry.layer(1).checksum != before


@pytest.mark.parametrize("table", ["words", "sentences", "upos"])
def test_a_damaged_table_is_an_error_that_a_build_mends(store, build, table):
    words, paths = store.features().words, store.info()["paths"]
    path = Path(paths.get(table) or paths["labels"][table])
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.write_bytes(data)
    with pytest.raises(StoreError, match="checksum"):
        _ = store.features().words
    assert build().encoded_sentences == 0
    assert store.features().words.equals(words)


def test_an_edited_name_is_an_error_and_the_layers_are_reused(store, build):
    path = next(store.path.glob("names/entries/*.json"))
    path.write_text(path.read_text().replace('"width": 16', '"width": 17'))
    with pytest.raises(StoreError, match="damaged"):
        store.features()
    path.unlink()
    assert build(layers=[0]).encoded_sentences == build().encoded_sentences == 0


@pytest.mark.parametrize("format", ["zarr"])
@pytest.mark.parametrize("damage", ["missing", "empty"])
def test_zarrs_own_metadata_is_restored(store, build, damage):
    values = store["lm", 1, "tiny"].compute()
    DAMAGE[damage](part_files(store, 1)[0].with_name("zarr.json"))
    with pytest.raises(StoreError, match=r"zarr\.json is missing or damaged"):
        store["lm", 1, "tiny"].compute()
    assert build().encoded_sentences == 0
    np.testing.assert_array_equal(store["lm", 1, "tiny"].compute(), values)


def test_a_damaged_name_never_lets_its_data_be_swept(store, build, model):
    change_embedding(model, lambda weights: weights.__imul__(2))
    build(model_name="second")
    name = next(p for p in store.path.glob("names/entries/*.json") if "second" in p.read_text())
    good = name.read_bytes()
    name.write_bytes(good[:50])
    store.remove("lm", "tiny")
    name.write_bytes(good)
    assert len(store.features("second").words) == len(store["second", 2, "tiny"].compute())


@pytest.mark.parametrize("pattern", ["featstore.json", "names/entries/*.json"])
def test_a_newer_format_version_is_refused(store, pattern):
    path = next(store.path.glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(StoreError, match=r"format version 99.*Upgrade featstore"):
        featstore.open().features()


@pytest.mark.parametrize("format", ["hdf5"])
def test_a_part_that_another_program_has_locked_or_opened_is_read(store, features):
    expected = features.layer(1).compute()
    first, second, *_ = part_files(store, 1)
    with first.open("rb") as locked, h5py.File(second):
        fcntl.flock(locked, fcntl.LOCK_EX)
        np.testing.assert_array_equal(featstore.open()["lm", 1, "tiny"], expected)
        assert store.verify().empty


@pytest.mark.parametrize(
    "code", [errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ENOLCK, errno.EMFILE]
)
def test_an_error_of_the_system_is_no_damage(store, monkeypatch, code):
    part, opened, before = part_files(store, 1)[0], Path.open, contents(store.path)

    def failing(path, *given, **named):
        if path == part:
            raise OSError(code, os.strerror(code), str(path))
        return opened(path, *given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        for read in (featstore.open()["lm", 1, "tiny"].compute, lambda: store.verify(repair=True)):
            with pytest.raises(OSError, match=os.strerror(code)) as caught:
                read()
            assert not isinstance(caught.value, StoreError)
    assert contents(store.path) == before
