"""Settings of `build`, checked before any work starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from featstore.devices import check_device
from featstore.errors import SettingError, require_choice, require_integer
from featstore.spec import plain_scalar

POOLINGS = ("mean", "first", "last")
INPUTS = ("words", "text")
CONTEXTS = ("sentence", "document")
PRECISIONS = ("float32", "bf16")
DEFAULT_BEAM = 5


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
    context: str = "sentence"
    precision: str = "float32"
    """Of the matrix products."""
    bos: bool = False
    language: str | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            object.__setattr__(self, name, plain_scalar(given))
        require_choice("context", self.context, CONTEXTS)
        require_choice("pooling", self.pooling, POOLINGS)
        require_choice("input", self.input, INPUTS)
        require_choice("precision", self.precision, PRECISIONS)
        if self.window is not None:
            require_integer("window", self.window, 1)
        require_choice("bos", str(self.bos), ("True", "False"))
        require_integer("seed", self.seed, 0)
        if self.seed and not self.untrained:
            raise SettingError("--seed chooses random weights, so it needs --untrained.")
        check_device(self.device)

    @property
    def name_suffix(self) -> str:
        """Random weights never take the trained model's name by default."""
        return "-untrained" * self.untrained + (f"-seed{self.seed}" if self.seed else "")

    @property
    def is_bf16(self) -> bool:
        return self.precision == "bf16"

    def changed(self, *settings: str) -> dict[str, object]:
        """For a fingerprint, which stays as it was while a later setting has its default."""
        values = {setting: getattr(self, setting) for setting in settings}
        return {name: v for name, v in values.items() if v != getattr(ModelConfig, name)}

    def refuse(self, settings: Iterable[str], model: str) -> None:
        """A setting that would do nothing is an error, or its user would believe that it did."""
        for setting in self.changed(*settings):
            raise SettingError(f"--{setting} does not apply to {model}. Leave it out.")
