"""Trains a language model on a stream of word ids."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor

from encoders.config import TrainConfig
from encoders.lstm.folder import Shape
from encoders.lstm.network import State, leave_untrained
from encoders.training.language_model import LanguageModel
from featstore import progress
from featstore.devices import resolve_device
from featstore.errors import InputError

_STEP_WORDS = 32
"""How far gradients reach back. The state itself is carried on."""
_MOST_STREAMS = 32
_LEAST_STEPS = 40
_RESTART_CHANCE = 0.1
_WARM_UP = 0.02
_GRADIENT_NORM = 1.0


def fit_weights(
    shape: Shape, text: NDArray[np.int32], counts: list[int], config: TrainConfig, device: str
) -> tuple[bytes, float | None]:
    """The safetensors file, and the last epoch's perplexity on the training text."""
    device = resolve_device(device, torch.cuda.device_count())
    with torch.random.fork_rng(devices=[] if device == "cpu" else [torch.device(device)]):
        torch.manual_seed(config.seed)
        model = LanguageModel(shape, config.dropout)
        perplexity = None
        if config.epochs:
            model.prepare_for_training(torch.tensor(counts))
            perplexity = _train(model.to(device), text, config, device)
        else:
            leave_untrained(model)
    tensors = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    return save(tensors), perplexity


@torch.enable_grad()
def _train(
    model: LanguageModel, text: NDArray[np.int32], config: TrainConfig, device: str
) -> float:
    # A small text is cut into fewer streams, so that an epoch still has enough steps.
    streams = min(max(len(text) // (_STEP_WORDS * _LEAST_STEPS), 1), _MOST_STREAMS)
    length = -(-(len(text) - 1) // streams)
    total, done = config.epochs * length * streams, 0
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    with progress.track("Training", total, "words") as bar:
        for epoch in range(1, config.epochs + 1):
            states: list[State] | None = None
            summed, recent = 0.0, None
            for words, next_words in _batches(text, streams, length):
                done += words.numel()
                share = (done - words.numel() / 2) / total
                rate = config.peak_learning_rate * min(share / _WARM_UP, 1, 2 * (1 - share))
                optimizer.param_groups[0]["lr"] = rate
                loss, states = model(words.to(device), next_words.to(device), _carried(states))
                if not (nats := loss.item()) < 100:  # Also true of NaN.
                    raise InputError(
                        f"The loss became {nats:.0f} in epoch {epoch}, so nothing was saved. "
                        "Try a lower --learning-rate."
                    )
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), _GRADIENT_NORM)
                optimizer.step()
                summed += nats * words.numel()
                recent = nats if recent is None else 0.95 * recent + 0.05 * nats
                note = f"epoch {epoch}/{config.epochs}, perplexity {math.exp(recent):,.0f}"
                bar.advance(words.numel(), note)
            perplexity = math.exp(summed / (length * streams))
    return perplexity


def _batches(text: NDArray[np.int32], streams: int, length: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The text as a ring, read in parallel from evenly spaced places that change each epoch."""
    ring = len(text) - 1
    starts = int(torch.randint(ring, ())) + np.arange(streams) * length
    for offset in range(0, length, _STEP_WORDS):
        places = (starts + np.arange(offset, min(offset + _STEP_WORDS, length))[:, None]) % ring
        yield torch.tensor(text[places]).long(), torch.tensor(text[places + 1]).long()


def _carried(states: list[State] | None) -> list[State] | None:
    """Some streams start afresh, because a build starts every sentence from the zero state."""
    if states is None:
        return None
    example = states[0][0]
    keep = (torch.rand(example.shape[1], 1) >= _RESTART_CHANCE).to(example)
    return [(hidden.detach() * keep, cell.detach() * keep) for hidden, cell in states]
