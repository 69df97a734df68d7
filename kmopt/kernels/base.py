"""The kernel interface."""

import math
import sys
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kmopt import kernels  # the operators below build its subclasses
from kmopt._util.arrays import Array, as_count, as_scalar, require_memory
from kmopt._util.tiles import Tiling
from kmopt.errors import InputError
from kmopt.kernels.compact import SparseRows, stays_sparse, unshared
from kmopt.kernels.derivative_bounds import TaylorTerms
from kmopt.kernels.jets import Jet
from kmopt.kernels.operators import Operator
from kmopt.kernels.samples import as_numeric, column_names, is_frame, is_records
from kmopt.linalg.pivoted_cholesky import pivoted_cholesky

_HIGHEST_POWER = 1_000
# A tile should fit a core's cache. With many features, a larger one spends less of its time on reading the samples.
_SMALL_TILES = Tiling(250_000, threaded=True)
_MANY_FEATURES = 100
_MEDIUM_TILES = Tiling(640_000, threaded=True, is_square=True)
_LARGE_TILES = Tiling(4_000_000, threaded=False)


@dataclass(frozen=True)
class Pieces:
    """How k(·, t) behaves on the line, between its kinks at t + `kinks`.

    It is a polynomial of that degree, times a function that stays analytic, and of about the same
    size, up to the distance `scale` into the complex plane.
    """

    scale: float = math.inf
    degree: int = 0
    kinks: frozenset[float] = frozenset()


def is_expression(value: Any) -> bool:
    """Return whether it is a cvxpy expression. Kernels can be used without loading cvxpy."""
    return "cvxpy" in sys.modules and isinstance(value, sys.modules["cvxpy"].Expression)


