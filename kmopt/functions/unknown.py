"""The functions that a problem solves for."""

from typing import Any

import cvxpy as cp
from cvxpy.lin_ops.lin_utils import get_id

from kmopt.arrays import as_count
from kmopt.errors import InputError
from kmopt.functions.algebra import KernelFunction
from kmopt.functions.functionals import Functionals
from kmopt.functions.placeholders import Evaluation, Norm
from kmopt.functions.unpenalised import Basis
from kmopt.kernels.base import Kernel, as_kernel


class Unknown(KernelFunction):
    """A function with a kernel part and an unpenalised part, both to be found."""

    def __init__(self, kernel: Kernel, degree: int | None, basis: Basis | None, name: str) -> None:
        if basis is not None and not callable(basis):
            raise InputError("basis is not callable; pass a function that maps X to the unpenalised columns.")
        self.kernel = kernel
        self.degree = None if degree is None else as_count(degree, "degree")
        self.basis = basis
        self.name = name
        # Orders functions by creation, as cvxpy orders its variables.
        self.serial: int = get_id()
        self._evaluations: dict[bytes, Evaluation] = {}

    def apply(self, functionals: Functionals) -> Any:
        # One placeholder for equal calls, or f(X)[i] in a loop would make n² functionals.
        if functionals.key not in self._evaluations:
            label = f"{self.name}(X{len(self._evaluations) + 1 if self._evaluations else ''})"
            self._evaluations[functionals.key] = Evaluation(self, functionals, label)
            self.features = functionals.features
        return self._evaluations[functionals.key]

    def __repr__(self) -> str:
        return self.name


class Function(Unknown):
    """An unknown member of the kernel's reproducing kernel Hilbert space, plus an unpenalised part.

    Parameters
    ----------
    kernel
        A positive or conditionally positive kernel.
    degree
        Adds unpenalised polynomials up to this degree; 0 is a free constant. A conditionally
        positive kernel raises it to the degree that it needs.
    basis
        Maps samples of shape (n, d) to further unpenalised columns, of shape (n,) or (n, q).
    name
        How `solution[name]` and printed expressions refer to it.
    """

    def __init__(
        self, kernel: Kernel, degree: int | None = None, basis: Basis | None = None, name: str | None = None
    ) -> None:
        positive, self.notes = as_kernel(kernel)._positive()
        super().__init__(positive, degree, basis, name or "f")
        if kernel.null_degree is not None:
            self.degree = max(self.degree or 0, kernel.null_degree)
        self.norms: dict[Any, Norm] = {}


class Expansion(Unknown):
    """g = Σ coef_j k(·, centers[j]), plus an unpenalised part as for `Function`.

    `coef` is a cvxpy variable. No Hilbert space is implied, so any kernel will do and g has no norm.
    """

    def __init__(
        self,
        kernel: Kernel,
        centers: Any,
        degree: int | None = None,
        basis: Basis | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(as_kernel(kernel), degree, basis, name or "g")
        self.centers = self.points(centers, "centers")
        self.features = self.centers.shape[1]
        self.coef = cp.Variable(len(self.centers), name=f"{self.name}.coef")
