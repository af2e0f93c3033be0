"""Probes: classifiers trained on stored features. Nothing here can run an encoder."""

from typing import TYPE_CHECKING

from featstore.lazy import lazy_exports

if TYPE_CHECKING:
    from probes.runner import run

__all__ = ["run"]

__getattr__, __dir__ = lazy_exports(__name__, run="runner")
