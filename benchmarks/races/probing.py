"""Probes of one BERT layer. Ours read the store and save; the peers get standardised arrays."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from common import neurox_probes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import probes
from races.inputs import LAYER, Inputs
from races.scoring import Row, accuracy_row, race, silence, speed_row


def rows(inputs: Inputs) -> Iterator[Row]:
    features, neurox = inputs.layer, neurox_probes()
    (train, tags), (test, gold) = (
        features.select(split=split).numpy(LAYER, "upos") for split in ("train", "test")
    )
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    classes, numbers = np.unique(tags, return_inverse=True)

    def ours(probe: str, **settings: int) -> float:
        inputs.new("layer/results")
        result = probes.run(features, LAYER, "upos", probe=probe, device=inputs.device, **settings)
        assert not result["cached"][0]
        return float(result["accuracy"][0])

    def scikit_learn() -> float:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return float(LogisticRegression().fit(train, numbers).score(test, gold_numbers))

    @silence()
    def neurox_probe() -> float:
        torch.manual_seed(0)
        probe = neurox.train_logistic_regression_probe(train, numbers, 0, 0)
        return float(neurox.evaluate_probe(probe, test, gold_numbers)["__OVERALL__"])

    gold_numbers = np.searchsorted(classes, gold)
    ours("linear", epochs=1)  # No side pays for imports.
    peers = {"scikit-learn": (scikit_learn, 15), "NeuroX": (neurox_probe, 10)}
    sides = {"ours": partial(ours, "linear")} | {name: run for name, (run, _) in peers.items()}
    found = race(inputs, sides, 2, once=peers)
    for name, (_, target) in peers.items():
        work = f"Linear probe, {len(train):,} training words"
        yield speed_row(work, name, found["ours"], found[name], target)
        yield accuracy_row(name, found["ours"].answers, found[name].answers)

    mlps = {name: partial(ours, name) for name in ("mlp", "belinkov2017")}
    default, preset = race(inputs, mlps, once=["belinkov2017"]).values()
    yield speed_row("`--probe mlp`", "`--probe belinkov2017`", default, preset, 10)
    yield accuracy_row("The same", default.answers, preset.answers)
