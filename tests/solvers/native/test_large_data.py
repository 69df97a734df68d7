"""Many free support vectors, and full rank beyond memory."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.svm import SVR

import kmopt as km
from kmopt.kernels import Cubic, Gaussian, Laplacian
from tests.support import quietly, sample

F = km.formulations
N = 3100


def table(kind, n, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 6))
    if kind == "clumped":
        X = random.normal(size=(12, 6))[random.integers(12, size=n)] + 0.25 * X
    elif kind == "heavy tails":
        X = random.standard_t(2, size=(n, 6))
    elif kind == "one-hot":
        X = np.column_stack(
            [X[:, :2], np.eye(7)[random.integers(7, size=n)], np.eye(5)[random.integers(5, size=n)]]
        )
    elif kind == "repeated":
        X = X[random.integers(n // 2, size=n)]
    return X, np.sin(X[:, 0]) + np.cos(X[:, 1] + X[:, 2]) + 0.2 * random.normal(size=n)


def svr_gap(solution, X, y, bandwidth, C):
    """The relative gap, from the textbook's formulas alone."""
    alpha, fitted = solution.coef, np.exp(-cdist(X, X, "sqeuclidean") / bandwidth) @ solution.coef
    assert np.abs(alpha).max() <= C * (1 + 1e-12)
    assert abs(alpha.sum()) <= 1e-9 * C
    primal = alpha @ fitted / 2 + C * np.maximum(np.abs(fitted + solution.offset[0] - y) - 0.1, 0).sum()
    return 1 - (y @ alpha - 0.1 * np.abs(alpha).sum() - alpha @ fitted / 2) / primal


@pytest.mark.parametrize(("scale", "is_small"), [(0.07, True), (1.0, False)])
def test_a_trial_of_descent_gives_way_to_splitting_only_for_a_large_support(scale, is_small, capsys):
    X, y = table("plain", 700)
    solution = F.svr(X, scale * y, Gaussian(6.0), C=1, epsilon=0.1).solve(verbose=True)
    assert (len(solution.support) < 200) == is_small
    assert ("splitting" not in capsys.readouterr().out) == is_small
    assert abs(svr_gap(solution, X, scale * y, 6.0, 1)) < 1e-10


@pytest.mark.parametrize("kind", ["plain", "clumped", "heavy tails", "one-hot", "repeated"])
@pytest.mark.parametrize("C", [3, 300])
def test_many_free_rows_reach_the_exact_optimum(kind, C):
    X, y = table(kind, 1600)
    solution = F.svr(X, y, Gaussian(3.0), C=C, epsilon=0.1).solve("NATIVE")
    assert svr_gap(solution, X, y, 3.0, C) < 1e-9


def test_descent_gives_up_where_there_is_no_optimum():
    X, y = table("plain", 1100)
    f, g, signs = km.Function(Gaussian(1.0), degree=0), km.Function(Gaussian(1.0), degree=0), np.sign(y)
    margins = cp.multiply(np.r_[signs, -signs[0]], f(np.r_[X, X[:1]]))
    infeasible = quietly(km.Problem(cp.Minimize(km.sqnorm(f)), [margins >= 1]).solve)
    unbounded = quietly(km.Problem(cp.Minimize(km.sqnorm(g) + cp.sum(cp.pos(1 - g(X))) - g(X[:1])[0])).solve)
    assert (infeasible.status, unbounded.status) == ("infeasible", "unbounded")
    assert max(infeasible.iterations, unbounded.iterations) < 300


def test_free_rows_too_many_to_factor_are_certified_by_descent_alone(capsys):
    X, y = table("plain", 2000)
    solution = F.svr(X, y, Gaussian(1.0), C=3, epsilon=0.1).solve(memory=2e7, verbose=True)
    assert "working set" not in capsys.readouterr().out
    assert np.count_nonzero(np.abs(solution.coef[solution.support]) < 3) > 1000
    assert svr_gap(solution, X, y, 1.0, 3) < 1e-6
    peer = SVR(C=3, gamma=1.0, tol=1e-7).fit(X, y)
    assert solution.predict(X[:200]) == pytest.approx(peer.predict(X[:200]), abs=1e-4)


def test_descent_alone_meets_constraints():
    X, y = table("plain", 1100)
    solution = F.tube_interpolation(X, y, Laplacian(1.0), epsilon=0.1).solve(memory=8e6)
    assert np.abs(solution.predict(X) - y).max() <= 0.1 + 1e-6


