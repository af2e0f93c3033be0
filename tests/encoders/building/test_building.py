import shutil

import numpy as np
import pytest

import featstore
from featstore import ConflictError, InputError, NotFoundError
from support import (
    FORMS,
    PART_ROWS,
    SENTENCES,
    SPLITS,
    change_embedding,
    contents,
    imports_of,
    part_files,
    plain_layers,
    tagged_sentences,
    vocabulary,
    write_corpus,
)

PARTS = -(-len(FORMS) // PART_ROWS)


def test_every_layer_equals_the_plain_model_across_parts(build, model):
    features = build(dtype="float32").features
    assert PARTS > 3
    for layer, expected in enumerate(plain_layers(model, SENTENCES)):
        np.testing.assert_allclose(features.layer(layer).compute(), expected, atol=1e-6)


def test_a_sentence_longer_than_a_part_is_encoded_whole(build, model, tmp_path):
    long = [word for words in tagged_sentences(40, 5) for word in words]
    assert len(long) > 2 * PART_ROWS
    corpus = write_corpus(tmp_path / "long", {"train": [long[:3], long], "test": [long[:1]]})
    features = build(corpus=corpus, dtype="float32").features
    forms = [form for form, _ in long]
    expected = plain_layers(model, [forms[:3], forms, forms[:1]])[2]
    np.testing.assert_allclose(features.layer(2).compute(), expected, atol=1e-6)


def test_a_repeated_build_loads_no_model_and_changes_no_file(build, store, encoder_calls):
    before = contents(store.path)
    assert build().encoded_sentences == 0
    assert encoder_calls.loads == 0
    assert contents(store.path) == before


def test_a_repeated_build_does_not_import_torch(store):
    modules = imports_of("build", "--model", "lm", "--corpus", "tiny")
    assert "pyarrow" in modules
    assert "torch" not in modules


def test_later_layers_add_only_what_is_missing(build, encoder_calls):
    first = build(layers=[1])
    assert (first.encoded_sentences, first.features.layers) == (len(SENTENCES), [1])
    files = {path: path.stat().st_ino for path in part_files(featstore.open(), 1)}
    assert build(layers="0-2").features.layers == [0, 1, 2]
    assert encoder_calls.layers == [[1]] * PARTS + [[0, 2]] * PARTS
    assert {path: path.stat().st_ino for path in part_files(featstore.open(), 1)} == files


def test_paths_and_names_are_not_part_of_the_fingerprint(build, store, model, corpus, tmp_path):
    moved = shutil.move(model, tmp_path / "Qwen2.5-0.5B"), shutil.move(corpus, tmp_path / "other")
    result = build(model=moved[0], corpus=moved[1])
    assert (result.model, result.corpus, result.encoded_sentences) == ("Qwen2.5-0.5B", "other", 0)


def test_a_corpus_is_kept_once_for_all_models(build, store, model):
    before = contents(store.path / "corpora")
    change_embedding(model, lambda weights: weights.__imul__(2))
    build(model_name="second")
    assert contents(store.path / "corpora") == before


@pytest.mark.parametrize("changed", ["weights", "words", "dtype", "vocabulary"])
def test_the_same_name_for_something_else_is_refused(build, store, model, corpus, changed):
    before, settings = contents(store.path), {}
    if changed == "weights":
        change_embedding(model, lambda weights: weights.__iadd__(1e-3))
    elif changed == "words":
        write_corpus(corpus, {"test": tagged_sentences(8, 9)})
    elif changed == "vocabulary":
        path = model / "vocabulary.json"
        path.write_text(path.read_text().replace('"dog"', '"cat"'))
    else:
        settings = {"dtype": "float32"}
    with pytest.raises(ConflictError, match=rf"changed: {changed}[ )].*--overwrite.*--model-name"):
        build(**settings)
    assert contents(store.path) == before


def test_moved_sentence_boundaries_are_other_words(build, store, corpus):
    first, second, *rest = SPLITS["test"]
    write_corpus(corpus, {"test": [first + second[:1], second[1:], *rest]})
    with pytest.raises(ConflictError, match="changed: words"):
        build()


def test_one_corpus_name_means_the_same_words_for_all_models(build, store, corpus):
    write_corpus(corpus, {"test": tagged_sentences(8, 9)})
    with pytest.raises(ConflictError, match="other words"):
        build(model_name="second")


def test_overwrite_replaces_the_data_and_old_handles_raise(build, store, model):
    old = store["lm", 0, "tiny"]
    values = old.compute()
    change_embedding(model, lambda weights: weights.__imul__(2))
    build(overwrite=True)
    np.testing.assert_allclose(store["lm", 0, "tiny"].compute(), 2 * values, atol=1e-6)
    assert len(list((store.path / "features").iterdir())) == 1
    with pytest.raises(featstore.StoreError, match="removed or replaced"):
        old.compute()


def test_a_stopped_overwrite_leaves_the_old_entry(build, store, model, encoder_calls, command):
    values = store["lm", 0, "tiny"].compute()
    change_embedding(model, lambda weights: weights.__imul__(2))
    encoder_calls.fail_at = 2
    with pytest.raises(KeyboardInterrupt):
        build(overwrite=True)
    np.testing.assert_array_equal(store["lm", 0, "tiny"].compute(), values)
    assert "this probes the old features" in command("probe --layer 0").stderr


def test_corrected_labels_encode_nothing_and_reach_every_model(build, store, corpus, caplog):
    build(model_name="second")
    pinned = store.features("lm")
    write_corpus(corpus, {"dev": [[(form, "X") for form, _ in words] for words in SPLITS["dev"]]})
    assert build().encoded_sentences == 0
    assert f"for every model: upos ({sum(map(len, SPLITS['dev']))} changed)" in caplog.text
    assert set(store.features("second").select(split="dev").column("upos")) == {"X"}
    assert "X" not in set(pinned.column("upos"))


def test_a_new_model_cannot_swap_the_task_of_the_others(build, store, corpus):
    relabelled = {
        split: [[(form, "X") for form, _ in s] for s in SPLITS[split]] for split in SPLITS
    }
    write_corpus(corpus, relabelled)
    before = contents(store.path)
    with pytest.raises(ConflictError, match=f"{len(FORMS)} words have another upos"):
        build(model_name="second")
    assert contents(store.path) == before
    assert set(build().features.column("upos")) == {"X"}


def test_only_its_sole_models_overwrite_drops_a_column(build, store):
    columns = "_,form,_,_,tag,_,_,_,_,_"
    build(model_name="second")
    assert "upos" in build(columns=columns, overwrite=True).features.tasks
    store.remove("second", "tiny")
    assert "upos" in build(columns=columns).features.tasks
    assert build(columns=columns, overwrite=True).features.tasks == ["tag"]


def test_a_forgotten_dtype_is_named(build):
    build(layers=[0], dtype="float32")
    with pytest.raises(ConflictError, match="Add to it with --dtype float32"):
        build(layers=[1])


def test_another_format_is_copied_and_not_encoded(build, store, format, encoder_calls):
    values, other = store["lm", 2, "tiny"].compute(), {"hdf5": "zarr", "zarr": "hdf5"}[format]
    build(format=other)
    assert encoder_calls.loads == 0
    assert set(store.catalog()["format"]) == {other}
    np.testing.assert_array_equal(store["lm", 2, "tiny"].compute(), values)
    assert len(list(store.path.glob("features/*/2/*"))) == 1


def test_later_layers_keep_the_format_of_the_entry(build, format):
    build(layers=[0])
    build(format=None)
    assert list(featstore.open().catalog()["format"]) == [format] * 3


def test_unknown_words_are_counted_and_their_ids_kept(build, model, corpus):
    write_corpus(corpus, {"test": [[("the", "DET"), ("zebra", "NOUN"), ("Dog", "NOUN")]]})
    result = build()
    assert result.unknown_share == 2 / result.words
    ids = result.features.select(split="test").column("vocabulary_id")
    assert list(ids) == [vocabulary(model).index("the"), 0, 0]


def test_meta_becomes_columns_and_is_updated_without_encoding(build):
    build(meta={"step": 1000, "layer": "x"})
    assert build(meta={"step": np.int64(2000)}).encoded_sentences == 0
    row = featstore.open().catalog().iloc[0]
    assert (row["step"], row["layer"], row["meta_layer"]) == (2000, 0, "x")


@pytest.mark.parametrize("name", ["../../out", "a/b", "CON", "lm ", "模型*"])
def test_a_name_never_becomes_a_path(build, tmp_path, name):
    build(model_name=name, corpus_name=name)
    assert featstore.open()[name, 0, name].shape[0] == len(FORMS)
    assert {path.name for path in tmp_path.iterdir()} == {"lm", "tiny", "store"}


def test_a_nan_stops_the_build_and_names_the_sentence(build, model, corpus):
    write_corpus(corpus, {"test": [*SPLITS["test"], [("the", "DET"), ("zebra", "NOUN")]]})
    change_embedding(model, lambda weights: weights[0].fill(np.nan))
    with pytest.raises(
        InputError, match=r"NaN .* sentence 46 \(id s8, number 9 in test.conllu\), 'the zebra'"
    ):
        build()
    with pytest.raises(NotFoundError, match="unfinished"):
        featstore.open().features()
