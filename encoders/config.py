"""Settings of `train` and `build`, checked before any work starts."""

import math
from dataclasses import dataclass

from featstore.devices import check_device
from featstore.errors import SettingError, require_choice, require_integer

OBJECTIVES = ("lm",)
FORMATS = ("hdf5", "zarr")
DTYPES = ("auto", "float32")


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
        for name, given in vars(self).items():
            if hasattr(given, "item"):  # NumPy and torch scalars, which JSON cannot hold
                object.__setattr__(self, name, given.item())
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
class BuildConfig:
    model_name: str
    corpus_name: str
    format: str | None = None
    dtype: str = "auto"
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        require_choice("dtype", self.dtype, DTYPES)
        check_device(self.device)
        for kind, name in (("model", self.model_name), ("corpus", self.corpus_name)):
            if not isinstance(name, str) or not name.strip():
                raise SettingError(f"{name!r} will not do as a name. Give one with --{kind}-name.")
