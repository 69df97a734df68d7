import io
import sys
from functools import partial

import cvxpy as cp
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import kmopt as km
from kmopt._util import progress
from kmopt.formulations import smoothing_spline, svm, svr, tube_interpolation
from kmopt.kernels import Gaussian, Laplacian
from tests.support import sample

X, Y = sample(n=40, features=2)
SVR = partial(svr, kernel=Gaussian(0.3), C=1, epsilon=0.1, degree=None)  # an offset need not be unique


def test_a_grid_matches_scikit_learn():
    def state(X, y, gamma):
        return smoothing_spline(X, y, Gaussian(gamma=gamma), lam=1)

    cv, gammas, lams = KFold(4), [0.5, 3, 20], [1e-3, 0.03, 1]
    peer = GridSearchCV(
        KernelRidge(kernel="rbf"), {"alpha": lams, "gamma": gammas}, scoring="neg_mean_squared_error", cv=cv
    )
    peer.fit(X, Y)
    for grid in ({"lam": lams, "gamma": gammas}, {"gamma": gammas, "lam": lams}):
        tuning = km.tune(state, X, Y, grid, cv=cv)
        frame = tuning.to_frame().sort_values(["lam", "gamma"])
        assert frame["score"].to_numpy() == pytest.approx(-peer.cv_results_["mean_test_score"])
        assert tuning.best == {"lam": peer.best_params_["alpha"], "gamma": peer.best_params_["gamma"]}
        assert tuning.solution.predict(X) == pytest.approx(peer.predict(X))


def test_a_path_gives_the_scores_of_separate_solves():
    along = km.tune(SVR, X, Y, {"epsilon": [0.05, 0.2]}, path="C", lower=0.1, upper=100, count=7, cv=3)
    assert along.scores == pytest.approx(km.tune(SVR, X, Y, along.values, cv=3).scores)
    assert along.solution.parameters == along.best


def test_leaving_one_out_matches_the_closed_form():
    state = partial(smoothing_spline, kernel=Gaussian(0.3), lam=1, degree=0)
    tuning = km.tune(state, X[:15], Y[:15], path="lam", count=5, cv=LeaveOneOut())
    assert tuning.mean_scores == pytest.approx(
        state(X[:15], Y[:15]).path("lam").leave_one_out(tuning.values["lam"])
    )


def test_labels_are_scored_by_their_error_rate():
    labels, cv = np.sign(Y), StratifiedKFold(3)
    tuning = km.tune(partial(svm, kernel=Gaussian(0.3)), X, labels, {"C": [3, 100]}, cv=cv)
    for C, scores in zip([3, 100], tuning.scores, strict=True):
        assert 1 - scores == pytest.approx(cross_val_score(SVC(C=C, gamma=1 / 0.3, tol=1e-8), X, labels, cv=cv))


def test_an_uncertified_fit_is_never_chosen():
    state = partial(tube_interpolation, kernel=Laplacian(1))
    with pytest.warns(km.NotCertifiedWarning, match="2 of 4 fits"):
        tuning = km.tune(state, np.zeros(8), np.arange(8), {"epsilon": [0.1, 5]}, cv=2)
    assert tuning.best == {"epsilon": 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "values to try"),
        ({"grid": {"D": [1]}}, "it has C, epsilon"),
        ({"grid": {"C": [1]}, "cv": 41}, "cannot split"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(km.InputError, match=message):
        km.tune(SVR, X, Y, **arguments)


def test_folds_and_comparisons_run_on_a_dask_cluster():
    def work():
        rows = km.compare(SVR(X, Y), ["CLARABEL", "NATIVE"], n_jobs=n_jobs).rows
        return km.tune(SVR, X, Y, path="C", count=5, n_jobs=n_jobs).scores, [row.value for row in rows]

    n_jobs = None
    scores, values = work()
    cluster = LocalCluster(2, 1, host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        n_jobs = -1
        found = work()
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert found[0] == pytest.approx(scores)
    assert found[1] == pytest.approx(values)
    assert sum(done.values()) > 0


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    km.tune(SVR, X, Y, {"C": [1]}, cv=2)
    assert ("folds" in stream.getvalue()) == terminal


def test_a_keyword_may_share_its_name_with_a_parameter():
    scaled = km.tune(lambda X, y, C: SVR(X, y, C=C / 10), X, Y, {"C": [10, 100]}, cv=2)
    assert scaled.scores == pytest.approx(km.tune(SVR, X, Y, {"C": [1, 10]}, cv=2).scores)


def test_a_fold_that_lacks_a_class_is_scored_by_the_classes_that_it_has():
    def state(X, y, lam):
        fs = {label: km.Function(Gaussian(20.0)) for label in np.unique(y)}
        terms = [lam * km.sqnorm(f) + cp.sum_squares(f(X) - (y == label)) for label, f in fs.items()]
        return km.Problem(cp.Minimize(sum(terms)), model=list(fs.values()))

    y = np.r_[np.tile([1, 2, 3], 10), [0, 0, 0]]
    found = km.tune(state, 6 * np.eye(4)[y], y, {"lam": [0.1]}, cv=[(np.arange(21), np.arange(21, 33))])
    assert found.scores.item() == 3 / 12  # only the rows of the class 0 are wrong
