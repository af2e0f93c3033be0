"""Whatever file is damaged: no wrong number, verify names it, and a repair makes all whole."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import featstore
import probes
from encoders.models.lstm.saved import LstmModel
from featstore import NotFoundError, StoreError
from featstore.storage.records import read_record, write_record
from featstore.store import layout_of
from support import ROOT, SENTENCES, contents, part_files

PROBE = {"layers": [1], "epochs": 1, "device": "cpu"}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 16  # The lowest bit of a 17th digit may leave a number as it was.
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def empty(path):
    path.write_bytes(b"")


def one_file_of_each_kind(root):
    kinds = {}
    for name in sorted(contents(root)):
        kinds.setdefault(re.sub(r"[0-9a-f]{8,}|\d+", "", name), root / name)
    return list(kinds.values())


def readings(result_id):
    """Each way in which a number leaves the store."""

    def features():
        return featstore.open().features("lm", "tiny")

    def result():
        return probes.load("store", result_id)

    return {
        "values": lambda: [features().layer(n).compute().tobytes() for n in range(3)],
        "words": lambda: features().words.to_csv(),
        "ids": lambda: features().column("vocabulary_id").tolist(),
        "accuracy": lambda: probes.run(features(), **PROBE)["accuracy"].item(),
        "predictions": lambda: result().predictions().to_csv(),
        "weights": lambda: result().predict(features()).tolist(),
    }


@pytest.mark.parametrize("damage", [flip, cut, empty, Path.unlink], ids=lambda f: f.__name__)
def test_any_damaged_file_is_named_and_repaired(store, build, command, damage):
    reads = readings(probes.run(store.features(), **PROBE)["id"].item())
    expected = {name: read() for name, read in reads.items()}
    assert "All is intact" in command("verify").stdout
    whole, paths = shutil.copytree(store.path, "whole"), one_file_of_each_kind(store.path)
    assert len(paths) > 18
    for path in paths:
        # Without these, there is no store, no result, or only a store of an earlier release.
        if damage is Path.unlink and path.name in ("featstore.json", "result.json", "layer.json"):
            continue
        shutil.rmtree(store.path)
        shutil.copytree(whole, store.path)
        damage(path)
        before = contents(store.path)
        found = json.loads(command("verify --json", code=1).stdout)
        assert contents(store.path) == before
        assert len(found) == 1, path
        if path.exists():
            assert Path(found[0]["path"]).resolve() == path.resolve()
        for name, read in reads.items():
            with suppress(StoreError, NotFoundError):
                assert read() == expected[name], path
        command("verify --repair")
        assert build().encoded_sentences < len(SENTENCES) / 2, path
        assert {name: read() for name, read in reads.items()} == expected, path
        assert featstore.open().verify().empty, path


def test_a_repair_drops_just_the_damaged_parts(store, build, command, encoder_calls):
    probes.run(store.features(), **PROBE)
    first, second = part_files(store, 1)[1], part_files(store, 2)[3]
    flip(first)
    second.unlink()
    said = command("verify", code=1).stdout
    assert re.search(rf"lm on tiny, layer 1, part 1: .*{first.name}", said)
    assert re.search(r"layer 2, part 3: .* is missing", said)
    before = contents(store.path)
    assert "Run the build" in command("verify --repair").stdout
    assert len(before.keys() - contents(store.path).keys()) == 3
    assert store.catalog()["finished"].tolist() == [True, False, False]
    assert "unfinished" in command("probe --layer 1", code=1).stderr
    encoder_calls.layers.clear()
    assert probes.run(build().features, **PROBE)["cached"].all()
    assert encoder_calls.layers == [[1], [2]]


def test_a_stopped_builds_parts_are_checked_before_the_next_trusts_them(build, encoder_calls):
    encoder_calls.fail_at = 3
    with pytest.raises(KeyboardInterrupt):
        build()
    store = featstore.open()
    assert store.verify().empty
    files = (path for path in store.path.glob("features/*/1/**/*") if path.is_file())
    flip(min(path for path in files if path.suffix != ".json"))
    assert store.verify(repair=True)[["kind", "layer", "part"]].to_numpy().tolist() == [
        ["part", 1, 0]
    ]
    values = build().features.layer(1).compute()
    assert (values == build(store="whole").features.layer(1).compute()).all()


def test_only_the_chosen_entries_are_checked(store, build, command):
    build(model_name="second", dtype="float32")
    flip(part_files(store, 0, "second")[0])
    command("verify --model lm")
    command("verify --model second", code=1)
    assert "typo" in command("verify --model typo", code=1).stderr


def test_a_repair_keeps_off_an_entry_that_is_being_built(store, command):
    flip(part_files(store, 1)[1])
    layout = layout_of("store")
    with layout.lock_if_free(store.info()["id"]):
        assert "being built" in command("verify --repair", code=1).stdout
    assert store.catalog()["finished"].all()


def swap(first, second):
    aside = first.rename("aside")
    second.rename(first)
    aside.rename(second)


def values_of(store):
    return [store["lm", layer, "tiny"].compute().tobytes() for layer in range(3)]


def as_an_earlier_release_wrote_it(store):
    for path in store.path.glob("features/*/*/*/*.json"):
        record = {k: v for k, v in read_record(path).items() if k not in ("home", "file_crc32")}
        path.unlink() if path.name == "layer.json" else write_record(path, record)


@pytest.mark.parametrize("earlier", [False, True], ids=["new", "earlier"])
@pytest.mark.parametrize("repair", [False, True], ids=["build", "repair"])
def test_a_layers_folder_never_passes_for_anothers(store, build, earlier, repair):
    expected = values_of(store)
    if earlier:
        as_an_earlier_release_wrote_it(store)
    swap(*store.path.glob("features/*/[12]"))
    assert set(store.verify(repair=repair)["layer"]) == {1, 2}
    build()
    assert values_of(store) == expected
    assert store.verify().empty


@pytest.mark.parametrize("earlier", [False, True], ids=["new", "earlier"])
def test_swapped_parts_are_found_also_behind_damaged_metadata(store, build, earlier):
    expected, files = values_of(store), part_files(store, 1)
    if earlier:
        as_an_earlier_release_wrote_it(store)
    swap(files[0], files[1])
    empty(files[0].with_name("layer.h5" if files[0].suffix == ".h5" else "zarr.json"))
    found = store.verify(repair=True)
    assert sorted(found["kind"]) == ["metadata", "part", "part"]
    assert 0 < build().encoded_sentences < len(SENTENCES) * 0.6
    assert values_of(store) == expected


@pytest.mark.parametrize("other", ["entry.json", "1/*/generation.json", "1/*/part-000001.json"])
def test_an_entry_that_lost_its_name_is_repaired_too(store, build, command, other):
    expected = values_of(store)
    flip(next(store.path.glob("names/entries/*")))
    flip(next(store.path.glob(f"features/*/{other}")))
    command("verify --model lm", code=1)
    assert "--meta" in command("verify --repair").stdout
    build(layers=[1])
    assert store.catalog()["finished"].tolist() == [False, True, False]
    assert build().encoded_sentences == 0
    assert values_of(store) == expected


def test_a_build_that_fails_keeps_what_had_lost_its_name(store, build, monkeypatch, encoder_calls):
    flip(part_files(store, 1)[1])
    flip(next(store.path.glob("names/entries/*")))
    store.verify(repair=True)
    with monkeypatch.context() as patch:
        patch.setattr(LstmModel, "load", None)
        with pytest.raises(TypeError):
            build()
    encoder_calls.layers.clear()
    build()
    assert encoder_calls.layers == [[1]]


def test_a_repair_reaches_layers_on_another_disk(store, build):
    expected = values_of(store)
    (store.path / "features").rename("disk")
    (store.path / "features").symlink_to(Path("disk").absolute())
    flip(part_files(store, 1)[1])
    store.verify(repair=True)
    build()
    assert values_of(store) == expected


def test_corrected_labels_are_never_put_back_to_those_of_the_files(store, build, command):
    store.add_labels("tiny", {"upos": ["X"] * len(store.features())}, overwrite=True)
    flip(Path(store.info()["paths"]["labels"]["xpos"]))
    command("verify --repair")
    assert "--repair" not in command("verify", code=1).stdout
    assert set(build().features.words["upos"]) == {"X"}
    flip(Path(store.info()["paths"]["labels"]["upos"]))
    assert "Add upos again" in command("verify --repair").stdout
    assert "upos" not in build().features.tasks


@pytest.mark.parametrize("fixture", ["v1", "pieces-1", "models-2", "results-1", "results-2"])
def test_stores_of_earlier_releases_are_intact(fixture):
    stores = [path.parent for path in (ROOT / "tests/fixtures" / fixture).rglob("featstore.json")]
    assert stores
    for number, path in enumerate(stores):
        assert featstore.open(shutil.copytree(path, str(number))).verify().empty
