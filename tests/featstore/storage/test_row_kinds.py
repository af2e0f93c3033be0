"""Entries of texts, tokens and spans in a store: beside each other, damaged, copied and served."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import encoders
import featstore
import probes
from featstore.errors import ConflictError, DamageError, NotFoundError, SettingError
from support import imports_of
from text_support import statements

KINDS = {"text": {}, "token": {"span": "animal"}, "span": {"span": "animal"}}


@pytest.fixture
def format():
    return "zarr"


@pytest.fixture
def corpus():
    statements().to_csv("pets.csv", index=False)
    return "pets.csv"


@pytest.fixture
def store(build):
    for kind, settings in KINDS.items():
        build(rows=kind, **settings)
    return featstore.open("store")


def assert_same(first, second, kinds=KINDS):
    for kind in kinds:
        a, b = first.features(rows=kind), second.features(rows=kind)
        pd.testing.assert_frame_equal(a.table, b.table)
        np.testing.assert_array_equal(a.layer(2), b.layer(2))


def test_kinds_live_side_by_side_and_words_are_the_default(store, build, command):
    with pytest.raises(NotFoundError, match=r"\(text rows\).*Choose one with --rows"):
        store.features("lm", "pets.csv")
    words = build().features
    assert store["lm", 1, "pets.csv"].shape == (len(words), 16)
    assert (store.features().row_kind, len(store.features(rows="text"))) == ("word", 90)
    assert list(store.catalog()["rows"].unique()) == ["span", "text", "token", "word"]
    assert "90 texts" in command("ls").output
    assert "For the span, text, token rows, give --rows" in command("probe --layer 1").output
    assert "Choose one with --rows" in command("rm --model lm --corpus pets.csv", 1).output
    for kind in ("word", "span", "token"):
        command(f"rm --model lm --rows {kind}")
    assert (store.features().row_kind, store.verify().empty) == ("text", True)
    command("rm --model lm")
    assert [*Path("store").glob("features/*"), *Path("store").glob("corpora/*")] == []
    with pytest.raises(SettingError, match="--rows"):
        store.features(rows="texts")


def test_what_changes_a_row_is_in_the_fingerprint(build, encoder_calls, model):
    first = build(rows="text")
    assert (first.encoded_sentences, build(rows="text").encoded_sentences) == (90, 0)
    assert encoder_calls.loads == 1
    for change, message in [
        ({"pooling": "mean"}, "pooling from last to mean"),
        ({"template": "so {statement}"}, "template, texts"),
    ]:
        with pytest.raises(ConflictError, match=message):
            build(rows="text", **change)
    Path("pets.csv").write_text(Path("pets.csv").read_text().replace("the dog", "the  dog"))
    with pytest.raises(ConflictError, match="changed: texts"):
        build(rows="text")


def test_a_stored_transformer_is_not_loaded_to_find_its_usual_pooling(bert, corpus):
    encoders.build("store", bert, corpus, rows="text")
    assert "torch" not in imports_of("build", "--model", bert, "--corpus", corpus, "--rows", "text")


def test_labels_keep_their_type_and_follow_corrections(store, build):
    texts, given = store.features(rows="text"), statements().set_index("statement")
    own = given.loc[texts.table["text"]]
    assert (texts.numpy(1, "label")[1].dtype, texts.numpy(1, "score")[1].dtype) == ("i8", "f8")
    assert list(texts.table["score"]) == list(own["score"])
    store.add_labels("pets.csv", {"half": texts.table["score"] / 2})
    statements().assign(label=lambda t: t["label"] + 5).to_csv("pets.csv", index=False)
    assert build(rows="text").encoded_sentences == 0
    for kind in KINDS:
        table = store.features(rows=kind).table
        assert list(table["label"]) == list(given.loc[table["text"], "label"] + 5)
        assert list(table["half"] * 2) == list(table["score"])


def test_a_label_keeps_a_name_that_the_rows_would_have(build):
    features = build(corpus=[{"text": "the dog", "start": 4, "end": 7}], span="start:end").features
    assert list(features.table) == [
        *("split", "sentence", "position", "form", "row_start", "row_end", "end", "start", "text")
    ]


def test_selections_and_views_line_up(store):
    tokens = store.features(rows="token")
    table, every = tokens.table, tokens.layer(1).compute()
    animals = tokens.select(span="animal", split="dev")
    assert list(animals.table["token"]) == list(animals.table["animal"])
    np.testing.assert_array_equal(animals.layer(1), every[animals.rows])
    np.testing.assert_array_equal(tokens.sentence(70, 1), every[table["sentence"] == 70])
    assert list(animals.to_xarray()["text"].values) == list(table["text"][animals.rows])
    assert tokens.dataset(1, "label")[7][1] == table["label"][7]
    assert tokens.select(split="dev", sentence=0).table.empty
    with pytest.raises(NotFoundError, match=r"no column 'role'. Choose from: animal"):
        tokens.select(role="user")


def test_a_stopped_build_resumes(build, encoder_calls):
    encoder_calls.fail_at = 1
    with pytest.raises(KeyboardInterrupt):
        build(rows="text")
    assert build(rows="text").encoded_sentences == 90 - 64
    build(store="whole", rows="text")
    assert_same(featstore.open("store"), featstore.open("whole"), ["text"])


def test_long_texts_make_smaller_parts(model):
    built = encoders.build("store", model, [f"{n} " + "dog " * 99 for n in range(300)], layers=0)
    assert built.features._entry.plan().part_rows == 256


@pytest.mark.parametrize("table", ["texts", "rows", "spans"])
def test_a_damaged_table_is_found_and_made_again_without_encoding(build, table):
    before = build(rows="token", span="animal").features.table
    (path,) = Path("store").glob(f"features/*/{table}-*.parquet")
    path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    store = featstore.open("store")
    with pytest.raises(DamageError):
        store.features().table  # noqa: B018
    assert store.verify()[["kind", "rows"]].to_numpy().tolist() == [["table", "token"]]
    assert build(rows="token", span="animal").encoded_sentences == 0
    pd.testing.assert_frame_equal(store.features().table, before)


def test_only_records_of_other_rows_have_the_new_version(store, build):
    build()
    paths = [*Path("store").glob("names/*/*.json"), *Path("store").glob("features/*/entry.json")]
    records = [json.loads(path.read_text()) for path in paths]
    assert {("rows" in record, record["version"]) for record in records} == {(True, 3), (False, 1)}


def test_export(store, command):
    command("export --rows span --layers 1 --out spans.npy --words spans.csv")
    table, spans = pd.read_csv("spans.csv"), store.features(rows="span")
    assert list(table["form"]) == list(statements()["animal"])
    np.testing.assert_array_equal(np.load("spans.npy"), spans.layer(1).compute()[table["row"]])
    store.features(rows="text").export("texts.hdf5", words="texts.parquet")
    assert list(pd.read_parquet("texts.parquet")["text"]) == list(statements()["statement"])
    with h5py.File("texts.hdf5") as file:
        assert file["89"].shape == (3, 1, 16)
    assert len(pd.read_parquet(store.info(rows="token")["paths"]["rows"])) == 450


def test_a_copy_and_a_service(store, serve, command):
    id = probes.run(store.features(rows="text"), 2)["id"][0]
    assert list(store.copy("copy", format="hdf5")["words"]) == [90, 90, 450]
    assert_same(store, featstore.open("copy"))
    service = serve("copy")
    assert_same(store, remote := featstore.open(service.url))
    assert probes.run(remote.features(rows="text"), 2)[["id", "cached"]].to_numpy().tolist() == [
        [id, True]
    ]
    assert (
        service.get(remote.info(rows="text")["paths"]["texts"].removeprefix(service.url)).status
        == 200
    )
    links = next(row for row in service.get("/v1/catalog").json() if row["rows"] == "text")["links"]
    assert (
        service.get(links["words"]).json()[3]["text"]
        == store.features(rows="text").table["text"][3]
    )
    key = links["entry"].rpartition("/")[2]
    assert "--rows text" in service.get(f"/?entry={key}").data.decode()
    results = service.get(f"/results/{key}?sentence=0").data.decode()
    assert probes.load(store, id).predictions()["text"][0] in results
    command(f"cache fill --store {service.url}")
    service.stop()
    assert_same(store, featstore.open(service.url))


def test_a_bucket(store, build, bucket):
    build(store=bucket, rows="token", span="animal")
    store.copy(bucket, rows="text")
    assert_same(store, featstore.open(bucket), ["text", "token"])
    assert featstore.open(bucket).verify().empty
