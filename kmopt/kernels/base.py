"""The kernel interface, and its sums, products and multiples."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from kmopt.arrays import Array, as_points, as_scalar, require_memory
from kmopt.errors import InputError
from kmopt.kernels.cholesky import pivoted_cholesky
from kmopt.kernels.jets import Jet
from kmopt.kernels.operators import INTEGRAL, Operator
from kmopt.kernels.tiles import for_each_tile


@dataclass(frozen=True)
class Pieces:
    """How k(·, t) behaves on the line, between its kinks at t + `kinks`.

    It is a polynomial of that degree, times a function that stays analytic, and of about the same
    size, up to the distance `scale` into the complex plane.
    """

    scale: float = math.inf
    degree: int = 0
    kinks: frozenset[float] = frozenset()


class Kernel(ABC):
    """A function k(s, t) of two samples. A subclass supplies `_matrix`, `_diagonal` and `_arguments`.

    Kernels are values: two with the same class and arguments are equal.
    """

    # Makes `np.float64(2) * kernel` reach __rmul__.
    __array_ufunc__ = None

    strictly_positive = False
    """Whether its functions are known to take any values on any distinct points."""

    smoothness: float = 0
    """How many times it can be differentiated, in s and t together. Above 0 a subclass supplies `_jet`."""

    @abstractmethod
    def _matrix(self, X: Array, Y: Array) -> Array:
        """k(X[i], Y[j]) for checked points, in a new array."""

    @abstractmethod
    def _diagonal(self, X: Array) -> Array:
        """k(X[i], X[i]) for checked points."""

    def _arguments(self) -> tuple[Any, ...]:
        """The constructor's arguments."""
        return ()

    def _check(self, X: Array, name: str) -> None:
        """Raise if the points lie outside the kernel's domain."""
        return

    def _jet(self, left: Operator, right: Operator) -> Jet:
        """k(s + ε, t + δ) for two derivatives."""
        raise NotImplementedError

    def _derivative(self, left: Operator, right: Operator) -> Array:
        """The block between two derivatives."""
        return self._jet(left, right).derivative

    def _integral(self, left: Operator, right: Operator) -> Array:
        """The block between an integral and any operator."""
        raise InputError(
            f"{self!r} has no integral in closed form on these inputs. Gaussian, Polynomial and Linear have one, "
            "as do Laplacian and Cubic in one dimension, and their sums; or apply a quadrature rule, as in "
            "w @ f(nodes)."
        )

    def _pieces(self) -> Pieces:
        raise InputError(
            f"A function on {self!r} cannot be bounded between points; constrain it on a grid, as in f(grid) >= 0."
        )

    def _require_smoothness(self, order: int) -> None:
        if order > self.smoothness:
            raise InputError(
                f"{self!r} is not smooth enough for this derivative, which differentiates it {order} times where "
                f"it allows {self.smoothness:g}; use a smoother kernel, or differences of values."
            )

    def _dimension(self, X: Array) -> float:
        """An upper bound on the exact rank of the Gram matrix on X, whatever its number of rows."""
        return math.inf

    def _positive(self) -> tuple["Kernel", tuple[str, ...]]:
        """The kernel that spans an RKHS, with notes on any rounding removed. Raises if there is none."""
        return self, ()

    @property
    def null_degree(self) -> int | None:
        """The degree of the polynomials that a conditionally positive kernel needs; None if it is positive."""
        return None

    def points(self, X: Any, name: str = "X") -> Array:
        """Return X as checked, read-only samples of shape (n, d)."""
        points = as_points(X, name)
        self._check(points, name)
        return points

    def __call__(self, X: Any, Y: Any = None) -> Array:
        """The Gram matrix of X, or the cross matrix of X and Y."""
        left = self.points(X)
        right = left if Y is None else self.points(Y, "Y")
        if left.shape[1] != right.shape[1]:
            raise InputError(
                f"X has {left.shape[1]} features and Y has {right.shape[1]}; give both the same columns "
                "(a 1-D array is read as n samples of one feature)."
            )
        return self._in_tiles(left, right)

    def _in_tiles(self, X: Array, Y: Array) -> Array:
        """`_matrix`, with little memory beside the result."""
        require_memory(len(X) * len(Y), f"A {len(X):,} × {len(Y):,} kernel matrix on X")
        matrix = np.empty((len(X), len(Y)))

        def fill(rows: slice, columns: slice) -> None:
            matrix[rows, columns] = self._finite(self._matrix(X[rows], Y[columns]))

        for_each_tile(len(X), len(Y), X.shape[1], fill)
        return matrix

    def _block(self, left: Operator, right: Operator) -> Array:
        """Apply `left` to the first argument and `right` to the second."""
        if not (left.order or right.order):
            return self._in_tiles(left.points, right.points)
        self._require_smoothness(left.order + right.order)
        require_memory(30 * len(left.points) * len(right.points), "A kernel matrix of derivatives or integrals")
        with np.errstate(over="ignore", invalid="ignore"):
            if left.order == INTEGRAL:
                return self._finite(self._integral(left, right))
            if right.order == INTEGRAL:
                return self._finite(self._integral(right, left).T)
            return self._finite(self._derivative(left, right))

    def diag(self, X: Any) -> Array:
        """The diagonal of the Gram matrix."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self._finite(self._diagonal(self.points(X)))

    def factor(self, X: Any) -> Array:
        """An L of shape (n, rank) with L Lᵀ = k(X) to rounding."""
        if self.null_degree is not None:
            raise InputError(
                f"{self!r} is only conditionally positive, so its Gram matrix has no factor; "
                "state the problem with km.Function, which adds the polynomials that it needs."
            )
        return pivoted_cholesky(self._positive()[0](X)).columns

    def _finite(self, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise InputError(f"{self!r} overflows on X; rescale X or the kernel.")
        return values

    def __add__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return Sum(self, other)
        if isinstance(other, int) and other == 0:  # the start of Python's sum()
            return self
        raise InputError(
            f"Cannot add {other!r} to a kernel; add another kernel, or pass degree=0 for a free constant."
        )

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    def __truediv__(self, other: Any) -> "Kernel":
        return Scaled(1 / as_scalar(other, "A kernel's divisor"), self)

    def __neg__(self) -> "Kernel":
        raise InputError("A negated kernel is not positive; combine kernels with +, * and positive numbers.")

    def __sub__(self, other: Any) -> "Kernel":
        raise InputError("A difference of kernels need not be positive; combine them with + and * instead.")

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._arguments() == self._arguments()

    def __hash__(self) -> int:
        return hash((type(self), self._arguments()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._arguments()))})"


def as_kernel(kernel: Any, name: str = "kernel") -> Kernel:
    """Return `kernel` if it is one."""
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{name} is a {type(kernel).__name__}, not a kernel; pass one of km.kernels, such as "
            "Gaussian(1.0), or Precomputed(K) for a matrix."
        )
    return kernel


class Composite(Kernel):
    """A kernel made of others."""

    def __init__(self, *parts: Kernel) -> None:
        # Flat, so that a sum of hundreds of kernels does not recurse.
        self.parts: tuple[Kernel, ...] = tuple(
            inner for part in parts for inner in (part.parts if type(part) is type(self) else [part])
        )
        self.smoothness = min(part.smoothness for part in parts)

    def _arguments(self) -> tuple[Any, ...]:
        return self.parts

    def _check(self, X: Array, name: str) -> None:
        for part in self.parts:
            part._check(X, name)

    def _require_smoothness(self, order: int) -> None:
        for part in self.parts:
            part._require_smoothness(order)

    def _pieces(self) -> Pieces:
        pieces = [part._pieces() for part in self.parts]
        kinks = frozenset().union(*(piece.kinks for piece in pieces))
        return Pieces(min(piece.scale for piece in pieces), max(piece.degree for piece in pieces), kinks)

    def _with_parts(self, *parts: Kernel) -> Kernel:
        return type(self)(*parts)

    def _positive(self) -> tuple[Kernel, tuple[str, ...]]:
        parts, notes = zip(*(part._positive() for part in self.parts), strict=True)
        return (self._with_parts(*parts), sum(notes, ())) if any(notes) else (self, ())

    @property
    def null_degree(self) -> int | None:
        return max((p.null_degree for p in self.parts if p.null_degree is not None), default=None)


class Sum(Composite):
    """k₁ + k₂ + …"""

    def __init__(self, *parts: Kernel) -> None:
        super().__init__(*parts)
        self.strictly_positive = any(part.strictly_positive for part in parts)

    def _matrix(self, X: Array, Y: Array) -> Array:
        total = self.parts[0]._matrix(X, Y)
        for part in self.parts[1:]:
            total += part._matrix(X, Y)
        return total

    def _diagonal(self, X: Array) -> Array:
        return np.sum([part._diagonal(X) for part in self.parts], axis=0)

    def _jet(self, left: Operator, right: Operator) -> Jet:
        return reduce(add, (part._jet(left, right) for part in self.parts))

    def _integral(self, left: Operator, right: Operator) -> Array:
        return reduce(add, (part._integral(left, right) for part in self.parts))

    def _dimension(self, X: Array) -> float:
        return sum(part._dimension(X) for part in self.parts)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def _bracketed(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)


class Product(Composite):
    """k₁ k₂ …"""

    def __init__(self, *parts: Kernel) -> None:
        for part in parts:
            if part.null_degree is not None:
                raise InputError(
                    f"The factor {part!r} is only conditionally positive, so a product with it is not a "
                    "kernel; add it instead, or multiply it by a positive number."
                )
        super().__init__(*parts)

    def _matrix(self, X: Array, Y: Array) -> Array:
        total = self.parts[0]._matrix(X, Y)
        for part in self.parts[1:]:
            total *= part._matrix(X, Y)
        return total

    def _diagonal(self, X: Array) -> Array:
        return np.prod([part._diagonal(X) for part in self.parts], axis=0)

    def _jet(self, left: Operator, right: Operator) -> Jet:
        return reduce(mul, (part._jet(left, right) for part in self.parts))

    def _pieces(self) -> Pieces:
        widest, degree = super()._pieces(), sum(part._pieces().degree for part in self.parts)
        return Pieces(widest.scale / len(self.parts), degree, widest.kinks)

    def _dimension(self, X: Array) -> float:
        dimensions = [part._dimension(X) for part in self.parts]
        return math.prod(dimensions) if all(dimensions) else 0

    def __repr__(self) -> str:
        return " * ".join(map(_bracketed, self.parts))


class Scaled(Composite):
    """c k, for c > 0."""

    def __init__(self, scale: float, kernel: Kernel) -> None:
        self.scale = as_scalar(scale, "A kernel's multiplier")
        self.parts = (kernel,)
        self.strictly_positive, self.smoothness = kernel.strictly_positive, kernel.smoothness

    def _arguments(self) -> tuple[Any, ...]:
        return (self.scale, *self.parts)

    def _with_parts(self, *parts: Kernel) -> Kernel:
        return Scaled(self.scale, *parts)

    def _matrix(self, X: Array, Y: Array) -> Array:
        return self.scale * self.parts[0]._matrix(X, Y)

    def _diagonal(self, X: Array) -> Array:
        return self.scale * self.parts[0]._diagonal(X)

    def _jet(self, left: Operator, right: Operator) -> Jet:
        return self.parts[0]._jet(left, right) * self.scale

    def _integral(self, left: Operator, right: Operator) -> Array:
        return self.scale * self.parts[0]._integral(left, right)

    def _dimension(self, X: Array) -> float:
        return self.parts[0]._dimension(X)

    def __repr__(self) -> str:
        return f"{self.scale!r} * {_bracketed(self.parts[0])}"
