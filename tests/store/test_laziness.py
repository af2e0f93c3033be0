import numpy as np

from support import CHUNK_ROWS, FORMS, PART_ROWS, SENTENCES


def chunks_of(layer, rows):
    return sorted({(layer, row // PART_ROWS, row % PART_ROWS // CHUNK_ROWS) for row in rows})


def test_nothing_is_read_until_values_are_asked_for(store, chunks_read):
    features = store.features("lm", "tiny")
    nouns = features.select(split="dev", upos="NOUN")
    lazy = [store["lm", 2, "tiny"][:10], nouns.layer(1).mean(axis=0), features.to_xarray()]
    repr([*lazy, store, store.catalog(), store.info(), nouns.words, nouns.context()])
    nouns.dataset(layer=1, task="xpos")
    assert chunks_read == []


def test_a_slice_reads_only_its_chunks(store, chunks_read):
    store["lm", 2, "tiny"][:10].compute()
    assert chunks_read == [(2, 0, 0), (2, 0, 1)]


def test_scattered_rows_read_each_chunk_once(store, chunks_read):
    store["lm", 1, "tiny"][[200, 3, 4, 200], :5].compute()
    assert chunks_read == chunks_of(1, [3, 200])


def test_a_selection_reads_only_the_chunks_that_hold_it(features, chunks_read):
    features.select(form="river").layer(1).mean(axis=0).compute()
    expected = chunks_of(1, np.flatnonzero(FORMS == "river"))
    assert sorted(chunks_read) == expected
    assert len(expected) < len(FORMS) / CHUNK_ROWS / 1.5


def test_numpy_reads_only_its_split(features, chunks_read):
    dev = features.select(split="dev")
    dev.numpy(layer=0)
    assert chunks_read == chunks_of(0, dev.rows)


def test_a_sentence_reads_only_its_chunks(features, chunks_read):
    features.sentence(17, layer=2)
    start = sum(map(len, SENTENCES[:17]))
    assert chunks_read == chunks_of(2, range(start, start + len(SENTENCES[17])))


def test_a_dataset_item_reads_one_chunk(features, chunks_read):
    features.dataset(layer=2)[100]
    assert chunks_read == chunks_of(2, [100])


def test_xarray_reads_only_the_layer_and_words_asked_for(features, chunks_read):
    features.to_xarray()["layer_1"].isel(word=slice(70, 75)).compute()
    assert chunks_read == chunks_of(1, range(70, 75))
