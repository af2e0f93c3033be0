"""Runs the LSTM on padded batches: what cuDNN does best, and what a backward direction needs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from encoders.batching import Batcher
from encoders.lstm.network import StackedLstm
from encoders.lstm.vocabulary import BOUNDARY_ID
from encoders.producer import Batch
from featstore.rows import Indices

BATCH_WORDS = 8192


class PaddedRunner:
    def __init__(self, network: StackedLstm) -> None:
        self._network, self._batcher = network, Batcher(BATCH_WORDS)

    def run(self, sentences: list[list[int]], layers: Sequence[int]) -> Iterator[Batch]:
        device = self._network.embedding.weight.device
        lengths = np.array([len(ids) for ids in sentences])
        starts = np.cumsum(lengths) - lengths

        def encode(batch: Indices) -> Batch:
            bounded = [torch.tensor([BOUNDARY_ID, *sentences[n], BOUNDARY_ID]) for n in batch]
            embedded = self._network.embedding(pad_sequence(bounded).to(device))
            positions = np.arange(len(embedded) - 2)[:, None]
            real = positions < lengths[batch]
            mask, sizes = (torch.from_numpy(a).to(device) for a in (real, lengths[batch] + 2))
            outputs, _ = self._network(embedded, None, max(layers), sizes)
            vectors = {layer: outputs[layer][1:-1][mask].cpu().numpy() for layer in layers}
            return Batch((starts[batch] + positions)[real], vectors)

        return self._batcher.map(lengths.tolist(), encode)
