"""The arithmetic of steering, ablating and erasing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from encoders.models.protocol import Edit

if TYPE_CHECKING:
    from torch import Tensor

    from featstore.rows import Indices, Vectors


@dataclass(frozen=True, eq=False)
class Shift(Edit):
    vector: Vectors

    def _changed(self, states: Tensor) -> Tensor:
        return states + states.new_tensor(self.vector)


@dataclass(frozen=True, eq=False)
class Ablation(Edit):
    units: Indices
    mean: Vectors

    def _changed(self, states: Tensor) -> Tensor:
        changed = states.clone()
        changed[..., self.units] = states.new_tensor(self.mean[self.units])
        return changed


@dataclass(frozen=True, eq=False)
class Erasure(Edit):
    """Takes away `(x - mean) @ read @ write`."""

    mean: Vectors
    read: Vectors
    write: Vectors
    limit: float
    """A vector further from the mean is an outlier, on which the fit says nothing. It stays."""

    def _changed(self, states: Tensor) -> Tensor:
        centred = states - states.new_tensor(self.mean)
        found = (centred @ states.new_tensor(self.read)) @ states.new_tensor(self.write)
        return states.where(centred.norm(dim=-1, keepdim=True) > self.limit, states - found)
