"""Time, support vectors and test error against n, for an SVM on the checkerboard."""

import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.svm import SVC

import kmopt as km
from problems.benchmarks.data import checkerboard

C = 1e5


def by_kmopt(X, y):
    solution = km.formulations.svm(X, y, km.kernels.Gaussian(1), C=C).solve()
    return len(solution.support), solution.predict


def by_libsvm(X, y):
    fitted = SVC(C=C, gamma=1, cache_size=2000).fit(X, y)
    return len(fitted.support_), fitted.decision_function


def draw(path, seed, sizes=(300, 1_000, 3_000, 10_000, 30_000, 100_000)):
    figure, (X_test, y_test) = Figure(figsize=(11, 3.2), layout="constrained"), checkerboard(50_000, seed + 1)
    panels = figure.subplots(1, 3)
    for name, fit, style in [("kmopt", by_kmopt, "o-"), ("libsvm", by_libsvm, "x--")]:
        rows = []
        for n in (2_000, *sizes):  # the first fit only loads the code
            X, y = checkerboard(n, seed)
            started = time.perf_counter()
            support, scores = fit(X, y)
            rows.append((time.perf_counter() - started, support, 100 * np.mean(scores(X_test) * y_test <= 0)))
        for panel, column in zip(panels, np.transpose(rows[1:]), strict=True):
            panel.loglog(sizes, column, style, label=name)
    for panel, title in zip(panels, ["seconds", "support vectors", "test error, %"], strict=True):
        panel.set(xlabel="n", title=title)
    panels[0].legend()
    figure.savefig(path, dpi=80)
