"""Fits that consist of many problems: their workers, their memory, their time and their predictions."""

import gc
import io
import pickle
import sys
import tempfile
import time
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import kmopt as km
from kmopt.estimators import SVC, CriterionClassifier, LogisticClassifier, fitting
from kmopt.kernels import Gaussian, Linear
from kmopt.kernels.caches import RowCache
from kmopt.solvers import monitor, parallel
from kmopt.solvers.series import Series


def blobs(n, classes, features=5, seed=0):
    random = np.random.default_rng(seed)
    y = random.permutation(n) % classes
    return 1.5 * np.random.default_rng(9).normal(size=(classes, features))[y] + random.normal(size=(n, features)), y


def typed(X, y, kernel):
    f, b = km.Function(kernel), cp.Variable(name="b")
    return km.Problem(cp.Minimize(km.sqnorm(f) / 2 + cp.sum(km.hinge(f(X) + b, y))), model=f + b)


@pytest.fixture
def travelled(monkeypatch, two_cores):
    """Start a worker at once, wait for it, and list the solutions that come back from it."""

    class Ready(parallel.Pool):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            give_up = time.monotonic() + 120
            while not self.has_room and time.monotonic() < give_up:
                time.sleep(0.05)

    found, load = [], parallel._Unpickler.load
    monkeypatch.setattr(fitting, "Pool", Ready)
    monkeypatch.setattr(fitting, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(fitting, "_STARTING_SECONDS", 0)
    monkeypatch.setattr(parallel._Unpickler, "load", lambda self: found.append(load(self)) or found[-1])
    return found


def test_pairs_from_a_worker_match_libsvm(travelled):
    (X, y), new = blobs(480, 8), blobs(100, 8, seed=1)[0]
    fitted, peer = SVC(gamma=0.2).fit(X, y), svm.SVC(gamma=0.2, tol=1e-9).fit(X, y)
    assert travelled
    assert fitted.certificate_.ok
    assert fitted.decision_function(new) == pytest.approx(peer.decision_function(new), abs=1e-5)
    assert pickle.loads(pickle.dumps(fitted)).predict(new).tolist() == fitted.predict(new).tolist()


def test_a_workers_solution_belongs_to_the_users_own_objects(travelled):
    problems = []
    fitted = CriterionClassifier(lambda X, y: problems.append(typed(X, y, Gaussian(5.0))) or problems[-1])
    X, y = blobs(480, 8)
    fitted.fit(X, y)
    assert travelled
    for problem, solution in zip(problems, fitted.solutions_, strict=True):
        assert (problem.value, problem.variables()[0].value) == (solution.value, solution["b"])
        assert solution[problem.model](X[:3]) == pytest.approx(solution.predict(X[:3]))
        assert km.check(problem, solution)


def test_a_problem_that_cannot_travel_is_solved_here(travelled):
    X, y = blobs(200, 5)
    fitted, plain = SVC(Gaussian(5.0).after(lambda X: X)).fit(X, y), SVC(Gaussian(5.0)).fit(X, y)
    assert fitted.decision_function(X) == pytest.approx(plain.decision_function(X), abs=1e-7)


@pytest.mark.parametrize("can_write", [True, False])
def test_workers_read_a_wide_table_from_a_file_that_is_then_removed(travelled, monkeypatch, tmp_path, can_write):
    X, y = blobs(240, 6, features=300)
    sizes, pickled = [], parallel.pickled_whole
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if can_write else tmp_path / "missing"))
    monkeypatch.setattr(parallel, "pickled_whole", lambda *a: sizes.append(len(job := pickled(*a))) or job)
    fitted, peer = SVC(gamma="scale").fit(X, y), svm.SVC(tol=1e-9).fit(X, y)
    assert travelled
    assert (max(sizes) < X[:80].nbytes / 4) == can_write
    assert not list(tmp_path.glob("kmopt-*"))
    assert fitted.decision_function(X) == pytest.approx(peer.decision_function(X), abs=1e-5)


