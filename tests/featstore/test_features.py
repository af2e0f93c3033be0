import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import featstore
from featstore import NotFoundError, SettingError
from featstore.storage import arrays
from support import FORMS, SENTENCES, SPLITS, TAGS, WIDTH, plain_layers

WORDS = len(FORMS)
ROWS = st.integers(-WORDS, WORDS - 1)
ROW_INDICES = st.one_of(
    ROWS,
    st.slices(WORDS),
    st.lists(ROWS, min_size=1, max_size=30),
    st.integers(0, 99).map(lambda seed: np.random.default_rng(seed).random(WORDS) < seed / 99),
)


@pytest.fixture(params=["hdf5", "zarr", "served hdf5"])
def kind(request):
    return request.param


@pytest.fixture
def format(kind):
    return kind.removeprefix("served ")


@pytest.fixture
def opened(kind, serve):
    return lambda: featstore.open(serve().url if kind.startswith("served") else "store")


@pytest.fixture
def store(store, opened):
    return opened()


@pytest.fixture
def exact(build, opened, model, monkeypatch):
    """Features in several Dask blocks, and their layer 0, which is known to the last bit."""
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 32 * 4 * WIDTH)
    build(dtype="float32")
    return opened().features(), plain_layers(model, SENTENCES)[0]


@given(rows=ROW_INDICES, units=st.sampled_from([slice(None), slice(2, 9, 3), 5, -1]))
def test_any_index_equals_numpy(exact, rows, units):
    features, expected = exact
    chosen = features.layer(0)[rows, units]
    assert chosen.shape == expected[rows, units].shape
    np.testing.assert_array_equal(chosen.compute(), expected[rows, units])


@given(first=st.slices(WORDS), second=st.slices(40))
def test_slices_of_slices_equal_numpy(exact, first, second):
    features, expected = exact
    nouns = features.select(upos="NOUN").layer(0)
    for array, values in [(features.layer(0), expected), (nouns, expected[TAGS == "NOUN"])]:
        np.testing.assert_array_equal(array[first][second].compute(), values[first][second])


def test_a_layer_is_an_ordinary_dask_array(exact):
    features, expected = exact
    layer = features.layer(0)
    assert isinstance(layer, da.Array)
    assert (layer.shape, layer.dtype, layer.numblocks[0] > 1) == (expected.shape, np.float32, True)
    np.testing.assert_allclose((layer.T @ layer).compute(), expected.T @ expected, atol=1e-3)
    np.testing.assert_array_equal(layer[layer[:, 0] > 0].compute(), expected[expected[:, 0] > 0])
    np.testing.assert_array_equal(layer[None, ..., 3].compute(), expected[None, ..., 3])
    np.testing.assert_array_equal(layer.persist()[3:5].compute(), expected[3:5])
    np.testing.assert_array_equal(layer.copy()[3:5].compute(), expected[3:5])
    layer[3] = 0
    assert not layer[3:4].compute().any()
    with pytest.raises(IndexError):
        layer[WORDS]


def test_words_line_up_with_rows(features):
    words = features.words
    assert list(words) == ["split", "sentence", "position", "form", "upos", "xpos", "Number"]
    assert (list(words["form"]), list(words["upos"])) == (list(FORMS), list(TAGS))
    assert list(words["split"].unique()) == ["train", "dev", "test"]
    places = [(n, p) for n, sentence in enumerate(SENTENCES) for p in range(len(sentence))]
    assert list(zip(words["sentence"], words["position"], strict=True)) == places


def test_selections_chain_and_stay_aligned(exact):
    features, expected = exact
    some = features.select(split=["dev", "test"], upos=["NOUN", "VERB"])
    some = some.select(some.words["position"] > 1).select(form={"bank", "walk", "dog"})
    everything = features.words
    mask = (
        (everything["split"] != "train")
        & np.isin(TAGS, ["NOUN", "VERB"])
        & (everything["position"] > 1)
        & np.isin(FORMS, ["bank", "walk", "dog"])
    )
    assert len(some) == mask.sum() > 3
    assert some.words.equals(everything[mask].reset_index(drop=True))
    np.testing.assert_array_equal(some.layer(0).compute(), expected[mask])


def test_a_reordered_mask_selects_by_its_index(features):
    mask = features.words.sort_values("form")["upos"] == "NOUN"
    assert set(features.select(mask).words["upos"]) == {"NOUN"}


