"""The torch side of a model of tokens, and what one pass through it must give."""

from typing import Protocol

import torch
from torch import Tensor, nn

from encoders.models.passes import Sequences, TokenBatch, padded_batch
from encoders.models.protocol import Capture, HookPoint, Site
from featstore.errors import InputError


class Network(Protocol):
    """The torch side of a `TokenModel`."""

    model: nn.Module
    limit: int | None
    """The most tokens that it has positions for."""
    takes_mask: bool
    device: torch.device
    depth: int | None = None
    """Where only the first blocks are loaded, their number. Higher layers have only their shape."""
    takes_trees: bool = False
    """It can be given positions, and a mask of what each token sees."""
    has_decoder: bool = False
    is_coarse: bool = False
    """It computes in fewer bits than float32."""

    def find_layers(self, ids: Tensor) -> Capture:
        """All that it has, found by running one sequence. It comes before any `run`."""

    def find_sites(self, ids: Tensor) -> dict[str, Site]:
        """Likewise, after `find_layers`."""
        return {}

    def run(self, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
        """(sequences, tokens, width) for each point."""


class StopEarly(BaseException):
    """Raised by a hook once all that was asked for is known. No model's `except` catches it."""


def run_padded(
    network: Network, sequences: Sequences, capture: Capture, types: Sequences = ()
) -> dict[HookPoint, Tensor]:
    return run_checked(network, padded_batch(sequences, types, device=network.device), capture)


def run_checked(network: Network, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
    ids, states = batch.ids, network.run(batch, capture)
    for (layer, _), state in states.items():
        shape = tuple(getattr(state, "shape", ()))
        if shape[:-1] != ids.shape:
            raise InputError(
                f"Layer {layer} of the model has shape {shape} for {len(ids)} sequences of "
                f"{ids.shape[1]} tokens, so it has no vector for each token. Choose another model."
            )
    return states


def largest_difference(found: Tensor, expected: Tensor) -> float:
    """Over the rows, as a share of the row's norm. NaN is left for the build to report."""
    found, expected = (each.cpu().double().nan_to_num() for each in (found, expected))
    norms = expected.norm(dim=-1).clamp(min=torch.finfo(torch.float32).tiny)
    return float(((found - expected).norm(dim=-1) / norms).max())
