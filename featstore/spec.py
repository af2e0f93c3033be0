"""Settings that are declared once. Their flags, checks, keys and columns come from there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from itertools import chain
from typing import Any, Literal, Self, TypeGuard, TypeVar, get_type_hints

from featstore.errors import SettingError, require_choice, require_integer

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class _Setting:
    help: str | None
    choices: Sequence[str]
    least: int | None
    parse: Callable[[str, Any], Any] | None
    key: str | None
    stored: Callable[[Any], Any]
    cell: Callable[[Any], Any]
    flags: Sequence[str]
    shown: str | None
    option: dict[str, Any]


def setting(
    default: T,
    help: str | None = None,
    *,
    choices: Sequence[str] = (),
    least: int | None = None,
    parse: Callable[[str, Any], Any] | None = None,
    key: Literal["always", "changed"] | None = None,
    stored: Callable[[Any], Any] = _same,
    cell: Callable[[Any], Any] = _same,
    flags: Sequence[str] = (),
    shown: str | None = None,
    **option: Any,
) -> T:
    """A field of a `Spec`. One without `help` has no flag.

    least: makes it a whole number.
    parse: gives its value from its flag and what a user wrote.
    key: when it enters a fingerprint. One that is added to a released spec takes "changed", so
        that stored work stays valid.
    stored, cell: give its form in a key, and in a table, where that is not the value itself.
    flags, shown: replace the flag that its name gives, and the default as --help words it.
    option: goes to `click.option`.
    """
    declared = _Setting(help, choices, least, parse, key, stored, cell, flags, shown, option)
    return field(default=default, metadata={"setting": declared})


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Checked when it is made, so before any work starts. A field may be another spec."""

    def __post_init__(self) -> None:
        for name, (each, declared) in _settings(type(self)).items():
            if (value := getattr(self, name)) is each.default:
                continue
            object.__setattr__(self, name, value := plain_scalar(value))
            if declared.choices:
                require_choice(flag_of(name), value, declared.choices)
            elif declared.least is not None:
                require_integer(flag_of(name), value, declared.least)
            elif isinstance(each.default, bool):
                if value not in (True, False):
                    raise SettingError(f"{name} must be True or False, not {value!r}.")
                object.__setattr__(self, name, bool(value))  # A key would tell 1 from true.

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """From values as users write them, beside those of the specs within it.

        None stands for the default.
        """
        values = {}
        for name, inner in _nested(cls).items():
            own = [each for each in _flat_names(inner) if each in given]
            values[name] = inner.parse(**{each: given.pop(each) for each in own})
        for name, value in given.items():
            if name not in _settings(cls):
                raise TypeError(f"Unexpected keyword argument {name!r}.")
            if value is not None:
                parse = _settings(cls)[name][1].parse
                values[name] = parse(flag_of(name), value) if parse else value
        return cls(**values)

    @classmethod
    def from_key(cls, key: Mapping[str, Any]) -> Self:
        return cls.parse(**{name: key.get(name) for name in _settings(cls)})

    @classmethod
    def flag_names(cls) -> list[str]:
        """Of its own settings that have a flag."""
        return [name for name, (_, declared) in _settings(cls).items() if declared.help is not None]

    def changed(self) -> dict[str, Any]:
        """The settings that do not have their default."""
        values = ((each, getattr(self, name)) for name, (each, _) in _settings(type(self)).items())
        return {each.name: value for each, value in values if value != each.default}

    def key(self) -> dict[str, Any]:
        """The settings that enter a fingerprint."""
        changed = self.changed()
        return {
            name: declared.stored(getattr(self, name))
            for name, (_, declared) in _settings(type(self)).items()
            if declared.key == "always" or (declared.key == "changed" and name in changed)
        }

    def cells(self) -> dict[str, Any]:
        """The settings that have a flag, as a table shows them."""
        settings = _settings(type(self))
        values = {name: getattr(self, name) for name in self.flag_names()}
        return {n: None if v is None else settings[n][1].cell(v) for n, v in values.items()}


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


def _settings(spec: type[Spec]) -> dict[str, tuple[Field[Any], _Setting]]:
    return {each.name: (each, each.metadata["setting"]) for each in fields(spec) if each.metadata}


def _nested(spec: type[Spec]) -> dict[str, type[Spec]]:
    return {each.name: each.type for each in fields(spec) if _is_spec(each.type)}


def _is_spec(kind: object) -> TypeGuard[type[Spec]]:
    return isinstance(kind, type) and issubclass(kind, Spec)


def _flat_names(spec: type[Spec]) -> list[str]:
    return [*spec.flag_names(), *chain(*map(_flat_names, _nested(spec).values()))]


def _options(spec: type[Spec], only: Sequence[str], defaults: bool) -> Iterator[Any]:
    hints, named = get_type_hints(spec), spec.flag_names()
    for each in fields(spec):
        if _is_spec(hint := hints[each.name]):
            yield from _options(hint, only, defaults)
        elif each.name in named and (not only or each.name in only):
            yield _option(each, hint, defaults)


def _option(each: Field[Any], hint: Any, defaults: bool) -> Any:
    import click  # Slicing from Python starts sooner without it.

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
    return click.option(
        *names, each.name, help=f"{declared.help}{shown}", **option | declared.option
    )
