"""Layers, sizes and text as people write and read them."""

import math
import operator
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from featstore.errors import SettingError

if TYPE_CHECKING:
    import jinja2

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")

T = TypeVar("T")
LayerChoice = int | str | Iterable[int] | None
"""4, "0-4", "0,2", "all" or any iterable."""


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


def parse_size(size: int | str, meaning: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt]i?)?b?\s*", str(size).lower())
    if not match:
        raise SettingError(f"Cannot read {size!r} as {meaning}. Write 2GB or 256MB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def printable(text: str) -> str:
    """Words and names come from files, so their control characters must not reach a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def in_number_order(name: str) -> list[int | str]:
    """A sort key that puts step2 before step10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def as_text_cell(value: T) -> T | str:
    """For a CSV file. A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if is_formula else value


def html_environment(*, strict: bool = False) -> "jinja2.Environment":
    """Words and names come from files, so their markup and control characters are escaped."""
    import jinja2

    return jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined if strict else jinja2.Undefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def whole_number(flag: str, given: object, least: int = 1) -> int:
    value = plain_number(given)
    if not (value.is_integer() and value >= least):
        raise SettingError(f"{flag} must be a whole number, {least} or more, not {given!r}.")
    return int(value)


def parse_units(flag: str, given: Any, width: int | None = None) -> tuple[int, ...]:
    """Ascending. From 7, "3,7,10-12" or any iterable."""
    units: set[int] = set()
    items = given.split(",") if isinstance(given, str) else given
    for item in items if isinstance(items, Iterable) else [items]:
        if isinstance(item, str) and (ends := re.fullmatch(r" *([0-9]{1,6})-([0-9]{1,6}) *", item)):
            units.update(range(int(ends[1]), int(ends[2]) + 1) or [whole_number(flag, item, 0)])
        else:
            units.add(whole_number(f"Each of {flag}", item, 0))
    if not units:
        raise SettingError(f"{flag} is empty. Write it as 3,7,10-12.")
    if width is not None and max(units) >= width:
        raise SettingError(f"{flag} has {max(units)}, but the units are 0 to {width - 1}.")
    return tuple(sorted(units))


def plain_number(given: Any) -> float:
    """NaN for anything else, which fails every comparison."""
    try:
        return math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError):
        return math.nan
