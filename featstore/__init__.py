"""A store of per-word activations, keyed by model, layer and corpus."""

from typing import TYPE_CHECKING

from featstore.errors import (
    ConflictError,
    FeatstoreError,
    InputError,
    NotFoundError,
    SettingError,
    StoreError,
)
from featstore.packages import lazy_exports

if TYPE_CHECKING:
    from featstore.features import Features
    from featstore.store import Store, open

__all__ = [
    "ConflictError",
    "FeatstoreError",
    "Features",
    "InputError",
    "NotFoundError",
    "SettingError",
    "Store",
    "StoreError",
    "open",
]

__getattr__, __dir__ = lazy_exports(__name__, Features="features", Store="store", open="store")
