"""What all functions share: evaluation, sums and multiples."""

from abc import ABC, abstractmethod
from typing import Any

import cvxpy as cp

from kmopt.arrays import Array, as_numbers
from kmopt.errors import InputError
from kmopt.functions.functionals import Functionals
from kmopt.kernels.base import Kernel


class Member(ABC):
    """A function of the samples. It gives cvxpy expressions if it is unknown, and arrays otherwise."""

    # Makes `np.float64(2) * f` reach __rmul__.
    __array_ufunc__ = None

    @abstractmethod
    def points(self, X: Any, name: str = "X") -> Array:
        """Return X as samples on which this function is defined."""

    @abstractmethod
    def apply(self, functionals: Functionals) -> Any:
        """The value of each functional on this function, shape (n,)."""

    @abstractmethod
    def combination(self) -> "Combination":
        """This function as a weighted sum of single ones."""

    def __call__(self, X: Any) -> Any:
        """The values at X, shape (n,). Rows are samples; a 1-D array is n samples of one feature."""
        return self.apply(Functionals(self.points(X)))

    def __add__(self, other: Any) -> "Combination":
        mine = self.combination()
        theirs = other.combination() if isinstance(other, Member) else Combination({}, _as_constant(other))
        weights = dict(mine.weights)
        for part, weight in theirs.weights.items():
            weights[part] = weights.get(part, 0.0) + weight
        return Combination(weights, mine.constant + theirs.constant)

    def __mul__(self, factor: Any) -> "Combination":
        number, mine = _as_factor(factor), self.combination()
        return Combination({part: number * w for part, w in mine.weights.items()}, number * mine.constant)

    def __truediv__(self, divisor: Any) -> "Combination":
        if _as_factor(divisor) == 0:
            raise InputError("A function is divided by 0; pass another divisor.")
        return self * (1 / _as_factor(divisor))

    def __neg__(self) -> "Combination":
        return self * -1.0

    def __sub__(self, other: Any) -> "Combination":
        return self + (-other if isinstance(other, Member) else -_as_constant(other))

    def __rsub__(self, other: Any) -> "Combination":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __float__(self) -> float:
        # cvxpy ends here when it takes the function for a constant.
        raise InputError(
            f"{self!r} is a function, not an expression; evaluate it, as in f(X), or write it first "
            "in a sum with a variable, as in f + b."
        )


def _as_factor(value: Any) -> float:
    if isinstance(value, Member | cp.Expression) or as_numbers(value, "A function's factor").ndim:
        raise InputError("A function can be scaled only by a number; scale its values instead, as in p * f(X).")
    return float(value)


def _as_constant(value: Any) -> Any:
    constant = value if isinstance(value, cp.Expression) else as_numbers(value, "A function's addend")
    if constant.size != 1:
        raise InputError(
            f"Cannot add shape {constant.shape} to a function; add a scalar, or add to its values, f(X) + v."
        )
    return constant if isinstance(constant, cp.Expression) else constant.item()


class KernelFunction(Member):
    """A single function, built on one kernel."""

    kernel: Kernel
    features: int | None = None

    def points(self, X: Any, name: str = "X") -> Array:
        points = self.kernel.points(X, name)
        if self.features not in (None, points.shape[1]):
            raise InputError(
                f"{name} has {points.shape[1]} features but the function takes {self.features}; give it the "
                "same columns, with a sample in each row (a 1-D array is n samples of one feature)."
            )
        return points

    def combination(self) -> "Combination":
        return Combination({self: 1.0}, 0.0)


class Combination(Member):
    """Σ weights[f] · f + constant, where the constant is a number or a scalar cvxpy expression."""

    def __init__(self, weights: dict[KernelFunction, float], constant: Any) -> None:
        self.weights = weights
        self.constant = constant

    def points(self, X: Any, name: str = "X") -> Array:
        for part in self.weights:
            X = part.points(X, name)
        return X

    def apply(self, functionals: Functionals) -> Any:
        terms = [f.apply(functionals) if w == 1 else w * f.apply(functionals) for f, w in self.weights.items()]
        return sum(terms[1:], terms[0]) + self.constant

    def combination(self) -> "Combination":
        return self

    def __repr__(self) -> str:
        terms = [repr(f) if w == 1 else f"{w:g} * {f!r}" for f, w in self.weights.items()]
        if isinstance(self.constant, cp.Expression) or self.constant:
            terms.append(str(self.constant))
        return " + ".join(terms)
