"""Runs the LSTM on padded batches: what cuDNN does best, and what a backward direction needs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from encoders.batching import Batcher
from encoders.lstm.network import StackedLstm
from encoders.lstm.vocabulary import BOUNDARY_ID
from encoders.producer import Batch
from featstore.compute.transfers import download, upload
from featstore.rows import Indices, Vectors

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
            embedded = self._network.embedding(upload(pad_sequence(bounded), device))
            times, columns = np.nonzero(np.arange(len(embedded) - 2)[:, None] < lengths[batch])
            sizes = upload(lengths[batch] + 2, device)
            outputs, _ = self._network(embedded, None, max(layers), sizes)
            return Batch(starts[batch][columns] + times, taken(outputs, layers, times + 1, columns))

        return self._batcher.map(lengths.tolist(), encode)


def taken(
    outputs: Sequence[Tensor], layers: Sequence[int], times: Indices, columns: Indices
) -> Mapping[int, Vectors]:
    """The real words of padded outputs."""
    places = upload(times * outputs[0].shape[1] + columns, outputs[0].device)
    return download({n: outputs[n].flatten(0, 1).index_select(0, places) for n in layers})
