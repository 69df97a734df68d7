"""Loops that NumPy cannot vectorise well. They are imported only once a matrix is large enough to repay it."""

import math

import numpy as np

from kmopt._util.arrays import Array, Mask
from kmopt._util.jit import jit

_TAYLOR = tuple(1 / math.factorial(k) for k in range(14))
# log 2, in two parts so that a whole multiple of the first is exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a number to a whole k, and leaves the exponent field of 2ᵏ in the lowest bits.
_ROUNDING_SHIFT = 1023 + 1.5 * 2.0**52
_CHUNK = 512
# A distance from inner products may lose this factor in accuracy.
_MOST_CANCELLED = 4.0
# Below this fraction of the lengths it is always computed anew, so that equal samples are at the distance 0.
_NEARLY_EQUAL = 1e-6


@jit(nogil=True, fastmath={"contract"})
def squared_distances(X: Array, Y_by_feature: Array) -> Array:
    """Return ‖X[i] − Y[j]‖², given the transpose of Y."""
    features, count = Y_by_feature.shape
    distances = np.empty((len(X), count))
    for start in range(0, count, _CHUNK):
        for i in range(len(X)):
            row = distances[i, start : start + _CHUNK]
            row[:] = 0
            for k in range(0, features - 1, 2):
                s, t = X[i, k], X[i, k + 1]
                first, second = Y_by_feature[k, start : start + _CHUNK], Y_by_feature[k + 1, start : start + _CHUNK]
                for j in range(len(row)):
                    row[j] += (s - first[j]) ** 2 + (t - second[j]) ** 2
            if features % 2:
                s, first = X[i, features - 1], Y_by_feature[features - 1, start : start + _CHUNK]
                for j in range(len(row)):
                    row[j] += (s - first[j]) ** 2
    return distances


@jit(nogil=True, fastmath={"contract", "reassoc"})
def centre(X: Array, mean: Array, centred: Array, lengths: Array) -> None:
    """Set `centred` to X − mean, and `lengths` to the squared lengths of its rows."""
    for i in range(len(X)):
        source, target, total = X[i], centred[i], 0.0
        for k in range(len(mean)):
            difference = source[k] - mean[k]
            target[k] = difference
            total += difference * difference
        lengths[i] = total


@jit(inline="always")
def has_cancelled(distance: float, lengths: float, bandwidth: float) -> bool:
    """Whether ‖s‖² + ‖t‖² − 2 s·t has lost digits that matter. `lengths` is the sum of its first two terms.

    Its error is about eps · lengths. That must be small next to the distance, or else to a Gaussian's bandwidth.
    """
    share = 1 / _MOST_CANCELLED if lengths > _MOST_CANCELLED * bandwidth else _NEARLY_EQUAL
    return not distance >= share * lengths  # also true of NaN, from lengths that overflow


@jit(nogil=True)
def cancelled_entries(distances: Array, lengths: Array, bandwidth: float) -> Mask:
    """Apply `has_cancelled` to each entry."""
    found = np.empty(distances.shape, dtype=np.bool_)
    for i in range(len(distances)):
        for j in range(distances.shape[1]):
            found[i, j] = has_cancelled(distances[i, j], lengths[i, j], bandwidth)
    return found


@jit(nogil=True, fastmath={"contract", "reassoc"})
def products_to_distances(table: Array, left: Array, right: Array, X: Array, Y: Array, bandwidth: float) -> None:
    """Turn a table of s·t into ‖s‖² + ‖t‖² − 2 s·t. Compute from X and Y the entries in which that cancels."""
    for i in range(len(left)):
        row, length, cancelled = table[i], left[i], 0
        for j in range(len(right)):
            row[j] = (length + right[j]) - 2 * row[j]
            cancelled += has_cancelled(row[j], length + right[j], bandwidth)
        for j in range(len(right)):
            if not cancelled:
                break
            if has_cancelled(row[j], length + right[j], bandwidth):
                total = 0.0
                for k in range(X.shape[1]):
                    total += (X[i, k] - Y[j, k]) ** 2
                row[j] = total


@jit(nogil=True, fastmath={"contract"})
def exp_of_negative(values: Array, rate: float) -> None:
    """Overwrite each v ≥ 0 with exp(−rate · v), to the last digit or so; below 10⁻³⁰⁴ that is 0.

    With x = k log 2 + r for a whole k, exp(x) = 2ᵏ exp(r). The Taylor series of exp(r) is summed by Estrin's
    scheme, whose parts do not wait for one another.
    """
    c = _TAYLOR
    for j in range(len(values)):
        x = max(-rate * values[j], -701.0)
        shifted = np.float64(x * (1 / math.log(2)) + _ROUNDING_SHIFT)
        k = shifted - _ROUNDING_SHIFT
        power_of_two = np.int64(shifted.view(np.int64) << 52).view(np.float64)
        r = (x - k * _LOG2_HIGH) - k * _LOG2_LOW
        r2 = r * r
        r4 = r2 * r2
        low = (c[2] + c[3] * r) + r2 * (c[4] + c[5] * r)
        middle = (c[6] + c[7] * r) + r2 * (c[8] + c[9] * r)
        high = (c[10] + c[11] * r) + r2 * (c[12] + c[13] * r)
        series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
        values[j] = series * power_of_two if x > -701.0 else 0.0
