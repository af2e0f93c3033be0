"""Gives a network's linear layers faster products, and fewer rows to multiply."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from encoders.models.passes import TokenBatch
from featstore.compute.products import Dense
from featstore.errors import SettingError

_MOST_BYTES_COPIED = 512 << 20
_LEAST_WORDS_TO_PACK = 20_000
"""Packed weights make products 6% faster, which on fewer words does not pay for the copy."""


def speed_up(model: nn.Module, *, bf16: bool, words: int) -> bool:
    """Gives the linear layers the fast products. Returns whether their weights get packed.

    Only `forward` is replaced, since some models look at their layers' weights.
    """
    weights = {module: w for module in model.modules() if (w := _weight_of(module)) is not None}
    size = sum(weight.nbytes for weight in weights.values())
    if bf16 and 2 * size < _bytes_of_matrices(model):
        raise SettingError(
            "--precision bf16 would do little for this model, since most of its weights are not in "
            "plain linear layers. Leave it out."
        )
    layers, copies = [], size <= _MOST_BYTES_COPIED and words >= _LEAST_WORDS_TO_PACK
    for module, weight in weights.items():
        bias = module.bias if isinstance(module.bias, Tensor) else None
        layers.append(Dense(weight, bias, bf16=bf16, copies=copies))
        vars(module)["forward"] = layers[-1]
    return any(layer.is_packed for layer in layers)


def _bytes_of_matrices(model: nn.Module) -> int:
    owners = (module for module in model.modules() if not isinstance(module, nn.Embedding))
    return sum(w.nbytes for each in owners for w in each.parameters(recurse=False) if w.ndim > 1)


def _weight_of(module: nn.Module) -> Tensor | None:
    """As (outputs, inputs). Not of subclasses, which may compute anything."""
    weight, kind = module._parameters.get("weight"), type(module)
    if weight is None or weight.dtype != torch.float32 or "forward" in vars(module):
        return None
    return (weight if kind is nn.Linear else weight.T) if _is_linear(module) else None


def _is_linear(module: nn.Module) -> bool:
    kind = type(module)
    name = kind.__module__, kind.__name__
    return kind is nn.Linear or name == ("transformers.pytorch_utils", "Conv1D")


@contextmanager
def only_at(block: nn.Module, batch: TokenBatch) -> Iterator[None]:
    """The block's MLP multiplies just the batch's kept places, and gives zeros elsewhere."""

    def narrowed(forward: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        if batch.kept is None or given.shape[:-1] != batch.ids.shape:
            return forward(given)
        found = forward(given.flatten(0, 1).index_select(0, batch.kept.to(given.device)))
        whole = found.new_zeros(*batch.ids.shape, found.shape[1])
        whole.flatten(0, 1).index_copy_(0, batch.kept.to(found.device), found)
        return whole

    # Experts may have room for only so many tokens, so each token's route can matter to the others.
    skips = batch.kept is not None and not any("expert" in n for n, _ in block.named_modules())
    with ExitStack() as stack:
        for layer in _outside_attention(block) if skips else ():
            stack.enter_context(patch.dict(vars(layer), forward=partial(narrowed, layer.forward)))
        yield


def _outside_attention(module: nn.Module) -> Iterator[nn.Module]:
    """Attention may have layers that matter only in longer texts than a trial has."""
    if _is_linear(module):
        yield module
    elif not re.search("Attention|Attn", type(module).__name__):
        for child in module.children():
            yield from _outside_attention(child)
