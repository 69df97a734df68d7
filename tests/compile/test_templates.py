"""Pairs of classes that share one compilation must get the solutions that they would get alone."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm

import kmopt as km
from kmopt.compile.lowering.lowering import Lowering
from kmopt.compile.templates.subset import Subset
from kmopt.estimators import SVC, CriterionClassifier, fitting
from kmopt.kernels import Gaussian, Linear

KERNEL = Gaussian(5.0)


def unequal_classes(sizes=(14, 14, 25, 9, 20)):
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return random.normal(size=(len(sizes), 4))[y] + random.normal(size=(len(y), 4)), y


@pytest.fixture
def compilations(monkeypatch):
    """List each statement that is lowered."""
    found, lower = [], Lowering.__init__
    monkeypatch.setattr(fitting, "cores", lambda: 1)
    monkeypatch.setattr(Lowering, "__init__", lambda *a: found.append(a[1]) or lower(*a))
    return found


def criterion(loss, degree=0):
    def state(X, y):
        f = km.Function(KERNEL, degree=degree)
        stated = loss(f(X), y)
        cost, constraints = stated if isinstance(stated, tuple) else (stated, [])
        return km.Problem(cp.Minimize(km.sqnorm(f) / 2 + cost), constraints)

    return state


def with_slacks(z, y):
    xi = cp.Variable(len(y), nonneg=True)
    return cp.sum(xi), [cp.multiply(y, z) >= 1 - xi]


def nu_svm(z, y):
    rho, xi = cp.Variable(), cp.Variable(len(y))
    return cp.sum(xi) / len(y) - 0.4 * rho, [cp.multiply(y, z) >= rho - xi, xi >= 0, rho >= 0]


def own_bandwidth_and_offset(X, y):
    f, b = km.Function(Gaussian(4 * X.var())), cp.Variable()
    return km.Problem(cp.Maximize(-km.sqnorm(f) - cp.sum(km.hinge(f(X) + b, y))), model=f + b)


def far_apart_in_size(X, y):
    size = 10.0 ** (len(y) % 7 - 3)
    return km.formulations.svm(X, y, size**2 * KERNEL, C=size**-2)


def two_kernels(X, y):
    f, g = km.Function(KERNEL, degree=0), km.Function(Linear())
    loss = cp.sum(km.hinge(f(X) + g(X), y))
    return km.Problem(cp.Minimize(cp.square(km.norm(f) + 2 * km.norm(g)) + loss), model=f + g)


def fit_and_compare(state, compilations):
    """Return the number of compilations in a fit, after comparing each pair's solution with a solve of its own."""
    problems, data = [], []
    fitted = CriterionClassifier(lambda *a: data.append(a) or problems.append(state(*a)) or problems[-1])
    X, y = unequal_classes()
    fitted.fit(X, y)
    # A hint that names rows needs the pair's own compilation.
    count = len(compilations) - sum("outliers" in str(solution.certificate) for solution in fitted.solutions_)
    for problem, solution, pair in zip(problems, fitted.solutions_, data, strict=True):
        alone = (twin := state(*pair)).solve()
        assert solution.status == alone.status == "optimal"
        assert solution.value == pytest.approx(alone.value, rel=1e-8)
        assert solution.predict(X) == pytest.approx(alone.predict(X), abs=1e-6)
        assert solution.certificate.conditions.keys() == alone.certificate.conditions.keys()
        for ours, theirs in zip(problem.variables(), twin.variables(), strict=True):
            assert ours.value == pytest.approx(theirs.value, abs=1e-6)
        for ours, theirs in zip(problem.constraints, twin.constraints, strict=True):
            assert ours.dual_value == pytest.approx(theirs.dual_value, abs=1e-6)
    return count


