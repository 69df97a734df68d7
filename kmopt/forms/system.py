"""A statement as a linear cost, one-sided penalties and cones over one long vector of columns."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kmopt.arrays import Array, Indices, Mask
from kmopt.forms.affine import Affine, Sparse, stacked
from kmopt.forms.cones import Cones


@dataclass(frozen=True)
class Ramps:
    """Each row adds max over 0 ≤ t ≤ cap of t v − softness t²/2, where v = matrix @ x + offset.

    With no softness and no cap, that is the constraint v ≤ 0 with the multiplier t. A `logistic`
    row adds cap · log(1 + exp v) instead.
    """

    matrix: Sparse
    offset: Array
    softness: Array
    cap: Array
    logistic: Mask
    origin: Indices
    """The ramp of the lowered statement that this one descends from."""

    @classmethod
    def join(cls, parts: list["Ramps"], width: int) -> "Ramps":
        vectors = [
            np.concatenate([np.zeros(0, dtype=int), *(getattr(part, field.name) for part in parts)])
            for field in fields(cls)[1:]
        ]
        offset, softness, cap = (vector.astype(float) for vector in vectors[:3])
        return cls(
            stacked([part.matrix for part in parts], width), offset, softness, cap, vectors[3] > 0, vectors[4]
        )

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, rows: Indices) -> "Ramps":
        return Ramps(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def hard(self) -> Mask:
        return np.isinf(self.cap) & (self.softness == 0)


@dataclass(frozen=True)
class System:
    """Minimise cost @ x + constant + the ramps, with `conic` in the cones."""

    cost: Array
    constant: float
    ramps: Ramps
    conic: Affine
    cones: tuple[Cones, ...]
    alive: Mask
    """The columns that are still part of the problem."""
    plain: Mask
    """The columns that act only through this system: not a function's values, norm or coefficients."""

    @property
    def width(self) -> int:
        return len(self.cost)

    def in_cones(self) -> Indices:
        """How many conic rows hold each column."""
        return np.bincount(self.conic.matrix.indices, minlength=self.width)

    def without_columns(self, columns: Indices, **changes: Any) -> "System":
        alive = self.alive.copy()
        alive[columns] = False
        return replace(self, alive=alive, **changes)


@dataclass(frozen=True)
class Multipliers:
    """Of a system's ramps and of its conic rows."""

    ramps: Array
    conic: Array
