import numpy as np
import pytest
import torch

import encoders
import featstore
import probes
from featstore.storage.chunks import widen
from featstore.storage.writing.precision import safe_dtype
from probing_support import one_word_sentences, plant_arrays
from support import SENTENCES, SPLITS, change_embedding, plain_layers, write_corpus

NORMAL = np.random.default_rng(0).standard_normal((500, 20), np.float32)


def with_unit(values):
    return np.column_stack([NORMAL, values]).astype(np.float32)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (NORMAL, "float16"),
        (NORMAL * 1e-6, "float32"),
        (NORMAL * 1e4, "float16x32"),
        (NORMAL * 1e-2 + 5, "float32"),
        (NORMAL * np.array([100, *[1e-6] * 19], np.float32), "float32"),
        (with_unit(1 + 1e-4 * np.sign(NORMAL[:, 0])), "float32"),
        (with_unit(1 + 1e-4 * (np.arange(500) == 77)), "float32"),
        (with_unit(np.where(np.arange(500) % 9, 1 + 1e-4 * NORMAL[:, 0], 3000)), "float32"),
        (with_unit(1e-9 * NORMAL[:, 0]), "float32"),
        (with_unit(np.zeros(500)), "float16"),
        (with_unit(NORMAL[:, 0].clip(2)), "float16"),
        (with_unit(NORMAL[:, 0] + 10), "float16"),
    ],
    ids=[
        *("ordinary", "tiny", "little headroom", "large mean", "one huge unit", "one fine unit"),
        *("a rare fine signal", "a fine unit with outliers", "one tiny unit", "a dead unit"),
        *("a sparse unit", "one unit with a mean"),
    ],
)
def test_float16_only_where_it_is_safe(values, dtype):
    assert safe_dtype(values) == dtype


def test_texts_that_share_most_of_their_vector_take_two_bytes_a_value(model):
    alike = NORMAL + 15
    assert (safe_dtype(alike), safe_dtype(alike, is_pooled=True)) == ("float32", "float16")
    assert safe_dtype(with_unit(1 + 1e-4 * NORMAL[:, 0]), is_pooled=True) == "float32"
    change_embedding(model, lambda weights: weights.__iadd__(8 * weights.std()))
    for rows in ("text", "token"):
        encoders.build(
            "store", model, [" ".join(words[:2]) for words in SENTENCES], rows=rows, layers=0
        )
    assert list(featstore.open().catalog()["dtype"]) == ["float16", "float32"]


def test_float16_is_read_as_float32_within_a_thousandth_of_the_spread(store, model):
    assert set(store.catalog()["dtype"]) == {"float16"}
    for layer, expected in enumerate(plain_layers(model, SENTENCES)):
        values = store["lm", layer, "tiny"].compute()
        assert values.dtype == np.float32
        assert (values - expected).std() < 1e-3 * expected.std()


def test_a_tiny_layer_keeps_its_values(build, model):
    change_embedding(model, lambda weights: weights.__imul__(1e-6))
    values = build().features.layer(0).compute()
    np.testing.assert_array_equal(values, plain_layers(model, SENTENCES)[0])


def test_a_late_overflow_encodes_only_that_layer_again(build, model, corpus, encoder_calls, caplog):
    write_corpus(corpus, {"test": [*SPLITS["test"], [("zebra", "NOUN")]]})
    change_embedding(model, lambda weights: weights[0].fill(90_000))
    values = build().features.layer(0).compute()
    expected = plain_layers(model, [*SENTENCES, ["zebra"]])[0]
    np.testing.assert_allclose(values, expected, rtol=1e-3, atol=1e-5)
    assert list(featstore.open().catalog()["dtype"]) == ["float16x32", "float16", "float16"]
    assert "Layer 0 has values too large or too fine for its type" in caplog.text
    assert encoder_calls.layers[-1] == [0]
    assert build().encoded_sentences == 0
    assert len(list(featstore.open().path.glob("features/*/0/*"))) == 1


@pytest.mark.parametrize("flushes", [False, True])
def test_every_finite_float16_is_read_back_exactly(flushes):
    narrow = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    narrow = np.tile(narrow[np.isfinite(narrow)], 3).reshape(-1, 64)
    wide = np.empty(narrow.shape, np.float32)
    torch.set_flush_denormal(flushes)
    try:
        widen(narrow, wide)
    finally:
        torch.set_flush_denormal(False)
    assert wide.tobytes() == narrow.astype(np.float32).tobytes()


@pytest.mark.parametrize("ordinary_rows", [0, 64])
def test_a_label_in_one_fine_unit_survives_the_default_storage(small_parts, ordinary_rows):
    labels = np.arange(len(NORMAL)) % 2
    values = with_unit(1 + 1e-4 * (2 * labels - 1))
    values[:ordinary_rows, -1] = NORMAL[:ordinary_rows, 0]
    features = plant_arrays("m", one_word_sentences(labels, 300, 100), [values])
    np.testing.assert_array_equal(features.layer(0), values)
    assert probes.run(features, 0, where="sentence>63")["accuracy"][0] == 1
