"""Settings of `train` and `build`, checked before any work starts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from featstore.devices import check_device
from featstore.errors import SettingError, require_choice, require_integer
from featstore.meta import plain_scalar

OBJECTIVES = ("lm",)
POOLINGS = ("mean", "first", "last")
INPUTS = ("words", "text")


@dataclass(frozen=True)
class TrainConfig:
    objective: str = "lm"
    depth: int = 4
    width: int = 500
    vocab_size: int = 50_000
    """Counting the unknown word and the sentence boundary."""
    epochs: int = 5
    learning_rate: float | None = None
    dropout: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        _unwrap_scalars(self)
        require_choice("objective", self.objective, OBJECTIVES)
        least = {"depth": 1, "width": 1, "vocab_size": 3, "epochs": 0, "seed": 0}
        for setting, value in least.items():
            require_integer(setting, getattr(self, setting), value)
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise SettingError(f"learning_rate must be above 0, not {self.learning_rate}.")
        if not 0 <= self.dropout < 1:
            raise SettingError(f"dropout must be at least 0 and below 1, not {self.dropout}.")

    @property
    def peak_learning_rate(self) -> float:
        """Adam moves every weight by about this much, so wider layers need less."""
        return self.learning_rate or min(0.01, 1 / self.width)


@dataclass(frozen=True)
class ModelConfig:
    """How a build finds and runs its model."""

    pooling: str = "mean"
    """How the pieces of a word make its vector."""
    input: str = "words"
    window: int | None = None
    """The most pieces in one pass, counting special ones."""
    tokenizer: Any = None
    revision: str | None = None
    untrained: bool = False
    seed: int = 0
    trust_remote_code: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        _unwrap_scalars(self)
        require_choice("pooling", self.pooling, POOLINGS)
        require_choice("input", self.input, INPUTS)
        if self.window is not None:
            require_integer("window", self.window, 1)
        require_integer("seed", self.seed, 0)
        if self.seed and not self.untrained:
            raise SettingError("--seed chooses random weights, so it needs --untrained.")
        check_device(self.device)

    @property
    def name_suffix(self) -> str:
        """Random weights never take the trained model's name by default."""
        return "-untrained" * self.untrained + (f"-seed{self.seed}" if self.seed else "")

    def refuse(self, settings: Iterable[str], model: str) -> None:
        """A setting that would do nothing is an error, or its user would believe that it did."""
        for setting in settings:
            if getattr(self, setting) != getattr(ModelConfig, setting):
                raise SettingError(f"--{setting} does not apply to {model}. Leave it out.")


def _unwrap_scalars(config: object) -> None:
    for name, given in vars(config).items():
        object.__setattr__(config, name, plain_scalar(given))
