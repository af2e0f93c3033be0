"""The classifier: logistic regression, or an MLP with one hidden layer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probes.config import ProbeSettings
from probes.training.normalisation import Normalisation

Weights = dict[str, Tensor]


def initial_weights(
    settings: ProbeSettings, width: int, class_counts: Tensor, random: np.random.Generator
) -> Weights:
    """In whitened coordinates. The classifier starts by predicting the classes' frequencies."""
    weights = {
        "output.weight": torch.zeros(settings.hidden or width, len(class_counts)),
        "output.bias": (class_counts / class_counts.sum()).log().float(),
    }
    if settings.hidden:
        drawn = random.standard_normal((width, settings.hidden), np.float32)
        weights["hidden.weight"] = torch.from_numpy(drawn) / width**0.5
        weights["hidden.bias"] = torch.zeros(settings.hidden)
    return weights


def unwhitened(weights: Weights, normalisation: Normalisation) -> Weights:
    """The same classifier for centred features: cheaper than whitening every vector."""
    first = "hidden.weight" if "hidden.weight" in weights else "output.weight"
    return weights | {first: normalisation.whitening @ weights[first]}


def logits(weights: Weights, centred: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
    inputs = centred
    if "hidden.weight" in weights:
        inputs = functional.relu(
            torch.addmm(weights["hidden.bias"], inputs, weights["hidden.weight"])
        )
        if dropout_mask is not None:
            inputs = inputs * dropout_mask
    return torch.addmm(weights["output.bias"], inputs, weights["output.weight"])
