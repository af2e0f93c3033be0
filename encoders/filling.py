"""Encodes the parts that an entry lacks, and puts each word's vectors in corpus order."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from encoders.protocol import Encoder
from featstore import progress
from featstore.corpora.corpus import Corpus
from featstore.errors import InputError
from featstore.rows import Vectors
from featstore.writing.entry_writer import EntryWriter


def fill_entry(entry: EntryWriter, encoder: Encoder, corpus: Corpus, device: str) -> int:
    """Returns how many different sentences were encoded."""
    if not entry.missing():
        return 0
    encoder.load(device)
    encoded = np.zeros(corpus.record.sentences, bool)
    # A layer that overflows float16 asks for its earlier parts again, in a second round.
    while missing := entry.missing():
        spans = {part: corpus.sentences_over(entry.rows_of(part)) for part in missing}
        total = sum(len(corpus.rows_of(sentences)) for sentences in spans.values())
        with progress.track("Encoding", total, "words") as bar, ThreadPoolExecutor(1) as writer:
            writing: Future[None] | None = None
            for part, layers in missing.items():
                values = _encode_rows(encoder, corpus, entry.rows_of(part), layers, bar.advance)
                encoded[spans[part].start : spans[part].stop] = True
                if writing:
                    writing.result()
                writing = writer.submit(entry.write, part, values)
                del values  # So that the part is freed as soon as it is written.
            if writing:
                writing.result()
    return int(encoded.sum())


def _encode_rows(
    encoder: Encoder,
    corpus: Corpus,
    rows: range,
    layers: list[int],
    on_words: Callable[[int], None],
) -> dict[int, Vectors]:
    """A sentence that crosses either end of `rows` is encoded whole."""
    sentences = corpus.sentences_over(rows)
    covered = corpus.rows_of(sentences)
    values = {n: np.empty((len(covered), encoder.widths[n]), np.float32) for n in layers}
    times_seen = np.zeros(len(covered), np.int64)
    for batch in encoder.encode(corpus.forms(sentences), layers):
        np.add.at(times_seen, batch.words, 1)
        for layer in layers:
            vectors = batch.layers[layer]
            if vectors.shape != (len(batch.words), encoder.widths[layer]):
                raise InputError(
                    f"The model gave shape {vectors.shape} for {len(batch.words)} words in layer "
                    f"{layer}, which is {encoder.widths[layer]} wide. Nothing of it was stored."
                )
            if not np.isfinite(vectors).all():
                word = batch.words[~np.isfinite(vectors).all(axis=1)].min()
                raise InputError(
                    f"The model gave NaN or infinity in layer {layer} for "
                    f"{_name_sentence(corpus, covered[word])}. Check its weights or retrain it."
                )
            values[layer][batch.words] = vectors
        on_words(len(batch.words))
    if wrong := np.flatnonzero(times_seen != 1).tolist():
        raise InputError(
            f"The model gave {times_seen[wrong[0]]} rows instead of one for a word of "
            f"{_name_sentence(corpus, covered[wrong[0]])}. Nothing of it was stored."
        )
    wanted = slice(rows.start - covered.start, rows.stop - covered.start)
    return {layer: vectors[wanted] for layer, vectors in values.items()}


def _name_sentence(corpus: Corpus, row: int) -> str:
    rows = range(row, row + 1)
    number = corpus.sentence_numbers(rows)
    given_id = corpus.column("sentence_id", rows)[0].as_py()
    label = f"sentence {number[0]}" + (f" (id {given_id})" if given_id else "")
    return f"{label}, {corpus.texts(number)[0][:120]!r}"
