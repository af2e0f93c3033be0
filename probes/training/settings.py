"""The classifiers by name, and the flags that change them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from featstore.errors import SettingError, require_choice
from probes.defaults import ELASTIC_PENALTY
from probes.parsing import number_below, whole_number

DEFAULT_PROBE = "linear"
STRUCTURAL = "structural"
"""For distance and depth. Its hidden units are its rank, and its batches count sentences."""
FLAGS = (
    *("hidden", "dropout", "epochs", "batch_size"),
    *("learning_rate", "weight_decay", "l1", "standardize"),
)
MOST_ROWS_HELD = 32_768

_FEW_ROWS = 4096
_ROWS_FOR_THE_FULL_RATE = 65_536
_ALWAYS_IN_KEYS = (
    *("hidden", "dropout", "learning_rate", "batch_size", "patience", "max_epochs"),
    *("least_gain", "least_drop", "ridge"),
)


@dataclass(frozen=True)
class ProbeSettings:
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
    """plateau: dev accuracy gains less than least_gain, and dev loss drops by a smaller share than
    least_drop. rise: dev loss is above that of the epoch before."""
    keep: Literal["accuracy", "loss"] = "accuracy"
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

    def for_data(self, rows: int, width: int) -> "ProbeSettings":
        """The plain linear probe suits itself to so many training rows of that width."""
        if self != PROBES[DEFAULT_PROBE]:
            return self
        if rows <= min(max(_FEW_ROWS, 2 * width), MOST_ROWS_HELD):
            return replace(self, optimizer="lbfgs", features="standardised")
        # Small batches are noisy, and at the full rate that noise would drown a weak signal.
        share = min(max(rows / _ROWS_FOR_THE_FULL_RATE, 0.2), 1)
        return replace(self, learning_rate=share * self.learning_rate)

    def record(self) -> dict[str, Any]:
        """Later settings are left out at their defaults, so that stored results keep their ids."""
        return {
            name: value
            for name, value in asdict(self).items()
            if name in _ALWAYS_IN_KEYS or value != getattr(ProbeSettings, name)
        }


_AS_IN_THE_PAPERS: dict[str, Any] = {
    "features": "raw",
    "keep": "loss",
    "averaged": False,
    "shrinks_batches": False,
}

PROBES = {
    "linear": ProbeSettings(None, dropout=0.0, learning_rate=0.01, batch_size=2048, patience=2),
    "mlp": ProbeSettings(256, dropout=0.2, learning_rate=0.005, batch_size=1024, patience=3),
    "elastic": ProbeSettings(
        None,
        dropout=0.0,
        learning_rate=0.01,
        batch_size=2048,
        patience=3,
        features="standardised",
        weight_decay=ELASTIC_PENALTY,
        l1=ELASTIC_PENALTY,
    ),
    STRUCTURAL: ProbeSettings(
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
    "belinkov2017": ProbeSettings(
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
    "zhang2018": ProbeSettings(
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


def checked_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of FLAGS that were given, as numbers and booleans."""
    flags = {name: given[name] for name in FLAGS if given.get(name) is not None}
    for name, value in flags.items():
        setting = "--" + name.replace("_", "-")
        if name in ("hidden", "epochs", "batch_size"):
            flags[name] = whole_number(setting, value, 1)
        elif name == "standardize":
            require_choice(setting, str(value).lower(), ["true", "false"])
            flags[name] = str(value).lower() == "true"
        else:
            flags[name] = number_below(setting, value, 1 if name == "dropout" else float("inf"))
    if flags.get("learning_rate") == 0:
        raise SettingError("--learning-rate must be above 0.")
    return flags


def probe_settings(probe: str, flags: Mapping[str, Any]) -> ProbeSettings:
    require_choice("probe", probe, list(PROBES))
    preset, changes = PROBES[probe], dict(flags)
    if preset.hidden is None and (flags.get("hidden") or flags.get("dropout")):
        raise SettingError("The linear probe has no hidden layer, or dropout. Add --probe mlp.")
    if probe == STRUCTURAL and flags.get("dropout"):
        raise SettingError("The structural probe has no dropout. Leave it out.")
    if "epochs" in changes:
        changes["max_epochs"] = changes.pop("epochs")
    if "batch_size" in changes:
        changes["shrinks_batches"] = False
    if (standardize := changes.pop("standardize", None)) == (preset.features == "raw"):
        changes["features"] = "standardised" if standardize else "raw"
    return replace(preset, **changes)


def changed_flags(probe: str, record: Mapping[str, Any]) -> str:
    """How stored settings differ from those of their name, as in "hidden=50 epochs=3"."""
    if probe not in PROBES:
        return ""
    preset = asdict(PROBES[probe])
    stored = {name: record.get(name, getattr(ProbeSettings, name, None)) for name in preset}
    changed = {name: value for name, value in stored.items() if value != preset[name]}
    if changed.pop("shrinks_batches", None) is False:
        changed["batch_size"] = stored["batch_size"]
    if "features" in changed:
        changed["standardize"] = str(changed.pop("features") != "raw").lower()
    return " ".join(f"{name.removeprefix('max_')}={value}" for name, value in changed.items())
