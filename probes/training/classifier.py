"""The classifier: logistic regression, or an MLP with one hidden layer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from probes.training.normalisation import Normalisation
from probes.training.settings import ProbeSettings

Weights = dict[str, Tensor]


def hidden_units(settings: ProbeSettings, width: int) -> int | None:
    return width if settings.hidden == "input" else settings.hidden


def initial_weights(
    settings: ProbeSettings, width: int, class_counts: Tensor, random: np.random.Generator
) -> Weights:
    """For normalised features."""
    hidden = hidden_units(settings, width)
    if settings.start != "frequencies":
        shapes = {"output": (hidden or width, len(class_counts))}
        return _uniform(shapes | ({"hidden": (width, hidden)} if hidden else {}), settings, random)
    if not class_counts.all():  # An online code must give the classes to come some chance.
        class_counts = class_counts + 1
    weights = {
        "output.weight": torch.zeros(hidden or width, len(class_counts)),
        "output.bias": (class_counts / class_counts.sum()).log().float(),
    }
    if hidden:
        drawn = random.standard_normal((width, hidden), np.float32)
        weights["hidden.weight"] = torch.from_numpy(drawn) / width**0.5
        weights["hidden.bias"] = torch.zeros(hidden)
    return weights


def _uniform(
    shapes: dict[str, tuple[int, int]], settings: ProbeSettings, random: np.random.Generator
) -> Weights:
    weights = {}
    for name, shape in shapes.items():
        bound = shape[0] ** -0.5 if settings.start == "fan_in" else 0.1
        for part, size in (("weight", shape), ("bias", shape[1:])):
            drawn = random.uniform(-bound, bound, size).astype(np.float32)
            weights[f"{name}.{part}"] = torch.from_numpy(drawn)
    return weights


def unwhitened(weights: Weights, normalisation: Normalisation) -> Weights:
    """The same classifier for centred features: cheaper than whitening every vector."""
    first = "hidden.weight" if "hidden.weight" in weights else "output.weight"
    factors = normalisation.whitening
    if factors is None:
        return weights
    diagonal = factors.ndim == 1
    return weights | {
        first: factors[:, None] * weights[first] if diagonal else factors @ weights[first]
    }


def logits(weights: Weights, centred: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
    inputs = centred
    if "hidden.weight" in weights:
        inputs = functional.relu(
            torch.addmm(weights["hidden.bias"], inputs, weights["hidden.weight"])
        )
        if dropout_mask is not None:
            inputs = inputs * dropout_mask
    return torch.addmm(weights["output.bias"], inputs, weights["output.weight"])
