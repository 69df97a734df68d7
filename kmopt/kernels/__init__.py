"""Kernels: `k(X)` is the Gram matrix, `k(X, Y)` the cross matrix; `+`, `*` and positive scalars combine them."""

from kmopt.kernels.base import Kernel
from kmopt.kernels.dot_product import Correlation, Cosine, Linear, Polynomial
from kmopt.kernels.histogram import ChiSquared
from kmopt.kernels.precomputed import Precomputed
from kmopt.kernels.radial import Cubic, Gaussian, Laplacian, LocalGaussian, Rational, ThinPlate

__all__ = [
    "ChiSquared",
    "Correlation",
    "Cosine",
    "Cubic",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "LocalGaussian",
    "Polynomial",
    "Precomputed",
    "Rational",
    "ThinPlate",
]