def test_a_pair_that_is_solved_later_keeps_its_own_parameter_values(monkeypatch):
    (X, y), C = blobs(1800, 3), cp.Parameter(nonneg=True)

    def state(X, y):
        C.value = X.var()
        return km.formulations.svm(X, y, Gaussian(5.0), C=C)

    expected = [solution.value for solution in CriterionClassifier(state).fit(X, y).solutions_]
    monkeypatch.setattr(fitting, "_SHARE_OF_TIME", 0)
    fitted = CriterionClassifier(state, time_limit=1000).fit(X, y)
    assert [solution.value for solution in fitted.solutions_] == pytest.approx(expected)


def two_kernels(X, y):
    f, g = km.Function(Gaussian(5.0), degree=1), km.Function(Linear())
    loss = cp.sum(km.hinge(f(X) - 2 * g(X) + 0.3, y))
    return km.Problem(cp.Minimize(km.sqnorm(f) + km.sqnorm(g) + loss), model=f - 2 * g + 0.3)


def overwriting(X, y):
    X *= 2
    return typed(X, y, Gaussian(5.0))


@pytest.mark.parametrize("state", [two_kernels, overwriting])
def test_one_pass_gives_each_solutions_own_scores(state):
    X, y = blobs(120, 4)
    fitted = CriterionClassifier(state).fit(X, y)
    new = X.copy()
    X[:] = 0  # the fit has its own copy
    each = np.column_stack([solution.predict(new) for solution in fitted.solutions_])
    assert fitted._scores(new) == pytest.approx(each, abs=1e-10)
    assert np.abs(each).max() > 1


def test_prediction_computes_each_kernel_value_once(monkeypatch):
    X, y = blobs(300, 6)
    fitted, entries, matrix = SVC(gamma=0.2).fit(X, y), [], Gaussian._matrix
    monkeypatch.setattr(Gaussian, "_matrix", lambda k, X, Y: entries.append(len(X) * len(Y)) or matrix(k, X, Y))
    fitted.predict(X[:50])
    assert sum(entries) == 50 * len(fitted.support_)


def test_classes_against_the_rest_share_one_gram_matrix(monkeypatch):
    (X, y), entries, matrix = blobs(300, 6), [], Gaussian._matrix
    monkeypatch.setattr(Gaussian, "_matrix", lambda k, X, Y: entries.append(len(X) * len(Y)) or matrix(k, X, Y))
    LogisticClassifier(gamma=0.2).fit(X, y % 2)
    for_one = sum(entries)
    LogisticClassifier(gamma=0.2).fit(X, y)
    assert sum(entries) - for_one <= for_one + 5 * 300**2  # the checker evaluates a small fit afresh


class Unlisted(km.kernels.Kernel):
    """A user's kernel that has a setting, and no `_arguments`."""

    def __init__(self, width):
        self.width = width

    def _matrix(self, X, Y):
        return Gaussian(self.width)(X, Y)


def test_each_pair_predicts_with_its_own_kernel():
    X, y = blobs(90, 3)
    fitted = CriterionClassifier(lambda X, y: typed(X, y, 2 * Unlisted(X.var()))).fit(X, y)
    known = CriterionClassifier(lambda X, y: typed(X, y, 2 * Gaussian(X.var()))).fit(X, y)
    assert fitted.decision_function(X) == pytest.approx(known.decision_function(X), abs=1e-6)


def test_two_functions_on_a_users_kernel_have_their_own_gram_matrices():
    X, y = blobs(40, 2)

    def value(kind):
        f, g = km.Function(kind(1.0)), km.Function(kind(30.0))
        return km.Problem(cp.Minimize(km.sqnorm(f) + km.sqnorm(g) + cp.sum_squares(f(X) + g(X) - y))).solve().value

    assert value(Unlisted) == pytest.approx(value(Gaussian))
    assert Unlisted(1.0) == Unlisted(1.0) != Unlisted(2.0)