class _KernelType(ABCMeta):
    """Turns the call of a kernel's class into a `Parametric` kernel, if an argument depends on parameters."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        given = [*arguments, *keywords.values()]
        given += [part for value in given if isinstance(value, list | tuple) for part in value]
        # A class of the user's own may read a parameter in its own way.
        has_expression = cls.__module__.startswith("kmopt.") and any(map(is_expression, given))
        parametric = kernels.parametric.Parametric
        if cls is not parametric and (has_expression or any(type(value) is parametric for value in given)):
            return parametric(cast(type[Kernel], cls), arguments, keywords)
        return super().__call__(*arguments, **keywords)


class Kernel(ABC, metaclass=_KernelType):
    """A function k(s, t) of two samples. A subclass supplies `_matrix` and `_arguments`.

    Kernels are values: two with the same class and arguments are equal. A subclass without `_arguments` of its own
    is compared by its attributes too.
    """

    # Makes `np.float64(2) * kernel` reach __rmul__.
    __array_ufunc__ = None

    strictly_positive = False
    """Whether its functions are known to take any values on any distinct points."""

    proven_positive = True
    """Whether it is positive, or conditionally so, on any samples. Otherwise that is tested on the data."""

    opaque = False
    """Whether its samples may be records, and not only rows of numbers."""

    takes_sparse = False
    """Whether `_matrix` and `_diagonal` take `SparseRows`, so that a wide sparse X is not made dense."""

    smoothness: float = 0
    """How many times it can be differentiated, in s and t together. Above 0 a subclass supplies `_jet`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # A formula that kmopt has never seen inherits no proof of positivity, and no shortcut past its own hooks.
        if not cls.__module__.startswith("kmopt."):
            cls.proven_positive = vars(cls).get("proven_positive", False)
            cls.takes_sparse = False
            cls._is_stationary = Kernel._is_stationary  # type: ignore[method-assign]
            cls._derivatives = Kernel._derivatives  # type: ignore[method-assign]
            cls._taylor_bounds = Kernel._taylor_bounds  # type: ignore[method-assign]
            if "_matrix" in vars(cls) and "_pieces" not in vars(cls):
                cls._pieces = Kernel._pieces  # type: ignore[method-assign]
            if "_jet" in vars(cls) and "_derivative" not in vars(cls):
                cls._derivative = Kernel._derivative  # type: ignore[method-assign]

    # The hooks, which subclasses define. The rest of kmopt reaches them through `hooks.py`.

    @abstractmethod
    def _matrix(self, X: Array, Y: Array) -> Array:
        """Return k(X[i], Y[j]) for checked points, in a new array."""

    def _diagonal(self, X: Array) -> Array:
        """Return k(X[i], X[i]) for checked points."""
        chunks = [X[start : start + 16] for start in range(0, max(len(X), 1), 16)]
        return np.concatenate([self._matrix(chunk, chunk).diagonal() for chunk in chunks])

    def _arguments(self) -> tuple[Any, ...]:
        """Return the constructor's arguments."""
        return ()

    def _read(self, X: Any, name: str) -> Array:
        """Convert samples to the form that `_matrix` takes. Converting twice changes nothing."""
        X = unshared(X)
        if self.takes_sparse and isinstance(X, SparseRows):
            return cast(Array, X)
        if self.takes_sparse and stays_sparse(X):
            return cast(Array, SparseRows.of(X, name))
        return as_numeric(X, name)

    def _check(self, X: Array, name: str) -> None:
        """Raise if the points lie outside the kernel's domain."""
        return

    def _jet(self, left: Operator, right: Operator) -> Jet:
        """Return the Taylor series of k(s + ε, t + δ), to the orders of two derivatives."""
        raise NotImplementedError

    def _derivative(self, left: Operator, right: Operator) -> Array:
        """Return the block between two derivatives."""
        return self._jet(left, right).derivative

    def _derivatives(self, left: Sequence[Operator], right: Sequence[Operator]) -> list[list[Array]]:
        """Return the block between each two derivatives, where those of one side are at the same points.

        Blocks may be the same array, so the caller must not write to them.
        """
        X, Y = left[0].points, right[0].points
        return [[self._derivative(a, b) if a.order or b.order else self._matrix(X, Y) for b in right] for a in left]

    def _integral(self, left: Operator, right: Operator) -> Array:
        """Return the block between an integral and any operator."""
        raise InputError(
            f"{self!r} has no integral in closed form on these inputs. Gaussian, Polynomial and Linear have one, "
            "as do Laplacian and Cubic in one dimension, and their sums; or apply a quadrature rule, as in "
            "w @ f(nodes)."
        )

    def _features(self, operator: Operator) -> Array | None:
        """Apply the operator to the features φ with k(s, t) = φ(s)·φ(t), if there are a few such."""
        return None

    def _pieces(self) -> Pieces:
        """Describe k(·, t) on the line, so that a function can be bounded between points."""
        raise InputError(
            f"A function on {self!r} cannot be bounded between points; constrain it on a grid, as in f(grid) >= 0."
        )

    def _taylor_bounds(self, terms: TaylorTerms) -> Array:
        """Bound the Taylor terms of a derivative of k, so that a function can be bounded on a box."""
        raise InputError(
            f"A function on {self!r} cannot be bounded between points; constrain it on a grid, as in f(grid) >= 0 "
            "or f.derivative(grid, axis=0) >= 0, with a point in each row of grid."
        )

    def _require_smoothness(self, order: int) -> None:
        """Raise if the kernel cannot be differentiated that many times."""
        if order > self.smoothness:
            raise InputError(
                f"{self!r} is not smooth enough for this derivative, which differentiates it {order} times where "
                f"it allows {self.smoothness:g}; use a smoother kernel, or differences of values."
            )

    def _rank_bound(self, X: Array) -> float:
        """Return an upper bound on the exact rank of the Gram matrix on X, whatever its number of rows."""
        return math.inf

    def _positive(self) -> tuple["Kernel", tuple[str, ...]]:
        """Return the kernel that spans an RKHS, with notes on any rounding removed. Raise if there is none."""
        return self, ()

    def _is_stationary(self) -> bool:
        """Return whether k(s, t) is known to depend on s − t alone."""
        return False

    def _prefers_large_tiles(self, X: Array) -> bool:
        """Return whether large tiles on one thread suit it, as they do users' functions."""
        return self.opaque

    def _tiling(self, X: Array) -> Tiling:
        """Return how to cut a large matrix on such samples into tiles."""
        if self._prefers_large_tiles(X):
            return _LARGE_TILES
        return _MEDIUM_TILES if X.shape[1] >= _MANY_FEATURES else _SMALL_TILES

    def _matrix_in_tiles(self, X: Array, Y: Array) -> Array:
        """Evaluate `_matrix` tile by tile, with little memory beside the result."""
        require_memory(len(X) * len(Y), f"A {len(X):,} × {len(Y):,} kernel matrix on X")
        matrix = np.empty((len(X), len(Y)))

        def fill(rows: slice, columns: slice) -> None:
            left = X[rows]
            right = left if Y is X and columns == rows else Y[columns]
            matrix[rows, columns] = require_finite(self, self._matrix(left, right))

        list(self._tiling(X).map(fill, len(X), len(Y)))
        return matrix

    # The public interface.

    @property
    def null_degree(self) -> int | None:
        """The degree of the polynomials that a conditionally positive kernel needs; None if it is positive."""
        return None

    def points(self, X: Any, name: str = "X") -> Array:
        """Return X as checked, read-only samples of shape (n, d)."""
        points = self._read(X, name)
        self._check(points, name)
        return points

    def __call__(self, X: Any, Y: Any = None) -> Array:
        """The Gram matrix of X, or the cross matrix of X and Y."""
        if is_frame(Y) and (names := column_names(X)) and set(names) == set(Y.columns):
            Y = Y[list(names)]
        left = self.points(X)
        right = left if Y is None else self.points(Y, "Y")
        if left.shape[1] != right.shape[1]:
            raise InputError(
                f"X has {left.shape[1]} features and Y has {right.shape[1]}; give both the same columns "
                "(a 1-D array is read as n samples of one feature)."
            )
        return self._matrix_in_tiles(left, right)

    def diag(self, X: Any) -> Array:
        """The diagonal of the Gram matrix."""
        with np.errstate(over="ignore", invalid="ignore"):
            return require_finite(self, self._diagonal(self.points(X)))

    def factor(self, X: Any) -> Array:
        """An L of shape (n, rank) with L Lᵀ = k(X) to rounding."""
        if self.null_degree is not None:
            raise InputError(
                f"{self!r} is only conditionally positive, so its Gram matrix has no factor; "
                "state the problem with km.Function, which adds the polynomials that it needs."
            )
        positive, _ = self._positive()
        K = positive(X)
        if not self.proven_positive:
            kernels.spectra.require_positive(self, K)
        return pivoted_cholesky(K).columns.copy()

    def on(self, columns: Any) -> "Kernel":
        """This kernel on one column or a list of them: by position, or by name in a data frame."""
        return kernels.inputs.OnColumns(self, columns)

    def after(self, function: Callable[[Any], Any]) -> "Kernel":
        """k(function(s), function(t)). The function maps all the samples at once."""
        return kernels.inputs.Mapped(self, function)

    def standardized(self, X: Any) -> "Kernel":
        """This kernel after each feature is centred and scaled by its mean and deviation in X."""
        points = as_numeric(X, "X")
        varies = np.ptp(points, axis=0) > 0
        deviations = np.where(varies, points.std(axis=0), 1)
        return kernels.inputs.Rescaled(self, deviations, points.mean(axis=0))

    def polynomial(self, coefficients: Any) -> "Kernel":
        """Σ coefficients[j] kʲ, for coefficients that are not negative."""
        return kernels.algebra.PolynomialOf(self, coefficients)

    def exp(self) -> "Kernel":
        """The exponential of this kernel, entry by entry: exp(k(s, t))."""
        return kernels.algebra.Exponential(self)

    def unit_diagonal(self) -> "Kernel":
        """k(s, t)/√(k(s, s) k(t, t))."""
        return kernels.algebra.UnitDiagonal(self)

    def unit_trace(self, X: Any) -> "Kernel":
        """The multiple whose Gram matrix on X has the trace 1."""
        return self / as_scalar(self.diag(X).sum(), f"The trace of {self!r} on X")

    def diagnose(self, X: Any) -> "kernels.spectra.Diagnosis":
        """Whether it is positive, conditionally positive, indefinite or asymmetric on X."""
        points = self.points(X)
        return kernels.spectra.diagnose(self(points), None if is_records(points) else points)

    def clipped(self, X: Any) -> "Kernel":
        """A positive kernel whose Gram matrix on X is this one's without its negative eigenvalues."""
        return kernels.spectra.repaired(self, X, flip=False)

    def flipped(self, X: Any) -> "Kernel":
        """A positive kernel whose Gram matrix on X is this one's with its negative eigenvalues negated."""
        return kernels.spectra.repaired(self, X, flip=True)

    def eigenfunctions(self, X: Any, count: int | None = None) -> "kernels.spectra.Eigenfunctions":
        """Mercer's leading eigenvalues and eigenfunctions, for the distribution that X samples."""
        return kernels.spectra.mercer(self, X, count)

    def __add__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return kernels.algebra.Sum(self, other)
        if isinstance(other, int) and other == 0:  # the start of Python's sum()
            return self
        raise InputError(
            f"Cannot add {other!r} to a kernel; add another kernel, or pass degree=0 for a free constant."
        )

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Kernel):
            return kernels.algebra.Product(self, other)
        return kernels.algebra.Scaled(other, self)

    def __truediv__(self, other: Any) -> "Kernel":
        return self * (1 / (other if is_expression(other) else as_scalar(other, "A kernel's divisor")))

    def __float__(self) -> float:
        # cvxpy ends here when it takes the kernel for a constant.
        raise InputError(f"{self!r} is a kernel, not a number. To weight it by a parameter, write kernel * weight.")

    def __pow__(self, power: Any) -> "Kernel":
        if as_count(power, "A kernel's power", least=1) > _HIGHEST_POWER:
            raise InputError(f"A kernel's power is {power!r}; pass at most {_HIGHEST_POWER}.")
        return self.polynomial([0] * int(power) + [1])

    def __neg__(self) -> "Kernel":
        raise InputError("A negated kernel is not positive; combine kernels with +, * and positive numbers.")

    def __sub__(self, other: Any) -> "Kernel":
        raise InputError("A difference of kernels need not be positive; combine them with + and * instead.")

    __radd__ = __add__
    __rmul__ = __mul__

    def __deepcopy__(self, memo: Any) -> "Kernel":
        return self

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or other._arguments() != self._arguments():
            return False
        return self._lists_its_arguments() or _have_equal_attributes(self, other)

    @classmethod
    def _lists_its_arguments(cls) -> bool:
        """Return whether `_arguments` was written for this very class, and so holds all its settings."""
        return cls.__module__.startswith("kmopt.") or "_arguments" in vars(cls)

    def __hash__(self) -> int:
        return hash((type(self), self._arguments()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._arguments()))})"


