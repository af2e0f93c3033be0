"""The tensors of one pass through a network, and where each sequence's tokens lie in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from encoders.tokens.prefixes import Tree
from featstore.compute.runtime import upload
from featstore.rows import Indices

Sequences = Sequence[Sequence[int]]


class TokenBatch(NamedTuple):
    """Each is (sequences, tokens), padded on the right."""

    ids: Tensor
    mask: Tensor
    types: Tensor | None = None
    """Of a pair. A single text has those that its tokenizer gives every text."""
    positions: Tensor | None = None
    """With `ends`, where each sequence is a prefix tree."""
    ends: Tensor | None = None

    def ancestors(self) -> Tensor:
        """(trees, 1, tokens, tokens): what each token sees. Padding sees the first, not itself."""
        assert self.ends is not None
        nodes = torch.arange(self.ids.shape[1], device=self.ids.device)
        sees = (nodes <= nodes[:, None]) & (nodes[:, None] < self.ends[:, None])
        sees[:, :, 0] |= self.mask == 0
        return sees[:, None]


class Pass(NamedTuple):
    batch: TokenBatch
    places: dict[int, Indices]
    """By the number of each sequence: its tokens, counted through the whole batch."""


def padded_batch(
    sequences: Sequences, types: Sequences = (), *, device: torch.device
) -> TokenBatch:
    lengths = torch.tensor(list(map(len, sequences)))
    mask = upload((torch.arange(int(lengths.max())) < lengths[:, None]).long(), device)
    return TokenBatch(_padded(sequences, mask), mask, _padded(types, mask) if any(types) else None)


def plain_pass(
    numbers: Indices, sequences: Sequences, types: Sequences, device: torch.device
) -> Pass:
    own = [sequences[number] for number in numbers]
    batch = padded_batch(own, [types[number] for number in numbers] if types else (), device=device)
    places = (line * batch.ids.shape[1] + np.arange(len(each)) for line, each in enumerate(own))
    return Pass(batch, dict(zip(numbers.tolist(), places, strict=True)))


def tree_pass(trees: Sequence[Tree], device: torch.device) -> Pass:
    ids, positions, ends, paths = zip(*trees, strict=True)
    batch = padded_batch(ids, device=device)
    batch = batch._replace(positions=_padded(positions, batch.mask), ends=_padded(ends, batch.mask))
    length = batch.ids.shape[1]
    places = {n: line * length + path for line, own in enumerate(paths) for n, path in own.items()}
    return Pass(batch, places)


def _padded(lines: Sequences, like: Tensor) -> Tensor:
    length = like.shape[1]
    return upload(
        torch.tensor([[*each, *[0] * (length - len(each))] for each in lines]), like.device
    )
