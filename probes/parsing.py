"""Values as people write them, on the command line or in Python. Errors name the given flag."""

import math
import operator
import re
from collections.abc import Collection, Iterable
from typing import Any, SupportsIndex

from featstore.errors import SettingError, require_choice
from featstore.wording import layer_number, parse_layers, plain_number

BEST = "best"

Names = str | Iterable[str] | None
Layers = tuple[int, ...]
"""One layer, or several that are concatenated."""
LayerSets = int | str | Iterable[int | str | Iterable[int]] | None


def split_list(text: str) -> list[str]:
    r"""At commas. `\,` is a comma within a value, and so is a comma alone."""
    items = [text] if text.strip() == "," else re.split(r"(?<!\\),", text)
    return [item.strip().replace("\\,", ",") for item in items]


def parse_names(flag: str, given: Names, known: Collection[str] = ()) -> list[str]:
    """Empty for None. A known name stays whole, even if it has a comma."""
    if given is None:
        return []
    if isinstance(given, str):
        given = [given] if given in known else split_list(given)
    names = list(given) if isinstance(given, Iterable) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise SettingError(f"{flag} is empty, or has an item that is no name. Write a or a,b.")
    return list(dict.fromkeys(names))


def parse_layer_sets(flag: str, choice: LayerSets) -> tuple[Layers, ...] | None:
    """Single layers ascending, then concatenations. None is every single layer, and () the best."""
    if isinstance(choice, str) and choice.strip() == BEST:
        return ()
    if choice is None or (isinstance(choice, str) and choice.strip() == "all"):
        return None
    items: list[Any] = list(choice) if isinstance(choice, Iterable) else [choice]
    if isinstance(choice, str):
        items = choice.split(",")
    if not items:
        raise SettingError("No layers were given. Name some, or use 'all'.")
    found: set[Layers] = set()
    for item in items:
        if isinstance(item, str) and "+" not in item:
            if item.strip() == "all":
                raise SettingError(
                    "'all' stands alone. Beside others, write a range, as in 0-4,1+2."
                )
            found.update((layer,) for layer in parse_layers(item) or [])
        elif isinstance(item, Iterable) and getattr(item, "shape", None) != ():
            found.add(_concatenation(item))
        else:
            found.add((layer_number(item),))
    return tuple(sorted(found, key=layer_order))


def _concatenation(item: str | Iterable[int]) -> Layers:
    parts: Iterable[object] = item
    if isinstance(item, str):
        parts = [int(part) if part.strip().isdecimal() else part for part in item.split("+")]
    layers = [layer_number(part) for part in parts]
    if not layers or len(set(layers)) < len(layers):
        raise SettingError(f"Cannot concatenate {item!r}. Name each layer once, as in 1+2.")
    return tuple(sorted(layers))


def layer_order(layers: Layers) -> tuple[int, Layers]:
    return len(layers), layers


def layers_text(layers: Iterable[int]) -> str:
    return "+".join(map(str, layers))


def parse_seeds(flag: str, seed: int | str | Iterable[int]) -> tuple[int, ...]:
    given: Iterable[object] = seed if isinstance(seed, Iterable) else [seed]
    if isinstance(seed, str):
        given = [int(n) if n.strip().isdecimal() else n for n in seed.split(",")]
    seeds = [operator.index(n) if isinstance(n, SupportsIndex) else -1 for n in given]
    if not seeds or min(seeds) < 0:
        raise SettingError(f"Cannot read {seed!r} as seeds. Give whole numbers, as in 0 or 0,1,2.")
    return tuple(dict.fromkeys(seeds))


def parse_fractions(flag: str, choice: float | str | Iterable[float]) -> tuple[float, ...]:
    given = choice.split(",") if isinstance(choice, str) else choice
    fractions = [plain_number(item) for item in (given if isinstance(given, Iterable) else [given])]
    if not fractions or not all(0 < fraction <= 1 for fraction in fractions):
        raise SettingError(
            f"Cannot read {choice!r} as {flag}. Give shares above 0 and up to 1, as in 0.01,0.1,1."
        )
    return tuple(dict.fromkeys(fractions))


def number_below(flag: str, given: object, limit: float = math.inf) -> float:
    value = plain_number(given)
    if not 0 <= value < limit:
        below = f" and below {limit:g}" if limit < math.inf else ""
        raise SettingError(f"{flag} must be a number, 0 or more{below}, not {given!r}.")
    return value


def parse_truth(flag: str, given: object) -> bool:
    require_choice(flag, str(given).lower(), ["true", "false"])
    return str(given).lower() == "true"