def _have_equal_attributes(first: Any, second: Any) -> bool:
    """Compare two objects' attributes. Those that cannot be compared count as different."""
    mine, theirs = vars(first), vars(second)
    try:
        return mine.keys() == theirs.keys() and all(
            value is theirs[name] or np.array_equal(value, theirs[name]) for name, value in mine.items()
        )
    except (TypeError, ValueError):
        return False


def as_kernel(kernel: Any, name: str = "kernel") -> Kernel:
    """Return `kernel` if it is one."""
    if isinstance(kernel, kernels.matrix_valued.MatrixKernel):
        raise InputError(
            f"{name} is the matrix-valued {kernel!r}, which only km.Function and km.KnownFunction take."
        )
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{name} is a {type(kernel).__name__}, not a kernel; pass one of km.kernels, such as "
            "Gaussian(1.0), or Precomputed(K) for a matrix."
        )
    return kernel


def require_finite(kernel: Kernel, values: Array) -> Array:
    """Return the kernel's values, if all are finite."""
    if not np.isfinite(values).all():
        raise InputError(f"{kernel!r} overflows or is not a number on X; rescale X or the kernel.")
    return values


def most_general(candidates: Iterable[Kernel]) -> Kernel:
    """Return the kernel whose form of the samples serves all of these."""
    return max(candidates, key=lambda kernel: (kernel.opaque, not kernel.takes_sparse))
