"""Squared distances and their exponentials, by the fastest method that keeps their digits."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from kmopt._util.arrays import Array, read_only
from kmopt._util.threads import serial_blas
from kmopt._util.tiles import WORTH_COMPILED, cuts
from kmopt.kernels.compact import SparseRows, as_csr

# From this many features on, a matrix product is quicker than differences, unless one side has very few rows.
_FEWEST_FEATURES = 12
_FEWEST_ROWS = 8
_DIFFERENCES_AT_A_TIME = 10_000


def squared_distances(X: Array, Y: Array, bandwidth: float = 0.0) -> Array:
    """Return ‖X[i] − Y[j]‖², each to a few roundings of itself or of `bandwidth`."""
    if _has_sparse(X, Y):
        return _sparse_distances(as_csr(X), as_csr(Y), bandwidth)
    entries, features = len(X) * len(Y), X.shape[1]
    if entries * max(features / _FEWEST_FEATURES, 1) < WORTH_COMPILED:
        return cdist(X, Y, "sqeuclidean")
    from kmopt.kernels import compiled

    if features < _FEWEST_FEATURES:
        return compiled.squared_distances(np.array(X, order="C"), np.array(Y.T, order="C"))
    if min(len(X), len(Y)) < _FEWEST_ROWS:
        return cdist(X, Y, "sqeuclidean")
    return _by_inner_products(X, Y, float(bandwidth))


def _has_sparse(X: Any, Y: Any) -> bool:
    return isinstance(X, SparseRows) or isinstance(Y, SparseRows)


def squared_lengths(X: Any) -> Array:
    """Return ‖X[i]‖²."""
    return _sparse_lengths(X.matrix) if isinstance(X, SparseRows) else np.sum(X * X, axis=1)


def _sparse_lengths(matrix: Any) -> Array:
    return matrix.power(2).sum(axis=1)


def _sparse_products(X: Any, Y: Any) -> Array:
    return (X @ Y.T).toarray()


def _sparse_distances(X: Any, Y: Any, bandwidth: float) -> Array:
    """As `_by_inner_products`, but about the origin, since a mean would fill the rows."""
    from kmopt.kernels import compiled

    lengths = np.add.outer(_sparse_lengths(X), _sparse_lengths(Y))
    distances = lengths - 2 * _sparse_products(X, Y)
    rows, columns = compiled.cancelled_entries(distances, lengths, float(bandwidth)).nonzero()
    for part in cuts(len(rows), _DIFFERENCES_AT_A_TIME):
        distances[rows[part], columns[part]] = _sparse_lengths(X[rows[part]] - Y[columns[part]])
    return distances


def _for_numba(points: Array) -> Array:
    """Return the points in one layout, since numba compiles anew for each."""
    return read_only(np.ascontiguousarray(points).view())


def _by_inner_products(X: Array, Y: Array, bandwidth: float) -> Array:
    """Use ‖s‖² + ‖t‖² − 2 s·t about a mean, and differences only for the entries in which that cancels."""
    from kmopt.kernels import compiled

    def centred(points: Array) -> tuple[Array, Array]:
        moved, lengths = np.empty(points.shape), np.empty(len(points))
        compiled.centre(_for_numba(points), mean, moved, lengths)
        return moved, lengths

    mean = min(X, Y, key=len).mean(axis=0)
    left, left_lengths = centred(X)
    right, right_lengths = (left, left_lengths) if Y is X else centred(Y)  # NumPy then computes one triangle
    distances = inner_products(left, right)
    compiled.products_to_distances(distances, left_lengths, right_lengths, _for_numba(X), _for_numba(Y), bandwidth)
    return distances


def inner_products(X: Array, Y: Array) -> Array:
    """Return X[i] · Y[j]. Unlike SciPy's product, NumPy's lets other threads run meanwhile."""
    if _has_sparse(X, Y):
        return _sparse_products(as_csr(X), as_csr(Y))
    if len(X) * Y.size < WORTH_COMPILED:
        return X @ Y.T
    with serial_blas():  # or its threads would fight those of SciPy's BLAS
        return X @ Y.T


def exp_of_negative(values: Array, scale: float) -> Array:
    """Return exp(−values/scale) for nonnegative values, which it may overwrite."""
    if values.size < WORTH_COMPILED or not 1e-300 < scale < 1e300:
        return np.exp(np.divide(values, -scale, out=values), out=values)
    from kmopt.kernels import compiled

    flat = values.reshape(-1)
    compiled.exp_of_negative(flat, 1 / scale)
    return flat.reshape(values.shape)
