"""What the piece encoder needs from a torch model, and what a trial run finds out about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from encoders.arithmetic import largest_difference
from featstore.compute.transfers import upload
from featstore.errors import InputError

TRIAL_PIECES = 12


class Network(Protocol):
    @property
    def model(self) -> torch.nn.Module: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def limit(self) -> int | None:
        """The most pieces that it has positions for."""

    @property
    def takes_mask(self) -> bool: ...

    def prepare(self, ids: Tensor) -> int:
        """Find the layers by running one sequence, and return their number."""

    def run(self, ids: Tensor, mask: Tensor, layers: Sequence[int]) -> dict[int, Tensor]:
        """Sequences padded on the right give (sequences, pieces, width) for each layer."""


class StopEarly(BaseException):
    """Raised by a hook once all that was asked for is known. No model's `except` catches it."""


@dataclass(frozen=True)
class Behaviour:
    widths: list[int]
    causal: bool
    """No piece sees those after it."""
    pads: bool
    """Padding changes no value."""
    signature: list[str]
    """Coarse figures of the outputs, which differ where the same weights are used differently."""


def run_padded(
    network: Network, sequences: Sequence[Sequence[int]], layers: Sequence[int]
) -> dict[int, Tensor]:
    lengths = [len(sequence) for sequence in sequences]
    longest = max(lengths)
    ids = torch.tensor([[*each, *[0] * (longest - len(each))] for each in sequences])
    mask = (torch.arange(longest) < torch.tensor(lengths)[:, None]).long()
    states = network.run(upload(ids, network.device), upload(mask, network.device), layers)
    for layer, state in states.items():
        shape = tuple(getattr(state, "shape", ()))
        if shape[:-1] != ids.shape:
            raise InputError(
                f"Layer {layer} of the model has shape {shape} for {len(ids)} sequences of "
                f"{longest} pieces, so it has no vector for each piece. Choose another model."
            )
    return states


def try_out(
    network: Network, before: Sequence[int], sample: Sequence[int], after: Sequence[int]
) -> Behaviour:
    """Nothing is assumed of an architecture that a few short sequences can show."""
    half = (len(sample) + 1) // 2
    long, other, short = ([*before, *x, *after] for x in (sample, sample[::-1], sample[:half]))
    layers = range(network.prepare(torch.tensor([long], device=network.device)))

    def rows(sequences: list[list[int]], length: int) -> list[Tensor]:
        states = run_padded(network, sequences, layers)
        return [states[layer][-1, :length] for layer in layers]

    alone, shorter = rows([long], len(long)), rows([short], len(short))
    coarse = _is_coarse(alone)
    _require_same(rows([other, long], len(long)), alone)
    shared = len(before) + half
    ahead = _difference([s[:shared] for s in shorter], [s[:shared] for s in alone])
    pads = network.takes_mask and not coarse
    return Behaviour(
        widths=[state.shape[-1] for state in alone],
        causal=ahead < (2e-2 if coarse else 1e-4),
        pads=pads and _difference(rows([long, short], len(short)), shorter) < 5e-5,
        signature=[_signature(state) for state in alone],
    )


def check_batch(
    network: Network, sequences: Sequence[Sequence[int]], states: dict[int, Tensor], *, bf16: bool
) -> None:
    """A model that sorts its batch may keep the order of one as small as a trial's."""
    for number in {0, len(sequences) // 3, len(sequences) - 1}:
        alone = run_padded(network, [sequences[number]], list(states))
        batched = [states[layer][number, : len(sequences[number])] for layer in alone]
        _require_same(batched, [state[0] for state in alone.values()], coarse=bf16)


def _require_same(batched: list[Tensor], alone: list[Tensor], *, coarse: bool = False) -> None:
    if _difference(batched, alone) > (0.1 if coarse or _is_coarse(alone) else 5e-3):
        raise InputError(
            "The model gives a sentence other vectors in a batch than alone. It gets ids of shape "
            "(sentences, pieces): check batch_first, that no tap sees the batch sorted, and that "
            "it draws no random numbers in eval mode."
        )


def _is_coarse(states: list[Tensor]) -> bool:
    return any(state.dtype in (torch.float16, torch.bfloat16) for state in states)


def _difference(found: list[Tensor], expected: list[Tensor]) -> float:
    return max(map(largest_difference, found, expected))


def _signature(state: Tensor) -> str:
    """Rounded, so that the last bits, which vary between machines, seldom change it."""
    values = state.cpu().double().flatten()
    places, norm = torch.arange(len(values), dtype=torch.float64), float(values.norm())
    shadows = (float(values @ torch.cos(places**2 * turn)) / (norm or 1) for turn in (1, 2))
    return " ".join([f"{norm:.3g}", *(f"{shadow:z.3f}" for shadow in shadows)])
