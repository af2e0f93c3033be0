"""Finds out on a dozen tokens, before any build, what differs between architectures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from encoders.models.network import Network, largest_difference, run_checked, run_padded
from encoders.models.passes import Sequences, padded_batch
from encoders.models.protocol import Capture, HookPoint, Site
from encoders.tokens.alignment import Tokenizer
from featstore.errors import InputError

TRIAL_TOKENS = 12
EXACT, _COARSE = 5e-5, 0.1
"""Of a row's norm: the most that rounding explains, in float32 and in fewer bits."""
PADS_COARSE = ("cuda",)
"""Batches of equal lengths would leave a GPU idle, and its rounding follows the batch anyway."""


@dataclass(frozen=True)
class Behaviour:
    widths: list[int]
    causal: bool
    """No token sees those after it, so windows favour the context on the left."""
    pads: bool
    """Masked padding changes no value, as it does in FNet and ConvBERT."""
    coarse: bool
    """It computes in fewer bits than float32."""
    signature: list[str]
    """Coarse figures of the outputs, which differ where the same weights are used differently."""
    sample: list[int]
    """The sequence that showed this."""


def try_out(network: Network, tokenizer: Tokenizer, sample: Sequence[int]) -> Behaviour:
    """Nothing is assumed of an architecture that a few short sequences can show."""
    half, before, after = (len(sample) + 1) // 2, tokenizer.before, tokenizer.after
    changed = [*sample[:half], *(abs(token - 1) for token in sample[half:])]
    long, other, short, changed = (
        [*before, *each, *after] for each in (sample, sample[::-1], sample[:half], changed)
    )
    every = network.find_layers(torch.tensor([long], device=network.device))
    loaded = Capture(every.points[: (network.depth or every.depth) + 1])
    whole, shorter = _last_of(network, every, [long]), _last_of(network, loaded, [short])
    alone, coarse = whole[: len(shorter)], network.is_coarse or _is_coarse(whole)
    require_same(_last_of(network, loaded, [other, long]), alone, coarse=coarse)
    # Of the same length, so that both round alike. Coarse rounding would still grow with depth.
    shared, looked_at = len(before) + half, Capture(every.points[: 2 if coarse else None])
    starts = (
        [s[:shared] for s in each] for each in (_last_of(network, looked_at, [changed]), whole)
    )
    causal = _difference(*starts) < (2e-3 if coarse else 1e-4)
    # Coarse rounding would hide a leak, but a causal model cannot see padding on its right.
    pads = network.takes_mask and (not coarse or (causal and network.device.type in PADS_COARSE))
    if pads:
        padded = _last_of(network, loaded, [long, short])
        pads = _difference(padded, shorter) < (_COARSE if coarse else EXACT)
    widths, signature = [state.shape[-1] for state in whole], list(map(_signature, whole))
    return Behaviour(widths, causal, pads, coarse, signature, long)


def can_skip_places(network: Network, sequence: Sequence[int], depth: int) -> bool:
    """Whether two tokens stay the same if the last block does only what it must for them."""
    batch, capture = padded_batch([sequence], device=network.device), Capture.of([depth])
    kept = batch.ids.new_tensor([len(sequence) // 2, len(sequence) - 1])
    (found,), (whole,) = (
        run_checked(network, each, capture).values() for each in (batch._replace(kept=kept), batch)
    )
    return largest_difference(found[0, kept], whole[0, kept]) < EXACT


def try_sites(network: Network, tokenizer: Tokenizer, sample: Sequence[int]) -> dict[str, Site]:
    long, other = ([*tokenizer.before, *x, *tokenizer.after] for x in (sample, sample[::-1]))
    sites = network.find_sites(torch.tensor([long], device=network.device))
    first = Capture([HookPoint(list(map(bool, s.widths)).index(True), n) for n, s in sites.items()])
    if sites:
        batched, alone = (_last_of(network, first, each) for each in ([other, long], [long]))
        require_same(batched, alone, coarse=network.is_coarse)
    return sites


def _last_of(network: Network, capture: Capture, sequences: Sequences) -> list[Tensor]:
    states = run_padded(network, sequences, capture)
    return [states[point][-1, : len(sequences[-1])] for point in capture.points]


def require_same(batched: list[Tensor], alone: list[Tensor], *, coarse: bool = False) -> None:
    if _difference(batched, alone) > (_COARSE if coarse or _is_coarse(alone) else 5e-3):
        raise InputError(
            "The model gives a sentence other vectors in a batch than alone. It gets ids of shape "
            "(sentences, tokens): check batch_first, that no tap sees the batch sorted, and that "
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
