"""Surprisal from an LSTM language model, which reads each sentence from a zero state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from encoders.models.lstm.network import LanguageModel
from encoders.models.lstm.sites import run_edited
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from encoders.models.protocol import Edit, HookPoint
from encoders.tokens.batching import Batcher
from featstore.compute.runtime import upload
from featstore.results.predictions import Floats
from featstore.rows import Indices
from featstore.storage.options import RESIDUAL

_BATCH_WORDS = 4096
_WORDS_AT_ONCE = 256


def word_nats(
    network: LanguageModel, sentences: Sequence[Sequence[int]], edits: Sequence[Edit]
) -> list[Floats]:
    """For each sentence, (1 + edits, words)."""
    stack, found = network.encoder, dict[int, Floats]()
    device, depth = stack.embedding.weight.device, stack.shape.depth

    def work(numbers: Indices) -> None:
        padded = Padded.of([[BOUNDARY_ID, *sentences[number]] for number in numbers])
        ids, lengths = upload(padded.ids, device), padded.lengths - 1
        is_word = upload(np.arange(len(ids) - 1) < lengths[:, None], device)
        layers, _ = stack(stack.embedding(ids[:-1]))
        tops = [layers[-1]]
        for edit in edits:
            known = layers[: edit.point.layer + (edit.point.site == RESIDUAL)]
            tops.append(run_edited(stack, known, edit, depth, None)[0][HookPoint(depth)])
        targets = ids[1:].T[is_word]
        nats = np.stack([_nats(network, top.transpose(0, 1)[is_word], targets) for top in tops])
        found.update(zip(numbers, np.split(nats, np.cumsum(lengths)[:-1], axis=1), strict=True))

    list(Batcher(_BATCH_WORDS).map(list(map(len, sentences)), work))
    return [found[number] for number in range(len(sentences))]


def _nats(network: LanguageModel, states: Tensor, targets: Tensor) -> Floats:
    parts = zip(states.split(_WORDS_AT_ONCE), targets.split(_WORDS_AT_ONCE), strict=True)
    logs = [network.head.log_prob(own).gather(1, words[:, None])[:, 0] for own, words in parts]
    return -torch.cat(logs).cpu().numpy().astype(np.float64)
