"""The tensors of one pass through a network, and where each sequence's tokens lie in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from encoders.tokens.trees import Tree, padded_size
from featstore.compute.runtime import upload
from featstore.rows import Indices

Sequences = Sequence[Sequence[int]]
KeysAndValues = dict[int, tuple[Tensor, Tensor]]
"""Of a prefix, by the number of the block."""


class TokenBatch(NamedTuple):
    """Each is (sequences, tokens), padded on the right."""

    ids: Tensor
    mask: Tensor
    types: Tensor | None = None
    """Of a pair. A single text has those that its tokenizer gives every text."""
    positions: Tensor | None = None
    """With `ends`, where each sequence is a tree."""
    ends: Tensor | None = None
    causal: bool = True
    past: Sequence[KeysAndValues] = ()
    """Without any edit and under each. The pass of the prefix itself fills them."""
    start: int = 0
    """The length of the prefix that comes before each sequence."""
    kept: Tensor | None = None
    """The only places whose states will be read, counted through the whole batch."""

    def visible(self) -> Tensor:
        """(trees, 1, tokens, start + tokens): what each sees. Padding sees only the first."""
        assert self.ends is not None
        nodes, ends = torch.arange(self.ids.shape[1], device=self.ids.device), self.ends[:, None]
        if self.causal:
            sees = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
        else:
            sees = (ends == ends.mT) & (ends > 0)
        sees[:, :, 0] |= self.mask == 0
        return torch.cat([sees.new_ones(*self.ids.shape, self.start), sees], dim=2)[:, None]


class Pass(NamedTuple):
    batch: TokenBatch
    places: dict[int, Indices]
    """By the number of each sequence: its tokens after the prefix, counted through the batch."""


def padded_batch(
    sequences: Sequences, types: Sequences = (), *, device: torch.device, length: int = 0
) -> TokenBatch:
    lengths = torch.tensor(list(map(len, sequences)))
    mask = upload((torch.arange(length or int(lengths.max())) < lengths[:, None]).long(), device)
    return TokenBatch(_padded(sequences, mask), mask, _padded(types, mask) if any(types) else None)


def plain_pass(
    numbers: Sequence[int], sequences: Sequences, types: Sequences, device: torch.device
) -> Pass:
    own = [sequences[number] for number in numbers]
    batch = padded_batch(own, [types[number] for number in numbers] if types else (), device=device)
    places = (line * batch.ids.shape[1] + np.arange(len(each)) for line, each in enumerate(own))
    return Pass(batch, dict(zip(numbers, places, strict=True)))


def tree_pass(
    trees: Sequence[Tree],
    device: torch.device,
    *,
    causal: bool = True,
    past: Sequence[KeysAndValues] = (),
    start: int = 0,
) -> Pass:
    ids, positions, ends, paths = zip(*trees, strict=True)
    length = padded_size(max(map(len, ids)))
    tokens, mask, *_ = padded_batch(ids, device=device, length=length)
    tree = _padded(positions, mask) + start, _padded(ends, mask)
    places = {n: line * length + path for line, own in enumerate(paths) for n, path in own.items()}
    return Pass(TokenBatch(tokens, mask, None, *tree, causal, past, start), places)


def _padded(lines: Sequences, like: Tensor) -> Tensor:
    length = like.shape[1]
    return upload(
        torch.tensor([[*each, *[0] * (length - len(each))] for each in lines]), like.device
    )
