"""The settings of `train`: a recipe's values, with the user's over them."""

import logging
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from encoders.lstm.shape import SOFTMAXES, Output, Shape
from encoders.objectives import OBJECTIVES, Objective
from encoders.training.recipes import DEFAULT_RECIPE, RECIPES
from featstore.errors import SettingError, listed, require_choice, require_integer
from featstore.spec import plain_scalar

log = logging.getLogger(__name__)

CHOICES = {
    "softmax": SOFTMAXES,
    "init": ("scaled", "uniform"),
    "tokenize": ("auto", "moses", "none"),
    "optimizer": ("adam", "sgd"),
    "schedule": ("linear", "halving"),
    "keep": ("last", "best"),
}

_LEAST = {
    **dict.fromkeys(["depth", "width", "embedding_width", "sample", "first"], 1),
    **dict.fromkeys(["max_length", "validate_every"], 1),
    **{"vocab_size": 3, "epochs": 0, "batch_size": 0, "seed": 0},
}
_OF_DECODERS = ("bidirectional", "attention", "input_feeding", "max_length")
_OF_LSTMS = (
    *("depth", "residual", "softmax", "init", "batch_size", "optimizer", "schedule"),
    *("min_learning_rate", "validate_every", "keep", "dropout"),
)
_SKIPGRAM_RATE = 0.025


@dataclass(frozen=True)
class TrainConfig:
    """A saved model that lacks one of these settings was trained with the value given here."""

    objective: str = "lm"
    recipe: str = DEFAULT_RECIPE
    depth: int = 4
    width: int = 500
    embedding_width: int | None = None
    bidirectional: bool = False
    residual: bool = False
    attention: bool = True
    input_feeding: bool = False
    softmax: str = "adaptive"
    init: str = "scaled"
    vocab_size: int = 50_000
    """Counting the unknown word and the sentence boundary."""
    tokenize: str = "auto"
    truecase: bool | None = None
    source_language: str | None = None
    target_language: str | None = None
    task: str | None = None
    cut_lines: bool = True
    sample: int | None = None
    """The flag --sentences. A saved model's `sentences` counts those drawn, long pairs too."""
    first: int | None = None
    max_length: int = 100
    epochs: int = 5
    batch_size: int = 32
    """0 goes by the size of the text."""
    optimizer: str = "adam"
    learning_rate: float | None = None
    schedule: str = "linear"
    min_learning_rate: float = 0.0
    validate_every: int | None = None
    keep: str = "last"
    dropout: float = 0.1
    seed: int = 0
    keep_checkpoints: bool = False

    @classmethod
    def resolve(cls, objective: str, recipe: str, flags: Mapping[str, Any]) -> "TrainConfig":
        """A flag that is None was not given."""
        require_choice("objective", objective, list(OBJECTIVES))
        require_choice("recipe", recipe, list(RECIPES))
        given = {name: plain_scalar(value) for name, value in flags.items() if value is not None}
        unused = _unused_by(OBJECTIVES[objective])
        _point_out_unused(OBJECTIVES[objective], {n: given.pop(n) for n in unused if n in given})
        if given.get("input_feeding") and not given.get("attention", True):
            raise SettingError("--input-feeding feeds attention back, so it needs attention.")
        values = RECIPES[recipe](OBJECTIVES[objective]) | given
        return cls(objective, recipe, **{n: v for n, v in values.items() if n not in unused})

    def __post_init__(self) -> None:
        for setting, choices in CHOICES.items():
            require_choice(setting, getattr(self, setting), choices)
        for setting, least in _LEAST.items():
            if (value := getattr(self, setting)) is not None:
                require_integer(setting.replace("sample", "sentences"), value, least)
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise SettingError(f"learning_rate must be above 0, not {self.learning_rate}.")
        if not 0 <= self.min_learning_rate < self.peak_learning_rate:
            raise SettingError(
                f"min_learning_rate must be at least 0 and below the learning rate, "
                f"{self.peak_learning_rate:g}, not {self.min_learning_rate:g}."
            )
        if not 0 <= self.dropout < 1:
            raise SettingError(f"dropout must be at least 0 and below 1, not {self.dropout}.")
        for language in filter(None, [self.source_language, self.target_language]):
            if not re.fullmatch(r"[a-z]{2,3}", language):
                raise SettingError(f"A language is a code such as de, not {language!r}.")
        if self.sample and self.first:
            raise SettingError("Give --sentences for a sample or --first, but not both.")

    @property
    def kind(self) -> Objective:
        return OBJECTIVES[self.objective]

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate:
            return self.learning_rate
        if self.kind.embeddings_only:
            return _SKIPGRAM_RATE
        # Adam moves every weight by about this much, so wider layers need less.
        widest = self.width * (1 + self.bidirectional)
        return 1.0 if self.optimizer == "sgd" else min(0.01, 1 / widest)

    @property
    def needs_dev(self) -> bool:
        validates = self.keep == "best" or self.schedule == "halving" or self.validate_every
        return bool(self.epochs and validates)

    def shape(self, vocabulary: int) -> Shape:
        embedding = self.embedding_width or self.width
        if self.kind.embeddings_only:
            return Shape(vocabulary, 0, embedding, embedding)
        directions = "apart" if self.kind.twice else "joint" if self.bidirectional else "forward"
        return Shape(vocabulary, self.depth, self.width, embedding, directions, self.residual)

    @property
    def output(self) -> Output:
        attention = self.kind.decodes and self.attention
        feeds, scaled = attention and self.input_feeding, attention and self.init == "scaled"
        return Output(self.softmax, attention, feeds, self.kind.tags, scaled)

    def record(self) -> dict[str, Any]:
        """The settings that have a value and a meaning for this objective."""
        values = asdict(self) | {"learning_rate": self.peak_learning_rate}
        unused = _unused_by(self.kind)
        return {name: v for name, v in values.items() if v is not None and name not in unused}


def _unused_by(objective: Objective) -> list[str]:
    return [
        *(() if objective.decodes else _OF_DECODERS),
        *(_OF_LSTMS if objective.embeddings_only else ()),
        *(() if objective.tags else ("task",)),
        *(("cut_lines",) if objective.parallel else ()),
        *(() if objective.parallel and not objective.tags else ("target_language",)),
    ]


def _point_out_unused(objective: Objective, given: Mapping[str, Any]) -> None:
    """Mostly a note and no error, so that one set of flags can serve a sweep over objectives."""
    if objective.name == "lm" and given.get("bidirectional"):
        raise SettingError("An lm reads forward only. For both directions, give --objective bilm.")
    true_anyway = {"bidirectional": objective.twice}
    flags = [
        f"--{n.replace('_', '-')}" for n, v in given.items() if v is not true_anyway.get(n, False)
    ]
    if flags:
        log.warning("Left out, as %s has no use for them: %s.", objective.name, listed(flags))
