"""Steering, ablating and erasing: each fitted on stored rows, with random edits of its size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from encoders.models.protocol import Edit, HookPoint
from featstore import progress
from featstore.errors import InputError
from featstore.fingerprints import bytes_fingerprint
from featstore.outliers import LIMIT, find_outliers
from featstore.results.interventions import fit_key
from featstore.results.numbers import holds_numbers, numbers_of
from featstore.results.predictions import Floats
from featstore.rows import Indices, Vectors, as_indices
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 2048
_LEAST_VARIANCE = 1e-10
"""Of the largest. Below it a direction holds only rounding errors, which whitening would swell."""
_LEAST_CORRELATION = 1e-6
_MOST_CLASSES = 2000


@dataclass(eq=False)
class Fit(ABC):
    """Nothing is read until its edits are asked for."""

    entry: OpenEntry
    layer: int
    title: str

    @property
    def point(self) -> HookPoint:
        return HookPoint(self.layer, self.entry.name.site)

    def key(self, scale: float | None) -> Record:
        """All that decides the edit."""
        own: Record = self._settings() | ({} if scale is None else {"scale": scale})
        return fit_key(self.entry, self.layer, own.get("erase")) | {"edit": own}

    @abstractmethod
    def _settings(self) -> Record: ...

    @abstractmethod
    def edits(self, scale: float | None, draws: int) -> list[Edit]:
        """The edit, and then so many random ones."""

    def counts(self) -> Record:
        return {"train_words": len(self._rows), "outlier_words": len(self._every) - len(self._rows)}

    @cached_property
    def _every(self) -> Indices:
        return as_indices(self.entry.table.require_split("train"))

    @cached_property
    def _rows(self) -> Indices:
        """Outliers would decide every mean and spread."""
        return self._every[~find_outliers(self.entry.reader(self.layer), self._every)]

    def _blocks(self) -> Iterator[tuple[Indices, Floats]]:
        reader = self.entry.reader(self.layer)
        with progress.track(f"Fitting layer {self.layer}", len(self._rows), "rows") as bar:
            for start in range(0, len(self._rows), _ROWS_AT_ONCE):
                rows = self._rows[start : start + _ROWS_AT_ONCE]
                yield rows, reader.read(rows).astype(np.float64)
                bar.advance(len(rows))

    @cached_property
    def _mean(self) -> Floats:
        return np.asarray(sum(block.sum(axis=0) for _, block in self._blocks()) / len(self._rows))

    def _random(self, draws: int) -> list[np.random.Generator]:
        return [np.random.default_rng([self.layer, draw]) for draw in range(draws)]


@dataclass(eq=False)
class Steering(Fit):
    direction: Floats

    def _settings(self) -> Record:
        return {"steer": bytes_fingerprint(self.direction.astype("<f4").tobytes())}

    @cached_property
    def _spread(self) -> float:
        return float(np.concatenate([block @ self.direction for _, block in self._blocks()]).std())

    def edits(self, scale: float | None, draws: int) -> list[Edit]:
        drawn = [random.standard_normal(len(self.direction)) for random in self._random(draws)]
        sized = (
            (scale or 0) * self._spread * v / np.linalg.norm(v) for v in (self.direction, *drawn)
        )
        return [Shift(self.point, vector.astype(np.float32)) for vector in sized]

    def counts(self) -> Record:
        return super().counts() | {"spread": self._spread}


@dataclass(eq=False)
class Ablating(Fit):
    chosen: Indices
    size: int
    """The units in each of the chosen, which are heads or single units."""

    def _settings(self) -> Record:
        return {"ablate": self.chosen.tolist(), "size": self.size}

    def edits(self, scale: float | None, draws: int) -> list[Edit]:
        every = np.arange(len(self._mean)).reshape(-1, self.size)
        others = np.setdiff1d(np.arange(len(every)), self.chosen)
        pool = others if len(others) >= len(self.chosen) else np.arange(len(every))
        drawn = [r.choice(pool, len(self.chosen), replace=False) for r in self._random(draws)]
        mean = self._mean.astype(np.float32)
        return [Ablation(self.point, every[each].ravel(), mean) for each in (self.chosen, *drawn)]


@dataclass(eq=False)
class Erasing(Fit):
    """LEACE (Belrose et al. 2023): the least change that leaves a linear probe nothing."""

    task: str

    def _settings(self) -> Record:
        return {"erase": self.task}

    @cached_property
    def _labels(self) -> tuple[Indices, Floats]:
        """Each row's code, and each code's targets: a 1 for its class, or its number."""
        codes, values = self.entry.table.label_codes(self.task)
        if holds_numbers(self.entry.table, self.task):
            numbers = numbers_of(self.entry.table, [self.task]).numbers
            assert numbers is not None
            return np.where(np.isnan(numbers[:, 0]), -1, np.arange(len(numbers))), numbers
        if len(values) > _MOST_CLASSES:
            raise InputError(f"{self.task} has {len(values):,} classes, so nothing would be left.")
        return codes.astype(np.int64), np.eye(len(values))

    @cached_property
    def _every(self) -> Indices:
        rows, (codes, targets) = as_indices(self.entry.table.require_split("train")), self._labels
        rows = rows[codes[rows] >= 0]
        if len(rows) < 2 or not np.ptp(targets[np.unique(codes[rows])], axis=0).any():
            raise InputError(
                f"The training rows of {self.entry.name} do not differ in {self.task}."
            )
        return rows

    @cached_property
    def _eraser(self) -> Erasure:
        (codes, targets), mean = self._labels, self._mean
        products, crossed = np.zeros((len(mean),) * 2), np.zeros((len(mean), targets.shape[1]))
        distances = []
        for rows, block in self._blocks():
            block -= mean
            products += block.T @ block
            crossed += block.T @ targets[codes[rows]]
            distances.append(np.linalg.norm(block, axis=1))
        variances, axes = np.linalg.eigh(products)
        present = variances > _LEAST_VARIANCE * variances[-1]
        axes, spreads = axes[:, present], np.sqrt(variances[present])
        whitened, sizes, _ = np.linalg.svd((axes / spreads).T @ crossed, full_matrices=False)
        concept = whitened[:, sizes > _LEAST_CORRELATION * sizes.max(initial=0)]
        # Pooled rows lie close together, so the mean's own size must count too.
        limit = LIMIT * max(np.median(np.concatenate(distances)), np.linalg.norm(mean))
        matrices = mean, (axes / spreads) @ concept, ((axes * spreads) @ concept).T
        centre, read, write = (each.astype(np.float32) for each in matrices)
        return Erasure(self.point, centre, read, write, float(limit))

    def edits(self, scale: float | None, draws: int) -> list[Edit]:
        """A random one takes away a random subspace of the same rank."""
        own = self._eraser
        drawn = (np.linalg.qr(r.standard_normal(own.read.shape))[0] for r in self._random(draws))
        return [own, *(replace(own, read=q.astype("f4"), write=q.T.astype("f4")) for q in drawn)]

    def counts(self) -> Record:
        return super().counts() | {"rank": self._eraser.read.shape[1]}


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
