"""Three ways to run a saved LSTM, each tested against one sequence at a time.

A bilm has a runner for each direction, and their rows are put side by side.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from encoders.models.lstm.network import StackedLstm, State
from encoders.models.lstm.sites import run_stack
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded, Vocabulary
from encoders.models.protocol import Activations, Capture, HookPoint, ModelOptions
from encoders.tokens.batching import Batcher
from featstore.compute.products import Dense
from featstore.compute.runtime import download, thread_pool, upload
from featstore.corpus.sentences import Sentence
from featstore.rows import Indices, Vectors, spread
from featstore.storage.row_table import Corpus

BATCH_WORDS = 8192
BATCH_NODES = 512
STRETCH_WORDS = 1024

Run = Callable[[Sequence[Sentence], Capture], Iterator[Activations]]
_States = SimpleQueue[State | None]


def by_sentence(stacks: list[StackedLstm], vocabulary: Vocabulary, options: ModelOptions) -> Run:
    one_way_on_cpu = stacks[0].embedding.weight.is_cpu and not stacks[0].backward_blocks
    forward, *backward = [
        PrefixTreeRunner(stack, bf16=options.is_bf16)
        if one_way_on_cpu and not (options.looks_inside or options.edited)
        else PaddedRunner(stack)
        for stack in stacks
    ]

    def run(batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        ids = [vocabulary.number(sentence.forms) for sentence in batch]
        if not backward:
            return forward.run(ids, capture)
        mirrored = backward[0].run([words[::-1] for words in reversed(ids)], capture)
        return _side_by_side(forward.run(ids, capture), mirrored, sum(map(len, ids)))

    return run


def by_document(stacks: list[StackedLstm], vocabulary: Vocabulary, corpus: Corpus) -> Run:
    documents, first_places = _lay_out(corpus, vocabulary)
    forward, *backward = map(DocumentRunner, stacks, (documents, documents.reversed()))

    def run(batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        firsts = first_places[[sentence.number for sentence in batch]]
        places = spread(firsts, firsts + np.array([len(each.forms) for each in batch]))
        if not backward:
            return forward.run(places, capture)
        mirrored = backward[0].run(len(documents.ids) - 1 - places[::-1], capture)
        return _side_by_side(forward.run(places, capture), mirrored, len(places))

    return run


def _side_by_side(
    forward: Iterable[Activations], mirrored: Iterable[Activations], words: int
) -> Iterator[Activations]:
    """`mirrored` counts the words from the last one back."""
    held = {}
    for rows, layers in forward:
        for layer, vectors in layers.items():
            if layer not in held:
                held[layer] = np.full((words, vectors.shape[1]), np.nan, np.float32)
            held[layer][rows] = vectors
    for backwards, layers in mirrored:
        rows = words - 1 - backwards
        yield Activations(rows, {n: np.hstack([held[n][rows], v]) for n, v in layers.items()})


class PaddedRunner:
    """Batches sorted by length: what cuDNN does best, and what a backward direction needs."""

    def __init__(self, network: StackedLstm) -> None:
        self._network, self._batcher = network, Batcher(BATCH_WORDS)

    def run(self, sentences: list[list[int]], capture: Capture) -> Iterator[Activations]:
        device = self._network.embedding.weight.device
        lengths = np.array([len(ids) for ids in sentences])
        starts = np.cumsum(lengths) - lengths

        def encode(batch: Indices) -> Activations:
            bounded = [torch.tensor([BOUNDARY_ID, *sentences[n], BOUNDARY_ID]) for n in batch]
            embedded = self._network.embedding(upload(pad_sequence(bounded), device))
            times, columns = np.nonzero(np.arange(len(embedded) - 2)[:, None] < lengths[batch])
            sizes = upload(lengths[batch] + 2, device)
            outputs, _ = run_stack(self._network, embedded, capture, capture.depth, None, sizes)
            rows = starts[batch][columns] + times
            return Activations(rows, _taken(outputs, times + 1, columns))

        return self._batcher.map(lengths.tolist(), encode)


def _taken(
    outputs: Mapping[HookPoint, Tensor], times: Indices, columns: Indices
) -> Mapping[HookPoint, Vectors]:
    """The real words of padded outputs."""
    first = next(iter(outputs.values()))
    places = upload(times * first.shape[1] + columns, first.device)
    return download({p: each.flatten(0, 1).index_select(0, places) for p, each in outputs.items()})


class Documents(NamedTuple):
    ids: NDArray[np.int32]
    """In the source's order, with a boundary around and between a document's sentences."""
    edges: Indices
    """Where each document starts, and where the last one stops."""

    def reversed(self) -> "Documents":
        return Documents(self.ids[::-1], len(self.ids) - self.edges[::-1])


def _lay_out(corpus: Corpus, vocabulary: Vocabulary) -> tuple[Documents, Indices]:
    """Also the place of each sentence's first word."""
    order, opens = corpus.documents()
    sizes = np.diff(corpus.boundaries)[order] + 1 + opens
    offsets, places = np.cumsum(sizes) - sizes, np.empty(len(order), np.int64)
    places[order] = offsets + opens
    ids = np.full(sizes.sum(), BOUNDARY_ID, np.int32)
    sentences = (forms for group in corpus.scan_forms() for forms in group)
    for place, forms in zip(places, sentences, strict=True):
        ids[place : place + len(forms)] = vocabulary.number(forms)
    return Documents(ids, np.append(offsets[opens], len(ids))), places


