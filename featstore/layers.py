"""Layer numbers as people write them: 4, "0-4", "0,2", "all" or any iterable."""

import operator
import re
from collections.abc import Iterable

from featstore.errors import SettingError

LayerChoice = int | str | Iterable[int] | None


def parse_layers(choice: LayerChoice) -> list[int] | None:
    """Ascending layer numbers, or None for all of them."""
    if choice is None:
        return None
    if isinstance(choice, str):
        return None if choice.strip() == "all" else _parse_text(choice)
    values = list(choice) if isinstance(choice, Iterable) else [choice]
    if not values:
        raise SettingError("No layers were given. Name some, or use 'all'.")
    return sorted({layer_number(value) for value in values})


def parse_ascending(choice: LayerChoice) -> list[int] | None:
    """For the layers of a file, where sorting 12,0 would give each the other's number."""
    given: list[int] = []
    if isinstance(choice, str):
        given = [int(number) for number in re.findall(r"[0-9]+", choice)]
    elif isinstance(choice, Iterable):
        given = choice = list(choice)
    layers = parse_layers(choice)
    if given != sorted(given):
        raise SettingError(
            "--layers lists the layers of a file in their order, and must ascend. "
            "For another order, use a file for each layer, named as in dev-layer4.npy."
        )
    return layers


def layer_number(value: object) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < 0:
        raise SettingError(f"A layer is a whole number, 0 or more, not {value!r}.")
    return operator.index(value)


def _parse_text(text: str) -> list[int]:
    layers: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise SettingError(f"Cannot read {text!r} as layers. Write 4, 0-4, 0,2 or all.")
        layers.update(span)
    return sorted(layers)


def format_layers(layers: Iterable[int]) -> str:
    """The short spelling that `parse_layers` reads back."""
    spans: list[list[int]] = []
    for layer in sorted(layers):
        if spans and spans[-1][1] == layer - 1:
            spans[-1][1] = layer
        else:
            spans.append([layer, layer])
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in spans) or "none"
