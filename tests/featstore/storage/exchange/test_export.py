import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import encoders
import featstore
from featstore import ConflictError, InputError, SettingError, StoreError
from featstore.storage.exchange import exporting
from featstore.storage.parts import Parts
from support import FORMS, SENTENCES, SPLITS, WIDTH, conllu, part_files


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(exporting, "BLOCK_BYTES", 16 * 3 * WIDTH * 4)


def layers_of(features):
    return np.stack([features.layer(layer).compute() for layer in features.layers])


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")  # NeuroX's own
def test_neurox_loads_every_sentence_repeated_or_not(model):
    loader = pytest.importorskip("neurox.data.loader")
    sentences = [["a"], ["a", "(Occurrence", "2)"], *SENTENCES, ["a"], ["a"], ["10 000", "/"]]
    features = encoders.build("store", model, sentences).features
    loaded, layers = loader.load_activations(str(features.export("out.hdf5")))
    assert (layers, [len(rows) for rows in loaded]) == (3, list(map(len, sentences)))
    assert np.array_equal(np.concatenate(loaded), np.hstack(layers_of(features)))


def test_npy_has_one_layer_or_several(features):
    assert np.array_equal(np.load(features.export("all.npy")), layers_of(features))
    nouns = features.select(upos="NOUN")
    assert np.array_equal(np.load(nouns.export("one.npy", layers=1)), nouns.layer(1).compute())


def test_the_command_writes_safetensors_and_the_words(features, command):
    line = "export --out sub/x.safetensors --layers 0,2 --split dev --words x.csv --json"
    said, dev = json.loads(command(line).stdout), features.select(split="dev")
    assert (said["layers"], said["words"]) == ([0, 2], len(dev))
    with safe_open("sub/x.safetensors", "numpy") as file:
        assert (file.keys(), file.metadata()["model"]) == (["layer_0", "layer_2"], "lm")
        assert np.array_equal(file.get_tensor("layer_2"), dev.layer(2).compute())
    table = pd.read_csv("x.csv")
    assert (list(table["row"]), list(table["upos"])) == (list(dev.rows), list(dev.words["upos"]))


@pytest.mark.parametrize("name", ["x.hdf5", "x.npy"])
def test_an_export_follows_the_source_file_and_so_imports_again(model, name, caplog):
    Path("all.conllu").write_text(conllu([words for split in SPLITS.values() for words in split]))
    features = encoders.build("store", model, "all.conllu").features
    features.export(name, words="x.csv")
    assert "follows the order of all.conllu" in caplog.text
    table = pd.read_csv("x.csv")
    assert list(table["form"]) == list(FORMS) == list(features.words["form"][table["row"]])
    again = featstore.open("store").import_files(name, "all.conllu", dtype="float32")
    assert np.array_equal(layers_of(again), layers_of(features))


def test_layers_keep_their_numbers(store, features, corpus):
    assert store.import_files(features.export("x.hdf5", layers="0,2"), corpus).layers == [0, 2]
    with pytest.raises(SettingError, match="must ascend"):
        features.export("x.npy", layers=[2, 0])


def test_an_export_reads_a_block_at_a_time(features, monkeypatch):
    read, sizes = Parts.read, []
    monkeypatch.setattr(Parts, "read", lambda s, rows: sizes.append(len(rows)) or read(s, rows))
    features.export("x.hdf5")
    assert max(sizes) < 16 + max(map(len, SENTENCES))
    assert sum(sizes) == 3 * len(FORMS)


def test_no_file_is_replaced_unasked_or_by_a_failed_export(store, features):
    Path("x.npy").write_text("mine")
    with pytest.raises(ConflictError, match="--overwrite"):
        features.export("x.npy")
    part_files(store, 2)[-1].unlink()
    with pytest.raises(StoreError):
        features.export("x.npy", overwrite=True)
    assert [path.read_text() for path in Path().glob("x.*")] == ["mine"]


def test_what_a_format_cannot_hold_is_refused(features, corpus):
    for layer, width in enumerate((2, 3)):
        np.save(f"m-layer{layer}.npy", np.ones((len(FORMS), width)))
    uneven = featstore.open("store").import_files(["m-layer0.npy", "m-layer1.npy"], corpus)
    with pytest.raises(InputError, match=r"differ in width \(2, 3\)"):
        uneven.export("x.npy")
    with safe_open(uneven.export("x.safetensors"), "numpy") as file:
        assert file.get_tensor("layer_1").shape == (len(FORMS), 3)
    with pytest.raises(InputError, match="whole sentences"):
        features.select(upos="NOUN").export("x.hdf5")
    with pytest.raises(SettingError, match=r"must end in one of \.hdf5"):
        features.export("x.csv")


def test_words_stay_text_in_a_spreadsheet_and_exact_in_parquet(model):
    forms = ["=1+1", "+x", "-LRB-", "@home", "\t=2", "a=b", "'s", "null"]
    features = encoders.build("store", model, [{"form": forms, "=tag": forms}]).features
    for name in ("words.csv", "words.parquet"):
        features.export("lm.npy", words=name, overwrite=True)
    table = pd.read_csv("words.csv", keep_default_na=False)
    expected = [*(f"'{form}" for form in forms[:5]), *forms[5:]]
    assert list(table["form"]) == expected
    assert list(table["'=tag"]) == [cell.replace("\t", "") for cell in expected]
    pd.testing.assert_frame_equal(
        pd.read_parquet("words.parquet").drop(columns="row"), features.words
    )


def test_unfinished_layers_are_not_passed_over(build, encoder_calls, command):
    build(layers=[0])
    encoder_calls.fail_at = len(encoder_calls.layers) + 2
    with pytest.raises(KeyboardInterrupt):
        build()
    assert "Layers 1-2 of lm on tiny are unfinished" in command("export --out a.npy", 1).stderr
    assert not Path("a.npy").exists()
    command("export --out a.npy --layers 0")