class DocumentRunner:
    """`--context document`: the state runs on from one sentence of a document to the next.

    A document may be as long as the corpus. So it is cut into stretches, and the state at the start
    of each is kept once it is known. Any part can then be encoded alone, in bounded memory.
    """

    def __init__(self, network: StackedLstm, documents: Documents) -> None:
        self._network, self._ids, self._batcher = network, documents.ids, Batcher(BATCH_WORDS)
        counts = -(-np.diff(documents.edges) // STRETCH_WORDS)
        self._numbers = spread(np.zeros_like(counts), counts)  # Within its document.
        self._starts = np.repeat(documents.edges[:-1], counts) + self._numbers * STRETCH_WORDS
        self._lengths = np.diff(self._starts, append=len(self._ids))
        self._known: dict[int, Tensor] = {}
        self._depth = 0

    def run(self, places: Indices, capture: Capture) -> Iterator[Activations]:
        """The vectors at these places. The rows count through `places`."""
        if capture.depth > self._depth:
            self._depth, self._known = capture.depth, {}
        stretches = np.searchsorted(self._starts, places, side="right") - 1
        waiting = set(stretches.tolist())
        for stretch in list(waiting):
            while not self._can_start(stretch) and (stretch := stretch - 1) not in waiting:
                waiting.add(stretch)
        while waiting:
            ready = np.array(sorted(filter(self._can_start, waiting)))
            waiting -= set(ready.tolist())

            def encode(batch: Indices, ready: Indices = ready) -> Activations:
                chosen = np.sort(ready[batch])
                outputs = self._read(chosen, capture)
                words = np.flatnonzero(np.isin(stretches, chosen))
                times = places[words] - self._starts[stretches[words]]
                columns = np.searchsorted(chosen, stretches[words])
                return Activations(words, _taken(outputs, times, columns))

            yield from self._batcher.map(self._lengths[ready].tolist(), encode)

    def _can_start(self, stretch: int) -> bool:
        return not self._numbers[stretch] or not self._depth or stretch in self._known

    def _read(self, stretches: Indices, capture: Capture) -> dict[HookPoint, Tensor]:
        network, device = self._network, self._network.embedding.weight.device
        ids = Padded.cut_from(self._ids, self._starts[stretches], self._lengths[stretches]).ids
        zero = network.embedding.weight.new_zeros(self._depth, 2, 1, network.shape.width)
        before = torch.stack([self._known.get(int(n), zero) for n in stretches], dim=3)
        states: list[State] = [(hidden, cell) for hidden, cell in before]
        embedded = network.embedding(upload(ids, device))
        outputs, states = run_stack(network, embedded, capture, self._depth, states)
        # A stretch that has a successor is full, so no padding has touched its last state.
        for column, following in enumerate(stretches + 1):
            if states and following < len(self._numbers) and self._numbers[following]:
                self._known[int(following)] = torch.stack(
                    [torch.stack([part[:, column] for part in state]) for state in states]
                )
        return outputs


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
    """One direction on a CPU, where arithmetic is what takes the time, with as little as possible.

    A forward model's state depends only on the words so far. So all sentences advance together, one
    position at a time, and each distinct beginning is computed once. There is no padding, and the
    first block's input product is computed once per distinct word. A 4 x 500 LSTM builds 4.6 times
    as fast as with torch's LSTM on a sentence at a time.
    """

    def __init__(self, network: StackedLstm, *, bf16: bool = False) -> None:
        self._embedding = network.embedding.weight
        self._residual = network.shape.residual
        self._blocks = [_Block(block, bf16=bf16) for block in network.blocks]

    def run(self, sentences: list[list[int]], capture: Capture) -> Iterator[Activations]:
        ids, steps = _grow_tree(sentences)
        embedded = self._embedding[ids]
        blocks = self._blocks[: capture.depth]
        first_gates = blocks[0].input_gates(embedded) if blocks else embedded
        groups = list(_groups(steps))
        # Each group hands its last states on block by block, so another thread can follow.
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

        def encode(number: int) -> Activations:
            try:
                outputs = outputs_of(groups[number], states[number], states[number + 1])
            finally:
                states[number + 1].put(None)  # Or after a failure the next would wait for ever.
            group = groups[number]
            offsets = np.cumsum([0] + [len(step.types) for step in group])
            nodes = np.concatenate([step.nodes + offsets[n] for n, step in enumerate(group)])
            words = np.concatenate([step.words for step in group])
            return Activations(words, {p: outputs[p.layer].numpy()[nodes] for p in capture.points})

        with thread_pool(embedded.device) as each:
            yield from each(encode, range(len(groups)))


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
