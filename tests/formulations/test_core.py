"""Properties that all seven core criteria have."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given

import kmopt as km
from kmopt import formulations
from kmopt.kernels import Gaussian, Laplacian, Linear
from tests.support import (
    CONIC_SOLVERS,
    CORE,
    FORMS,
    core_arguments,
    failing,
    plain_value,
    sample,
    seeded,
    seeds,
)

QUERY = np.random.default_rng(1).uniform(size=(7, 2))
IN_RKHS = [name for name in CORE if not name.startswith("k_")]


def state(name, X, y, kernel, keywords):
    return getattr(formulations, name)(X, y, kernel, **keywords)


def in_other_units(name, keywords, unit):
    """The hyper-parameters under which y · unit gives f · unit."""
    powers = {"C": 1, "epsilon": 1, "t": 1, "lam": {"smoothing_spline": 0, "l1_spline": -1}.get(name, 1)}
    return {key: value * unit ** powers[key] if key in powers else value for key, value in keywords.items()}


@pytest.mark.parametrize("name", CORE)
@seeded(8)
@given(seed=seeds)
def test_primal_derived_dual_and_written_dual_have_one_value(name, seed):
    arguments = core_arguments(name, seed)
    problem = state(name, *arguments)
    value = pytest.approx(problem.solve().value, rel=2e-6, abs=1e-9)
    assert plain_value(problem.primal()) == value
    assert plain_value(problem.dual()) == value
    assert plain_value(state(f"{name}_dual", *arguments)) == value


@pytest.mark.parametrize("solver", CONIC_SOLVERS)
@pytest.mark.parametrize("name", CORE)
@seeded(2)
@given(seed=seeds)
def test_both_forms_give_one_solution(name, solver, seed):
    primal, dual = (state(name, *core_arguments(name, seed)).solve(solver, form) for form in FORMS)
    assert dual.predict(QUERY) == pytest.approx(primal.predict(QUERY), abs=1e-6)
    assert dual.offset == pytest.approx(primal.offset, abs=1e-6)
    if name == "mkl":
        assert dual["d"] == pytest.approx(primal["d"], abs=1e-6)


@pytest.mark.parametrize("name", CORE)
@seeded(5)
@given(seed=seeds)
def test_units_change_neither_fit_nor_verdict(name, seed):
    X, y, kernel, keywords = core_arguments(name, seed)
    plain = state(name, X, y, kernel, keywords).solve()
    for unit in (1e-7, 3e8):
        problem = state(name, X, unit * y, kernel, in_other_units(name, keywords, unit))
        assert problem.solve().predict(QUERY) / unit == pytest.approx(plain.predict(QUERY), abs=1e-6)
        assert km.check(problem, coef=unit * plain.coef)
        assert not km.check(problem, coef=unit * (1.05 * plain.coef + 0.01))


@pytest.mark.parametrize("name", CORE)
@seeded(5)
@given(seed=seeds)
def test_row_order_changes_neither_fit_nor_verdict(name, seed):
    X, y, kernel, keywords = core_arguments(name, seed)
    plain = state(name, X, y, kernel, keywords).solve()
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = {key: value[order] if key == "weights" else value for key, value in keywords.items()}
    problem = state(name, X[order], y[order], kernel, shuffled)
    assert problem.solve().predict(QUERY) == pytest.approx(plain.predict(QUERY), abs=1e-6)
    assert km.check(problem, coef=plain.coef[order])
    assert not km.check(problem, coef=1.05 * plain.coef[order] + 0.01)


@pytest.mark.parametrize("name", CORE)
@seeded(5)
@given(seed=seeds)
def test_a_point_off_the_optimum_fails_under_the_right_condition(name, seed):
    X, y, kernel, keywords = core_arguments(name, seed)
    keywords.pop("weights", None)
    problem = state(name, X, y, kernel, keywords)
    solution = problem.solve()
    step = np.random.default_rng(seed).normal(size=len(y))
    P = np.column_stack([np.ones(len(y)), X])
    step -= P @ np.linalg.lstsq(P, step)[0]
    moved = km.check(problem, coef=solution.coef + step * max(1, np.abs(solution.coef).max()))
    constrained = name in ("interpolation", "k_dantzig")
    assert not moved
    assert ("primal feasibility" in failing(moved)) == constrained
    assert constrained or {"gap", "stationarity"} <= failing(moved)
    assert moved.dual_value == pytest.approx(solution.value, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("name", CORE[1:])
@seeded(3)
@given(seed=seeds)
def test_integer_weights_are_repetition_and_removal(name, seed):
    X, y, kernel, keywords = core_arguments(name, seed)
    weights = np.array([1, 0, 2, 1, 3, 0, 1, 1, 2, 1, 0, 1, 1, 2])
    keywords.pop("weights", None)
    weighted = state(name, X, y, kernel, keywords | {"weights": weights}).solve()
    repeated = state(name, X.repeat(weights, axis=0), y.repeat(weights), kernel, keywords).solve()
    assert weighted.value == pytest.approx(repeated.value, rel=1e-8, abs=1e-12)
    assert len(weighted.coef) == len(y)
    assert np.abs(weighted.coef[weights == 0]).max() <= 1e-9 * np.abs(weighted.coef).max()


@pytest.mark.parametrize("name", IN_RKHS)
@seeded(4)
@given(seed=seeds)
def test_centres_off_the_data_never_lower_the_optimum(name, seed):
    """The wider problem is written in plain cvxpy, with no use of the representer theorem."""
    X, y, _, keywords = core_arguments(name, seed)
    keywords = {key: value for key, value in keywords.items() if key != "weights"} | {"degree": 0}
    kernels = [Laplacian(0.7), Laplacian(0.1)][: 1 + (name == "mkl")]
    centres = np.vstack([X, np.random.default_rng(seed + 1).uniform(-0.2, 1.2, size=(15, 2))])
    coefs = [cp.Variable(len(centres)) for _ in kernels]
    r = sum(k(X, centres) @ c for k, c in zip(kernels, coefs, strict=True)) + cp.Variable() - y
    norms = [cp.norm(np.linalg.cholesky(k(centres)).T @ c) for k, c in zip(kernels, coefs, strict=True)]
    penalty, lam = cp.square(sum(norms)) / 2, keywords.get("lam")
    if name == "interpolation":
        wider = cp.Problem(cp.Minimize(penalty), [r == 0])
    elif name == "smoothing_spline":
        wider = cp.Problem(cp.Minimize(cp.sum_squares(r) / 2 + lam * penalty))
    elif name == "l1_spline":
        wider = cp.Problem(cp.Minimize(penalty + cp.norm1(r) / lam))
    else:
        wider = cp.Problem(cp.Minimize(penalty + keywords["C"] * cp.sum(cp.pos(cp.abs(r) - 0.1))))
    solution = state(name, X, y, kernels if name == "mkl" else kernels[0], keywords).solve()
    assert plain_value(wider) == pytest.approx(solution.value, rel=1e-6)


def test_centres_off_the_data_do_lower_the_optimum_of_k_lasso():
    """So the test above can fail: no representer theorem stands behind an L1 penalty on coefficients."""
    x, y = np.array([0.0, 1.0]), np.array([1.0, 1.0])
    on_data = formulations.k_lasso(x, y, Gaussian(1), lam=0.1).solve()
    g = km.Expansion(Gaussian(1), [0, 0.5, 1])
    wider = km.Problem(cp.Minimize(cp.sum_squares(g(x) - y) / 2 + 0.1 * cp.norm1(g.coef))).solve()
    assert wider.value < 0.9 * on_data.value


@seeded(5)
@given(seed=seeds)
def test_the_further_duals(seed):
    arguments = core_arguments("l1_spline", seed)
    value = state("l1_spline", *arguments).solve().value
    assert plain_value(state("l1_spline_split_dual", *arguments)) == pytest.approx(value, rel=1e-6)
    arguments = _, y, _, keywords = core_arguments("k_lasso", seed)
    total = np.sum(keywords.get("weights", 1) * y**2) / 2
    value = state("k_lasso", *arguments).solve().value
    assert plain_value(state("k_lasso_second_dual", *arguments)) == pytest.approx(total - value, rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_mkl_weights_are_the_duals_multipliers_and_the_shares_of_the_norms(form):
    X, y = sample(n=40, features=2)
    kernels = [Gaussian(0.02), Gaussian(0.3), Gaussian(30), Linear()]
    problem = formulations.mkl(X, y, kernels, C=3, epsilon=0.1)
    solution = problem.solve(form=form)
    written = formulations.mkl_dual(X, y, kernels, C=3, epsilon=0.1)
    plain_value(written)
    d = solution["d"]
    assert d == pytest.approx([c.dual_value.item() for c in written.constraints[:4]], abs=1e-4)
    assert d[2] == 0
    norms = np.array([km.norm(solution[f"f{m}"]) for m in range(4)])
    assert d == pytest.approx(norms / norms.sum())
    learned = solution[problem.model].kernel
    assert learned(X) == pytest.approx(sum(weight * k(X) for weight, k in zip(d, kernels, strict=True)))
    assert learned(QUERY, X) @ solution.coef + solution.offset == pytest.approx(solution.predict(QUERY))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", CONIC_SOLVERS)
def test_the_offset_is_right_when_no_support_vector_is_free(solver, form):
    X, y = sample(n=20)
    solution = formulations.svr(X, y, Gaussian(0.1), C=1e-3, epsilon=0).solve(solver, form)
    assert np.abs(solution.coef) == pytest.approx(1e-3)
    low, high = np.sort(y - Gaussian(0.1)(X) @ solution.coef)[9:11]
    assert low - 1e-12 <= solution.offset[0] <= high + 1e-12


@pytest.mark.parametrize("name", CORE[1:])
def test_targets_and_weights_may_be_the_callers_parameters(name):
    X, y, kernel, keywords = core_arguments(name, 3)
    target, weights = cp.Parameter(len(y), value=y), cp.Parameter(len(y), nonneg=True, value=np.ones(len(y)))
    arguments = (X, target, kernel, keywords | {"weights": weights})
    problem, written = state(name, *arguments), state(f"{name}_dual", *arguments)
    for seed in range(3):
        weights.value = np.random.default_rng(seed).multinomial(len(y), np.ones(len(y)) / len(y))
        target.value = y + seed
        fresh = state(name, X, target.value, kernel, keywords | {"weights": weights.value}).solve()
        assert problem.solve().value == pytest.approx(fresh.value, rel=1e-7, abs=1e-12)
        assert plain_value(written) == pytest.approx(fresh.value, rel=1e-5, abs=1e-8)
