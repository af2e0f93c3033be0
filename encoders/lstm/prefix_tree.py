"""Runs the LSTM on a CPU, where arithmetic is what takes the time, with as little as possible.

A forward model's state depends only on the words so far. So all sentences advance together, one
position at a time, and each distinct beginning is computed once. There is no padding, and the
first block's input product is computed once per distinct word.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from encoders.lstm.network import StackedLstm, State
from encoders.lstm.vocabulary import BOUNDARY_ID
from encoders.producer import Batch
from featstore.compute.lanes import lanes
from featstore.compute.products import Dense
from featstore.rows import Indices

BATCH_NODES = 512

_States = SimpleQueue[State | None]


class _Step(NamedTuple):
    """All distinct beginnings of one length: the nodes at one depth of the tree."""

    parents: Tensor
    """For each node, its parent among the nodes of the step before."""
    types: Tensor
    """For each node, its last word, as an index into the distinct words."""
    words: Indices
    nodes: Indices
    """For each of `words`, its node."""


class PrefixTreeRunner:
    def __init__(self, network: StackedLstm, *, bf16: bool = False) -> None:
        self._embedding = network.embedding.weight
        self._residual = network.shape.residual
        self._blocks = [_Block(block, bf16=bf16) for block in network.blocks]

    def run(self, sentences: list[list[int]], layers: Sequence[int]) -> Iterator[Batch]:
        ids, steps = _grow_tree(sentences)
        embedded = self._embedding[ids]
        blocks = self._blocks[: max(layers)]
        first_gates = blocks[0].input_gates(embedded) if blocks else embedded
        groups = list(_groups(steps))
        # Each group hands its last states on block by block, so the next can follow in a lane.
        states = [_States() for _ in range(len(groups) + 1)]
        for block in blocks:
            states[0].put(block.start)

        def outputs_of(group: list[_Step], before: _States, after: _States) -> list[Tensor]:
            types = torch.cat([step.types for step in group])
            outputs = [embedded.index_select(0, types)]
            for number, block in enumerate(blocks):
                if number:
                    gates = block.input_gates(outputs[-1])
                else:
                    gates = first_gates.index_select(0, types)
                if (state := before.get()) is None:
                    raise CancelledError
                output, state = block.scan(gates, group, state)
                after.put(state)
                outputs.append(output.add_(outputs[-1]) if self._residual and number else output)
            return outputs

        def encode(number: int) -> Batch:
            try:
                outputs = outputs_of(groups[number], states[number], states[number + 1])
            finally:
                states[number + 1].put(None)  # Or after a failure the next would wait for ever.
            return _batch_of(groups[number], {layer: outputs[layer] for layer in layers})

        with lanes(embedded.device) as each:
            yield from each(encode, range(len(groups)))


def _batch_of(group: list[_Step], outputs: dict[int, Tensor]) -> Batch:
    offsets = np.cumsum([0] + [len(step.types) for step in group])
    nodes = np.concatenate([step.nodes + offsets[n] for n, step in enumerate(group)])
    words = np.concatenate([step.words for step in group])
    return Batch(words, {layer: values.numpy()[nodes] for layer, values in outputs.items()})


class _Block:
    def __init__(self, lstm: nn.Module, *, bf16: bool) -> None:
        weights = lstm.state_dict()
        bias = weights["bias_ih_l0"] + weights["bias_hh_l0"]
        self.input_gates = Dense(weights["weight_ih_l0"], bias, bf16=bf16)
        self._recurrent = Dense(weights["weight_hh_l0"], None, bf16=bf16)
        zeros = bias.new_zeros(1, len(bias) // 4)
        self.start = (zeros, zeros)

    def scan(self, gates: Tensor, steps: list[_Step], state: State) -> tuple[Tensor, State]:
        """`gates` holds the input's share for the nodes of all the steps, and is used up."""
        hidden, cell = state
        sizes = [len(step.types) for step in steps]
        output = gates.new_empty(len(gates), hidden.shape[1])
        for step, share, own in zip(steps, gates.split(sizes), output.split(sizes), strict=True):
            if len(hidden) < len(share):
                share += self._recurrent(hidden).index_select(0, step.parents)
            else:
                share += self._recurrent(hidden.index_select(0, step.parents))
            enter, forget, candidate, show = share.chunk(4, dim=1)
            cell = cell.index_select(0, step.parents).mul_(forget.sigmoid_())
            cell.addcmul_(enter.sigmoid_(), _tanh(candidate, candidate))
            hidden = _tanh(cell, own).mul_(show.sigmoid_())
        return output, (hidden.clone(), cell)


def _tanh(values: Tensor, out: Tensor) -> Tensor:
    """NumPy's, because torch's is MKL's, which is several times slower on AMD's processors."""
    np.tanh(values.numpy(), out=out.numpy())
    return out


def _grow_tree(sentences: list[list[int]]) -> tuple[Tensor, list[_Step]]:
    """The distinct word ids, and the steps; the first step is the sentence boundary."""
    lengths = np.array([len(ids) for ids in sentences])
    ids, types = np.unique(np.concatenate([*sentences, [BOUNDARY_ID]]), return_inverse=True)
    nothing = np.empty(0, np.int64)
    steps = [_Step(torch.tensor([0]), torch.from_numpy(types[-1:]), nothing, nothing)]
    ends = np.cumsum(lengths)
    words, nodes = ends - lengths, np.zeros(len(sentences), np.int64)
    while (going := words < ends).any():
        words, ends = words[going], ends[going]
        distinct, nodes = np.unique(nodes[going] * len(ids) + types[words], return_inverse=True)
        parents, last = map(torch.from_numpy, np.divmod(distinct, len(ids)))
        steps.append(_Step(parents, last, words, nodes))
        words = words + 1
    return torch.from_numpy(ids), steps


def _groups(steps: list[_Step]) -> Iterator[list[_Step]]:
    """Neighbouring small steps share one input product, which is faster than several."""
    group: list[_Step] = []
    nodes = 0
    for step in steps:
        group.append(step)
        nodes += len(step.types)
        if nodes >= BATCH_NODES or step is steps[-1]:
            yield group
            group, nodes = [], 0
