"""Given and fitted functions."""

from typing import Any

import numpy as np

from kmopt.arrays import Array, Indices, as_vector, frozen
from kmopt.functions.algebra import KernelFunction
from kmopt.functions.functionals import Functionals, gram_block
from kmopt.functions.unpenalised import Unpenalised
from kmopt.kernels.base import Kernel, as_kernel

# Kernel entries evaluated at a time, which bounds the memory of a prediction.
_BLOCK_ENTRIES = 4_000_000


class KnownFunction(KernelFunction):
    """Σ coef_j k(·, centers[j]). A fitted function is one of these, with an unpenalised part added.

    >>> from kmopt.kernels import Linear
    >>> KnownFunction(Linear(), [1.0, 2.0], [1.0, 1.0])([10.0])
    array([30.])
    """

    def __init__(self, kernel: Kernel, centers: Any, coef: Any) -> None:
        functionals = Functionals.at(as_kernel(kernel).points(centers, "centers"))
        self._assign(kernel, functionals, as_vector(coef, "coef", len(functionals), "centre"), None, np.zeros(0))

    @classmethod
    def fitted(
        cls, kernel: Kernel, functionals: Functionals, coef: Array, part: Unpenalised | None, weights: Array
    ) -> "KnownFunction":
        """The expansion on any functionals, plus `weights` on the columns of an unpenalised part."""
        function = cls.__new__(cls)
        function._assign(kernel, functionals, coef, part, weights)
        return function

    def _assign(
        self, kernel: Kernel, functionals: Functionals, coef: Array, part: Unpenalised | None, weights: Array
    ) -> None:
        self.kernel = kernel
        self.functionals = functionals
        self.features = functionals.features if len(functionals) else None
        self._coef: Array = frozen(coef + 0.0)
        self.unpenalised = part
        self.basis = part.basis if part else None
        self.unpenalised_weights: Array = frozen(weights)

    @property
    def coef(self) -> Array:
        return self._coef

    @property
    def centers(self) -> Array:
        """Where each entry of `coef` acts: the point of a value or a derivative, or a box's lower corner."""
        return self.functionals.points

    @property
    def offset(self) -> Array:
        """The coefficients of 1, x₁, x₂, …, x₁², x₁x₂, … and then of the basis columns."""
        if self.unpenalised is None:
            return frozen(np.zeros(0))
        return frozen(self.unpenalised.to_offset(self.unpenalised_weights))

    @property
    def support(self) -> Indices:
        """The indices where `coef` is not zero."""
        return np.flatnonzero(self.coef)

    def apply(self, functionals: Functionals, remember: bool = True) -> Array:
        values = self.apply_to_kernel_part(functionals)
        if self.unpenalised is not None and self.unpenalised_weights.any():
            values += self.unpenalised.columns(functionals) @ self.unpenalised_weights
        return values

    def apply_to_kernel_part(self, functionals: Functionals) -> Array:
        support = self.support
        centres, coef = self.functionals.take(support), self.coef[support]
        values = np.empty(len(functionals))
        step = _BLOCK_ENTRIES // max(len(support), 1) + 1
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            values[rows] = gram_block(self.kernel, functionals.take(rows), centres) @ coef
        return values

    def __repr__(self) -> str:
        return f"<function on {self.kernel!r}, {len(self.support)} of {len(self.coef)} centres in use>"
