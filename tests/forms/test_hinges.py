import cvxpy as cp
import numpy as np
import pytest

import kmopt as km
from kmopt.forms.reduction import Reduction

DATA = np.random.default_rng(0).normal(size=(6, 2))
WIDTHS = np.linspace(0, 1, 6)[:, None] * [1, 2]


def shared(r):
    size = cp.abs(r)
    return cp.pos(size - 0.2) + size + cp.pos(size - 1)


DIRECT = {
    "absolute": cp.abs,
    "norm by rows": lambda r: cp.norm1(r, axis=1),
    "hinge": lambda r: cp.pos(1 - 2 * r),
    "floor first": lambda r: cp.maximum(-0.3, r),
    "floors by entry": lambda r: cp.maximum(r, WIDTHS),
    "tube": lambda r: cp.pos(cp.abs(r) - 0.4),
    "tube with a floor": lambda r: cp.maximum(cp.abs(r), WIDTHS),
    "tube in three terms": lambda r: cp.maximum(0.1 + cp.abs(r) - WIDTHS, 0.5),
    "one absolute value thrice": shared,
    "no weight": lambda r: cp.multiply(WIDTHS, cp.pos(cp.abs(r) - 0.1)),
}
WITH_SLACKS = {
    "negative width": lambda r: cp.pos(cp.abs(r) + 0.4),
    "widths of both signs": lambda r: cp.pos(cp.abs(r) - WIDTHS + 0.5),
    "scaled tube": lambda r: cp.pos(2 * cp.abs(r) - 1),
    "tilted tube": lambda r: cp.pos(cp.abs(r) + r / 2 - 1),
    "broadcast": lambda r: cp.maximum(cp.abs(r[0, 0]), WIDTHS),
    "nested": lambda r: cp.pos(cp.pos(cp.abs(r) - 0.2) - 0.3),
    "of a square": lambda r: cp.pos(cp.abs(cp.square(r)) - 0.3),
}


def objective(loss):
    x = cp.Variable(DATA.shape)
    return cp.sum_squares(x) + 1.5 * cp.sum(loss(x - DATA))


@pytest.mark.parametrize("name", DIRECT | WITH_SLACKS)
@pytest.mark.parametrize("sense", [cp.Minimize, lambda value: cp.Maximize(-value)])
def test_the_value_is_plain_cvxpys(name, sense):
    stated = sense(objective((DIRECT | WITH_SLACKS)[name]))
    solution = km.Problem(stated).solve()
    expected = cp.Problem(stated).solve("CLARABEL")
    assert (solution.value, solution.certificate.dual_value) == pytest.approx((expected, expected), rel=1e-6)


@pytest.mark.parametrize("name", DIRECT)
def test_a_hinge_needs_no_slack(name):
    system = Reduction(km.Problem(cp.Minimize(objective(DIRECT[name])))._statement).lowering.system
    assert system.alive.sum() == DATA.size


def test_a_sweep_takes_a_width_through_zero():
    width, f, x = cp.Parameter(value=0.2), km.Function(km.kernels.Gaussian(1.0)), DATA[:, 0]
    problem = km.Problem(cp.Minimize(km.sqnorm(f) + cp.sum(cp.pos(cp.abs(f(x) - DATA[:, 1]) - width))))
    narrow, none, negative = (solution.value for solution in problem.sweep(width, [0.2, 0.0, -0.5]))
    assert narrow < none
    assert negative == pytest.approx(none + 0.5 * len(x))
