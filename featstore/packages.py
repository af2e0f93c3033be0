"""featstore's top-level modules, whose names are also likely names for a user's own files."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGES = ("featstore", "encoders", "probes")
ROOT = Path(__file__).parents[1]


class _OurFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(ROOT)]) if name in ("cli", *PACKAGES) else None


def prefer_our_modules() -> None:
    """For the command and its workers. In a user's program, an import means what they choose."""
    if not any(isinstance(finder, _OurFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OurFinder())
