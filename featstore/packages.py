"""How featstore's top-level packages are found, and how they export names without loading them."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGES = ("featstore", "encoders", "probes")
ROOT = Path(__file__).parents[1]


class _OurFinder:
    """The names of our top-level modules are also likely names for a user's own files."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(ROOT)]) if name in ("cli", *PACKAGES) else None


def prefer_our_modules() -> None:
    """For the command and its workers. In a user's program, an import means what they choose."""
    if not any(isinstance(finder, _OurFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OurFinder())


def lazy_exports(
    package: str, **modules: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, given the submodule that defines each name.

    A name loads on first use, which keeps `featstore --help` quick.
    """

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find, lambda: list(sys.modules[package].__all__)
