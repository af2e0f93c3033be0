"""Runs the LSTM on padded batches, which is what cuDNN does best."""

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
            # Padding comes after a sentence, where a forward model cannot see it.
            ids = pad_sequence([torch.tensor([BOUNDARY_ID, *sentences[n]]) for n in batch])
            positions = np.arange(len(ids) - 1)[:, None]
            real = positions < lengths[batch]
            mask = torch.from_numpy(real).to(device)
            outputs, _ = self._network(self._network.embedding(ids.to(device)), None, max(layers))
            vectors = {layer: outputs[layer][1:][mask].cpu().numpy() for layer in layers}
            return Batch((starts[batch] + positions)[real], vectors)

        return self._batcher.map(lengths.tolist(), encode)
