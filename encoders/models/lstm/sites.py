"""What an LSTM has besides its layers: the cell and gates of each block, and a decoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from encoders.models.lstm.network import (
    EncoderDecoder,
    StackedLstm,
    State,
    TrainableNetwork,
    mirrored,
)
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from encoders.models.protocol import Activations, Capture, Edit, HookPoint
from encoders.tokens.batching import Batcher
from encoders.tokens.pooling import pool_texts, with_first_rows
from featstore.compute.runtime import download, upload
from featstore.rows import Indices
from featstore.storage.entry_rows import TokenizedText
from featstore.storage.options import LSTM_SITES, RESIDUAL

_BATCH_WORDS = 4096


def run_stack(
    network: StackedLstm,
    embedded: Tensor,
    capture: Capture,
    depth: int,
    states: list[State] | None = None,
    lengths: Tensor | None = None,
) -> tuple[dict[HookPoint, Tensor], list[State]]:
    """As the network's own `forward`, but for the captured points."""
    if capture.edit:
        found, last = run_edited(network, [embedded], capture.edit, depth, states)
        return {point: found[point] for point in capture.points}, last
    inside: dict[Any, dict[str, Tensor]] = {}

    def keep(lstm: Any, given: Any, _: Any) -> None:
        inside[lstm] = _stepwise(lstm, *given)[0]

    def directions(layer: int) -> list[Any]:
        return [each[layer - 1] for each in (network.blocks, network.backward_blocks) if each]

    with ExitStack() as stack:
        for layer in {layer for layer, site in capture.points if site != RESIDUAL}:
            for lstm in directions(layer):
                stack.enter_context(lstm.register_forward_hook(keep))
        layers, last = network(embedded, states, depth, lengths)

    def at(point: HookPoint) -> Tensor:
        if point.site == RESIDUAL:
            return torch.as_tensor(layers[point.layer])
        forward, *backward = (inside[lstm][point.site] for lstm in directions(point.layer))
        return torch.cat([forward, *(mirrored(b, torch.as_tensor(lengths)) for b in backward)], -1)

    return {point: at(point) for point in capture.points}, last


def run_edited(
    network: StackedLstm, known: list[Tensor], edit: Edit, depth: int, states: list[State] | None
) -> tuple[dict[HookPoint, Tensor], list[State]]:
    """A forward stack, from the last of the `known` layers on. It gives every point above that.

    An edited layer goes to the block above. An edited cell or gate also goes to the next word.
    """

    def change(layer: int, site: str, values: Tensor) -> Tensor:
        return edit.apply(values) if edit.point == (layer, site) else values

    first, last = len(known) - 1, []
    found = {HookPoint(first): (below := change(first, RESIDUAL, known[-1]))}
    for layer in range(first + 1, depth + 1):
        state = states[layer - 1] if states else None
        sites, state = _stepwise(network.blocks[layer - 1], below, state, partial(change, layer))
        output = (
            sites[RESIDUAL] + below if network.shape.residual and layer > 1 else sites[RESIDUAL]
        )
        sites[RESIDUAL] = below = change(layer, RESIDUAL, output)
        found |= {HookPoint(layer, site): each for site, each in sites.items()}
        last.append(state)
    return found, last


def _stepwise(
    lstm: Any,
    inputs: Tensor,
    state: State | None = None,
    change: Callable[[str, Tensor], Tensor] = lambda _, values: values,
) -> tuple[dict[str, Tensor], State]:
    """torch's LSTM keeps its cell and gates to itself."""
    hidden, cell = state or (inputs.new_zeros(1, inputs.shape[1], lstm.hidden_size),) * 2
    steps = []
    for share in linear(inputs, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0):
        enter, forget, candidate, show = (share + linear(hidden, lstm.weight_hh_l0)).chunk(4, -1)
        gates = zip(LSTM_SITES[1:], (enter, forget, show), strict=True)
        enter, forget, show = (change(site, gate.sigmoid()) for site, gate in gates)
        cell = change(LSTM_SITES[0], forget * cell + enter * candidate.tanh())
        steps.append((hidden := show * cell.tanh(), cell, enter, forget, show))
    every = map(torch.cat, zip(*steps, strict=True))
    return dict(zip((RESIDUAL, *LSTM_SITES), every, strict=True)), (hidden, cell)


class DecoderRunner:
    """The decoder reads the true target, as in training. A word's row is its state after it."""

    def __init__(self, network: TrainableNetwork) -> None:
        assert isinstance(network, EncoderDecoder)
        self._network, self._batcher = network, Batcher(_BATCH_WORDS)

    def run(self, batch: Sequence[TokenizedText], capture: Capture) -> Iterator[Activations]:
        texts, device = list(with_first_rows(batch)), self._network.encoder.embedding.weight.device

        def encode(numbers: Indices) -> Activations:
            chosen = [texts[number] for number in numbers]
            layers = self._layers([text for text, _ in chosen], device)
            states = {point: layers[point.layer] for point in capture.points}
            places = np.arange(layers[0].shape[:2].numel()).reshape(len(chosen), -1)
            placed = [(text, row, own) for (text, row), own in zip(chosen, places, strict=True)]
            rows, vectors = pool_texts(states, placed, device)
            return Activations(rows, download(vectors))

        return self._batcher.map([len(text.token_ids) for text, _ in texts], encode)

    def _layers(self, texts: list[TokenizedText], device: torch.device) -> list[Tensor]:
        """Each is (texts, words, width)."""
        cuts = [(text.token_ids, (text.token_types or []).index(1)) for text in texts]
        target = Padded.of([[BOUNDARY_ID, *ids[:cut]] for ids, cut in cuts])
        source = Padded.of([[BOUNDARY_ID, *ids[cut:], BOUNDARY_ID] for ids, cut in cuts])
        (memory, state), decoder = self._network.read(source), self._network.decoder
        steps: list[list[Tensor]] = []  # With input feeding, it runs a word at a time.
        with decoder.stack.register_forward_hook(lambda *given: steps.append(given[2][0])):
            decoder(upload(target.ids, device), state, memory)
        layers = [torch.cat(each)[1:].transpose(0, 1) for each in zip(*steps, strict=True)]
        return [layers[0][..., : decoder.stack.shape.embedding_width], *layers[1:]]
