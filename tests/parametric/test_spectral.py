import cvxpy as cp
import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from sklearn.linear_model import RidgeCV

import kmopt as km
from kmopt.formulations import coefficient_ridge, smoothing_spline
from kmopt.kernels import Cubic, Gaussian
from tests.support import sample

X, Y = sample(n=20)
WEIGHTS = np.r_[0, np.arange(19) % 3 + 1.0]


@pytest.mark.parametrize("kernel", [Gaussian(0.05), Cubic()])
def test_scores_match_refitting(kernel):
    def fit(y, weights):
        return smoothing_spline(X, y, kernel, lam=0.01, degree=0, weights=weights).solve().predict(X)

    path, units = smoothing_spline(X, Y, kernel, lam=5, degree=0, weights=WEIGHTS).path("lam"), np.eye(len(Y))
    left_out = np.array([fit(Y, WEIGHTS * (1 - unit)) @ unit for unit in units])
    freedom = sum(fit(unit, WEIGHTS) @ unit for unit in units[1:])
    assert path.leave_one_out(0.01) == pytest.approx(np.average((left_out - Y) ** 2, weights=WEIGHTS))
    assert path.degrees_of_freedom(0.01) == pytest.approx(freedom)
    error = np.average((fit(Y, WEIGHTS) - Y) ** 2, weights=WEIGHTS)
    assert path.gcv([0.01])[0] == pytest.approx(error / (1 - freedom / 19) ** 2)
    assert path(0.01).iterations == len(path.knots) == 0
    assert path(0.01).predict(X) == pytest.approx(fit(Y, WEIGHTS))


def test_ridge_typed_by_hand_matches_scikit_learn():
    A, y = sample(n=40, features=5)
    w, b, C = cp.Variable(5), cp.Variable(), cp.Parameter(nonneg=True)
    path = km.Problem(cp.Minimize(C * cp.sum_squares(3 * A @ w + b - y) + cp.sum_squares(w))).path(C)
    peer = RidgeCV(alphas := [0.1, 1, 30], store_cv_results=True).fit(3 * A, y)
    assert path.leave_one_out(np.reciprocal(alphas)) == pytest.approx(peer.cv_results_.mean(axis=0))
    assert path(1 / peer.alpha_)[w] == pytest.approx(peer.coef_)


def test_many_rows_go_through_a_thin_factor():
    many, y = sample(n=3000)
    path = smoothing_spline(many, y, Gaussian(0.05), lam=1, degree=0).path("lam")
    assert path(path.best("leave_one_out")).iterations == 0
    assert coefficient_ridge(X, Y, Gaussian(0.05), lam=1).path("lam")(1e-3).iterations == 0


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e6, 1), (1e-5, 1e7), (3600, 1e-6)])
def test_gcv_does_not_depend_on_units(x_unit, y_unit):
    x = np.sort(X[:, 0])
    y = Y[np.argsort(X[:, 0])]
    path = smoothing_spline(x * x_unit, y * y_unit, Cubic(), lam=1).path("lam")
    lam = path.best("gcv")
    fitted = path(lam).predict(x * x_unit) / y_unit
    assert fitted == pytest.approx(make_smoothing_spline(x, y, lam=lam / x_unit**3)(x), abs=1e-8)
    plain = smoothing_spline(x, y, Cubic(), lam=1).path("lam")
    assert fitted == pytest.approx(plain(plain.best()).predict(x), abs=1e-7)
    assert path.gcv(lam) <= path.gcv(lam * np.geomspace(1e-4, 1e4, 200)).min()
