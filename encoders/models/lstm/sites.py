"""What an LSTM has besides its layers: the cell and gates of each block, and a decoder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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
from encoders.models.protocol import Activations, Capture, HookPoint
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
    inside: dict[Any, dict[str, Tensor]] = {}

    def keep(lstm: Any, given: Any, output: Any) -> None:
        inside[lstm] = _cell_and_gates(lstm, output[0], *given)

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


def _cell_and_gates(
    lstm: Any, outputs: Tensor, inputs: Tensor, state: State | None = None
) -> dict[str, Tensor]:
    """torch's LSTM keeps them to itself, but they follow from its inputs and outputs."""
    hidden, cell = state or (torch.zeros_like(outputs[:1]),) * 2
    gates = linear(inputs, lstm.weight_ih_l0, lstm.bias_ih_l0)
    gates += linear(torch.cat([hidden, outputs[:-1]]), lstm.weight_hh_l0, lstm.bias_hh_l0)
    enter, forget, candidate, show = gates.chunk(4, dim=-1)
    cells, cell = enter.sigmoid_() * candidate.tanh(), cell[0]
    for own, kept in zip(cells, forget.sigmoid_(), strict=True):
        cell = own.addcmul_(kept, cell)
    return dict(zip(LSTM_SITES, (cells, enter, forget, show.sigmoid_()), strict=True))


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
            placed = [(text, row, n * layers[0].shape[1]) for n, (text, row) in enumerate(chosen)]
            rows, vectors = pool_texts(states, placed, device)
            return Activations(rows, download(vectors))

        return self._batcher.map([len(text.token_ids) for text, _ in texts], encode)

    def _layers(self, texts: list[TokenizedText], device: torch.device) -> list[Tensor]:
        """Each is (texts, words, width)."""
        cuts = [(text.token_ids, (text.token_types or []).index(1)) for text in texts]
        target = _padded([[BOUNDARY_ID, *ids[:cut]] for ids, cut in cuts])
        source = _padded([[BOUNDARY_ID, *ids[cut:], BOUNDARY_ID] for ids, cut in cuts])
        (memory, state), decoder = self._network.read(source), self._network.decoder
        steps: list[list[Tensor]] = []  # With input feeding, it runs a word at a time.
        with decoder.stack.register_forward_hook(lambda *given: steps.append(given[2][0])):
            decoder(upload(target.ids, device), state, memory)
        layers = [torch.cat(each)[1:].transpose(0, 1) for each in zip(*steps, strict=True)]
        return [layers[0][..., : decoder.stack.shape.embedding_width], *layers[1:]]


def _padded(sequences: list[list[int]]) -> Padded:
    lengths = np.array(list(map(len, sequences)))
    return Padded.cut_from(np.concatenate(sequences), np.cumsum(lengths) - lengths, lengths)