def test_none_selects_the_unlabelled(features):
    for missing in (None, np.nan, pd.NA):
        assert list(features.select(Number=missing).rows) == list(np.flatnonzero(TAGS != "NOUN"))
    assert len(features.select(Number=features.words["Number"].unique())) == WORDS


def test_an_empty_selection_is_usable_and_a_mistyped_label_is_noted(features, caplog):
    nothing = features.select(upos="noun")
    assert "No word has upos noun. Its values are: ADJ, DET, NOUN, VERB." in caplog.text
    assert nothing.layer(1).compute().shape == nothing.numpy(1)[0].shape == (0, WIDTH)
    assert len(nothing.words) == len(nothing.context()) == len(nothing.dataset(1)) == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.select(pos="NOUN"), NotFoundError, "no column 'pos'.*upos"),
        (lambda f: f.select(split="valid"), NotFoundError, "train, dev, test"),
        (lambda f: f.select([True, False]), SettingError, "each of the"),
        (lambda f: f.select(np.arange(WORDS)), SettingError, "True or False"),
        (lambda f: f.select(position="first"), SettingError, "position holds int32"),
        (lambda f: f.layer(9), NotFoundError, r"no layer 9 \(stored: 0-2\)"),
        (lambda f: f.layer(-1), SettingError, "0 or more"),
        (lambda f: f.sentence(46, layer=0), NotFoundError, "0 to 45"),
        (lambda f: f.sentence(-1, layer=0), NotFoundError, "0 to 45"),
        (lambda f: f.numpy(0, task="sem"), NotFoundError, "upos, xpos, Number"),
    ],
)
def test_a_wrong_call_names_the_choices(features, call, error, message):
    with pytest.raises(error, match=message):
        call(features)


def test_numpy_leaves_unlabelled_words_out_of_both(exact):
    features, expected = exact
    vectors, labels = features.numpy(layer=0, task="Number")
    np.testing.assert_array_equal(vectors, expected[TAGS == "NOUN"])
    assert list(labels) == ["Sing" if len(form) > 4 else "Plur" for form in FORMS[TAGS == "NOUN"]]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:This DataLoader will create:UserWarning")
def test_a_dataloader_with_workers_gets_every_word_once(exact):
    features, expected = exact
    dataset = features.select(upos=["NOUN", "VERB"]).dataset(layer=0, task="upos")
    dataset[0]  # Whatever a read opens must survive the workers' start.
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=16, num_workers=2))
    vectors, labels = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
    chosen = np.isin(TAGS, ["NOUN", "VERB"])
    np.testing.assert_array_equal(vectors, expected[chosen])
    assert dataset.classes == ["ADJ", "DET", "NOUN", "VERB"]
    assert [dataset.classes[label] for label in labels] == list(TAGS[chosen])


def test_context_gives_each_word_its_sentence(features):
    texts = [" ".join(words) for words in SENTENCES for form in words if form == "bank"]
    assert list(features.select(form="bank").context()["text"]) == texts


def test_sentences_count_through_the_corpus(exact):
    features, expected = exact
    parts = [features.select(split="dev").sentence(n, layer=0) for n in range(len(SENTENCES))]
    assert [len(part) for part in parts] == [len(words) for words in SENTENCES]
    np.testing.assert_array_equal(np.concatenate(parts), expected)


def test_xarray_is_labelled(exact):
    features, expected = exact
    data = features.select(split="train").to_xarray()
    assert list(data) == ["layer_0", "layer_1", "layer_2"]
    train = sum(map(len, SPLITS["train"]))
    nouns = data["layer_0"].groupby("upos").mean().sel(upos="NOUN")
    wanted = expected[:train][TAGS[:train] == "NOUN"].mean(axis=0)
    np.testing.assert_allclose(nouns, wanted, atol=1e-6)


def test_objects_describe_themselves_and_pickle(store, features):
    nouns = features.select(upos="NOUN")
    count = (TAGS == "NOUN").sum()
    assert repr(nouns) == f"<Features: lm on tiny, {count} of {WORDS} words, layers 0-2>"
    assert "lm on tiny" in repr(store)
    assert "<td>tiny</td>" in store._repr_html_()
    values = nouns.layer(1).compute()
    copies = pickle.loads(pickle.dumps((store, nouns, nouns.layer(1))))
    assert copies[0].catalog().equals(store.catalog())
    np.testing.assert_array_equal(copies[1].layer(1).compute(), values)
    np.testing.assert_array_equal(copies[2][2:].compute(), values[2:])
