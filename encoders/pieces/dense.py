"""Gives a saved model's linear layers the fast products."""

import torch
from torch import Tensor, nn

from featstore.compute.products import Dense
from featstore.errors import SettingError

_MOST_BYTES_COPIED = 2 << 30


def speed_up(model: nn.Module, *, bf16: bool) -> bool:
    """Returns whether the weights get packed.

    Only `forward` is replaced, since some models look at their layers' weights.
    """
    weights = {module: w for module in model.modules() if (w := _weight_of(module)) is not None}
    size = sum(weight.nbytes for weight in weights.values())
    if bf16 and 2 * size < _bytes_of_matrices(model):
        raise SettingError(
            "--precision bf16 would do little for this model, since most of its weights are not in "
            "plain linear layers. Leave it out."
        )
    layers = []
    for module, weight in weights.items():
        bias = module.bias if isinstance(module.bias, Tensor) else None
        layers.append(Dense(weight, bias, bf16=bf16, copies=size <= _MOST_BYTES_COPIED))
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
    if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D"):
        return weight.T
    return weight if kind is nn.Linear else None
