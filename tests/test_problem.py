import dataclasses
import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest

import kmopt as km
from kmopt.formulations import k_lasso, l1_spline, mkl, svr
from kmopt.kernels import Gaussian, Linear
from tests.support import CONIC_SOLVERS, FORMS, quietly, sample

X, Y = sample()
KERNEL = Gaussian(0.1)


def named(X=X, y=Y, **changes):
    return svr(X, y, KERNEL, **{"C": 5, "epsilon": 0.1} | changes)


def test_a_solve_leaves_its_result_on_the_cvxpy_objects():
    f, t = km.Function(KERNEL), cp.Variable()
    bound = f(X) - Y <= t
    problem = km.Problem(cp.Maximize(-km.sqnorm(f) - 3 * t), [bound])
    solution = problem.solve()
    assert (problem.status, problem.value) == ("optimal", solution.value)
    assert t.value == solution[t] == pytest.approx((solution.predict(X) - Y).max())
    assert np.array_equal(bound.dual_value, solution[bound])
    assert bound.dual_value.sum() == pytest.approx(3)
    assert problem.objective.value == pytest.approx(solution.value)


def test_a_solution_is_immutable():
    problem = named()
    first = problem.solve()
    before = first.predict(X), first[problem.objective.expr]
    problem.param_dict["C"].value = 0.1
    assert problem.solve().value < first.value
    assert np.array_equal(first.predict(X), before[0])
    assert first[problem.objective.expr] == before[1]
    assert first.parameters == {"C": 5, "epsilon": 0.1}
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.status = "optimal"
    with pytest.raises(ValueError, match="read-only"):
        first.coef[0] = 1


def test_a_callers_arrays_are_neither_changed_nor_kept():
    def typed(X, y, rows):
        f = km.Function(KERNEL)
        return km.Problem(cp.Minimize(km.sqnorm(f) + cp.norm1((f(X) - y)[rows])))

    for state, extra in [(typed, np.arange(10)), (lambda X, y, w: named(X, y, weights=w), np.ones(len(Y)))]:
        arrays = [X.copy(), Y.copy(), extra.copy()]
        expected, problem = state(*arrays).solve().value, state(*arrays)
        assert all(map(np.array_equal, arrays, [X, Y, extra]))
        for array in arrays:
            array[:] = 0
        assert problem.solve().value == pytest.approx(expected)


def test_problems_and_solutions_survive_pickling():
    problem = named()
    solution = problem.solve()
    assert np.array_equal(pickle.loads(pickle.dumps(solution)).predict(X), solution.predict(X))
    assert pickle.loads(pickle.dumps(problem)).solve().value == pytest.approx(solution.value)


@pytest.mark.parametrize("state", [named, lambda: k_lasso(X, Y, KERNEL, lam=0.1)])
def test_warm_starts_from_a_solution_or_coefficients(state):
    cold = state().solve("NATIVE", warm_start=False)
    for start in (cold, cold.coef):
        warm = state().solve("NATIVE", warm_start=start)
        assert warm.value == pytest.approx(cold.value)
        assert warm.iterations < cold.iterations


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", CONIC_SOLVERS)
def test_infeasible_and_unbounded_are_statuses(solver, form):
    f, g = km.Function(KERNEL, degree=0), km.Function(Linear())
    cases = [
        (km.Problem(cp.Minimize(km.sqnorm(f) + cp.sum(f(X)))), "unbounded", -np.inf),
        (km.Problem(cp.Maximize(cp.sum(f(X))), [km.norm(f) <= 1]), "unbounded", np.inf),
        (km.Problem(cp.Minimize(km.sqnorm(f)), [f(X) >= 1, cp.sum(f(X)) <= 0]), "infeasible", np.inf),
        (km.Problem(cp.Minimize(0), [km.sqnorm(f) <= 0.01, cp.abs(f(X) - Y) <= 0.6]), "infeasible", np.inf),
        (km.Problem(cp.Maximize(-km.sqnorm(g)), [g([1, 2]) == [1, 1]]), "infeasible", -np.inf),
    ]
    for problem, status, value in cases:
        with pytest.warns(km.NotCertifiedWarning, match=status):
            solution = problem.solve(solver, form)
        assert (solution.status, solution.value, solution.certificate.ok) == (status, value, False)
        with pytest.raises(km.KmoptError, match="no point"):
            solution.predict(X)


def test_a_failed_solve_clears_the_old_values():
    x, top = cp.Variable(), cp.Parameter(value=2.0)
    problem = km.Problem(cp.Minimize(x), [x >= 1, x <= top])
    assert problem.solve().value == 1
    top.value = 0
    assert quietly(problem.solve).status == "infeasible"
    assert x.value is None


@pytest.mark.parametrize("solver", [None, "OSQP", "SCS", "CLARABEL", "NATIVE"])
def test_a_time_limit_ends_honestly_and_does_not_stick(solver):
    problem = named()
    with pytest.warns(km.NotCertifiedWarning, match="user_limit"):
        problem.solve(solver, time_limit=1e-9)
    assert problem.solve(solver).solver_status == "optimal"


