"""The pivoted Cholesky factor of a positive matrix that may be numerically singular."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from kmopt.arrays import EPS, Array, Indices, require_memory

# Below this fraction of its diagonal entry, a pivot is rounding noise.
_SMALLEST_PIVOT = 32 * EPS


@dataclass(frozen=True)
class Factor:
    """K ≈ L Lᵀ, where L is `columns` and L[pivots] is lower triangular."""

    columns: Array
    pivots: Indices
    pivot_sizes: Array
    """Each pivot as a fraction of its row's size; they decrease."""

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def smallest_pivot(self) -> float:
        return float(self.pivot_sizes.min(initial=1.0))

    def truncated(self, rank: int) -> "Factor":
        return Factor(self.columns[:, :rank], self.pivots[:rank], self.pivot_sizes[:rank])

    def coefficients(self, w: Array) -> Array:
        """The c, zero off the pivots, with K c = L w and cᵀK c = ‖w‖²."""
        coef = np.zeros(len(self.columns))
        if self.rank:
            coef[self.pivots] = solve_triangular(self.columns[self.pivots], w, lower=True, trans="T")
        return coef


def pivoted_cholesky(K: Array, sizes: Array | None = None) -> Factor:
    """Factor K down to its rounding, which in entry (i, j) is about eps · sizes[i] · sizes[j]."""
    require_memory(2 * K.size, f"Factoring the {len(K):,} × {len(K):,} Gram matrix of X")
    if sizes is None:
        sizes = np.sqrt(np.maximum(np.diag(K), 0))
    sizes = np.where(sizes > 0, sizes, 1.0)
    balanced = K / sizes[:, None]
    balanced /= sizes
    # LAPACK takes the first pivot whatever the tolerance.
    if balanced.diagonal().max(initial=0) <= _SMALLEST_PIVOT:
        return Factor(np.zeros((len(K), 0)), np.zeros(0, dtype=np.intp), np.zeros(0))
    triangle, order, rank, _ = lapack.dpstrf(balanced.T, tol=_SMALLEST_PIVOT, lower=True, overwrite_a=True)
    columns = np.empty((len(K), rank))
    columns[order - 1] = np.tril(triangle[:, :rank])
    columns *= sizes[:, None]
    return Factor(columns, order[:rank].astype(np.intp) - 1, triangle.diagonal()[:rank] ** 2)
