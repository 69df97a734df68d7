"""What `explain()` announces is what runs."""

import re

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import kmopt as km
from kmopt.kernels import Gaussian, Laplacian
from kmopt.solvers.native.storage import Storage
from kmopt.solvers.plan import description
from kmopt.solvers.plan.methods import METHODS, Method
from kmopt.solvers.plan.storages import STORAGES
from tests.support import quietly, sample

F = km.formulations


def svr(n, features, bandwidth=1.0, repeats=1):
    X, y = sample(n=n, features=features)
    return F.svr(np.repeat(X, repeats, axis=0), np.repeat(y, repeats), Gaussian(bandwidth), C=1, epsilon=0.1)


def logistic(n, features, bandwidth):
    X, y = sample(n=n, features=features)
    return F.logistic(X, np.sign(y), Gaussian(bandwidth), C=1)


def learnt_tube(n):
    (X, y), f, tube = sample(n=n, features=8), km.Function(Gaussian(1.0), degree=0), cp.Variable(nonneg=True)
    loss = cp.sum(cp.pos(y - f(X) - tube)) + 0.3 * n * tube
    return km.Problem(cp.Minimize(km.sqnorm(f) / 2 + loss))


def two_kernels(n):
    (X, y), f, g = sample(n=n, features=8), km.Function(Gaussian(1.0)), km.Function(Laplacian(1.0))
    loss = cp.sum(km.epsilon_insensitive(f(X) + g(X) - y, 0.5))
    return km.Problem(cp.Minimize(km.sqnorm(f) + km.sqnorm(g) + loss))


def median_regression(n):
    (X, y), w = sample(n=n, features=3), cp.Variable(3)
    return km.Problem(cp.Minimize(cp.norm1(X @ w - y)))


def isotonic(n):
    v, differences = cp.Variable(n), sp.eye_array(n - 1, n, k=1) - sp.eye_array(n - 1, n)
    y = np.linspace(0, 1, n) + sample(n=n)[1]
    return km.Problem(cp.Minimize(cp.sum_squares(v - y)), [differences @ v >= 0])


NATIVE = {
    "spline": (lambda: F.smoothing_spline(*sample(), Laplacian(1.0), lam=0.1), Method.DIRECT, Storage.MATRIX),
    "logistic": (lambda: logistic(2400, 2, 0.1), Method.DIRECT, Storage.FACTOR),
    "many smooth rows": (lambda: logistic(3100, 8, 1.0), Method.CONJUGATE_GRADIENTS, Storage.TRIANGLE),
    "many rows, two kernels": (lambda: two_kernels(3100), Method.DESCENT, Storage.ON_DEMAND),
    "wide lasso": (lambda: F.k_lasso(*sample(n=450), Gaussian(0.05), lam=0.3), Method.COLUMN_SETS, None),
    "dantzig": (lambda: F.k_dantzig(*sample(n=80), Gaussian(0.05), t=0.5), Method.ACTIVE_SET, None),
    "many rows of low rank": (lambda: svr(3100, 1), Method.SMOOTHING, Storage.FACTOR),
    "many rows without a kernel": (lambda: median_regression(3100), Method.SMOOTHING, None),
    "many rows of high rank": (lambda: svr(3100, 8), Method.DESCENT, Storage.ON_DEMAND),
    "a bounded variable": (lambda: learnt_tube(1100), Method.DESCENT, Storage.ON_DEMAND),
    "some hundred rows": (lambda: svr(600, 8), Method.TRIAL_DESCENT, Storage.MATRIX),
    "few rows": (lambda: svr(100, 8), Method.SPLITTING, Storage.MATRIX),
    "few distinct rows": (lambda: svr(300, 8, repeats=4), Method.SPLITTING, Storage.ON_DEMAND),
    "few rows of low rank": (lambda: svr(600, 1), Method.INTERIOR_POINT, Storage.FACTOR),
}


def route_of(problem):
    return " ".join(problem.explain().split("Route")[1].split())


def in_order_of_mention(choices, text):
    mentioned = [choice for choice in choices if choice.value in text]
    return sorted(mentioned, key=lambda choice: text.index(choice.value))


@pytest.mark.parametrize("name", NATIVE)
def test_the_announced_method_and_storage_run(name, capsys):
    state, method, storage = NATIVE[name]
    route = route_of(state())
    assert state().solve(verbose=True).solver == "NATIVE"
    log = capsys.readouterr().out
    for text in (route, log):
        assert in_order_of_mention(Method, text)[0] is method
        assert storage is None or in_order_of_mention(Storage, text)[0] is storage


def test_the_cases_reach_every_row_of_the_tables(monkeypatch):
    reached, first_rule = [], description.first_rule
    monkeypatch.setattr(description, "first_rule", lambda *given: reached.append(first_rule(*given)) or reached[-1])
    for state, _, _ in NATIVE.values():
        state().explain()
    assert [rule.reason for rule in [*METHODS, *STORAGES] if rule not in reached] == []


def test_the_announced_fallbacks_run_in_their_order(monkeypatch, capsys):
    """No method is allowed to finish, and no answer to certify."""
    problem = svr(40, 8)
    route = route_of(problem)
    monkeypatch.setattr("kmopt.solvers.native.methods.by_splitting", lambda program, _: program.zero())
    monkeypatch.setattr("kmopt.solvers.driver.best_recovery", lambda *_: None)
    monkeypatch.setattr("kmopt.solvers.driver._polished", lambda *_: None)
    assert quietly(problem.solve, verbose=True).status == "solver_error"
    log = capsys.readouterr().out
    assert in_order_of_mention(Method, log) == in_order_of_mention(Method, route)
    assert list(dict.fromkeys(re.findall(r"kmopt: ([A-Z]+) on the", log))) == re.findall(r"\b[A-Z]{3,}\b", route)


@pytest.mark.parametrize(
    "state",
    [lambda: isotonic(1100), lambda: km.Problem(cp.Minimize(cp.normNuc(cp.Variable((2, 2)) - np.eye(2)) + 1))],
    ids=["large and sparse", "semidefinite"],
)
def test_a_general_solver_comes_first_where_it_is_announced(state, monkeypatch):
    monkeypatch.delattr("kmopt.solvers.native.engine.solve")
    assert route_of(state()).startswith("CLARABEL")
    assert state().solve().solver == "CLARABEL"


def test_a_warm_start_is_only_polished(capsys):
    problem = svr(100, 8)
    problem.solve()
    problem.solve(verbose=True)
    assert in_order_of_mention(Method, capsys.readouterr().out) == [Method.POLISHING]
