"""Kernels of the inner product s·t, or of the angle between s and t."""

import math
from typing import Any

import numpy as np

from kmopt.arrays import Array, as_count, as_scalar
from kmopt.errors import InputError
from kmopt.kernels.base import Kernel
from kmopt.kernels.radial import WithBandwidth


def _rank(X: Array) -> int:
    """The rank of X, whatever the units of its columns."""
    sizes = np.abs(X).max(axis=0)
    return int(np.linalg.matrix_rank(X / np.where(sizes > 0, sizes, 1.0)))


class Polynomial(Kernel):
    """(s·t + offset)^degree, for a whole degree ≥ 1 and an offset ≥ 0."""

    def __init__(self, degree: int, offset: float = 0) -> None:
        self._degree = as_count(degree, "degree", least=1)
        self._offset = as_scalar(offset, "offset", zero=True)

    @property
    def degree(self) -> int:
        return self._degree

    @property
    def offset(self) -> float:
        return self._offset

    def _arguments(self) -> tuple[Any, ...]:
        return (self.degree, self.offset)

    def _matrix(self, X: Array, Y: Array) -> Array:
        return (X @ Y.T + self.offset) ** self.degree

    def _diagonal(self, X: Array) -> Array:
        return (np.sum(X * X, axis=1) + self.offset) ** self.degree

    def _dimension(self, X: Array) -> float:
        rank = _rank(np.column_stack([X, np.full(len(X), self.offset)]))
        return math.comb(rank + self.degree - 1, self.degree)


class Linear(Polynomial):
    """s·t."""

    def __init__(self) -> None:
        super().__init__(1)

    def _arguments(self) -> tuple[Any, ...]:
        return ()


class Angular(Kernel):
    """A kernel of the cosine of the angle between s and t."""

    def _check(self, X: Array, name: str) -> None:
        zero = np.flatnonzero(~X.any(axis=1))
        if len(zero):
            raise InputError(
                f"Row {zero[0]} of {name} is zero and has no angle for {self!r}; remove it or shift the data."
            )

    @staticmethod
    def _cosines(X: Array, Y: Array) -> Array:
        left, right = (Z / np.hypot.reduce(np.abs(Z), axis=1, keepdims=True) for Z in (X, Y))
        return left @ right.T


class Cosine(Angular):
    """s·t/(‖s‖‖t‖)."""

    def _matrix(self, X: Array, Y: Array) -> Array:
        return self._cosines(X, Y)

    def _diagonal(self, X: Array) -> Array:
        return np.ones(len(X))

    def _dimension(self, X: Array) -> float:
        return _rank(X)


class Correlation(WithBandwidth, Angular):
    """exp(cosine − b)."""

    def _matrix(self, X: Array, Y: Array) -> Array:
        return np.exp(self._cosines(X, Y) - self.bandwidth)

    def _diagonal(self, X: Array) -> Array:
        return np.full(len(X), np.exp(1 - self.bandwidth))
