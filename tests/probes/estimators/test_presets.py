"""The papers' classifiers against the same training written with torch's own parts."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

from featstore.results.tasks import LabelledRows, Task
from probes.estimators.base import DevScore
from probes.estimators.builtin import estimator_for
from probes.estimators.fitting import fit
from probes.estimators.hyperparameters import EstimatorSpec
from probes.estimators.network import ProbeTrainer, initial_weights
from probes.estimators.normalisation import measure
from probes.estimators.sources import BlockCache, shuffled_buffers
from probing_support import with_predictions

RANDOM = np.random.default_rng(0)
X = (3 * RANDOM.standard_normal((456, 10)) + 1).astype(np.float32)
Y = (X @ RANDOM.standard_normal((10, 3)) + 3 * RANDOM.gumbel(size=(456, 3))).argmax(axis=1)
SPLITS = [LabelledRows(r, Y[r].astype(np.int32), 0) for r in np.split(np.arange(456), [256, 356])]
TASK = Task("made up", list("abc"), *SPLITS, pa.array([]), 0)


def probe_settings(probe, flags):
    return estimator_for(probe, EstimatorSpec.parse(**flags)).hyperparameters


def fitted(probe, vectors=X, device="cpu", **flags):
    cache, settings = (
        BlockCache(da.from_array(vectors), len(X), 10**9, device),
        probe_settings(probe, flags),
    )
    return with_predictions(next(fit(cache, [TASK], [0], settings)), vectors[TASK.test.rows])


def plain(probe, hidden, dropout, batch_size, make_optimizer, clip, **flags):
    """Each epoch's dev loss and first matrix. Only the random numbers are the product's."""
    random, order = np.random.default_rng([0, 1]), np.random.default_rng([0, 0])
    start = initial_weights(probe_settings(probe, flags), 10, torch.ones(3), random)
    first, last = nn.Linear(10, hidden), nn.Linear(hidden, 3)
    for layer, name in ((first, "hidden"), (last, "output")):
        layer.load_state_dict({"weight": start[f"{name}.weight"].T, "bias": start[f"{name}.bias"]})
    network = nn.Sequential(first, nn.ReLU(), last)
    decayed = {"params": [first.weight, last.weight], "weight_decay": flags.get("weight_decay", 0)}
    optimizer = make_optimizer([decayed, {"params": [first.bias, last.bias]}])
    cache, losses, matrices = BlockCache(da.from_array(X), len(X), 10**9), [], []
    for _ in range(flags["epochs"]):
        (buffer,) = shuffled_buffers(cache, TASK.train.rows, order)
        for rows in buffer.places.reshape(-1, batch_size):
            units = first(torch.tensor(X[rows])).relu()
            if dropout:
                kept = random.random(units.shape, np.float32) >= dropout
                units = units * torch.tensor(kept) / (1 - dropout)
            optimizer.zero_grad()
            nn.functional.cross_entropy(last(units), torch.tensor(Y[rows])).backward()
            nn.utils.clip_grad_norm_(network.parameters(), clip)
            optimizer.step()
        dev = (torch.tensor(each[TASK.dev.rows]) for each in (X, Y))
        losses.append(nn.functional.cross_entropy(network(next(dev)), next(dev)).item())
        matrices.append(first.weight.detach().T.numpy().copy())
        if probe == "zhang2018" and len(losses) > 1 and losses[-1] > losses[-2]:
            for group in optimizer.param_groups:
                group["lr"] /= 2
    return losses, matrices


@pytest.mark.parametrize("flags", [{}, {"weight_decay": 0.5}])
def test_belinkov2017_is_adam_with_dropout_for_30_epochs(flags):
    losses, matrices = plain("belinkov2017", 10, 0.5, 32, torch.optim.Adam, 1e9, epochs=30, **flags)
    result = fitted("belinkov2017", **flags)
    assert [score.loss for score in result.history] == pytest.approx(losses, rel=1e-4)
    assert result.best_epoch == np.argmin(losses) + 1
    np.testing.assert_allclose(
        result.weights["hidden.weight"], matrices[np.argmin(losses)], atol=1e-4
    )
    assert not result.weights["mean"].any()


def test_zhang2018_is_clipped_sgd_that_halves_its_rate_when_the_loss_rises():
    losses, matrices = plain("zhang2018", 1000, 0, 64, lambda p: torch.optim.SGD(p, 1), 5, epochs=6)
    assert max(np.diff(losses[:-1])) > 0
    result = fitted("zhang2018", epochs=6)
    assert [score.loss for score in result.history] == pytest.approx(losses, rel=0.01)
    np.testing.assert_allclose(
        result.weights["hidden.weight"], matrices[np.argmin(losses)], atol=0.01
    )


def test_zhang2018_stops_at_its_fifteenth_halving_and_keeps_the_lowest_loss():
    settings = probe_settings("zhang2018", {})
    trainer = ProbeTrainer(
        TASK, settings, measure(BlockCache(da.from_array(X), 1, 0), [], settings), 0
    )
    for epoch, loss in enumerate([3, 1] + [2, 1.5] * 20):
        trainer.end_epoch(DevScore(epoch / 100, loss))
        if trainer.stopped:
            break
    assert (len(trainer.history), trainer.best_epoch) == (31, 2)


def test_presets_see_a_layers_scale_unless_they_standardize():
    def accuracy(scale, **flags):
        result = fitted(
            "belinkov2017", X * np.float32(scale), learning_rate=0.01, epochs=8, **flags
        )
        return np.mean(result.predictions == TASK.test.labels)

    assert accuracy(2**-16) < accuracy(1) - 0.2
    assert accuracy(2**-16, standardize=True) == accuracy(1, standardize=True) > accuracy(1) - 0.1


@pytest.mark.cuda
@pytest.mark.parametrize("probe", ["belinkov2017", "zhang2018"])
def test_cuda_agrees_with_the_cpu_on_the_presets(probe):
    on_cpu, on_cuda = (fitted(probe, device=d, epochs=2, standardize=True) for d in ("cpu", "cuda"))
    assert on_cuda.history[-1].loss == pytest.approx(on_cpu.history[-1].loss, rel=0.05)
