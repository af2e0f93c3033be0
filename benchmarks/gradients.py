"""A probe's written-out gradients against autograd, which would make them needless."""

from functools import partial

import numpy as np
import torch
from common import machine, timed
from torch.nn import functional

from probes.estimators.hyperparameters import PRESETS
from probes.estimators.network import initial_weights, loss_gradients
from probes.estimators.normalisation import Normalisation

WIDTH, CLASSES, ROUNDS = 768, 17, 7


def by_autograd(weights, normalisation, vectors, labels, _):
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    first = "hidden" if "hidden.weight" in leaves else "output"
    matrix = leaves[f"{first}.weight"]
    if normalisation.whitening is not None:
        matrix = normalisation.whitening @ matrix
    logits = torch.addmm(leaves[f"{first}.bias"], vectors, matrix)
    if first == "hidden":
        logits = torch.addmm(leaves["output.bias"], logits.relu(), leaves["output.weight"])
    gradients = torch.autograd.grad(functional.cross_entropy(logits, labels), list(leaves.values()))
    return dict(zip(leaves, gradients, strict=True))


def repeat(step, times):
    return [step() and None for _ in range(times)]


print(machine())
threads = torch.get_num_threads()
for probe, batch, whitened in [
    ("linear", 2048, True),
    ("linear", 100, False),
    ("mlp", 1024, True),
    ("belinkov2017", 32, False),
]:
    torch.set_num_threads(max(threads // 2, 1) if probe == "linear" else threads)  # As in a sweep.
    weights = initial_weights(PRESETS[probe], WIDTH, torch.ones(CLASSES), np.random.default_rng(0))
    weights["output.weight"].normal_(std=0.03)
    normalisation = Normalisation(torch.zeros(WIDTH), torch.eye(WIDTH) if whitened else None)
    given = weights, normalisation, torch.randn(batch, WIDTH), torch.randint(CLASSES, [batch]), None
    steps = [partial(each, *given) for each in (loss_gradients, by_autograd)]
    torch.testing.assert_close(steps[0](), steps[1](), atol=1e-4, rtol=1e-3)
    times = [[timed(partial(repeat, step, 100))[1] for step in steps] for _ in range(ROUNDS)]
    ours, theirs = 10 * np.median(times, axis=0)
    print(f"{probe}, {batch} words: {ours:.2f} ms, autograd {theirs:.2f} ms, {theirs / ours:.2f}x")
