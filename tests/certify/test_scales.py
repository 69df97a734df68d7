"""Problems whose numbers differ so much in size that a careless relative test passes a wrong answer."""

import copy

import cvxpy as cp
import numpy as np
import pytest

import kmopt as km
from kmopt.kernels import Gaussian, Linear
from tests.support import grid, quietly

X = grid(20)
Y = np.sin(6 * X)


@pytest.mark.parametrize("large", [1e8, 1e12])
def test_a_large_entry_does_not_hide_a_conflict_between_small_ones(large):
    z = cp.Variable(3)
    problem = km.Problem(cp.Minimize(cp.norm(z)), [z[2] >= large, z[0] >= 1, z[0] <= 0])
    assert quietly(problem.solve).status == "infeasible"
    assert not km.check(problem, values={z: [1, 0, large]})


def test_a_large_datum_does_not_hide_conflicting_sites():
    f = km.Function(Gaussian(0.1), degree=0)
    problem = km.Problem(cp.Minimize(km.sqnorm(f)), [f([0, 0, 1]) == [0, 1, 1e10]])
    assert quietly(problem.solve).status == "infeasible"
    assert "optimal" not in [row.status for row in km.compare(problem).rows]


def test_an_entry_is_not_measured_by_its_neighbours():
    u = cp.Variable(2)
    problem = km.Problem(cp.Minimize(u[0]), [u[0] >= 1e7, u[1] == 0])
    assert not km.check(problem, values={u: [1e7, -5]})
    assert km.check(problem, values={u: [1e7, -1e-6]})


def test_a_candidate_cannot_widen_its_allowance():
    u = cp.Variable(2)
    problem = km.Problem(cp.Minimize(cp.square(u[1] - 1)), [u[0] <= 1e15])
    assert not km.check(problem, values={u: [-1e15, 20]})
    assert km.check(problem, values={u: [-1e15, 1]})


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: x**1.5 - 1e5 * x,
        lambda x: x**1.1 - 10 * x,
        lambda x: 1e-8 * x - cp.sqrt(x),
        lambda x: cp.exp(x) - 1e7 * x,
    ],
)
def test_a_far_optimum_is_not_unbounded(objective):
    assert quietly(km.Problem(cp.Minimize(objective(cp.Variable()))).solve).status != "unbounded"


def test_a_descent_within_a_cone_is_unbounded():
    x = cp.Variable(2)
    assert quietly(km.Problem(cp.Minimize(cp.norm(x) - 2 * x[0])).solve).status == "unbounded"


def test_columns_that_fade_into_rounding_are_not_taken_as_dependent():
    t = 9e7 + np.arange(20)
    f = km.Function(Linear(), degree=0, basis=lambda X: np.hstack([X, X**2]))
    problem = km.Problem(cp.Minimize(cp.sum_squares(f(t) - (t - t.mean()) ** 2) + km.sqnorm(f)))
    solution = quietly(problem.solve)
    assert solution.status != "optimal" or solution.value < 1e-6
    g = km.Expansion(Gaussian(1e7), X)
    assert quietly(km.Problem(cp.Minimize(0), [g(X) == Y]).solve).status != "infeasible"


def test_an_optimum_of_zero_certifies_in_a_cone():
    f, z = km.Function(Gaussian(0.1), degree=0), cp.Variable(3)
    problem = km.Problem(cp.Minimize(km.norm(f)), [cp.abs(f(X) - Y) <= 5])
    assert problem.solve().value == 0
    assert km.check(problem, coef=np.zeros(20))
    assert km.check(km.Problem(cp.Minimize(cp.norm(z)), [z <= 1.5]), values={z: np.zeros(3)})


@pytest.mark.parametrize(
    ("spell", "optimum"),
    [
        (lambda x: cp.square(x**1 - 2) + 1, 1),
        (lambda x: cp.square(cp.real(x) - 2) + 1, 1),
        (lambda x: cp.xexp(x) - 2 * np.e * x, -np.e),
    ],
)
def test_rare_spellings(spell, optimum):
    assert km.Problem(cp.Minimize(spell(cp.Variable(nonneg=True)))).solve().value == pytest.approx(optimum)


def test_an_unknown_is_not_copied():
    with pytest.raises(km.InputError, match="create another"):
        copy.copy(km.Function(Linear()))