@pytest.mark.parametrize("memory", [2e9, 2e7])
@pytest.mark.parametrize(("kernel", "degree"), [(Gaussian(6.0), None), (Laplacian(3.0), 0), (Cubic(), 1)], ids=repr)
def test_conjugate_gradients_solve_the_linear_system(kernel, degree, memory, capsys):
    X, y = table("repeated", N)
    weights = np.random.default_rng(0).integers(1, 4, N).astype(float)
    problem = F.smoothing_spline(X, y, kernel, lam=0.5, degree=degree, weights=weights)
    solution = problem.solve(memory=memory, verbose=True)
    assert "direct solve" not in capsys.readouterr().out
    P = np.column_stack([np.ones(N), X])[:, : {None: 0, 0: 1, 1: 7}[degree]]
    matrix = np.block([[kernel(X) + np.diag(0.5 / weights), P], [P.T, np.zeros((P.shape[1],) * 2)]])
    alpha = np.linalg.solve(matrix, np.r_[y, np.zeros(P.shape[1])])[:N]
    assert solution.predict(X) == pytest.approx(y - 0.5 * alpha / weights, abs=1e-8 if memory > 1e9 else 2e-4)
    assert solution.value == pytest.approx(0.5 * y @ alpha / 2, rel=1e-9)


def test_penalised_columns_and_absent_rows_beside_a_large_kernel():
    X, y = table("plain", N)
    weights, f, b = (np.arange(N) % 10 > 0).astype(float), km.Function(Gaussian(6.0), degree=0), cp.Variable(6)
    loss = weights @ cp.square(f(X) + X @ b - y)
    solution = km.Problem(cp.Minimize(km.sqnorm(f) + 3 * cp.sum_squares(b - 1) + loss)).solve("NATIVE")
    residual = weights * (y - solution[f](X) - X @ solution[b])
    assert solution[f].coef == pytest.approx(residual, abs=1e-4)
    assert 3 * (solution[b] - 1) == pytest.approx(X.T @ residual, abs=1e-2)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_smooth_losses_take_conjugate_gradients_within_the_memory(loss, capsys):
    (X, y), f = table("heavy tails", N), km.Function(Gaussian(6.0), degree=0)
    counts, signs = np.random.default_rng(0).poisson(np.exp(y)), np.sign(y - 0.3)
    terms = (
        cp.logistic(-cp.multiply(signs, f(X))) if loss == "logistic" else cp.exp(f(X)) - cp.multiply(counts, f(X))
    )
    problem = km.Problem(cp.Minimize(km.sqnorm(f) / 2 + cp.sum(terms)))
    Gaussian(1.0)(X[:300])  # loads the compiled loops
    tracemalloc.start()
    solution = problem.solve(memory=4e7, verbose=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "conjugate gradients" in capsys.readouterr().out
    assert peak < 8 * N**2  # K itself
    fitted = solution.predict(X)
    slopes = signs * expit(-signs * fitted) if loss == "logistic" else counts - np.exp(fitted)
    curvatures = expit(fitted) * expit(-fitted) if loss == "logistic" else np.exp(fitted)
    assert np.sum((solution.coef - slopes) ** 2 / curvatures) / 2 < 1e-8 * abs(solution.value)  # the gap


def test_a_factorization_follows_steps_that_converge_too_slowly(capsys):
    X, y = sample(n=N, features=8)
    solution = F.smoothing_spline(X, y, Gaussian(2.0), lam=1e-7).solve(verbose=True)
    log = capsys.readouterr().out
    assert log.index("conjugate gradients") < log.index("direct solve")
    alpha = np.linalg.solve(Gaussian(2.0)(X) + 1e-7 * np.eye(N), y)
    assert solution.value == pytest.approx(1e-7 * y @ alpha / 2, rel=1e-6)


def test_stopped_steps_report_a_gap_that_holds(monkeypatch):
    X, y = table("plain", N)
    problem = F.smoothing_spline(X, y, Laplacian(3.0), lam=0.1)
    optimum = problem.solve().value

    def step(monitor):
        monitor.steps += 1
        if monitor.steps == 3:
            monitor.deadline.expire()
        return not monitor.deadline.passed

    monkeypatch.setattr("kmopt.solvers.monitor.Monitor.step", step)
    stopped = quietly(problem.solve, warm_start=False)
    assert stopped.status == "user_limit"
    assert 0 < stopped.certificate.dual_value < optimum < stopped.value
