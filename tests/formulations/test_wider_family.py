"""Each criterion beyond the core, against its formula in plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import kmopt as km
from tests.support import CORE, FORMS, family, plain_value, root, sample

WIDER = [name for name in family() if name not in CORE]


def formula(name, X, *data, **keywords):
    y, K = data[0], data[-1](X)
    L, a, b = root(K), cp.Variable(len(X)), cp.Variable()
    w = cp.Variable(L.shape[1])
    f, g, half, p = L @ w, K @ a, cp.sum_squares(w) / 2, keywords
    return {
        "tube_interpolation": lambda: (half, [cp.abs(f - y) <= p["epsilon"]]),
        "residual_bounded_spline": lambda: (half, [cp.sum_squares(f - y) <= p["bound"]]),
        "norm_bounded_spline": lambda: (cp.sum_squares(f - y), [2 * half <= p["bound"]]),
        "coefficient_ridge": lambda: ((cp.sum_squares(g - y) + p["lam"] * cp.sum_squares(a)) / 2, []),
        "huber_spline": lambda: (cp.sum(cp.huber(f - y, p["t"])) + p["lam"] * half, []),
        "quantile": lambda: (half + p["C"] * cp.sum(cp.abs(y - f - b) / 2 + (p["tau"] - 0.5) * (y - f - b)), []),
        "k_lad_lasso": lambda: (cp.norm1(g - y) + p["lam"] * cp.norm1(a), []),
        "lp_svr": lambda: (cp.norm1(a) + p["C"] * cp.sum(cp.pos(cp.abs(g + b - y) - p["epsilon"])), []),
        "svm": lambda: (half + p["C"] * cp.sum(cp.pos(1 - cp.multiply(y, f + b)) ** p.get("power", 1)), []),
        "l1_svm": lambda: (
            cp.norm1(a) + p["C"] * cp.sum(cp.pos(1 - cp.multiply(y, g + b)) ** p.get("power", 1)),
            [],
        ),
        "one_class_svm": lambda: (half - b + cp.mean(cp.pos(b - f)) / p["nu"], []),
        "logistic": lambda: (half + p["C"] * cp.sum(cp.logistic(-cp.multiply(y, f + b))), []),
    }[name]()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "extra"), [(name, {}) for name in WIDER] + [("svm", {"power": 2}), ("l1_svm", {"power": 2})]
)
def test_value_and_dual(name, extra, form):
    build = family()[name]
    objective, constraints = formula(name, *build.args, **build.keywords, **extra)
    expected, problem = plain_value(cp.Problem(cp.Minimize(objective), constraints)), build(**extra)
    assert problem.solve(form=form).value == pytest.approx(expected, rel=1e-6)
    assert plain_value(problem.dual()) == pytest.approx(expected, rel=1e-6)
    assert problem.param_dict.keys() == build.keywords.keys()


@pytest.mark.parametrize("name", WIDER)
def test_a_weight_is_a_repetition(name):
    build, counts = family()[name], np.r_[np.ones(8, dtype=int), 0, 2, 3, 0, 2, 1]
    *arrays, kernel = build.args
    repeated = build.func(*(np.repeat(array, counts, axis=0) for array in arrays), kernel, **build.keywords)
    assert build(weights=counts).solve().value == pytest.approx(repeated.solve().value, rel=2e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_is_scikit_learns(classes):
    X, y = sample(n=40, features=3)
    y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    peer = LogisticRegression(C=5, tol=1e-12, solver="newton-cg").fit(X, y)
    scores = (
        km.formulations.logistic(X, y if classes > 2 else 2 * y - 1, km.kernels.Linear(), C=5).solve().predict(X)
    )
    # A constant added to every class changes nothing.
    shift = scores.mean() - peer.decision_function(X).mean() if classes > 2 else 0
    assert scores - shift == pytest.approx(peer.decision_function(X), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "keywords", "words"),
    [
        ("svm", {"power": 3}, "1 or 2"),
        ("quantile", {"tau": 1.5}, "fraction"),
        ("one_class_svm", {"nu": 0}, "positive"),
    ],
)
def test_bad_keywords(name, keywords, words):
    with pytest.raises(km.InputError, match=words):
        family()[name](**keywords)
