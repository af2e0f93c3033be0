"""How the classifiers and the structural probe train, and the named sets of those values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal

from featstore.errors import SettingError
from featstore.spec import Spec, setting
from featstore.wording import whole_number
from probes.parsing import number_below, parse_truth

ELASTIC_PENALTY = 0.001
MOST_ROWS_HELD = 32_768

_FEW_ROWS = 4096
_ROWS_FOR_THE_FULL_RATE = 65_536
_ALWAYS_IN_KEYS = (
    *("hidden", "dropout", "learning_rate", "batch_size", "patience", "max_epochs"),
    *("least_gain", "least_drop", "ridge"),
)


@dataclass(frozen=True, kw_only=True)
class EstimatorSpec(Spec):
    """What a user may change of an estimator. None keeps its own value."""

    hidden: int | None = setting(
        None, "Units in the hidden layer, or the structural probe's rank.", parse=whole_number
    )
    dropout: float | None = setting(
        None, "The share of them that is dropped.", parse=partial(number_below, limit=1)
    )
    epochs: int | None = setting(None, "At most.", parse=whole_number)
    batch_size: int | None = setting(None, "Words in a step.", parse=whole_number)
    learning_rate: float | None = setting(None, "At the start.", parse=number_below)
    weight_decay: float | None = setting(None, "An L2 penalty on the weights.", parse=number_below)
    l1: float | None = setting(None, "An L1 penalty on the weights.", parse=number_below)
    standardize: bool | None = setting(
        None,
        "Scale each unit, which the papers' probes do not.",
        flags=["--standardize/--no-standardize"],
        parse=parse_truth,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate == 0:
            raise SettingError("--learning-rate must be above 0.")


@dataclass(frozen=True)
class Hyperparameters:
    """Everything here is part of a result's key."""

    hidden: int | Literal["input"] | None
    """Units in the hidden layer, or as many as the input has. None is logistic regression."""
    dropout: float
    learning_rate: float
    batch_size: int
    patience: int
    """Stop after this many stalled epochs. Each of them halves the learning rate."""
    max_epochs: int = 50
    least_gain: float = 0.001
    least_drop: float = 0.005
    ridge: float = 200.0
    """Times width / training words, it damps whitening, which on few words would swell noise."""
    stall: Literal["plateau", "rise", "never"] = "plateau"
    """plateau: the dev score gains less than least_gain, and dev loss drops by a smaller share than
    least_drop. rise: dev loss is above that of the epoch before."""
    keep: Literal["score", "loss"] = "score"
    features: Literal["whitened", "standardised", "raw"] = "whitened"
    start: Literal["frequencies", "fan_in", "uniform"] = "frequencies"
    optimizer: Literal["adam", "sgd", "lbfgs"] = "adam"
    """lbfgs solves for the weights under each of several penalties, of which dev picks one."""
    beta2: float = 0.99
    weight_decay: float = 0.0
    l1: float = 0.0
    averaged: bool = True
    """Whether an epoch is represented by the mean of its weights, or by the last."""
    shrinks_batches: bool = True
    """Whether few training words get smaller batches."""

    def for_data(self, rows: int, width: int) -> "Hyperparameters":
        """The plain linear probe suits itself to so many training rows of that width."""
        if self != PRESETS["linear"]:
            return self
        if rows <= min(max(_FEW_ROWS, 2 * width), MOST_ROWS_HELD):
            return replace(self, optimizer="lbfgs", features="standardised")
        # Small batches are noisy, and at the full rate that noise would drown a weak signal.
        share = min(max(rows / _ROWS_FOR_THE_FULL_RATE, 0.2), 1)
        return replace(self, learning_rate=share * self.learning_rate)

    def key(self) -> dict[str, Any]:
        """Later settings are left out at their defaults, so that stored results keep their ids."""
        return {
            name: value
            for name, value in asdict(self).items()
            if name in _ALWAYS_IN_KEYS or value != getattr(Hyperparameters, name)
        }

    def changed_by(self, settings: EstimatorSpec) -> "Hyperparameters":
        changes = settings.changed()
        if self.hidden is None and (settings.hidden or settings.dropout):
            raise SettingError("The linear probe has no hidden layer, or dropout. Add --probe mlp.")
        if "epochs" in changes:
            changes["max_epochs"] = changes.pop("epochs")
        if "batch_size" in changes:
            changes["shrinks_batches"] = False
        if changes.pop("standardize", None) == (self.features == "raw"):
            changes["features"] = "standardised" if settings.standardize else "raw"
        return replace(self, **changes)

    def options(self, key: Mapping[str, Any]) -> str:
        """The flags that turn these into a stored key."""
        stored = {n: key.get(n, getattr(Hyperparameters, n, None)) for n in vars(self)}
        changed = {name: value for name, value in stored.items() if value != getattr(self, name)}
        if changed.pop("shrinks_batches", None) is False:
            changed["batch_size"] = stored["batch_size"]
        if "features" in changed:
            changed["standardize"] = str(changed.pop("features") != "raw").lower()
        return " ".join(f"{name.removeprefix('max_')}={value}" for name, value in changed.items())


_AS_IN_THE_PAPERS: dict[str, Any] = {
    "features": "raw",
    "keep": "loss",
    "averaged": False,
    "shrinks_batches": False,
}

PRESETS = {
    "linear": Hyperparameters(None, dropout=0.0, learning_rate=0.01, batch_size=2048, patience=2),
    "mlp": Hyperparameters(256, dropout=0.2, learning_rate=0.005, batch_size=1024, patience=3),
    "elastic": Hyperparameters(
        None,
        dropout=0.0,
        learning_rate=0.01,
        batch_size=2048,
        patience=3,
        features="standardised",
        weight_decay=ELASTIC_PENALTY,
        l1=ELASTIC_PENALTY,
    ),
    **dict.fromkeys(
        ["mix", "attention"],
        Hyperparameters(
            None,
            dropout=0.0,
            learning_rate=0.001,
            batch_size=128,
            patience=5,
            features="standardised",
            weight_decay=0.001,
        ),
    ),
    "structural": Hyperparameters(
        128,
        dropout=0.0,
        learning_rate=0.003,
        batch_size=20,
        patience=3,
        max_epochs=30,
        least_gain=1,
        least_drop=0.01,
        keep="loss",
        features="standardised",
    ),
    "belinkov2017": Hyperparameters(
        "input",
        dropout=0.5,
        learning_rate=0.001,
        batch_size=32,
        patience=1,
        max_epochs=30,
        stall="never",
        start="fan_in",
        beta2=0.999,
        **_AS_IN_THE_PAPERS,
    ),
    "zhang2018": Hyperparameters(
        1000,
        dropout=0.0,
        learning_rate=1.0,
        batch_size=64,
        patience=15,
        max_epochs=100,
        stall="rise",
        start="uniform",
        optimizer="sgd",
        **_AS_IN_THE_PAPERS,
    ),
}


def first_matrix(weights: Mapping[str, object]) -> str:
    """The name of the weights that read the layer's units."""
    return "hidden.weight" if "hidden.weight" in weights else "output.weight"
