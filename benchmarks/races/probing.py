"""Probes of one BERT layer. Ours read the store and save; the peers get standardised arrays."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from common import neurox_probes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import featstore
import probes
from probes.estimators.logistic import PENALTIES
from races.inputs import LAYER, Inputs, sentences_of
from races.scoring import Row, accuracy_row, race, silence, speed_row

WIDE_UNITS, WIDE_WORDS = 4096, {"train": 5000, "dev": 2000, "test": 15_000}


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from _one_layer(inputs)
    yield from _wide(inputs)


def _wide_features(inputs: Inputs) -> featstore.Features:
    """BERT's first layers side by side, on sentences of the dev file."""
    sentences, splits = iter(sentences_of(inputs.dev_file)), {}
    for split, words in WIDE_WORDS.items():
        own = splits[split] = []
        while sum(map(len, own)) < words:
            each = next(sentences)
            own.append(list(zip(each.forms, each.labels["upos"], strict=True)))
    built = inputs.build("narrow", inputs.bert, splits, layers="1-6")
    values = np.hstack([built.layer(layer).compute() for layer in built.layers])
    np.save(path := inputs.scratch / "wide.npy", values[:, :WIDE_UNITS])
    return featstore.open(inputs.new("wide"), create=True).import_files(path, splits)


def _wide(inputs: Inputs) -> Iterator[Row]:
    features = _wide_features(inputs)
    (task,), penalties = features.tasks, []
    parts = [features.select(split=split).numpy(0, task) for split in WIDE_WORDS]
    scaler = StandardScaler().fit(parts[0][0])
    train, dev, test = ((scaler.transform(vectors), tags) for vectors, tags in parts)

    def ours() -> float:
        inputs.new("wide/results")
        result = probes.run(features, 0, device=inputs.device).iloc[0]
        penalties[:] = PENALTIES[: result["epochs"]]
        return float(result["accuracy"])

    def scikit_learn(penalties: Sequence[float]) -> float:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = [LogisticRegression(C=1 / penalty).fit(*train) for penalty in penalties]
        best = max(fits, key=lambda each: each.score(*dev)) if fits[1:] else fits[0]
        return float(best.score(*test))

    peers = {
        "scikit-learn": partial(scikit_learn, [1]),
        "scikit-learn, trying the same penalties": partial(scikit_learn, penalties),
    }
    found = race(inputs, {"ours": ours} | peers)
    for name in peers:
        work = f"Linear probe, {WIDE_UNITS:,} units, {len(train[1]):,} training words"
        yield speed_row(work, name, found["ours"], found[name], 5)
        yield accuracy_row(name, found["ours"].answers, found[name].answers)


def _one_layer(inputs: Inputs) -> Iterator[Row]:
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
