"""`--context document`: the state runs on from one sentence of a document to the next.

A document may be as long as the corpus. So it is cut into stretches, and the state at the start of
each is kept once it is known. A part then reads only its own stretches, in bounded memory.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from encoders.batching import Batcher
from encoders.lstm.network import StackedLstm, State
from encoders.lstm.padded import BATCH_WORDS, taken
from encoders.lstm.vocabulary import BOUNDARY_ID
from encoders.producer import Batch
from encoders.training.dataset import Padded
from featstore.compute.transfers import upload
from featstore.rows import Indices, spread
from featstore.storage.row_table import Corpus

STRETCH_WORDS = 1024


class Documents(NamedTuple):
    ids: NDArray[np.int32]
    """In the source's order, with a boundary around and between a document's sentences."""
    edges: Indices
    """Where each document starts, and where the last one stops."""

    def reversed(self) -> "Documents":
        return Documents(self.ids[::-1], len(self.ids) - self.edges[::-1])


def lay_out(
    corpus: Corpus, number_words: Callable[[Sequence[str]], list[int]]
) -> tuple[Documents, Indices]:
    """Also the place of each sentence's first word."""
    order, opens = corpus.documents()
    sizes = np.diff(corpus.boundaries)[order] + 1 + opens
    offsets, places = np.cumsum(sizes) - sizes, np.empty(len(order), np.int64)
    places[order] = offsets + opens
    ids = np.full(sizes.sum(), BOUNDARY_ID, np.int32)
    sentences = (forms for group in corpus.scan_forms() for forms in group)
    for place, forms in zip(places, sentences, strict=True):
        ids[place : place + len(forms)] = number_words(forms)
    return Documents(ids, np.append(offsets[opens], len(ids))), places


class DocumentRunner:
    def __init__(self, network: StackedLstm, documents: Documents) -> None:
        self._network, self._ids, self._batcher = network, documents.ids, Batcher(BATCH_WORDS)
        counts = -(-np.diff(documents.edges) // STRETCH_WORDS)
        self._numbers = spread(np.zeros_like(counts), counts)  # Within its document.
        self._starts = np.repeat(documents.edges[:-1], counts) + self._numbers * STRETCH_WORDS
        self._lengths = np.diff(self._starts, append=len(self._ids))
        self._known: dict[int, torch.Tensor] = {}
        self._depth = 0

    def run(self, places: Indices, layers: Sequence[int]) -> Iterator[Batch]:
        """The vectors at these places. A batch's `words` count through `places`."""
        if max(layers) > self._depth:
            self._depth, self._known = max(layers), {}
        stretches = np.searchsorted(self._starts, places, side="right") - 1
        waiting = set(stretches.tolist())
        for stretch in list(waiting):
            while not self._can_start(stretch) and (stretch := stretch - 1) not in waiting:
                waiting.add(stretch)
        while waiting:
            ready = np.array(sorted(filter(self._can_start, waiting)))
            waiting -= set(ready.tolist())

            def encode(batch: Indices, ready: Indices = ready) -> Batch:
                chosen = np.sort(ready[batch])
                outputs = self._read(chosen)
                words = np.flatnonzero(np.isin(stretches, chosen))
                times = places[words] - self._starts[stretches[words]]
                columns = np.searchsorted(chosen, stretches[words])
                return Batch(words, taken(outputs, layers, times, columns))

            yield from self._batcher.map(self._lengths[ready].tolist(), encode)

    def _can_start(self, stretch: int) -> bool:
        return not self._numbers[stretch] or not self._depth or stretch in self._known

    def _read(self, stretches: Indices) -> list[torch.Tensor]:
        network, device = self._network, self._network.embedding.weight.device
        ids = Padded.cut_from(self._ids, self._starts[stretches], self._lengths[stretches]).ids
        zero = network.embedding.weight.new_zeros(self._depth, 2, 1, network.shape.width)
        before = torch.stack([self._known.get(int(n), zero) for n in stretches], dim=3)
        states: list[State] = [(hidden, cell) for hidden, cell in before]
        embedded = network.embedding(upload(ids, device))
        outputs, states = network(embedded, states, self._depth)
        # A stretch that has a successor is full, so no padding has touched its last state.
        for column, following in enumerate(stretches + 1):
            if states and following < len(self._numbers) and self._numbers[following]:
                self._known[int(following)] = torch.stack(
                    [torch.stack([part[:, column] for part in state]) for state in states]
                )
        return list(outputs)
