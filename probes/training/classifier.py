"""The classifier: logistic regression, or an MLP with one hidden layer."""

import numpy as np
import torch
from torch import Tensor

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
    return _first_times(normalisation.whitening, weights)


def logits(weights: Weights, centred: Tensor) -> Tensor:
    return torch.addmm(weights["output.bias"], _hidden(weights, centred), weights["output.weight"])


def loss_gradients(
    weights: Weights,
    normalisation: Normalisation,
    centred: Tensor,
    labels: Tensor,
    dropout_mask: Tensor | None,
) -> Weights:
    """Of the mean cross-entropy. Written out, as autograd's books cost more than a small batch."""
    weights = unwhitened(weights, normalisation)
    hidden = _hidden(weights, centred)
    if dropout_mask is not None:
        hidden *= dropout_mask
    errors = torch.addmm(weights["output.bias"], hidden, weights["output.weight"]).softmax(dim=1)
    errors.scatter_add_(1, labels[:, None], errors.new_full((len(labels), 1), -1))
    errors /= len(labels)
    found = {"output.weight": hidden.T @ errors, "output.bias": errors.sum(dim=0)}
    if "hidden.weight" in weights:
        errors = errors @ weights["output.weight"].T
        errors *= hidden.sign_() if dropout_mask is None else hidden.sign_().mul_(dropout_mask)
        found |= {"hidden.weight": centred.T @ errors, "hidden.bias": errors.sum(dim=0)}
    factors = normalisation.whitening
    return _first_times(None if factors is None else factors.t(), found)


def _hidden(weights: Weights, centred: Tensor) -> Tensor:
    if "hidden.weight" not in weights:
        return centred
    return torch.addmm(weights["hidden.bias"], centred, weights["hidden.weight"]).relu_()


def _first_times(factors: Tensor | None, weights: Weights) -> Weights:
    """`factors` is a matrix, or its diagonal."""
    if factors is None:
        return weights
    first = "hidden.weight" if "hidden.weight" in weights else "output.weight"
    diagonal = factors.ndim == 1
    return weights | {
        first: factors[:, None] * weights[first] if diagonal else factors @ weights[first]
    }
