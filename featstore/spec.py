"""Settings that are declared once. Their flags, checks and keys come from the declaration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, TypeVar, get_type_hints

import click

from featstore.errors import SettingError, require_choice, require_integer

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Setting:
    help: str
    choices: Sequence[str]
    least: int | None
    key: str | None
    flags: Sequence[str]
    shown: str | None
    option: dict[str, Any]


def setting(
    default: T,
    help: str,
    *,
    choices: Sequence[str] = (),
    least: int | None = None,
    key: Literal["always", "changed"] | None = None,
    flags: Sequence[str] = (),
    shown: str | None = None,
    **option: Any,
) -> T:
    """A field of a `Spec`.

    `least` makes it a whole number. `key` says when it enters a fingerprint: a setting that is
    added to a released spec takes "changed", so that stored work stays valid. `flags` replaces
    the flag that its name gives, `shown` is the default as --help words it, and the rest goes to
    `click.option`.
    """
    declared = _Setting(help, choices, least, key, flags, shown, option)
    return field(default=default, metadata={"setting": declared})


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Checked when it is made, so before any work starts. A field may be another spec."""

    def __post_init__(self) -> None:
        for each, declared in _settings(type(self)):
            value = plain_scalar(getattr(self, each.name))
            object.__setattr__(self, each.name, value)
            if value is None and each.default is None:
                continue
            if declared.choices:
                require_choice(flag_of(each.name), value, declared.choices)
            elif declared.least is not None:
                require_integer(flag_of(each.name), value, declared.least)
            elif isinstance(each.default, bool) and value not in (True, False):
                raise SettingError(f"{each.name} must be True or False, not {value!r}.")

    def changed(self) -> dict[str, Any]:
        """The settings that do not have their default."""
        values = ((each, getattr(self, each.name)) for each, _ in _settings(type(self)))
        return {each.name: value for each, value in values if value != each.default}

    def key(self) -> dict[str, Any]:
        """The settings that enter a fingerprint."""
        return {
            each.name: getattr(self, each.name)
            for each, declared in _settings(type(self))
            if declared.key == "always"
            or (declared.key == "changed" and getattr(self, each.name) != each.default)
        }


def flags(spec: type[Spec], *only: str, defaults: bool = True) -> Callable[[Command], Command]:
    """The click options of a spec and of the specs within it, or `only` some of them.

    Without `defaults`, a flag that is left out gives None, as for choosing among stored results.
    """

    def decorate(command: Command) -> Command:
        for option in reversed(list(_options(spec, only, defaults))):
            command = option(command)
        return command

    return decorate


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain_scalar(given: Any) -> Any:
    """Python's own for a NumPy or torch scalar, which JSON cannot hold."""
    return given.item() if getattr(given, "shape", None) == () else given


def _settings(spec: type[Spec]) -> Iterator[tuple[Field[Any], _Setting]]:
    return ((each, each.metadata["setting"]) for each in fields(spec) if each.metadata)


def _options(spec: type[Spec], only: Sequence[str], defaults: bool) -> Iterator[Any]:
    hints = get_type_hints(spec)
    for each in fields(spec):
        hint = hints[each.name]
        if isinstance(hint, type) and issubclass(hint, Spec):
            yield from _options(hint, only, defaults)
        elif each.metadata and (not only or each.name in only):
            yield _option(each, hint, defaults)


def _option(each: Field[Any], hint: Any, defaults: bool) -> Any:
    declared: _Setting = each.metadata["setting"]
    option: dict[str, Any] = {"default": None}
    if defaults and isinstance(each.default, str | int | float):
        option = {"default": each.default, "show_default": declared.shown is None}
    if declared.choices:
        option["type"] = click.Choice(declared.choices)
    elif hint in (bool, bool | None):
        option["is_flag"] = True
    elif hint in (int, int | None):
        option["type"] = int
    elif hint in (float, float | None):
        option["type"] = float
    shown = f"  [default: {declared.shown}]" if defaults and declared.shown else ""
    names = declared.flags or [flag_of(each.name)]
    return click.option(*names, each.name, help=declared.help + shown, **option | declared.option)
