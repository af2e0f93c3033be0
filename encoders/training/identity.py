"""Whether a folder's model, or its unfinished training, is the one that is asked for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from encoders.training.settings import TrainConfig

ALGORITHM = 1
"""Raise it when an unfinished training could not go on as it began."""


@dataclass(frozen=True)
class Identity:
    config: TrainConfig
    fingerprints: Mapping[str, str]
    """Of the `text` and the `dev_text`."""

    @property
    def of_model(self) -> dict[str, Any]:
        return self.config.record() | dict(self.fingerprints)

    @property
    def of_training(self) -> dict[str, Any]:
        return self.of_model | {"algorithm": ALGORITHM}

    def changes_from_training(self, earlier: Mapping[str, Any]) -> list[str]:
        now = self.of_training
        defaults = asdict(TrainConfig()) | dict.fromkeys(["text", "dev_text", "algorithm"])
        return [name for name, d in defaults.items() if earlier.get(name, d) != now.get(name, d)]

    def changes_from_model(self, earlier: Mapping[str, Any]) -> list[str]:
        """Only what alters the weights counts, and checkpoints that are wanted but not there."""
        matters = {
            "algorithm": False,
            # A model of format version 1 names neither, and was trained without both.
            "tokenize": "tokenize" in earlier or self.config.tokenize == "moses",
            "truecase": "tokenize" in earlier or bool(self.config.truecase),
            "dev_text": self.config.needs_dev,
            "keep_checkpoints": self.config.keep_checkpoints,
        }
        return [name for name in self.changes_from_training(earlier) if matters.get(name, True)]
