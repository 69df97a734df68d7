"""Small inputs on which kernel solvers are known to go wrong."""

import cvxpy as cp
import numpy as np
import pytest

import kmopt as km
from kmopt.formulations import interpolation, k_dantzig, k_lasso, smoothing_spline, svr, svr_dual
from kmopt.kernels import Cubic, Gaussian, Linear, Precomputed
from tests.support import CONIC_SOLVERS, FORMS, grid, hints, plain_value, quietly, sample

SOLVERS = [*CONIC_SOLVERS, "OSQP", "HIGHS", "NATIVE"]


def svm(x, y, C):
    f = km.Function(Linear(), degree=0)
    return km.Problem(cp.Minimize(km.sqnorm(f) / 2 + C * cp.sum(km.hinge(f(x), y))))


@pytest.mark.parametrize("solver", SOLVERS)
def test_numerically_singular_gram_matrix(solver):
    x = grid(50)
    arguments = {"X": x, "y": np.sin(6 * x), "kernel": Gaussian(0.08), "C": 1, "epsilon": 0}
    for form in FORMS:
        assert svr(**arguments).solve(solver, form).value == pytest.approx(1.4923996, abs=1e-7)
    if solver in CONIC_SOLVERS:
        assert plain_value(svr_dual(**arguments), solver) == pytest.approx(1.4923996, rel=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", CONIC_SOLVERS)
def test_norm_in_a_constraint(solver, form):
    x, f = grid(50), km.Function(Gaussian(0.08))
    problem = km.Problem(cp.Minimize(cp.sum_squares(f(x) - np.sin(6 * x))), [km.sqnorm(f) <= 1])
    solution = problem.solve(solver, form)
    assert solution.value == pytest.approx(2.2355293, rel=1e-6)
    assert solution.coef @ Gaussian(0.08)(x) @ solution.coef == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("solver", [None, *SOLVERS])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_units(unit, solver):
    x = grid(8)
    solution = k_lasso(x, unit * np.abs(x - 0.5), Gaussian(0.18), lam=0.01 * unit).solve(solver)
    assert solution.value / unit**2 == pytest.approx(0.013725144, rel=1e-7)


@pytest.mark.parametrize("solver", [None, *SOLVERS])
def test_small_right_hand_side(solver):
    x = grid(20)
    problem = k_dantzig(x, np.abs(x - 0.5), Gaussian(0.08), t=1e-4)
    for solution in [
        quietly(problem.solve, solver),
        *(r.solution for r in km.compare(problem, [solver or "SCS"]).rows),
    ]:
        assert solution.status != "optimal" or solution.value == pytest.approx(7.309456, rel=1e-6)
    assert problem.solve().value == pytest.approx(7.309456, rel=1e-6)


def test_huge_c():
    solution = svm([0, 1, 2, 3], [-1, 1, -1, 1], 1e10).solve()
    assert solution.predict([0, 3]) == pytest.approx([-1, 1], abs=1e-9)


@pytest.mark.parametrize("C", [1e10, 1e16])
def test_huge_c_hides_no_wrong_answer(C):
    problem = svm([-1, 1], [-1, 1], C)
    assert km.check(problem, coef=[-0.5, 0.5])
    assert not km.check(problem, coef=[-1, 1])
    assert not km.check(problem, coef=[-0.50001, 0.50001])


def test_huge_c_leaves_f_loose():
    problem = svm([0, 1, 1, 2], [-1, 1, -1, 1], 1e10)
    assert np.diff(problem.solve().predict([0, 1])) == pytest.approx([1])
    loose = km.check(problem, coef=[0, 0, 0, 100])
    assert loose
    assert "not pinned down" in hints(loose)
    assert not km.check(problem, coef=[0, 0, 0, 101])


@pytest.mark.parametrize("solver", [None, *CONIC_SOLVERS])
def test_small_residual_and_wrong_value(solver):
    x = grid(20)
    problem = interpolation(x, np.sin(6 * x) + 3e-7 * (-1) ** np.arange(20), Gaussian(0.08))
    solution = quietly(problem.solve, solver)
    assert solution.status != "optimal" or "nearby data" in hints(solution.certificate)
    smooth = interpolation(x, np.sin(6 * x), Gaussian(0.08)).solve()
    certificate = km.check(problem, coef=smooth.coef)
    assert not certificate or "nearby data" in hints(certificate)


@pytest.mark.parametrize(("constant", "shift"), [(1e9, 0), (0, 1e6), (-1e20, 1e6)])
def test_large_constants(constant, shift):
    X, y = sample()
    plain = svr(X, y, Gaussian(0.1), C=10, epsilon=0.1).solve()
    f = km.Function(Gaussian(0.1), degree=0)
    loss = cp.sum(km.epsilon_insensitive(f(X) - (y + shift), 0.1))
    problem = km.Problem(cp.Minimize(km.sqnorm(f) / 2 + 10 * loss + constant))
    assert problem.solve().predict(X) - shift == pytest.approx(plain.predict(X), abs=1e-8)
    assert km.check(problem, coef=plain.coef)
    assert not km.check(problem, coef=1.0001 * plain.coef)


@pytest.mark.parametrize("expansion", [False, True])
@pytest.mark.parametrize("solver", [None, "OSQP"])
def test_no_norm_in_the_criterion(solver, expansion):
    x = grid(50)
    y = np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=50)
    f = km.Expansion(Gaussian(0.08), x) if expansion else km.Function(Gaussian(0.08))
    problem = km.Problem(cp.Minimize(cp.sum_squares(f(x) - y)))
    with pytest.warns(km.NotCertifiedWarning):
        solution = problem.solve(solver)
    assert solution.status != "optimal"
    assert not km.check(problem, coef=np.linalg.lstsq(Gaussian(0.08)(x), y)[0])


