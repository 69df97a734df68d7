"""Leaves that stand for f(X) and ‖f‖ in an ordinary cvxpy expression until the problem is reduced."""

from typing import Any, NoReturn

import cvxpy as cp

from kmopt.errors import InputError
from kmopt.functions.algebra import KernelFunction
from kmopt.functions.functionals import Functionals


class Placeholder(cp.Variable):
    """Plain cvxpy would take this for a free variable and report a meaningless optimum."""

    def canonicalize(self) -> NoReturn:
        raise InputError(
            f"{self.name()} belongs to a kmopt function, which plain cvxpy cannot solve for; "
            "use km.Problem, whose primal() and dual() are plain cvxpy problems."
        )

    def save_value(self, val: Any, sparse_path: bool = False) -> NoReturn:
        # cvxpy never canonicalizes a variable that is only squared, but it does store its result.
        self.canonicalize()

    def publish(self, value: Any) -> None:
        """Set the value that kmopt found."""
        super().save_value(value)


class Evaluation(Placeholder):
    """The functionals' values on one unknown function; `whole` includes its unpenalised part.

    One that is `on_grid` was made by kmopt for a shape constraint, and is no call of the user's.
    """

    def __init__(self, function: Any, functionals: Functionals, name: str, whole: bool, on_grid: bool) -> None:
        super().__init__(len(functionals), name=name)
        self.function = function
        self.functionals = functionals
        self.whole = whole
        self.on_grid = on_grid


class Norm(Placeholder):
    """‖Σ weights[f] · f‖. It appears only under abs or square, which gives it a norm's curvature."""

    def __init__(self, weights: dict[KernelFunction, float], name: str) -> None:
        super().__init__(name=name)
        self.weights = weights
