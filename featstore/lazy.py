"""Package exports that load on first use, which keeps `featstore --help` quick."""

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_exports(
    package: str, **modules: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, given the submodule that defines each name."""

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find, lambda: list(sys.modules[package].__all__)
