"""Encodes the parts that an entry lacks, and checks that every word gets exactly one finite row.

A thread writes one part while the next is encoded, so memory holds one part, and two at most.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from encoders.models.protocol import Activations, Capture, Model
from featstore import progress
from featstore.compute.runtime import exact_inference
from featstore.errors import InputError
from featstore.rows import Vectors
from featstore.storage.row_table import Corpus
from featstore.storage.writing.entries import EntryWriter


def encode_parts(entry: EntryWriter, model: Model, corpus: Corpus) -> int:
    """Returns how many different sentences were encoded."""
    model.load(corpus)
    encoded = np.zeros(corpus.record.sentences, bool)
    buffers = Buffers(entry.widths)
    # A layer that overflows float16 asks for its earlier parts again, in a second round.
    while missing := entry.missing():
        spans = {part: corpus.sentences_over(entry.rows_of(part)) for part in missing}
        total = sum(len(corpus.rows_of(sentences)) for sentences in spans.values())
        with progress.track("Encoding", total, "words") as bar, ThreadPoolExecutor(1) as writer:
            writing: Future[None] | None = None
            for part, layers in missing.items():
                rows = entry.rows_of(part)
                values = buffers.of(layers, len(rows))
                encode_rows(model, corpus, rows, values, bar.advance, writing)
                encoded[spans[part].start : spans[part].stop] = True
                writing = writer.submit(entry.write, part, values, buffers.to_float16)
            if writing:
                writing.result()
    return int(encoded.sum())


class Buffers:
    """For one part after another. Reusing their memory saves page faults."""

    def __init__(self, widths: Sequence[int]) -> None:
        self._widths = widths
        self._arrays: dict[int, Vectors] = {}
        self._narrow = np.empty(0, np.float16)

    def of(self, layers: list[int], rows: int) -> dict[int, Vectors]:
        for layer in layers:
            if len(self._arrays.get(layer, ())) < rows:
                self._arrays[layer] = np.empty((rows, self._widths[layer]), np.float32)
        return {layer: self._arrays[layer][:rows] for layer in layers}

    def to_float16(self, values: Vectors) -> NDArray[np.float16]:
        """The same bits as NumPy's cast gives, several times faster. Valid until the next call."""
        if self._narrow.size < values.size:
            self._narrow = np.empty(values.size, np.float16)
        narrow = self._narrow[: values.size].reshape(values.shape)
        torch.from_numpy(narrow).copy_(torch.from_numpy(values))
        return narrow


@exact_inference()
def encode_rows(
    model: Model,
    corpus: Corpus,
    rows: range,
    values: dict[int, Vectors],
    on_words: Callable[[int], None] = lambda _: None,
    writing: Future[None] | None = None,
) -> None:
    """Fill `values`, once `writing` is done with them.

    A sentence that crosses either end of `rows` is encoded whole.
    """
    capture = Capture(list(values))
    sentences = corpus.sentences_over(rows)
    covered = corpus.rows_of(sentences)
    times_seen = np.zeros(len(covered), np.int64)
    coming = model.run(corpus.sentences(sentences), capture)
    for words, layers in _after(writing, coming) if writing else coming:
        np.add.at(times_seen, words, 1)
        places = words + (covered.start - rows.start)
        inside = (places >= 0) & (places < len(rows))
        kept = slice(None) if inside.all() else inside
        for layer in capture.layers:
            vectors, width = layers[layer], values[layer].shape[1]
            if vectors.shape != (len(words), width):
                raise InputError(
                    f"The model gave shape {vectors.shape} for {len(words)} words in layer "
                    f"{layer}, which is {width} wide. Nothing of it was stored."
                )
            if not np.isfinite(vectors).all():
                word = words[~np.isfinite(vectors).all(axis=1)].min()
                raise InputError(
                    f"The model gave NaN or infinity in layer {layer} for "
                    f"{_name_sentence(corpus, covered[word])}. Check its weights or retrain it."
                )
            values[layer][places[kept]] = vectors[kept]
        on_words(len(words))
    if wrong := np.flatnonzero(times_seen != 1).tolist():
        raise InputError(
            f"The model gave {times_seen[wrong[0]]} rows instead of one for a word of "
            f"{_name_sentence(corpus, covered[wrong[0]])}. Nothing of it was stored."
        )


def _after(writing: Future[None], batches: Iterable[Activations]) -> Iterator[Activations]:
    """The model does not wait meanwhile: its batches do."""
    coming, waiting = iter(batches), deque[Activations]()
    while not writing.done() and (batch := next(coming, None)) is not None:
        waiting.append(batch)
    writing.result()
    while waiting:
        yield waiting.popleft()
    yield from coming


def _name_sentence(corpus: Corpus, row: int) -> str:
    return corpus.name_sentence(corpus.sentence_numbers(range(row, row + 1))[0])
