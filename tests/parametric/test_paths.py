import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmopt as km
from kmopt import formulations as F
from kmopt.kernels import Cubic, Gaussian, Laplacian, Linear
from tests.support import (
    family,
    grid,
    hints,
    reference_cases,
    reference_data,
    reference_kernel,
    sample,
    seeded,
    seeds,
)

CASES = reference_cases("lasso_path", "k_lasso_path", "svm_path")


@pytest.mark.parametrize("name", ["diabetes_lasso_path", "topo_k_lasso_path_gaussian"])
def test_lasso_paths_match_lars(name):
    case = CASES[name]
    (X, y), knots = reference_data(case), [knot for knot in case["expected"]["knots"][::-1] if knot["lam"]]
    if case["kernel"]:
        path = F.k_lasso(X, y, reference_kernel(case), lam=1).path("lam", lower=knots[0]["lam"])
        coefficients = path.coef()
    else:
        a, lam = cp.Variable(X.shape[1]), cp.Parameter(nonneg=True)
        path = km.Problem(cp.Minimize(cp.sum_squares(X @ a - y) / 2 + lam * cp.norm1(a))).path(lam)
        coefficients = path.evaluate(a)
        assert path(0)[a] == pytest.approx(np.linalg.lstsq(X, y)[0])
    assert path.knots == pytest.approx([knot["lam"] for knot in knots], rel=1e-8)
    expected = np.array([knot["coefficients"] for knot in knots])
    assert coefficients == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(coefficients == 0, np.abs(expected) < 1e-9)
    assert [path(value).value for value in path.knots] == pytest.approx([k["objective"] for k in knots], rel=1e-8)
    # lars lets λ fall.
    kinds = {"enters": "leaves", "leaves": "enters"}
    assert [(event.kind, event.index) for event in path.events] == [
        (kinds[kind], index) for knot in knots for kind in kinds for index in knot[kind]
    ]


def test_the_svm_path_matches_svmpath():
    case = CASES["wdbc_svm_path_gaussian"]
    knots, path = case["expected"]["knots"], F.svm(*reference_data(case), reference_kernel(case), C=1).path("C")
    assert path.knots == pytest.approx([knot["C"] for knot in knots], rel=1e-6)
    for knot, scores in zip(knots, path.predict(case["query"]), strict=True):
        assert path(knot["C"]).value == pytest.approx(knot["objective"], rel=1e-8)
        difference = scores - knot["predictions"]
        assert np.abs(difference - (not knot["intercept_unique"]) * difference.mean()).max() < 1e-5


def test_ties():
    path = F.k_lasso(grid(3), [0.5, 0, 0.5], Gaussian(0.18), lam=1).path("lam")
    assert path(0.15).coef == pytest.approx([0.310867, 0, 0.310867], abs=1e-6)
    assert [(event.kind, event.index) for event in path.events[-2:]] == [("leaves", 0), ("leaves", 2)]


def test_a_singular_elbow():
    x = np.array([-2, -1, -1, 1, 1, 2])
    path = F.svm(x, np.sign(x), Linear(), C=1).path("C")
    assert path.knots == pytest.approx([1 / 16, 1 / 8, 1 / 4], rel=1e-12)
    slopes = [np.diff(path(C).predict([0, 1])).item() for C in (0.01, 0.1, 0.2, 5, np.inf)]
    assert slopes == pytest.approx([0.08, 0.5, 0.8, 1, 1])


