"""The classifier: logistic regression, or an MLP with one hidden layer."""

import numpy as np
import torch
from torch import Tensor

from featstore.compute.products import product, transposed_product
from probes.training.blocks import first_matrix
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
    factors, first = normalisation.whitening, first_matrix(weights)
    if factors is None:
        return weights
    matrix = weights[first]
    whitened = factors[:, None] * matrix if factors.ndim == 1 else product(factors, matrix)
    return weights | {first: whitened}


def logits(weights: Weights, centred: Tensor) -> Tensor:
    return product(_hidden(weights, centred), weights["output.weight"], weights["output.bias"])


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
    errors = product(hidden, weights["output.weight"], weights["output.bias"]).softmax(dim=1)
    errors.scatter_add_(1, labels[:, None], errors.new_full((len(labels), 1), -1))
    errors /= len(labels)
    found = {"output.bias": errors.sum(dim=0)}
    if "hidden.weight" in weights:
        found["output.weight"] = _matrix_gradient(hidden, errors, None)
        errors = product(errors, weights["output.weight"].T)
        errors *= hidden.sign_() if dropout_mask is None else hidden.sign_().mul_(dropout_mask)
        found["hidden.bias"] = errors.sum(dim=0)
    found[first_matrix(weights)] = _matrix_gradient(centred, errors, normalisation.whitening)
    return found


def _hidden(weights: Weights, centred: Tensor) -> Tensor:
    if "hidden.weight" not in weights:
        return centred
    return product(centred, weights["hidden.weight"], weights["hidden.bias"]).relu_()


def _matrix_gradient(inputs: Tensor, errors: Tensor, factors: Tensor | None) -> Tensor:
    """`factors` is the whitening, or its diagonal."""
    if len(errors) < errors.shape[1]:  # Then transposing the result would cost the most.
        gradient = transposed_product(inputs, errors).T
    else:
        gradient = transposed_product(errors, inputs)
    if factors is not None:
        gradient = gradient * factors if factors.ndim == 1 else product(gradient, factors)
    return gradient.T
