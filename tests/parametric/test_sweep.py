import cvxpy as cp
import numpy as np
import pytest

import kmopt as km
from kmopt.formulations import l1_spline, smoothing_spline, svr
from kmopt.functions import gram
from kmopt.kernels import Gaussian
from kmopt.solvers import session
from tests.support import FORMS, sample

X, Y = sample(n=60, features=2)
KERNEL = Gaussian(0.3)


@pytest.mark.parametrize("solver", ["OSQP", "SCS"])
def test_a_warm_sweep_takes_clearly_fewer_iterations(solver):
    problem, values = svr(X, Y, KERNEL, C=1, epsilon=0.1), np.geomspace(0.1, 100, 50)
    cold, warm = (problem.sweep("C", values, solver, strategy) for strategy in ("cold", "warm"))
    assert [s.value for s in warm] == pytest.approx([s.value for s in cold], rel=1e-9)
    assert [s.parameters["C"] for s in warm] == values.tolist()
    assert sum(s.iterations for s in warm) < 0.7 * sum(s.iterations for s in cold)
    assert problem.param_dict["C"].value == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("strategy", ["cold", "warm"])
@pytest.mark.parametrize("state", [smoothing_spline, l1_spline])
def test_a_sweep_factors_and_compiles_once(monkeypatch, state, strategy, form):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(name) or original(*args, **kwargs))

    count(gram, "pivoted_cholesky")
    count(session, f"{form}_model")
    count(cp.reductions.solvers.solving_chain.SolvingChain, "apply")
    values = [3, 0.03, 1, 0.1, 0.3, 0.5, 2]
    solutions = state(X, Y, KERNEL, lam=1).sweep("lam", values, "SCS", strategy, form=form)
    assert len(calls) == len(set(calls)) == 3
    assert [s.value for s in solutions] == pytest.approx([state(X, Y, KERNEL, lam=v).solve().value for v in values])


def test_a_vector_parameter_with_the_default_solver():
    y = cp.Parameter(len(Y))
    targets = [Y, Y + 0.01 * X[:, 0], -Y]
    solutions = smoothing_spline(X, y, KERNEL, lam=0.1).sweep(y, targets)
    for target, solution in zip(targets, solutions, strict=True):
        assert solution.coef == pytest.approx(np.linalg.solve(KERNEL(X) + 0.1 * np.eye(len(Y)), target))
    assert y.value is None


def test_a_solver_that_cannot_start_warm_says_so():
    with pytest.warns(UserWarning, match="CLARABEL cannot start from an earlier solution"):
        svr(X, Y, KERNEL, C=1, epsilon=0.1).sweep("C", [1, 2], "CLARABEL")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("D", [1]), "it has C, epsilon"),
        (("C", [1, -1]), r"values\[1\]"),
        (("C", [1], None, "hot"), "strategy"),
    ],
)
def test_bad_arguments(arguments, message):
    problem = svr(X, Y, KERNEL, C=1, epsilon=0.1)
    with pytest.raises(km.InputError, match=message):
        problem.sweep(*arguments)
    assert problem.param_dict["C"].value == 1
