from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featstore.storage.names import write_corpus_name, write_entry_name
from featstore.storage.records import Generation, file_crc32c
from featstore.storage.tables import Table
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


def test_a_sentence_of_a_hundred_million_words_needs_no_word_table(store, format, chunks_read):
    """The records say so many, and only one part exists."""
    words, length, part = 100_000_000, 25, 3000
    entry = store.features()._entry
    layout, sentences = entry.layout, Table(entry.corpus.folder, f"sentences-{'0' * 24}")
    pq.write_table(pa.table({"first_row": np.arange(0, words, length)}), sentences.path, 1 << 15)
    sentences.seal(file_crc32c(sentences.path))
    sizes = {"words": words, "sentences": words // length}
    write_corpus_name(layout, replace(entry.corpus.record, **sizes, sentence_table=sentences.name))
    generation = Generation("0" * 24, format, "float16", words, 768, 8192, 128)
    layers = {0: replace(entry.layers[0], generation=generation)}
    name = replace(entry.name, entry=replace(entry.name.entry, **sizes, layers=layers))
    write_entry_name(layout, name)
    parts, values = layout.parts(name, 0), np.indices((8192, 768)).sum(axis=0) % 999
    parts.begin()
    parts.write(part, values)
    entry.corpus.word_table.path.unlink()

    features, first = store.features(), part * 8192
    layer = features.layer(0)
    assert layer.shape == (words, 768)
    assert len(layer.dask) < words / generation.chunk_rows / 100
    assert len(layer[first : first + length].dask) == 1
    np.testing.assert_array_equal(layer[first : first + length], values[:length])
    np.testing.assert_array_equal(features.sentence(first // length, 0), values[:length])
    assert chunks_read == [(0, part, 0)] * 2