def test_no_norm_is_certified_where_the_space_is_finite_or_the_fit_exact():
    X, y = sample(features=3)
    f = km.Function(Linear())
    assert km.Problem(cp.Minimize(cp.sum_squares(f(X) - y))).solve().value == pytest.approx(
        np.linalg.lstsq(X, y)[1][0]
    )
    g = km.Function(km.kernels.Laplacian(0.5))
    assert km.Problem(cp.Minimize(cp.sum_squares(g(X) - y))).solve().value < 1e-25


@pytest.mark.parametrize("alpha", [[0, -0.5, 0, 0.5], [-0.25, -0.25, 0.25, 0.25]])
def test_duals_that_differ_and_are_both_right(alpha):
    certificate = km.check(svm([-1, -1, 1, 1], [-1, -1, 1, 1], 10), coef=alpha)
    assert certificate
    assert certificate.primal_value == pytest.approx(0.5)


@pytest.mark.parametrize("solver", [None, *SOLVERS])
def test_offset(solver):
    solution = smoothing_spline([0, 1, 2], [100, 100, 100], Gaussian(1), lam=1, degree=0).solve(solver)
    assert solution.predict([-50, 0.5, 50]) == pytest.approx(100, abs=1e-11)
    assert solution.value == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("solver", [None, *CONIC_SOLVERS])
def test_interpolation_beyond_floating_point(solver):
    x = grid(15)
    with pytest.warns(km.NotCertifiedWarning, match=r"(?s)ill-conditioned.*smoothing.*narrower\s+kernel"):
        solution = interpolation(x, np.abs(x - 0.5), Gaussian(1)).solve(solver)
    assert solution.status not in ("optimal", "infeasible")


@pytest.mark.parametrize("solver", [None, *SOLVERS])
def test_repeated_sites_that_agree(solver):
    assert interpolation([0, 1, 1, 2], [0, 1, 1, 0], Cubic()).solve(solver).predict([0.5]) == pytest.approx(
        [0.6875]
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", [None, *SOLVERS])
def test_repeated_sites_that_conflict(solver, form):
    with pytest.warns(km.NotCertifiedWarning, match=r"rows\s+1\s+and\s+2"):
        solution = interpolation([0, 1, 1, 2], [0, 1, 2, 0], Cubic()).solve(solver, form)
    assert (solution.status, solution.value) == ("infeasible", np.inf)
    assert solution.certificate.conditions["primal feasibility"].worst == (1, 2)


@pytest.mark.parametrize("lam", [1e-8, 1, 1e8])
def test_repeated_sites_smoothed(lam):
    solution = smoothing_spline([0, 1, 1, 2, 3, 4], [0, 1, 3, 4, 6, 8], Cubic(), lam=lam).solve()
    assert solution.predict([-1, 0.5, 7]) == pytest.approx([-2, 1, 14], abs=1e-6)


def slack_bound(seed, loss):
    """A bound of ten times the interpolant's squared norm, so the optimum is 0."""
    rng, kernel = np.random.default_rng(seed), Gaussian(0.3)
    X, y, f = rng.random((15, 4)), rng.normal(size=15), km.Function(kernel)
    return km.Problem(cp.Minimize(loss(f(X) - y)), [km.sqnorm(f) <= 10 * y @ np.linalg.solve(kernel(X), y)]), X, y


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("seed", range(3))
def test_norm_bound_that_does_not_bind(seed, loss):
    problem, X, y = slack_bound(seed, loss)
    solution = problem.solve()
    assert (solution.status, problem.constraints[0].dual_value) == ("optimal", 0)
    assert solution.predict(X) == pytest.approx(y, abs=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_of_points_that_all_fail_against_a_bound_of_zero_the_lowest_comes_back(seed):
    problem, X, y = slack_bound(seed, cp.norm_inf)
    assert quietly(problem.solve).predict(X) == pytest.approx(y, abs=1e-8)


def test_indefinite_matrix():
    with pytest.raises(ValueError, match=r"eigenvalue -1\b.*Expansion.*clip"):
        km.Function(Precomputed([[1, 2], [2, 1]]))


def test_nearly_positive_matrix():
    x = grid(50)
    rounded = Precomputed(Gaussian(0.08)(x).astype(np.float32))
    solution = svr(np.arange(50), np.sin(6 * x), rounded, C=1, epsilon=0).solve()
    assert solution.value == pytest.approx(1.4923996, rel=1e-4)
    assert "rounding" in hints(solution.certificate)
