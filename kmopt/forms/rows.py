"""Convex piecewise linear-quadratic functions of one number, one for each row of a form."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from kmopt.arrays import Array, Indices, Mask, ratio


@dataclass(frozen=True)
class Rows:
    """ψ(s) = max over lower ≤ α ≤ upper of α (centre − s) − width |α| − softness α²/2.

    ψ is zero within `width` of `centre`. Outside, its slope −α grows at the rate 1/softness, or
    jumps, until α meets its bound; lower ≤ 0 ≤ upper. An infinite bound without softness is a
    constraint. Absolute value, hinge, tube, pinball, square, Huber, bounds and equalities are all
    of this kind, and the definition is already the row's part of the dual.
    """

    centre: Array
    width: Array
    softness: Array
    lower: Array
    upper: Array

    @classmethod
    def of(
        cls, centre: Any, width: Any = 0.0, softness: Any = 0.0, lower: Any = -np.inf, upper: Any = np.inf
    ) -> "Rows":
        """Rows from broadcast coefficients; by default the equalities s = centre."""
        arrays = np.broadcast_arrays(np.atleast_1d(centre), width, softness, lower, upper)
        return cls(*(array.astype(float) for array in arrays))

    @classmethod
    def join(cls, parts: list["Rows"]) -> "Rows":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.centre)

    def take(self, rows: Indices | Mask) -> "Rows":
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def hard(self) -> Mask:
        """Which rows constrain s on at least one side."""
        return (self.softness == 0) & (np.isinf(self.lower) | np.isinf(self.upper))

    def _excess(self, s: Array) -> tuple[Array, Array]:
        """The distance from the flat part, and the greatest slope on that side."""
        error = s - self.centre
        return np.maximum(np.abs(error) - self.width, 0), np.where(error < 0, self.upper, -self.lower)

    def violation(self, s: Array) -> Array:
        """How far s is from where ψ is finite."""
        excess, cap = self._excess(s)
        return np.where(np.isinf(cap) & (self.softness == 0), excess, 0.0)

    def nearest_feasible(self, s: Array) -> Array:
        nearest = np.clip(s, self.centre - self.width, self.centre + self.width)
        return np.where(self.violation(s) > 0, nearest, s)

    def loss(self, s: Array, forgiven: Any = 0.0) -> Array:
        """ψ(s) with constraints left out, after s has moved `forgiven` towards the flat part."""
        excess, cap = self._excess(s)
        excess = np.maximum(excess - forgiven, 0)
        slope = np.minimum(ratio(excess, self.softness), cap)
        slope[np.isinf(slope)] = 0
        return slope * (excess - self.softness * slope / 2)

    def dual_terms(self, alpha: Array) -> Array:
        """−ψ*(−α), for α within its bounds."""
        return alpha * self.centre - self.width * np.abs(alpha) - self.softness * alpha**2 / 2

    def gaps(self, s: Array, alpha: Array) -> Array:
        """ψ(s) + ψ*(−α) + α s, which is nonnegative, and zero exactly when −α is a slope of ψ at s."""
        coupling = alpha * (s - self.centre) + self.width * np.abs(alpha) + self.softness * alpha**2 / 2
        return np.abs(self.loss(s) + coupling)

    def clip(self, alpha: Array) -> Array:
        return np.clip(alpha, self.lower, self.upper)