# The first pair and the template make two compilations. A constant that differs between pairs makes a third.
SHARED = {
    "hinge": (criterion(lambda z, y: cp.sum(km.hinge(z, y))), 2),
    "slacks": (criterion(with_slacks), 2),
    "hard margin": (criterion(lambda z, y: (0, [cp.multiply(y, z) >= 1])), 2),
    "squares": (criterion(lambda z, y: cp.sum_squares(z - y), degree=None), 2),
    "huber": (criterion(lambda z, y: cp.sum(cp.huber(z - y, 0.5))), 2),
    "tube": (criterion(lambda z, y: cp.sum(km.epsilon_insensitive(z - y, 0.2))), 2),
    "logistic": (criterion(lambda z, y: cp.sum(cp.logistic(-cp.multiply(y, z)))), 2),
    "own bandwidth and offset": (own_bandwidth_and_offset, 2),
    "two kernels": (two_kernels, 2),
    "far apart in size": (far_apart_in_size, 3),
    "mean": (criterion(lambda z, y: 30 * cp.mean(cp.square(km.hinge(z, y)))), 3),
    "nu": (criterion(nu_svm), 3),
    "balanced": (criterion(lambda z, y: (1 - y * y.mean()) @ cp.square(km.hinge(z, y))), 3),
}


@pytest.mark.parametrize(("state", "expected"), SHARED.values(), ids=SHARED)
def test_ten_pairs_share_a_compilation(compilations, state, expected):
    assert fit_and_compare(state, compilations) == expected


def switching(z, y):
    return cp.sum(cp.huber(z - y, 0.3 if len(y) < 30 else 0.6))


NOT_SHARED = {
    "a polynomial part": criterion(lambda z, y: cp.sum_squares(z - y), degree=1),
    "a cone": criterion(lambda z, y: 3 * cp.norm(z - y)),
    "a row on all samples": criterion(lambda z, y: (cp.sum_squares(z - y), [cp.sum(z) == 1])),
    "a setting that changes": criterion(switching),
    "a weight that vanishes": criterion(
        lambda z, y: np.maximum(np.arange(len(y)) - 30, -1) ** 2 @ cp.square(z - y)
    ),
    "hinges that pair across samples": criterion(
        lambda z, y: (cp.sum_squares(z + (b := cp.Variable()) - y) + b**2, [y * b <= 0.05]), degree=None
    ),
    "a linear term": criterion(lambda z, y: cp.sum_squares(z) - y @ z),
    # Σ y is 0 in the first pair and in the template, so only a failed certificate shows that they differ.
    "a sum of labels": criterion(lambda z, y: cp.sum_squares(z - y - (b := cp.Variable())) + b**2 + cp.sum(y * b)),
}


@pytest.mark.parametrize("state", NOT_SHARED.values(), ids=NOT_SHARED)
def test_other_criteria_are_compiled_by_themselves(compilations, state):
    assert fit_and_compare(state, compilations) > 3


def test_an_offset_that_is_not_unique_does_not_depend_on_the_first_pair(compilations):
    X, y = unequal_classes(sizes=(2, 40, 3, 3))
    fitted, last = SVC(KERNEL, C=1e-3).fit(X, y), y >= 2
    assert len(compilations) == 2
    assert fitted.intercept_[-1] == pytest.approx(
        SVC(KERNEL, C=1e-3).fit(X[last], y[last]).intercept_[0], abs=1e-12
    )


def test_weighted_pairs_match_libsvm(compilations):
    X, y = unequal_classes()
    weights = np.random.default_rng(1).uniform(0.1, 5, len(y))
    fitted, peer = SVC(gamma=0.2).fit(X, y, weights), svm.SVC(gamma=0.2, tol=1e-9).fit(X, y, weights)
    assert len(compilations) == 3
    assert fitted.decision_function(X) == pytest.approx(peer.decision_function(X), abs=1e-5)


def test_a_wrong_template_costs_no_certificate(compilations, monkeypatch):
    form = Subset._form

    def with_other_bounds(subset):
        found = form(subset)
        if len(found.rows) != 28:  # the first pair's form is compared with its own
            found.rows.upper[:] *= 2
        return found

    monkeypatch.setattr(Subset, "_form", with_other_bounds)
    assert fit_and_compare(SHARED["hinge"][0], compilations) > 10


def test_an_infeasible_pair_is_named_as_such(compilations):
    X, y = unequal_classes()
    X[np.flatnonzero(y == 4)[0]] = X[np.flatnonzero(y == 3)[0]]
    with pytest.raises(km.InputError, match="ended as infeasible"):
        CriterionClassifier(SHARED["hard margin"][0]).fit(X, y)