def data_of(kind, seed, n):
    X, y = sample(seed, n, features=2)
    if kind == "gridded":
        X = np.reshape(np.meshgrid(grid(4), grid(n // 4)), (2, -1)).T
        y = np.round(2 * np.sin(5 * X[:, 0] + seed % 3 * X[:, 1])) / 2
    elif kind == "symmetric":
        X, y = np.r_[X[: n // 2], 1 - X[: n // 2]], np.tile(y[: n // 2], 2)
    elif kind == "duplicated":
        rows = np.random.default_rng(seed).integers(0, n // 2, n)
        X, y = X[rows], np.r_[y[rows[:-2]], y[-2:]]
    return X, y


def with_l1(loss):
    def state(X, y, labels, kernel):
        g, lam = km.Expansion(kernel, X, degree=0), cp.Parameter(nonneg=True, name="lam", value=0.3)
        return km.Problem(cp.Minimize(cp.sum(loss(g(X), y, labels)) + lam * cp.norm1(g.coef))), "lam"

    return state


def shifted(X, y, labels, kernel):
    f, t = km.Function(kernel, degree=0), cp.Parameter(name="t")
    return km.Problem(cp.Minimize(km.sqnorm(f) + 3 * cp.norm1(f(X) - y - t * labels))), "t"


def weighted_norm(X, y, labels, kernel):
    f, lam = km.Function(kernel, degree=0), cp.Parameter(nonneg=True, name="lam")
    return km.Problem(cp.Minimize(lam * km.sqnorm(f) + cp.sum(km.hinge(f(X), labels)) + f(X[:1])[0] / 3)), "lam"


def boxed(X, y, labels, kernel):
    a, bound = cp.Variable(2), cp.Parameter(nonneg=True, name="bound")
    return km.Problem(cp.Minimize(cp.sum_squares(X @ a - y) + cp.sum_squares(a) / 9), [cp.abs(a) <= bound]), "bound"


def named(name, parameter, labelled=False, **keywords):
    def state(X, y, labels, kernel):
        data = (X,) if name == "one_class_svm" else (X, labels if labelled else y)
        return getattr(F, name)(*data, kernel, **keywords), parameter

    return state


CRITERIA = {
    "k_lasso": named("k_lasso", "lam", lam=0.1),
    "l1_spline": named("l1_spline", "lam", lam=0.1),
    "svr in C": named("svr", "C", C=3, epsilon=0.25),
    "svr in epsilon": named("svr", "epsilon", C=3, epsilon=0.1),
    "svm": named("svm", "C", True, C=1),
    "one_class_svm": named("one_class_svm", "nu", nu=0.4),
    "quantile in C": named("quantile", "C", C=1, tau=0.25),
    "quantile in tau": named("quantile", "tau", C=3, tau=0.5),
    "k_lad_lasso": named("k_lad_lasso", "lam", lam=0.3),
    "lp_svr": named("lp_svr", "C", C=1, epsilon=0.1),
    "l1_svm": named("l1_svm", "C", True, C=1),
    "squared l1_svm": named("l1_svm", "C", True, C=1, power=2),
    "k_dantzig": named("k_dantzig", "t", t=0.1),
    "huber_spline in t": named("huber_spline", "t", lam=0.1, t=0.1),
    "huber lasso": with_l1(lambda scores, y, labels: cp.huber(scores - y, 0.2)),
    "shifted": shifted,
    "weighted norm": weighted_norm,
    "boxed": boxed,
}


@pytest.mark.parametrize("name", CRITERIA)
@seeded(8)
@given(seeds, st.sampled_from(["random", "gridded", "symmetric", "duplicated"]), st.sampled_from([0, 1, 2]))
def test_paths_are_certified_and_agree_with_clarabel(name, seed, kind, which):
    X, y = data_of(kind, seed, 16)
    labels, kernel = (
        np.where(y > np.median(y) - 1e-9 * (seed % 2), 1.0, -1.0),
        [Laplacian(0.7), Gaussian(0.1), Linear()],
    )
    labels[:2] = [1, -1]
    problem, parameter = CRITERIA[name](X, y, labels, kernel[which])
    path, random = problem.path(parameter), np.random.default_rng(seed)
    points = np.unique(np.r_[path.knots, path.grid(2)])
    between = points[:-1] + random.uniform(size=len(points) - 1) * np.diff(points)
    assert all(path(knot).certificate for knot in path.knots[-1:])
    for value in random.permutation(np.r_[path.knots[:-1], between])[:8]:
        solution = path(value)
        assert solution.status == "optimal"
        # An optimum of 0, or one near the end of floating point, may need a polish.
        assert not (solution.iterations and solution.value and 1e-3 < value < 1e3)
    problem.param_dict[parameter].value = value
    assert solution.value == pytest.approx(problem.solve("CLARABEL").value, rel=1e-7, abs=1e-12)


def test_the_solution_bends_at_each_knot_and_nowhere_else():
    X, y = data_of("duplicated", 3, 24)
    path = F.svr(X, y, Laplacian(0.7), C=1, epsilon=0.1, degree=None).path("C")
    points = np.r_[0, path.knots, 2 * path.knots[-1]]
    slopes = np.diff(path.predict(X, points), axis=0) / np.diff(points)[:, None]
    assert np.abs(np.diff(slopes, axis=0)).max(axis=1).min() > 1e-6
    halves = (path.predict(X, points[:-1] + np.diff(points) / 2) - path.predict(X, points[:-1])) / np.diff(points)[
        :, None
    ]
    assert 2 * halves == pytest.approx(slopes, abs=1e-7)


def test_a_linear_program_jumps():
    m, tau = cp.Variable(), cp.Parameter(nonneg=True, value=0.4)
    path = km.Problem(cp.Minimize(cp.sum(km.pinball(np.array([1, 2, 4, 8]) - m, tau)))).path(tau)
    assert (path.lower, path.upper) == pytest.approx((0, 1))
    assert path.knots == pytest.approx([0.25, 0.5, 0.75])
    assert path.jumps.all()
    assert path.evaluate(m, [0.2499, 0.2501, 0.6, 0.9]) == pytest.approx([1, 2, 4, 8])


@pytest.mark.parametrize("name", ["l1_spline", "smoothing_spline", "coefficient_ridge", "k_lad_lasso"])
def test_a_weight_of_zero_interpolates(name):
    X, y = sample(0, 14, features=2)
    problem = family()[name]()
    before, limit = problem.param_dict["lam"].value, problem.path("lam")(0)
    assert limit.predict(X) == pytest.approx(y, abs=1e-7)
    assert limit.predict(X / 2) == pytest.approx(family()["interpolation"]().solve().predict(X / 2), abs=1e-7)
    assert limit.parameters["lam"] == 0 or "limit at lam = 0" in hints(limit.certificate)
    assert problem.param_dict["lam"].value == before


def test_the_l1_spline_on_cubics_ends_in_the_natural_spline():
    path = F.l1_spline([0, 1, 1, 2], [0, 1, 1, 0], Cubic(), lam=1).path("lam")
    assert path(0).predict([0.5]) == pytest.approx([0.6875])


def test_a_path_ends_where_the_problem_becomes_infeasible():
    problem = F.tube_interpolation([0, 1, 1, 2], [0, 1, 2, 0], Laplacian(1), epsilon=0.1)
    with pytest.warns(km.NotCertifiedWarning, match="stops at epsilon = 0.5, short of 0.2"):
        path = problem.path("epsilon", lower=0.2)
    with pytest.warns(km.NotCertifiedWarning):
        assert path(0.3).status == "infeasible"
    assert path(0.5 + 1e-9).status == "optimal"


def test_a_path_ends_where_floating_point_does():
    path = F.svr(*sample(n=40), Gaussian(0.1), C=1e12, epsilon=0.01).path("C")
    assert 1e5 < path.upper < 1e12
    assert all(path(value, tol=1e-5).iterations == 0 for value in path.knots[-3:])


@pytest.mark.parametrize(
    ("problem", "parameter", "reason"),
    [
        (family()["huber_spline"], "lam", "curved"),
        (lambda: family()["svm"](power=2), "C", "curved"),
        (family()["logistic"], "C", "logistic"),
        (family()["mkl"], "C", "weights of the kernels"),
        (family()["norm_bounded_spline"], "bound", "bounded norms"),
        (
            lambda: family()["svr"](epsilon=cp.Parameter(nonneg=True, name="e", value=0.1) ** 2),
            "e",
            "linear neither",
        ),
    ],
)
def test_where_there_is_no_path_it_says_why(problem, parameter, reason):
    with pytest.raises(km.InputError, match=f"{reason}.*sweep"):
        problem().path(parameter)


def test_a_kink_in_the_data_is_not_missed():
    a, p = cp.Variable(3), cp.Parameter(nonneg=True, value=1.0)
    problem = km.Problem(cp.Minimize(cp.sum_squares(a - [1, 5, 9]) + cp.minimum(p, 3 + p / 2) * cp.norm1(a)))
    with pytest.raises(km.InputError, match="not linear in it over the whole range"):
        problem.path(p)


def test_bad_arguments_and_pickling():
    problem = family()["svr"]()
    with pytest.raises(km.InputError, match="empty"):
        problem.path("C", 2, 1)
    path = pickle.loads(pickle.dumps(problem.path("C", 1, 2)))
    problem.param_dict["epsilon"].value = 0.5
    assert path(2).value == pytest.approx(family()["svr"](C=2).solve().value)
    with pytest.raises(km.InputError, match="outside the path's range"):
        path(3)


def test_a_region_is_where_the_solution_is_affine():
    (X, _), problem = sample(0, 14, features=2), family()["svr"]()
    region = problem.region("C", "epsilon")
    corners, coef, scores = region.corners(), region.coef, region.predict(X)
    assert (3, 0.1) in region
    for corner in corners:
        inside, outside = (corners.mean(axis=0) + share * (corner - corners.mean(axis=0)) for share in (0.99, 1.05))
        assert inside in region
        assert outside not in region
        solution = family()["svr"](C=inside[0], epsilon=inside[1]).solve("CLARABEL")
        assert coef.intercept + inside @ coef.slopes == pytest.approx(solution.coef, abs=1e-8)
        assert scores.intercept + inside @ scores.slopes == pytest.approx(solution.predict(X), abs=1e-8)
        assert region(*inside).iterations == 0
        if outside.min() > 0:
            beyond = family()["svr"](C=outside[0], epsilon=outside[1]).solve()
            assert np.abs(coef.intercept + outside @ coef.slopes - beyond.coef).max() > 1e-6


def test_the_offset_rests_once_the_tube_holds_all_the_data():
    path = F.svr([0, 1], [0, 1], Gaussian(0.5), C=1, epsilon=0.1).path("epsilon")
    assert path.predict([0.5], [10, 1e4]).ravel() == pytest.approx([0.5, 0.5])
    assert path(np.inf).predict([3]) == pytest.approx([0.5])


def test_zero_as_a_knot_and_as_an_ordinary_value():
    x, t = cp.Variable(2), cp.Parameter()
    path = km.Problem(cp.Minimize(t * x[0] + x[1]), [x >= 0, x <= 1]).path(t, -2, 2)
    assert (path.knots.tolist(), path.jumps.tolist()) == ([0], [True])
    problem = km.Problem(cp.Maximize(x[0] + t * x[1]), [x >= 0, x[0] + 2 * x[1] <= 4, 3 * x[0] + x[1] <= 6])
    assert [s.value for s in problem.sweep(t, [-1, 0, 1], strategy="exact")] == pytest.approx([2, 2, 2.8])


def test_soft_thresholding():
    x, t = cp.Variable(3), cp.Parameter(nonneg=True)
    squares = cp.sum_squares(x - [1, 2, -3]) / 2
    assert km.Problem(cp.Minimize(squares)).solve()[x] == pytest.approx([1, 2, -3])
    problem = km.Problem(cp.Minimize(squares + t * cp.norm1(x)))
    assert problem.path(t).knots == pytest.approx([1, 2, 3])
    assert [s.value for s in problem.sweep(t, [0, 1], strategy="exact")] == pytest.approx([0, 4.5])
    for clipped in (cp.maximum(t, 1.5) * cp.norm1(x), cp.maximum(t, 0.1) * cp.sum_squares(x + x[0])):
        with pytest.raises(km.InputError, match="no exact path"):
            km.Problem(cp.Minimize(squares + clipped)).path(t)


def test_a_narrow_feasible_range_is_found():
    x, t = cp.Variable(2), cp.Parameter(value=10.5)
    path = km.Problem(cp.Minimize(cp.sum_squares(x)), [x >= 5, x <= [6, 7], cp.sum(x) == t]).path(t)
    assert [path.lower, *path.knots, path.upper] == pytest.approx([10, 12, 13])
