"""What Zhang and Bowman (2018) found. Unless it names a layer, a side has its best LSTM on dev."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from findings import Finding, best, pick

DECODERS = ["translation", "skipthought", "autoencoder"]
KINDS = ["bilm", "lm", *(f"{objective}{end}" for objective in DECODERS for end in ("", "-plain"))]
"""plain is without attention."""
SHIFTS = [-3, -1, 1, 3]


def findings(results: pd.DataFrame) -> Iterator[Finding]:
    for tags in ("POS", "CCG"):
        for finding in _of_tags(pick(results, tags=tags), tags):
            yield finding.within(tags)
    for shift in SHIFTS:
        for finding in _of_neighbours(pick(results, tags=f"word@{shift}"), shift):
            yield finding.within(f"Word at {shift:+}")


def _of_tags(results: pd.DataFrame, tags: str) -> Iterator[Finding]:
    of = partial(pick, results, amount="parallel", train_fraction=1)

    def top(objective: str, **other: object) -> pd.DataFrame:
        """With attention or without, whichever does better."""
        return _best_lstm(of(kind=[objective, f"{objective}-plain"], **other))

    bilm, translation, untrained = top("bilm"), top("translation"), top("untrained")
    scarce, least = partial(top, train_fraction=0.01), partial(top, amount="least")

    yield Finding("The BiLM beats translation", bilm, translation)
    yield Finding("The BiLM on the least text beats translation on all", least("bilm"), translation)
    yield Finding("The BiLM beats the forward LM", bilm, top("lm"))
    yield Finding("Translation beats skip-thought", translation, top("skipthought"))
    yield Finding("Translation beats the autoencoder", translation, top("autoencoder"))
    yield Finding("More text helps the BiLM", bilm, least("bilm"))
    autoencoders = top("autoencoder"), least("autoencoder")
    yield Finding("More text does not help the autoencoder", *autoencoders, expect="no better")
    gains = ([top(kind), least(kind)] for kind in ("skipthought", "bilm"))
    yield Finding.of_gaps("More text helps skip-thought more than the BiLM", *gains)

    yield Finding("Untrained LSTMs beat the baseline", untrained, "vocabulary")
    yield Finding("The BiLM beats untrained LSTMs", bilm, untrained)
    yield Finding("Untrained LSTMs beat the autoencoder", untrained, top("autoencoder"))
    tenths = (top(kind, train_fraction=0.1) for kind in ("bilm", "untrained"))
    yield Finding("With 10% of the labels, the BiLM beats untrained LSTMs", *tenths)
    losses = ([top(kind), scarce(kind)] for kind in ("untrained", "bilm"))
    yield Finding.of_gaps("With 1% of the labels, untrained LSTMs lose more than the BiLM", *losses)
    yield Finding(
        "With 1%, untrained LSTMs are below the baseline",
        scarce("untrained"),
        "vocabulary",
        "below",
    )
    yield Finding(
        "With 1%, the autoencoder beats untrained LSTMs", scarce("autoencoder"), scarce("untrained")
    )

    trained, random = partial(of, kind=KINDS, layer=0), partial(of, kind="untrained", layer=0)
    yield Finding("Untrained embeddings match the baseline", random(), "vocabulary", "alike")
    yield Finding("Trained embeddings match untrained ones", trained(), random(), "alike")
    yield Finding(
        "With 1%, trained embeddings beat untrained ones",
        trained(train_fraction=0.01),
        random(train_fraction=0.01),
    )

    yield Finding("Untrained layer 1 beats layer 2", random(layer=1), random(layer=2))
    if tags == "POS":
        others = partial(of, kind=KINDS[1:])
        yield Finding("Except in the BiLM, layer 1 beats layer 2", others(layer=1), others(layer=2))
        both = (of(kind="bilm", layer=layer) for layer in (1, 2))
        yield Finding("The BiLM's two layers are alike", *both, expect="alike")


def _of_neighbours(results: pd.DataFrame, shift: int) -> Iterator[Finding]:
    lstms = pick(results, layer=[1, 2])
    untrained, trained = pick(lstms, kind="untrained"), pick(lstms, kind=KINDS)
    sides = _best_lstm(untrained), _best_lstm(trained)
    yield Finding("Untrained LSTMs beat the best trained one", *sides)
    better, worse = (1, 2) if abs(shift) == 1 else (2, 1)
    for name, some in (("untrained", untrained), ("trained", trained)):
        claim = f"Layer {better} beats layer {worse} ({name})"
        yield Finding(claim, pick(some, layer=better), pick(some, layer=worse))


def _best_lstm(results: pd.DataFrame) -> pd.DataFrame:
    lstms = pick(results, layer=[1, 2])
    return best(lstms.assign(choice=lstms["kind"] + lstms["layer"].astype(str)), "choice")
