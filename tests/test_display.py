"""Pictures, notebook tables and data frames."""

import io
import sys

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure

import kmopt as km
from kmopt import plots
from kmopt.kernels import Gaussian
from tests.support import family, sample

X, Y = sample(n=30)
HOSTILE = r"<script>$\x$ & _"


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def points(ax, label):
    return next(item for item in ax.collections if item.get_label() == label).get_offsets()


def test_fit_rings_the_support_vectors(ax):
    solution = km.formulations.svr(X, Y, Gaussian(0.1), C=5, epsilon=0.2).solve()
    plots.fit(solution, X, Y, ax=ax)
    assert np.array_equal(points(ax, "support"), np.c_[X, Y][solution.support])
    assert ax.lines[0].get_ydata() == pytest.approx(solution.predict(ax.lines[0].get_xdata()))


def test_the_boundary_is_where_the_score_is_zero(ax):
    (samples, y), solution = sample(0, 14, features=2), family()["svm"]().solve()
    plots.boundary(solution, samples, np.sign(y - np.median(y)), ax)
    contours = next(item for item in ax.collections if hasattr(item, "levels"))
    assert np.abs(solution.predict(contours.get_paths()[1].vertices)).max() < 0.02


def test_kkt_marks_the_rows_at_fault(ax):
    problem = km.formulations.svr(np.arange(9), np.sin(np.arange(9)), Gaussian(0.01), C=9, epsilon=0.1, degree=None)
    coef = problem.solve().coef + 0.3 * (np.arange(9) == 4)
    plots.kkt(km.check(problem, coef=coef), ax)
    assert (len(points(ax, "holds")), points(ax, "violates")[0, 0]) == (8, pytest.approx(0.4))


def test_kernel_weights(ax):
    solution = family()["mkl"]().solve()
    assert [bar.get_width() for bar in plots.kernel_weights(solution, ax).patches] == pytest.approx(solution["d"])


def test_paths(ax):
    problem = family()["k_lasso"]()
    path = problem.path("lam")
    assert len(plots.coefficient_path(path, ax=ax).lines) == 14 + len(path.knots)
    ax.clear()
    penalty, loss = plots.tradeoff(path, ax=ax).lines[0].get_xydata()[0]
    first = path(path.grid()[0])
    assert (penalty, loss + first.parameters["lam"] * penalty) == pytest.approx(
        (np.abs(first.coef).sum(), first.value)
    )


def test_users_names_stay_text(ax):
    def state(X, y):
        a, weight = cp.Variable(2, name=HOSTILE), cp.Parameter(nonneg=True, value=1, name=HOSTILE)
        f = km.Function(Gaussian(0.1))
        return km.Problem(cp.Minimize(km.sqnorm(f) + weight * cp.norm1(f(X) - y) + cp.sum_squares(a - 1)))

    problem = state(X, Y)
    table = km.compare(problem, {HOSTILE: ("CLARABEL", {}), "other": (HOSTILE, {})}, ["dual"])
    wrong = km.check(problem, coef=np.ones(30)).with_hints(HOSTILE)
    for shown in (table, wrong, problem.solve()):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()
    assert table.to_frame()["solver"].tolist() == [HOSTILE, "other"]
    assert not wrong.to_frame().loc["gap", "ok"]
    assert len(plots.comparison(table, ax).patches) == 2
    tuning = km.tune(state, X, Y, {HOSTILE: [1, 10]}, cv=2)
    curve = plots.validation_curve(tuning, ax=ax.figure.add_subplot()).lines[0]
    assert curve.get_ydata() == pytest.approx(tuning.mean_scores)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(km.KmoptError, match=r"\.\[plots\]"):
        plots.kkt(family()["svr"]().solve())
