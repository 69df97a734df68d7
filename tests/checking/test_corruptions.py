"""Seeded wrong answers never pass, and right ones never fail. The truth is computed here, with NumPy."""

import numpy as np
import pytest

import kmopt as km
from kmopt.kernels import Gaussian
from tests.support import sample

F = km.formulations
TOL = 1e-6
LOSSES = {
    "svr": lambda z, y: np.maximum(np.abs(z - y) - 0.1, 0),
    "svm": lambda z, y: np.maximum(1 - y * z, 0),
    "quantile": lambda z, y: np.maximum(0.7 * (y - z), -0.3 * (y - z)),
}
KEYWORDS = {"svr": {"epsilon": 0.1}, "svm": {}, "quantile": {"tau": 0.7}}


def corruptions(solution, refit, random):
    coef, offset = solution.coef, solution.offset[0]
    dropped = coef.copy()
    dropped[random.choice(solution.support)] = 0
    yield -coef, offset
    yield refit(random.uniform(1.05, 3)).coef, None
    yield dropped, offset
    yield dropped, None
    for size in 10.0 ** random.uniform([-8, -5], [-5, -1]):
        yield coef, offset + size
        yield coef * (1 + size), offset
        yield coef + size * random.normal(size=len(coef)), None


@pytest.mark.parametrize("seed", range(7))
@pytest.mark.parametrize("name", LOSSES)
def test_corrupted_answers(name, seed):
    random, (X, y) = np.random.default_rng(seed), sample(seed, n=20)
    y = np.where(y > np.median(y), 1.0, -1.0) if name == "svm" else y
    kernel, C = Gaussian(0.05), 10 ** random.uniform(-0.5, 2)
    K = kernel(X)

    def value(coef, offset):
        def at(b):
            return coef @ K @ coef / 2 + C * LOSSES[name](K @ coef + b, y).sum()

        # A piecewise linear function of b is least at a kink.
        return (
            at(offset)
            if offset is not None
            else min(at(b + shift) for b in y - K @ coef for shift in (-0.1, 0, 0.1))
        )

    def refit(factor):
        return getattr(F, name)(X, y, kernel, C=C * factor, **KEYWORDS[name]).solve()

    problem, solution = getattr(F, name)(X, y, kernel, C=C, **KEYWORDS[name]), refit(1)
    optimum = value(solution.coef, None)
    for coef, offset in corruptions(solution, refit, random):
        excess = 1 - optimum / value(coef, offset)
        certificate = km.check(problem, coef=coef, offset=offset, tol=TOL)
        assert certificate.gap == pytest.approx(excess, abs=1e-9, rel=1e-3)
        assert certificate.ok == (excess <= TOL) or TOL / 2 < excess <= TOL


@pytest.mark.parametrize("seed", range(10))
def test_any_spread_over_duplicate_rows_passes(seed):
    random, (X, y) = np.random.default_rng(seed), sample(seed, n=10)
    alpha = F.svr(X, y, Gaussian(0.05), C=6, epsilon=0.1).solve().coef
    problem = F.svr(np.tile(X, (2, 1)), np.tile(y, 2), Gaussian(0.05), C=3, epsilon=0.1)
    size = np.abs(alpha)
    first = np.sign(alpha) * random.uniform(np.maximum(size - 3, 0), np.minimum(size, 3))
    assert km.check(problem, dual=np.r_[first, alpha - first])
    wild = 100 * random.normal(size=10)
    assert km.check(problem, coef=np.r_[wild, alpha - wild])
