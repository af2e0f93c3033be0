import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import encoders
import featstore
from featstore import ConflictError, InputError, NotFoundError, SettingError
from featstore.storage.exchange.importing import MatchedFiles
from support import FORMS, SENTENCES, SPLITS, conllu
from transformer_support import assert_rows

VALUES = np.random.default_rng(0).normal(size=(3, len(FORMS), 4)).astype(np.float32)
ARRAYS = np.split(VALUES, np.cumsum([len(words) for words in SENTENCES])[:-1], axis=1)
SHARES = {"train": slice(0, 30), "dev": slice(30, 38), "test": slice(38, 46)}


def save(name, arrays=ARRAYS):
    """HDF5 as ELMo writes it: of a repeated text, the index keeps the last only."""
    if name.endswith(".npy"):
        np.save(name, np.concatenate(arrays, axis=-2))
    elif name.endswith(".npz"):
        np.savez(name, *arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update({str(number): array for number, array in enumerate(arrays)})
            index = json.dumps({"the same text": str(len(arrays) - 1)})
            file.create_dataset("sentence_to_index", data=[index], dtype=h5py.string_dtype())
    return name


@pytest.fixture
def store(small_parts):
    return featstore.open("store", create=True)


@pytest.fixture(params=["hdf5", "npy", "npz"])
def kind(request):
    return request.param


def test_one_file_for_the_whole_corpus(store, corpus, kind, format):
    features = store.import_files(save(f"elmo.{kind}"), corpus, format=format, dtype="float32")
    assert (features.model, features.corpus) == ("elmo", "tiny")
    assert_rows(features, VALUES, within=1e-12)


def test_a_file_for_each_split_in_any_order(corpus, kind, command):
    for split, share in SHARES.items():
        save(f"elmo-{split}.{kind}", ARRAYS[share])
    files = " ".join(f"elmo-{split}.{kind}" for split in sorted(SHARES))
    said = json.loads(command(f"import {files} --corpus tiny --meta year=2018 --json").stdout)
    assert (said["model"], said["layers"], said["words"]) == ("elmo", [0, 1, 2], len(FORMS))
    assert_rows(featstore.open("store").features(), VALUES, within=1e-3)
    assert json.loads(command("probe --layer 2 --json").stdout)[0]["year"] == 2018


def test_a_single_corpus_file_is_matched_by_position_though_its_rows_are_reordered(store, kind):
    Path("all.conllu").write_text(conllu([words for split in SPLITS.values() for words in split]))
    features = store.import_files(save(f"x.{kind}"), "all.conllu", dtype="float32")
    positions = features.column("sentence_id").drop_duplicates().str[1:].astype(int)
    assert list(positions) != sorted(positions)
    assert_rows(features, np.concatenate([ARRAYS[n] for n in positions], axis=1), within=1e-12)


def test_layers_are_numbered_by_file_names_or_by_the_flag(store, corpus):
    for layer, place in {2: 0, 12: 1}.items():
        for split, share in SHARES.items():
            save(f"m-{split}-layer{layer}.npy", [array[place] for array in ARRAYS[share]])
    named = store.import_files(sorted(Path().glob("m-*.npy")), corpus, dtype="float32")
    assert_rows(named, {2: VALUES[0], 12: VALUES[1]}, [2, 12])
    flagged = store.import_files(save("x.hdf5"), corpus, layers="0,6,12", dtype="float32")
    assert_rows(flagged, dict(zip([0, 6, 12], VALUES, strict=True)), [0, 6, 12])
    with pytest.raises(NotFoundError, match="The model's layers are 2,12"):
        store["m", 1, "tiny"]
    with pytest.raises(SettingError, match="must ascend"):
        store.import_files("x.hdf5", corpus, layers="12,0,6")
    with pytest.raises(InputError, match="has 3 layers, but --layers says 4"):
        store.import_files("x.hdf5", corpus, layers=4)


def test_a_file_from_neurox_itself(store, bert, caplog):
    extractor = pytest.importorskip("neurox.data.extraction.transformers_extractor")
    sentences = [*SENTENCES[:12], SENTENCES[0], ["the", "\u200b", "dog"]]
    Path("words.txt").write_text("".join(" ".join(words) + "\n" for words in sentences))
    extractor.extract_representations(str(bert), "words.txt", "peer.hdf5", output_type="hdf5")
    imported = store.import_files("peer.hdf5", "words.txt", dtype="float32")
    built = encoders.build(store, bert, "words.txt", pooling="last", dtype="float32").features
    odd = built.select(form="\u200b").words["sentence"][0]
    ordinary = built.words["sentence"] != odd
    expected = [built.select(ordinary).layer(layer).compute() for layer in built.layers]
    assert_rows(imported.select(ordinary), expected)
    assert store.info("peer")["audit"] == {"zero_words": 1}
    assert f"The first is in sentence {odd} (number 14 in words.txt)" in caplog.text


def spoilt(number, change):
    return [change(array) if n == number else array for n, array in enumerate(ARRAYS)]


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        (
            "x.hdf5",
            spoilt(32, lambda a: a[:, 1:]),
            r"sentence 32 \(id s2, number 3 in dev.conllu\)",
        ),
        ("x.npz", spoilt(32, lambda a: a[:, 1:]), r"rows in array 'arr_32' for the . words"),
        ("x.hdf5", ARRAYS[:40], "has 40 sentences, .* 46 .* ends before sentence 40"),
        ("x.hdf5", [*ARRAYS, ARRAYS[0]], "goes on after sentence 45"),
        ("x.npy", ARRAYS[:40], "rows run out in sentence 40"),
        ("x.npy", [*ARRAYS, ARRAYS[0]], "goes on after sentence 45"),
        ("x.hdf5", spoilt(7, lambda a: a[:2]), "2 layers of width 4 for sentence 7"),
        ("x.hdf5", spoilt(7, lambda a: a * np.nan), "NaN or infinity for sentence 7"),
        ("x.npy", spoilt(7, lambda a: a.astype(float) * 1e300), "infinity for sentence 7"),
        ("x.npy", [a.astype(object) for a in ARRAYS], "pickled objects are never loaded"),
        ("x.npz", [a.astype(object) for a in ARRAYS], "pickled objects are never loaded"),
        ("x.npy", [a[None] for a in ARRAYS], r"shape \(1, 3, "),
    ],
)
def test_a_mismatch_names_its_sentence_and_stores_nothing(corpus, command, name, arrays, message):
    assert re.search(message, command(f"import {save(name, arrays)} --corpus tiny", 1).stderr)
    assert not Path("store").exists()


