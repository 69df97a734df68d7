"""Kernels of the Euclidean distance r = ‖s − t‖."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from kmopt.arrays import Array, as_scalar
from kmopt.errors import InputError
from kmopt.kernels.base import Kernel


class Radial(Kernel):
    """k(s, t) = φ(r²)."""

    strictly_positive = True

    @abstractmethod
    def _profile(self, squared: Array, features: int) -> Array:
        """φ at the squared distances."""

    def _matrix(self, X: Array, Y: Array) -> Array:
        # From differences: ‖s‖² + ‖t‖² − 2 s·t loses every digit on timestamps.
        return self._profile(cdist(X, Y, "sqeuclidean"), X.shape[1])

    def _diagonal(self, X: Array) -> Array:
        return self._profile(np.zeros(len(X)), X.shape[1])


class WithBandwidth(Kernel):
    """A kernel whose one argument is a positive bandwidth b."""

    def __init__(self, bandwidth: float) -> None:
        self._bandwidth = as_scalar(bandwidth, "bandwidth")

    @property
    def bandwidth(self) -> float:
        return self._bandwidth

    def _arguments(self) -> tuple[Any, ...]:
        return (self.bandwidth,)


class Gaussian(WithBandwidth, Radial):
    """exp(−r²/b). Give the bandwidth b, or `gamma` = 1/b, or `sigma` with b = 2σ².

    >>> Gaussian(sigma=2.0) == Gaussian(gamma=0.125) == Gaussian(8.0)
    True
    """

    def __init__(
        self, bandwidth: float | None = None, *, gamma: float | None = None, sigma: float | None = None
    ) -> None:
        if sum(value is not None for value in (bandwidth, gamma, sigma)) != 1:
            raise InputError("Gaussian takes exactly one of bandwidth, gamma and sigma, as in Gaussian(0.5).")
        if gamma is not None:
            super().__init__(1 / as_scalar(gamma, "gamma"))
        elif sigma is not None:
            super().__init__(2 * as_scalar(sigma, "sigma") ** 2)
        elif bandwidth is not None:
            super().__init__(bandwidth)

    def _profile(self, squared: Array, features: int) -> Array:
        return np.exp(squared / -self.bandwidth)


class Laplacian(WithBandwidth, Radial):
    """exp(−r/b)."""

    def _profile(self, squared: Array, features: int) -> Array:
        return np.exp(np.sqrt(squared) / -self.bandwidth)


class Rational(WithBandwidth, Radial):
    """1 − r²/(r² + b)."""

    def _profile(self, squared: Array, features: int) -> Array:
        return self.bandwidth / (squared + self.bandwidth)


class LocalGaussian(WithBandwidth, Radial):
    """max(0, 1 − r/(3b))^d exp(−r²/b), for d features."""

    def _profile(self, squared: Array, features: int) -> Array:
        window = np.maximum(0, 1 - np.sqrt(squared) / (3 * self.bandwidth))
        return window**features * np.exp(squared / -self.bandwidth)


class Polyharmonic(Radial):
    """A conditionally positive kernel whose norm does not see polynomials of degree 1."""

    @property
    def null_degree(self) -> int:
        return 1


class Cubic(Polyharmonic):
    """r³/12. In one dimension ‖f‖² = ∫f″²."""

    def _profile(self, squared: Array, features: int) -> Array:
        return squared * np.sqrt(squared) / 12


class ThinPlate(Polyharmonic):
    """r² log r/(8π). In two dimensions ‖f‖² is the bending energy."""

    def _profile(self, squared: Array, features: int) -> Array:
        return xlogy(squared, squared) / (16 * np.pi)
