"""Feeds a layer to training in bounded memory, in an order that only the seed and rows decide."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import dask.array as da
import numpy as np
import torch
from torch import Tensor

from featstore.compute.runtime import upload
from featstore.rows import Indices, runs

# Results depend on these two, so they follow neither the chunks, the width nor --memory.
BLOCK_ROWS = 512
BUFFER_ROWS = 16_384
_BLOCKS_PER_READ = 16
_LEAST_SHARE = 0.25
"""To keep less of a layer saves few reads, and the system's file cache uses that memory better."""

T = TypeVar("T")


class Source(ABC):
    """The vectors that an estimator reads."""

    width: int
    device: torch.device

    @abstractmethod
    def read(self, rows: Indices, order: list[slice]) -> Iterator[tuple[slice, Tensor]]:
        """Each of `block_runs(rows)` given, with its vectors, which must not be changed."""

    def blocks(self, rows: Indices) -> Iterator[tuple[slice, Tensor]]:
        """In the order of the rows."""
        return self.read(rows, block_runs(rows))

    def tensor(self, rows: Indices) -> Tensor:
        """All at once, for rows that fit in memory."""
        return torch.cat([values for _, values in self.blocks(rows)])


class BlockCache(Source):
    """A layer in blocks of consecutive rows. The first that fit stay in memory.

    Nothing is evicted: when every epoch reads every block, eviction would only cause misses.
    """

    def __init__(self, layer: da.Array, words: int, memory: int, device: str = "cpu") -> None:
        """`words` is how many of the layer's rows will be read. They are kept on `device`."""
        self._layer, self.device = layer, torch.device(device)
        self.width = layer.shape[1]
        self._room = memory if memory >= _LEAST_SHARE * words * 4 * self.width else 0
        self._kept: dict[int, Tensor] = {}

    def read(self, rows: Indices, order: list[slice]) -> Iterator[tuple[slice, Tensor]]:
        for first in range(0, len(order), _BLOCKS_PER_READ):
            group = order[first : first + _BLOCKS_PER_READ]
            numbers = [int(rows[run.start]) // BLOCK_ROWS for run in group]
            fetched = self._fetch(sorted(set(numbers) - self._kept.keys()))
            for run, number in zip(group, numbers, strict=True):
                block = fetched[number] if number in fetched else self._kept[number]
                if run.stop - run.start < len(block):
                    offsets = upload(rows[run] - number * BLOCK_ROWS, self.device)
                    block = block.index_select(0, offsets)
                yield run, block

    def _fetch(self, numbers: list[int]) -> dict[int, Tensor]:
        if not numbers:
            return {}
        rows = (np.array(numbers)[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        # Here, and not on a Dask cluster that the user may have started for other work.
        # Block by block, since computing the whole array would copy it once more.
        blocks = self._layer[rows[rows < len(self._layer)]].to_delayed().ravel()
        read = [block.compute(scheduler="synchronous") for block in blocks]
        values = upload(read[0] if len(read) == 1 else np.concatenate(read), self.device)
        fetched = dict(zip(numbers, values.split(BLOCK_ROWS), strict=True))
        if values.nbytes <= self._room:
            self._room -= values.nbytes
            self._kept |= fetched
        return fetched


class Concatenation(Source):
    """Several layers side by side."""

    def __init__(self, caches: Sequence[BlockCache]) -> None:
        self._caches, self.width = caches, sum(cache.width for cache in caches)
        self.device = caches[0].device

    def read(self, rows: Indices, order: list[slice]) -> Iterator[tuple[slice, Tensor]]:
        for parts in zip(*(cache.read(rows, order) for cache in self._caches), strict=True):
            yield parts[0][0], torch.cat([values for _, values in parts], dim=1)


class Units(Source):
    """Only some of them. What is cached stays whole, for other choices."""

    def __init__(self, whole: Source, units: Sequence[int]) -> None:
        self._whole, self.width, self.device = whole, len(units), whole.device
        self._units = torch.tensor(units, device=self.device)

    def read(self, rows: Indices, order: list[slice]) -> Iterator[tuple[slice, Tensor]]:
        for run, values in self._whole.read(rows, order):
            yield run, values.index_select(1, self._units)


class InMemory(Source):
    """Vectors in memory, for the one set of rows that they were made of."""

    def __init__(self, vectors: Tensor) -> None:
        self._vectors, self.width, self.device = vectors, vectors.shape[1], vectors.device

    def read(self, rows: Indices, order: list[slice]) -> Iterator[tuple[slice, Tensor]]:
        return ((run, self._vectors[run]) for run in order)


class LayerCaches:
    """Shares memory among an entry's layers. One that a concatenation needs later may stay."""

    def __init__(
        self, layers: Mapping[int, da.Array], words: int, memory: int, device: str
    ) -> None:
        if device != "cpu":
            memory = min(memory, torch.cuda.mem_get_info(torch.device(device).index)[0] // 2)
        self._layers, self._words, self._memory, self._device = layers, words, memory, device
        self._caches: dict[int, BlockCache] = {}

    def source(self, layers: Sequence[int], later: Collection[int]) -> Source:
        self._caches = {n: c for n, c in self._caches.items() if n in layers or n in later}
        if self._bytes({*layers, *self._caches}) > self._memory:
            self._caches = {n: cache for n, cache in self._caches.items() if n in layers}
        if self._bytes(layers) > self._memory:
            self._caches = {}
        for layer in set(layers) - self._caches.keys():
            share = self._memory * self._bytes([layer]) // self._bytes(layers)
            self._caches[layer] = BlockCache(self._layers[layer], self._words, share, self._device)
        caches = [self._caches[layer] for layer in layers]
        if self._bytes(layers) > self._memory:
            self._caches = {}  # They hold only a part, for a share that the next may not have.
        return caches[0] if len(caches) == 1 else Concatenation(caches)

    def _bytes(self, layers: Collection[int]) -> int:
        return sum(int(self._layers[layer].nbytes) for layer in layers)


class Buffer(NamedTuple):
    vectors: Tensor
    places: Indices
    """Where each vector's row stands among the rows that were asked for."""


def block_runs(rows: Indices) -> list[slice]:
    """Slices of ascending rows, each within one block."""
    return runs(np.diff(rows // BLOCK_ROWS) > 0)


def shuffled_buffers(
    cache: Source, rows: Indices, random: np.random.Generator, mean: Tensor | None = None
) -> Iterator[Buffer]:
    """Every row once, less any `mean`: runs of rows in random order, mixed within each buffer.

    Two buffers take turns, so each is valid only until the next but one is asked for.
    """
    found = block_runs(rows)
    shuffled = [found[number] for number in random.permutation(len(found))]
    most = min(BUFFER_ROWS + BLOCK_ROWS, len(rows))
    # torch's memory is always aligned alike, and the rounding of a product depends on that.
    spaces = cycle(
        [torch.empty(most, cache.width, dtype=torch.float32, device=cache.device) for _ in range(2)]
    )
    for group in _groups(shuffled, len(rows)):
        places = np.concatenate([np.arange(run.start, run.stop) for run in group])
        targets = random.permutation(len(places))
        vectors = next(spaces)[: len(places)]
        _scatter(vectors, targets, (values for _, values in cache.read(rows, group)), mean)
        yield Buffer(vectors, places[np.argsort(targets)])


def _scatter(
    vectors: Tensor, targets: Indices, blocks: Iterator[Tensor], mean: Tensor | None
) -> None:
    done, on_device = 0, upload(targets, vectors.device)
    for values in blocks:
        share = slice(done, done := done + len(values))
        if vectors.is_cpu:  # NumPy copies whole rows, and leaves torch's threads to the training.
            own = values.numpy()
            vectors.numpy()[targets[share]] = own if mean is None else own - mean.numpy()
        else:
            vectors.index_copy_(0, on_device[share], values if mean is None else values - mean)


def _groups(shuffled: list[slice], total: int) -> Iterator[list[slice]]:
    """Equal shares, so that no last small buffer holds the words of just one document."""
    sizes = np.array([run.stop - run.start for run in shuffled])
    numbers = (np.cumsum(sizes) - sizes) * -(-total // BUFFER_ROWS) // total
    for run in runs(np.diff(numbers) > 0):
        yield shuffled[run]


def block_groups(source: Source, rows: Indices) -> Iterator[list[tuple[slice, Tensor]]]:
    """In the order of the rows, and as many as are read at once."""
    blocks = source.blocks(rows)
    return iter(lambda: list(islice(blocks, _BLOCKS_PER_READ)), [])


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Prepare the next item in another thread while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