def test_files_that_cannot_be_matched_are_refused(store, corpus):
    Path("text.json").write_text("{}")
    Path("cut.hdf5").write_bytes(Path(save("x.hdf5")).read_bytes()[:3000])
    with h5py.File(save("gap.hdf5"), "a") as gap, h5py.File(save("keyed.hdf5"), "a") as keyed:
        del gap["3"]
        keyed.move("3", "The dog")
    dev, test = save("dev.npz", ARRAYS[SHARES["dev"]]), save("test.npz", ARRAYS[SHARES["test"]])
    for files, message in [
        ("text.json", "not an HDF5, .npy or .npz file"),
        ("cut.hdf5", "cannot be read"),
        ("gap.hdf5", "no array for its sentence 3"),
        ("keyed.hdf5", "Other names in it: 'The dog'"),
        ([dev, test], "Give one for each, or one for all"),
        ([dev, "x.hdf5", test], "dev.npz is not for train.conllu"),
    ]:
        with pytest.raises(InputError, match=message):
            store.import_files(files, corpus)


def test_an_import_is_known_by_its_data(store, corpus):
    first = store.info(store.import_files(save("x.hdf5"), corpus).model)
    assert store.info(store.import_files(save("x.npy"), corpus).model) == first
    save("x.npy", spoilt(45, lambda a: a + 1))
    with pytest.raises(ConflictError, match="changed: data"):
        store.import_files("x.npy", corpus)


def test_an_import_reads_a_part_at_a_time(store, corpus, monkeypatch):
    read, sizes = MatchedFiles.read, []
    monkeypatch.setattr(
        MatchedFiles, "read", lambda s, rows: sizes.append(len(rows)) or read(s, rows)
    )
    store.import_files(save("x.hdf5"), corpus)
    assert (max(sizes), sum(sizes)) == (64, 2 * len(FORMS))