@pytest.mark.parametrize("state", [lambda X, y: typed(X, y, Gaussian(5.0)), overwriting])
def test_pairs_share_the_blocks_of_their_classes(monkeypatch, state):
    X, y = blobs(2400, 4, features=100)
    X, y = X / 10, np.r_[y[:100][::-1], y[100:]]  # a wrong label is a support vector in all its pairs
    monkeypatch.setattr(fitting, "cores", lambda: 1)
    entries, fill = [], RowCache._fill
    monkeypatch.setattr(RowCache, "_fill", lambda *a: entries.append(len(a[3]) * len(a[4])) or fill(*a))
    shared, with_sharing = CriterionClassifier(state).fit(X, y), sum(entries)
    monkeypatch.setattr(fitting, "recurring_groups", lambda *_: None)
    alone = CriterionClassifier(state).fit(X, y)
    assert shared.certificate_.ok
    assert shared.decision_function(X) == pytest.approx(alone.decision_function(X), abs=1e-6)
    # A `state` that changes the samples has no blocks in common with the table.
    assert (with_sharing < 0.9 * (sum(entries) - with_sharing)) == (state is not overwriting)


def test_a_fitted_estimator_keeps_one_copy_of_X_and_no_gram_matrix():
    X, y = blobs(2400, 6, features=300)
    SVC(gamma="scale").fit(X[:1700], y[:1700] % 3)  # loads the code
    tracemalloc.start()
    fitted = SVC(gamma="scale").fit(X, y)
    fitted.predict(X[:10])
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2 * X.nbytes  # the pairs' own samples would take 5 times, and their matrices 13 times


def test_memory_bounds_the_whole_fit():
    X, y = blobs(4500, 3)
    unbounded = SVC(gamma=0.5, C=10).fit(X, y)
    tracemalloc.start()
    bounded = SVC(gamma=0.5, C=10, memory=2e7).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e7  # one pair's Gram matrix has 7.2e7 bytes
    assert bounded.decision_function(X) == pytest.approx(unbounded.decision_function(X), abs=1e-4)
    with pytest.raises(km.InputError, match="only the NATIVE"):
        SVC(solver="SCS", memory=1e8).fit(X, y)


def test_the_time_limit_is_for_the_whole_fit(monkeypatch):
    limits, solve = [], Series.solve
    monkeypatch.setattr(Series, "solve", lambda *a: limits.append(a[-1].time_limit) or solve(*a))
    X, y = blobs(200, 5)
    SVC(time_limit=1000).fit(X, y)
    assert limits[0] == pytest.approx(400, rel=0.01)
    assert 900 < limits[-1] < limits[-2] < 1000


def test_problems_that_need_more_than_their_share_get_the_time_that_is_left(monkeypatch):
    X, y = blobs(3300, 3)
    expected = SVC(gamma=0.2).fit(X, y).decision_function(X[:50])
    monkeypatch.setattr(fitting, "_SHARE_OF_TIME", 0)
    assert SVC(gamma=0.2, time_limit=1000).fit(X, y).decision_function(X[:50]) == pytest.approx(expected, abs=1e-7)


def test_a_stopped_fit_warns_once_and_still_predicts():
    X, y = blobs(3300, 3)
    with pytest.warns(ConvergenceWarning, match="user_limit. Of its 3 problems, 3 lack") as caught:
        fitted = SVC(time_limit=1e-6).fit(X, y)
    assert len(caught) == 1
    assert fitted.certificate_.gap > 0.1
    assert fitted.predict(X).shape == y.shape


def test_too_many_classes_are_refused_at_once():
    with pytest.raises(km.InputError, match="10,000 classes"):
        SVC().fit(np.arange(30_000.0)[:, None], np.arange(30_000) // 3)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_solve_shows_its_progress_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(monitor, "PATIENCE", 0)
    SVC().fit(*blobs(1200, 2))
    assert ("violation" in stream.getvalue()) == terminal
