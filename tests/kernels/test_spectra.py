import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as gp

import kmopt as km
from kmopt import kernels as k
from kmopt.formulations import k_lasso, svr
from tests.support import sample

X, Y = sample(n=25, features=2)
X = 2 * X - 1


def power(p):
    return k.SumDifference(lambda Z: np.linalg.norm(Z, axis=1) ** p)


SKEWED = k.Custom(lambda A, B: np.exp(-cdist(A, B + 0.1)))


@pytest.mark.parametrize(
    ("kernel", "kind", "degree"),
    [
        (power(1), "positive", None),
        (power(4), "conditionally positive", 1),
        (k.Tanh(3, -1), "indefinite", None),
        (k.Custom(lambda A, B: -cdist(A, B)), "conditionally positive", 0),
        (SKEWED, "asymmetric", None),
    ],
)
def test_a_function_takes_only_what_is_positive_on_its_data(kernel, kind, degree):
    diagnosis, K = kernel.diagnose(X), kernel(X)
    assert (diagnosis.kind, diagnosis.degree) == (kind, degree)
    assert diagnosis.least_eigenvalue == pytest.approx(np.linalg.eigvalsh(K + K.T)[0] / 2)
    solution = k_lasso(X, Y, kernel, lam=0.1).solve()
    assert np.abs(K.T @ (K @ solution.coef - Y)).max() == pytest.approx(0.1)
    if kind == "positive":
        assert svr(X, Y, kernel, C=1, epsilon=0.1).solve().status == "optimal"
    else:
        with pytest.raises(km.InputError, match="Expansion"):
            svr(X, Y, k.Linear() / 100 + kernel, C=1, epsilon=0.1)


@pytest.mark.parametrize(("base", "arguments"), [(k.Kernel, ()), (k.Gaussian, (1,))])
def test_a_users_subclass_is_tested_for_positivity(base, arguments):
    class FlatTopped(base):
        def _matrix(self, A, B):
            return np.exp(-(cdist(A, B) ** 4))

    kernel = FlatTopped(*arguments)
    assert np.linalg.eigvalsh(kernel(X))[0] < -0.1
    with pytest.raises(km.InputError, match="indefinite"):
        svr(X, Y, kernel, C=0.01, epsilon=0.1)
    with pytest.raises(km.InputError, match="indefinite"):
        km.Problem(cp.Minimize(cp.sum_squares((f := km.Function(kernel))(X) - Y) + km.sqnorm(f))).solve()


def test_clipping_and_flipping():
    kernel = k.Tanh(3, -1)
    values, vectors = np.linalg.eigh(kernel(X))
    assert kernel.clipped(X)(X) == pytest.approx(vectors * np.maximum(values, 0) @ vectors.T, abs=1e-9)
    assert kernel.flipped(X)(X) == pytest.approx(vectors * np.abs(values) @ vectors.T, abs=1e-9)
    assert k.Precomputed([[1, 2], [2, 1]]).clipped([0, 1])([0, 1]) == pytest.approx(np.full((2, 2), 1.5))
    assert svr(X, Y, kernel.clipped(X), C=1, epsilon=0.1).solve().status == "optimal"


def test_brownian_motion_has_sines_as_eigenfunctions():
    t, frequencies = np.linspace(0, 1, 7), np.pi * (np.arange(3) + 0.5)
    found = k.Intersection().eigenfunctions((np.arange(400) + 0.5) / 400, 3)
    assert found.eigenvalues == pytest.approx(frequencies**-2, rel=1e-4)
    assert np.abs(found(t)) == pytest.approx(np.sqrt(2) * np.abs(np.sin(np.outer(t, frequencies))), abs=1e-3)


@pytest.mark.parametrize("nu", [0.5, 0.8, 1.5, 2, 3.5])
def test_matern_matches_scikit_learn(nu):
    assert k.Matern([0.4, 2], nu)(X) == pytest.approx(gp.Matern([0.4, 2], nu=nu)(X), abs=1e-12)


def test_the_median_rule():
    assert (k.Gaussian.from_median([0, 0, 1, 4]), k.Laplacian.from_median([0, 0, 1, 4])) == (
        k.Gaussian(9),
        k.Laplacian(3),
    )
