"""Makes the vectors of tokens into those of words, spans and texts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from encoders.models.protocol import Activations, Capture, HookPoint
from encoders.tokens.batching import Window
from featstore.compute.runtime import download, upload
from featstore.corpus.sentences import Sentence
from featstore.rows import Indices, spread
from featstore.storage.entry_rows import TokenizedText

_WORDS_AT_ONCE = 8192

Pooled = tuple[Indices, dict[HookPoint, Tensor]]
"""Some rows, and their vectors in each layer."""


def pool_words(
    states: Mapping[HookPoint, Tensor],
    windows: Sequence[tuple[Window, Indices]],
    pooling: str | None,
    device: torch.device,
) -> Pooled:
    """A layer is (sequences, tokens, width). Each window comes with its places among all."""
    places = np.concatenate([own for _, own in windows])
    offsets = np.cumsum([0, *(len(own) for _, own in windows)])
    placed = [(window, offset) for (window, _), offset in zip(windows, offsets, strict=False)]
    starts = np.concatenate([window.starts + offset for window, offset in placed])
    stops = np.concatenate([window.stops + offset for window, offset in placed])
    if pooling == "first":
        stops = starts + 1
    elif pooling == "last":
        starts = stops - 1
    vectors = _pooled(
        states, places[spread(starts, stops)], stops - starts, pooling == "max", device
    )
    return np.concatenate([window.words for window, _ in placed]), vectors


def pool_texts(
    states: Mapping[HookPoint, Tensor],
    texts: Sequence[tuple[TokenizedText, int, Indices]],
    device: torch.device,
) -> Pooled:
    """Each text comes with its first row, and the places of its tokens among all."""
    (*_, side_by_side, by_max), *_ = texts[0]
    tokens = [places[list(chain(*text.pooled))] for text, _, places in texts]
    sizes = np.array([len(each) for text, *_ in texts for each in text.pooled])
    rows = np.concatenate([row + np.arange(row_count(text)) for text, row, _ in texts])
    vectors = _pooled(states, np.concatenate(tokens), sizes, by_max, device)
    width = {n: side_by_side * each.shape[1] for n, each in vectors.items()}
    return rows, {n: each.reshape(len(rows), width[n]) for n, each in vectors.items()}


def with_first_rows(batch: Sequence[TokenizedText]) -> Iterator[tuple[TokenizedText, int]]:
    """Those that have any row."""
    row = 0
    for text in batch:
        yield from [(text, row)] if text.pooled else []
        row += row_count(text)


def row_count(text: TokenizedText) -> int:
    return len(text.pooled) // text.side_by_side


def _pooled(
    states: Mapping[HookPoint, Tensor],
    tokens: Indices,
    sizes: Indices,
    by_max: bool,
    device: torch.device,
) -> dict[HookPoint, Tensor]:
    if device.type == "mps":  # Most versions of torch have no embedding_bag there.
        device = torch.device("cpu")
    chosen, bags = upload(tokens, device), upload(np.cumsum(sizes) - sizes, device)
    flat = ((n, each.flatten(0, -2).to(device).float()) for n, each in states.items())
    if not by_max:
        return {n: embedding_bag(chosen, state, bags, mode="mean") for n, state in flat}
    # Its maximum passes over NaN, which the build must see. The mean keeps it.
    return {
        n: embedding_bag(chosen, state, bags, mode="max") + 0 * embedding_bag(chosen, state, bags)
        for n, state in flat
    }


def pool_word_rows(
    run: Callable[[list[Sentence], Capture], Iterable[Activations]],
    batch: Sequence[TokenizedText],
    capture: Capture,
) -> Iterator[Activations]:
    """For a model whose tokens are words, and which `run` has give a row for each."""
    group: list[tuple[TokenizedText, int, Indices]] = []
    words, texts = 0, list(with_first_rows(batch))
    for number, (text, row) in enumerate(texts, 1):
        group.append((text, row, words + np.arange(len(text.words or ()))))
        words += len(text.words or ())
        if words < _WORDS_AT_ONCE and number < len(texts):
            continue
        states: dict[HookPoint, Tensor] = {}
        for rows, layers in run([Sentence(each.words or []) for each, *_ in group], capture):
            for layer, vectors in layers.items():
                if layer not in states:
                    states[layer] = torch.full((words, vectors.shape[1]), torch.nan)
                states[layer].numpy()[rows] = vectors
        rows, pooled = pool_texts(states, group, torch.device("cpu"))
        yield Activations(rows, download(pooled))
        group, words = [], 0
