"""The part of a function that its norm does not see: polynomials, then the user's own columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import comb

from kmopt.arrays import Array, Indices, as_points, require_memory
from kmopt.errors import InputError
from kmopt.functions.functionals import Functionals

Basis = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class Unpenalised:
    """Monomials of (x − centre)/scale, since [1, x] loses rank on timestamps, followed by `basis(X)`."""

    degree: int | None
    basis: Basis | None
    centre: Array
    scale: Array

    @classmethod
    def around(cls, functionals: Functionals, degree: int | None, basis: Basis | None) -> "Unpenalised":
        """Centre and scale the monomials on the range of these functionals."""
        points = functionals.points if len(functionals) else np.zeros((1, functionals.features))
        if degree:
            count = math.comb(functionals.features + degree, degree)
            require_memory(
                4 * count * (len(points) + functionals.features),
                f"degree={degree} with {count:,} monomials",
                "lower the degree",
            )
        low, high = points.min(axis=0), points.max(axis=0)
        return cls(degree, basis, (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0))

    @cached_property
    def exponents(self) -> Indices:
        """A row for each monomial, by total degree: 1, x₁, x₂, x₁², x₁x₂, …"""
        features = len(self.centre)
        degrees = range(0 if self.degree is None else self.degree + 1)
        factors = [c for d in degrees for c in combinations_with_replacement(range(features), d)]
        counts = [np.bincount(np.array(c, dtype=np.intp), minlength=features) for c in factors]
        return np.array(counts, dtype=np.intp).reshape(-1, features)

    def monomials(self, functionals: Functionals) -> Array:
        unit = (functionals.points - self.centre) / self.scale
        columns = np.ones((len(unit), len(self.exponents)))
        for column, exponent in zip(columns.T, self.exponents, strict=True):
            for axis in np.flatnonzero(exponent):
                column *= unit[:, axis] ** exponent[axis]
        return columns

    def columns(self, functionals: Functionals) -> Array:
        """The matrix P: each functional applied to each unpenalised column."""
        monomials = self.monomials(functionals)
        if self.basis is None or not len(functionals):
            return monomials
        own = as_points(self.basis(functionals.points.copy()), "basis(X)")
        if len(own) != len(functionals):
            raise InputError(
                f"basis(X) has {len(own)} rows for {len(functionals)} samples; return a row for each row of X."
            )
        return np.hstack([monomials, own])

    def to_offset(self, weights: Array) -> Array:
        """Turn weights on `columns` into coefficients of the plain monomials and the basis."""
        return self._substitute(weights, 1 / self.scale, -self.centre / self.scale)

    def from_offset(self, offset: Array) -> Array:
        """The inverse of `to_offset`."""
        return self._substitute(offset, self.scale, self.centre)

    def in_frame_of(self, other: "Unpenalised", weights: Array) -> Array:
        """The same function's weights, were it centred and scaled as `other` is."""
        return self._substitute(weights, other.scale / self.scale, (other.centre - self.centre) / self.scale)

    def _substitute(self, coefficients: Array, slope: Array, shift: Array) -> Array:
        """The coefficients of x ↦ p(slope · x + shift), by the binomial theorem."""
        count = len(self.exponents)
        change = np.ones((count, count))
        for powers, a, b in zip(self.exponents.T, slope, shift, strict=True):
            new, old = powers[:, None], powers[None, :]
            change *= comb(old, new) * a**new * b ** np.maximum(old - new, 0)
        return np.concatenate([change @ coefficients[:count], coefficients[count:]])
