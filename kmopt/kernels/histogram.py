"""Kernels on nonnegative vectors."""

import numpy as np

from kmopt.arrays import Array, ratio
from kmopt.errors import InputError
from kmopt.kernels.radial import WithBandwidth


class ChiSquared(WithBandwidth):
    """exp(−Σ (s_k − t_k)²/(s_k + t_k) / b), with 0/0 = 0."""

    def _check(self, X: Array, name: str) -> None:
        negative = np.flatnonzero((X < 0).any(axis=1))
        if len(negative):
            raise InputError(
                f"Row {negative[0]} of {name} has a negative entry, but {self!r} takes counts or "
                "frequencies; shift the data or choose another kernel."
            )

    def _matrix(self, X: Array, Y: Array) -> Array:
        distance = np.zeros((len(X), len(Y)))
        for s, t in zip(X.T, Y.T, strict=True):
            distance += ratio(np.subtract.outer(s, t) ** 2, np.add.outer(s, t))
        return np.exp(distance / -self.bandwidth)

    def _diagonal(self, X: Array) -> Array:
        return np.ones(len(X))