def test_options_reach_the_solver_and_do_not_stick():
    problem = named()
    assert quietly(problem.solve, "CLARABEL", max_iter=1).solver_status == "user_limit"
    assert problem.solve("CLARABEL").solver_status == "optimal"


def test_an_unfit_solver_is_refused_with_those_that_fit():
    with pytest.raises(km.InputError, match=r"OSQP cannot.*cones.*CLARABEL, SCS"):
        mkl(X, Y, [KERNEL, Linear()], C=1, epsilon=0.1).solve("OSQP")


def with_entry(array, value):
    changed = array.copy()
    changed[3] = value
    return changed


def typed(objective, constraints=lambda f: []):
    f = km.Function(KERNEL)
    return km.Problem(cp.Minimize(objective(f)), constraints(f))


def at_zero(problem, name):
    problem.param_dict[name].value = 0
    return problem


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: named(X=with_entry(X, np.nan)), "X holds NaN in row 3; remove"),
        (lambda: named(y=with_entry(Y, np.inf)), "y holds infinity in row 3; remove"),
        (lambda: typed(lambda f: cp.norm1(f(X) - with_entry(Y, np.nan))), "objective holds NaN in row 3"),
        (lambda: named(y=Y[1:]), r"y has shape \(29,\).*each row of X"),
        (lambda: named(X=X[:0], y=Y[:0]), "X has no rows; pass"),
        (lambda: named(X=[["a"]] * 30), "X must be an array of real numbers"),
        (lambda: named(C=-1), "C is -1; pass one positive number"),
        (lambda: named(C=cp.Parameter()), "C is unknown.*nonneg=True"),
        (lambda: named(weights=-np.ones(30)), "weights must be nonnegative"),
        (lambda: named(degree=-1), "degree is -1"),
        (lambda: named(basis=lambda X: X[1:]).solve(), r"basis\(X\) has 29 rows"),
        (lambda: named(C=cp.Parameter(nonneg=True, name="C")).solve(), "parameter C has no value; set"),
        (lambda: at_zero(l1_spline(X, Y, KERNEL, lam=1), "lam").solve(), "division by a parameter that is 0"),
        (lambda: typed(lambda f: -km.sqnorm(f)), "objective is not convex.*concave"),
        (lambda: typed(km.sqnorm, lambda f: [km.norm(f) >= 1]), r"constraints\[0\] is not convex"),
        (lambda: typed(lambda f: km.sqnorm(f) / cp.Variable()), r"cp.quad_over_lin\(km.norm\(f\), d\)"),
        (lambda: typed(lambda f: cp.Parameter(name="C") * km.norm(f)), "parameter C.*nonneg=True"),
        (lambda: typed(lambda f: cp.norm1(f(X) - Y[:, None])), r"\(30, 1\) against shape \(30,\)"),
        (lambda: typed(km.sqnorm, lambda f: [f(X) >= Y[:, None]]), r"\(30, 1\) against shape \(30,\)"),
        (lambda: typed(lambda f: cp.sum(km.hinge(f(X), np.ones((30, 1))))), r"\(30, 1\) against"),
        (lambda: typed(lambda f: cp.sum(km.hinge(f(X), Y > 0))), "labels holds 0"),
        (lambda: typed(lambda f: cp.Variable(integer=True)), "is integer"),
        (
            lambda: typed(lambda f: cp.quad_form(f([0, 1]), cp.psd_wrap(np.array([[1, 2], [2, 1]])))).solve(),
            "indefinite",
        ),
        (lambda: typed(lambda f: km.norm(f - km.Function(Linear()))), "different kernels"),
        (lambda: typed(lambda f: km.norm(f(X))), "not a function"),
        (lambda: typed(lambda f: cp.Variable() + f), r"f \+ b"),
        (lambda: km.norm(km.Expansion(KERNEL, X)), "no norm"),
        (lambda: km.Function(np.eye(3)), "not a kernel"),
        (lambda: named().solve("NONE"), "not installed; choose"),
        (lambda: named().solve(form="both"), "form is"),
        (lambda: named().solve(tol=0), "tol is 0"),
        (lambda: named().solve(max_iter=3), "name the cvxpy solver"),
        (lambda: named().solve("SCS", nonsense=1), "SCS refuses the options"),
        (lambda: named().solve("OSQP", nonsense=1), "OSQP refuses the options"),
        (lambda: named().solve(warm_start=np.zeros(3)), "warm_start has shape"),
        (lambda: named().solve().predict(np.ones((2, 2))), "X has 2 features"),
        (lambda: named().solve()["nobody"], "named 'nobody'"),
        (lambda: km.check(named(), coef=with_entry(Y, np.nan)), "coef holds NaN"),
        (lambda: km.check(named()), "one answer"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(km.InputError, match=message) as caught:
        attempt()
    assert isinstance(caught.value, ValueError)


def test_a_problem_too_large_for_memory_is_refused_before_it_allocates():
    X, y = sample(n=400_000, features=10)
    problem = k_lasso(X, y, KERNEL, lam=1)
    tracemalloc.start()
    with pytest.raises(km.InputError, match=r"GB of memory.*fewer rows"):
        problem.solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9
