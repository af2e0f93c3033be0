"""Named sets of settings. docs/training.md marks the values that the papers leave open."""

from collections.abc import Callable
from typing import Any

from encoders.objectives import Objective

DEFAULT_RECIPE = "default"

_OF_BOTH_TOOLKITS = {
    "optimizer": "sgd",
    "schedule": "halving",
    "keep": "best",
    "init": "uniform",
    "softmax": "full",
    "input_feeding": True,
    "batch_size": 64,
    "dropout": 0.3,
    "max_length": 50,
}
"""The papers trained with seq2seq-attn and OpenNMT-py, whose defaults these are."""


def _default(objective: Objective) -> dict[str, Any]:
    return {"depth": 2, "width": 256, "batch_size": 0} if objective.decodes else {}


def _belinkov2017(objective: Objective) -> dict[str, Any]:
    epochs = {} if objective.embeddings_only else {"epochs": 20}
    return {**_OF_BOTH_TOOLKITS, "depth": 4, "width": 500, **epochs}


def _zhang2018(objective: Objective) -> dict[str, Any]:
    if objective.embeddings_only:
        return {"truecase": True}
    return {
        **_OF_BOTH_TOOLKITS,
        "depth": 2,
        "width": 1000 if objective.name == "lm" else 500,
        "embedding_width": 500,
        "bidirectional": True,
        "truecase": True,
        "epochs": 100,
        "min_learning_rate": 0.5**15,
        "validate_every": 5_000_000,
    }


RECIPES: dict[str, Callable[[Objective], dict[str, Any]]] = {
    DEFAULT_RECIPE: _default,
    "belinkov2017": _belinkov2017,
    "zhang2018": _zhang2018,
}
