"""The Gram matrix of a set of functionals: its factor, and norms with their rounding error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from kmopt.arrays import EPS, Array, ratio
from kmopt.functions.functionals import Functionals, gram_block
from kmopt.functions.unpenalised import Unpenalised
from kmopt.kernels.base import Kernel
from kmopt.kernels.cholesky import Factor, pivoted_cholesky
from kmopt.kernels.operators import INTEGRAL

# A smaller pivot leaves too few digits in its column to prove what the kernel's range is.
_TRUSTED_PIVOT = 1e-10


@dataclass(frozen=True)
class Length:
    """A norm as computed, and a bound on the exact one."""

    value: float
    upper: float


@dataclass(frozen=True, eq=False)
class Gram:
    """K on the coefficients that give a finite norm.

    A conditionally positive K is positive only where Pᵀc = 0, so this is ΠKΠ, with Π the projection
    on those c. For a positive kernel Π is the identity.
    """

    kernel: Kernel
    functionals: Functionals

    def __len__(self) -> int:
        return len(self.functionals)

    @cached_property
    def matrix(self) -> Array:
        """K itself, not projected."""
        return gram_block(self.kernel, self.functionals, self.functionals)

    @cached_property
    def null_columns(self) -> Array:
        """P: the polynomials that the kernel's norm does not see."""
        part = Unpenalised.around(self.functionals, self.kernel.null_degree, None)
        return part.monomials(self.functionals)

    @cached_property
    def _null_basis(self) -> Array:
        return orth(self.null_columns) if self.null_columns.size else self.null_columns

    @cached_property
    def sizes(self) -> Array:
        """Entry (i, j) is known to about eps · sizes[i] · sizes[j]."""
        if self.kernel.null_degree is None:
            return np.sqrt(np.abs(self.matrix.diagonal()))
        units = self.functionals.units
        return np.sqrt(units * ratio(np.abs(self.matrix), units).max(axis=1, initial=0))

    def project(self, coef: Array, keep_zeros: bool = False) -> Array:
        """Π coef, or with `keep_zeros` the nearest coefficients on the same support that Π leaves alone."""
        if self.kernel.null_degree is None:
            return coef
        if keep_zeros:
            support = np.flatnonzero(coef)
            P, kept = self.null_columns[support], coef.copy()
            kept[support] -= P @ np.linalg.lstsq(P, coef[support])[0]
            # Pivot coefficients rely on Π itself to satisfy the side conditions.
            if np.abs(kept - coef).sum() <= 1e-9 * np.abs(coef).sum():
                return kept
        return coef - self._null_basis @ (self._null_basis.T @ coef)

    def values(self, coef: Array) -> Array:
        """ΠKΠ coef."""
        return self.project(self.matrix @ self.project(coef))

    def polynomial_part(self, coef: Array) -> Array:
        """The b with K coef = ΠK coef + P b."""
        if self.kernel.null_degree is None or not len(self):
            return np.zeros(0)
        return np.linalg.lstsq(self.null_columns, self.matrix @ coef)[0]

    @cached_property
    def _dimension(self) -> float:
        points, features = self.functionals.points, self.functionals.features
        if not self.functionals.only_values:  # derivatives and boxes leave the span of their points
            points = np.eye(features + 1, features)
        return self.kernel._dimension(points) if len(self) else 0

    @cached_property
    def factor(self) -> Factor:
        factor = pivoted_cholesky(self.project(self.project(self.matrix).T), self.sizes)
        return factor.truncated(int(min(factor.rank, self._dimension, self.freedom)))

    @property
    def L(self) -> Array:
        return self.factor.columns

    @cached_property
    def freedom(self) -> int:
        """The rank that a strictly positive kernel has here."""
        return int(self.functionals.sites.max(initial=-1)) + 1 - self._null_basis.shape[1]

    @cached_property
    def finite_dimensional(self) -> bool:
        """Whether the factor provably spans a space that is smaller than `freedom`, with nothing dropped."""
        if self._dimension >= self.freedom:
            return False
        return self.factor.rank == self._dimension and self.factor.smallest_pivot > _TRUSTED_PIVOT

    @property
    def independent(self) -> bool:
        """Whether the distinct functionals can take any values. Integrals may add up to one another."""
        if (self.functionals.orders == INTEGRAL).any():
            return not self.ill_conditioned and self.factor.rank == self.freedom
        return self.kernel.strictly_positive

    @property
    def ill_conditioned(self) -> bool:
        """Whether some functions of the space are lost, or nearly lost, in the matrix's rounding."""
        weak = self.factor.rank < self.freedom or self.factor.smallest_pivot < _TRUSTED_PIVOT
        return weak and not self.finite_dimensional

    def length(self, coef: Array) -> Length:
        """‖Σ coef_i k_i‖, for coefficients that may be huge and cancel."""
        sites = self.functionals.sites
        if not coef.any():
            return Length(0.0, 0.0)
        # Opposite coefficients on a repeated site cancel exactly, before they can add to the error.
        coef = self.project(ratio(np.bincount(sites, coef), np.bincount(sites))[sites])
        terms = np.abs(coef) * self.sizes
        if self.finite_dimensional:
            value = float(np.linalg.norm(self.L.T @ coef))
            return Length(value, value + 4 * EPS * terms.sum() / np.sqrt(self.factor.smallest_pivot))
        square = max(float(coef @ (self.matrix @ coef)), 0.0)
        # Errors of either sign add up like a random walk along one index of the double sum.
        error = EPS * terms.sum() * float(np.linalg.norm(terms))
        return Length(np.sqrt(square), np.sqrt(square + error))
