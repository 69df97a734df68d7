"""Criteria that no list names, which can be stated both in kmopt and in plain cvxpy."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import kmopt as km
from kmopt.kernels import Gaussian, Laplacian
from tests.support import root, sample

X, Y = sample(n=16)
GRID = np.linspace(0, 1, 6)[:, None]
LABELS = np.where(Y > 0, 1.0, -1.0)
KERNEL = Laplacian(0.5) + Gaussian(0.1)
L = root(KERNEL(np.vstack([X, GRID])))
KNOWN = np.linspace(-1, 1, 6)


class Plain:
    """A function on X and GRID as values L w + b, with ‖f‖ = ‖w‖."""

    def __init__(self, w=None, b=None):
        self.w = cp.Variable(L.shape[1]) if w is None else w
        self.b = cp.Variable() if b is None else b

    def __call__(self, points):
        return (L[: len(X)] if points is X else L[len(X) :]) @ self.w + self.b

    def __add__(self, other):
        return Plain(self.w + other.w, self.b + other.b)

    def __sub__(self, other):
        return self + -1 * other

    def __rmul__(self, factor):
        return Plain(factor * self.w, factor * self.b)


PLAIN = SimpleNamespace(
    new=Plain,
    known=Plain(L[len(X) :].T @ KNOWN, 0.0),
    norm=lambda f: cp.norm(f.w),
    sqnorm=lambda f: cp.sum_squares(f.w),
)
KMOPT = SimpleNamespace(
    new=lambda: km.Function(KERNEL, degree=0),
    known=km.KnownFunction(KERNEL, GRID, KNOWN),
    norm=km.norm,
    sqnorm=km.sqnorm,
)

LOSSES = {
    "square": lambda r: cp.sum_squares(r),
    "absolute": lambda r: cp.norm1(r),
    "tube": lambda r: cp.sum(km.epsilon_insensitive(r, 0.1)),
    "squared tube": lambda r: cp.sum_squares(km.epsilon_insensitive(r, 0.1)),
    "pinball": lambda r: cp.sum(km.pinball(r, 0.8)),
    "expectile": lambda r: cp.sum(0.8 * cp.square(cp.pos(r)) + 0.2 * cp.square(cp.neg(r))),
    "huber": lambda r: cp.sum(cp.huber(r, 0.2)),
    "hinge": lambda r: cp.sum(km.hinge(r + Y, LABELS)),
    "huberised hinge": lambda r: cp.sum(cp.huber(km.hinge(r + Y, LABELS), 0.5)),
    "three slopes": lambda r: cp.sum(cp.maximum(-r, r / 2, 2 * r - 0.3)),
    "absolute and square": lambda r: cp.sum(cp.abs(r) + cp.square(r)),
    "largest": lambda r: 10 * cp.norm_inf(r),
    "range": lambda r: 5 * (cp.max(r) - cp.min(r)) + cp.abs(cp.mean(r)),
    "largest three": lambda r: 3 * cp.sum_largest(cp.abs(r), 3),
    "euclidean": lambda r: 3 * cp.norm(r),
    "groups": lambda r: cp.sum(cp.norm(cp.reshape(r, (4, 4), order="F"), axis=1)),
    "cubic": lambda r: cp.sum(cp.power(cp.abs(r), 3)),
    "p-norm": lambda r: 2 * cp.pnorm(r, 1.5),
    "logistic": lambda r: cp.sum(cp.logistic(-cp.multiply(LABELS, r + Y))),
    "poisson": lambda r: cp.sum(cp.exp(r + Y) - cp.multiply(np.round(np.exp(Y)), r + Y)),
    "soft maximum": lambda r: 4 * cp.log_sum_exp(cp.hstack([r, -r])),
    "nuclear": lambda r: cp.normNuc(cp.reshape(r, (4, 4), order="C")),
    "correlated": lambda r: cp.quad_form(r, Gaussian(0.01)(X) + np.eye(16)),
    "differences": lambda r: cp.tv(r) + cp.sum_squares(cp.cumsum(r)) / 16,
    "sparse map": lambda r: cp.norm1(sp.eye_array(16, format="csr")[::2] @ r) + cp.sum_squares(r[[1, 3, 3]]),
}


def penalties(m, f, g):
    d = cp.Variable(2, nonneg=True)
    weighted = cp.quad_over_lin(m.norm(f), d[0]) + 2 * cp.quad_over_lin(m.norm(g), d[1])
    return {
        "squares": (m.sqnorm(f) + 3 * m.sqnorm(g), []),
        "norms": (m.norm(f) + m.norm(g) / 2, []),
        "balls": (0, [m.sqnorm(f) <= 1, m.norm(g) <= 0.3]),
        "ball and square": (m.sqnorm(f) + cp.square(m.norm(g)), [m.sqnorm(f) <= 0.1]),
        "coupled squares": (m.sqnorm(f) + m.sqnorm(g) + 2 * m.sqnorm(f - 3 * g), []),
        "sum and difference": (m.sqnorm(f + g) + m.norm(f - g), []),
        "coupled norms": (m.norm(f) + m.norm(g) + m.norm(f - g) / 2, []),
        "near a known function": (m.sqnorm(f - m.known) + m.sqnorm(g) + m.sqnorm(f) / 2, []),
        "ball around a known function": (m.sqnorm(g), [m.norm(f - m.known) <= 1]),
        "squared sum": (cp.square(m.norm(f) + 2 * m.norm(g)), []),
        "kernel weights": (weighted, [np.array([1, 2]) @ d <= 3]),
        "priced kernel weights": (weighted + cp.sum(d), []),
        "largest norm": (cp.maximum(m.norm(f), m.norm(g)), []),
    }


def constraints(f, g):
    t = cp.Variable()
    return {
        "none": [],
        "bounds": [f(GRID) <= 0.4, g(GRID) >= -0.1],
        "increasing": [cp.diff(f(GRID)) >= 0],
        "equalities": [f(GRID)[0] == 0.1, cp.sum(g(X)) == 0],
        "ordered": [f(GRID) >= g(GRID) + t, t >= 0.05],
        "band": [cp.abs(f(GRID) - g(GRID)) <= 0.3],
        "sum of squares": [cp.sum_squares(f(GRID)) <= 0.5],
        "cone": [cp.SOC(t, g(GRID)), t <= 0.5],
        "concave": [cp.sum(cp.log(2 + f(GRID))) >= 4.3, cp.minimum(g(GRID), 1) >= -0.2],
    }


PENALTIES = list(penalties(PLAIN, Plain(), Plain()))
CONSTRAINTS = list(constraints(Plain(), Plain()))


def compose(m, first, second, penalty, constraint):
    f, g = m.new(), m.new()
    term, bounds = penalties(m, f, g)[penalty]
    fit = LOSSES[first](f(X) - Y) + LOSSES[second]((f + g)(X) - Y / 2) + cp.sum_squares(g(GRID)) / 100
    # The offsets need a penalty of their own, or a one-sided loss would leave them loose.
    return cp.Minimize(fit + term + cp.square(f(GRID)[1]) / 100), bounds + constraints(f, g)[constraint]


def plain_problems():
    random = np.random.default_rng(0)
    A, b, S = random.normal(size=(8, 4)), random.normal(size=8), np.cov(random.normal(size=(3, 9)))
    x, w = cp.Variable(4), cp.Variable(4, bounds=[0, 0.4])
    M, Z, D = cp.Variable((3, 3), PSD=True), cp.Variable((4, 2)), cp.Variable((3, 3), symmetric=True)
    return {
        "portfolio": (cp.Maximize(A[0] @ w - cp.quad_form(w, A.T @ A)), [cp.sum(w) == 1]),
        "linear program": (cp.Maximize(A.sum(axis=0) @ x), [A @ x <= np.abs(b)]),
        "elastic net": (cp.Minimize(cp.sum_squares(A @ x - b) + cp.norm1(x) + cp.sum_squares(x)), []),
        "entropy": (cp.Maximize(cp.sum(cp.entr(x))), [cp.sum(x) == 1, A[0] @ x >= 0.1]),
        "precision matrix": (cp.Maximize(cp.log_det(M) - cp.trace(S @ M) - cp.sum(cp.abs(M)) / 10), []),
        "semidefinite": (cp.Minimize(cp.sum_squares(D - (S - np.eye(3)))), [D >> 0]),
        "matrices": (
            cp.Minimize(cp.sum_squares((A @ Z) @ S[:2] - A[:, :3]) + cp.sum(cp.max(Z.T, axis=0))),
            [],
        ),
        "geometric mean": (cp.Maximize(cp.geo_mean(x)), [np.abs(A) @ x <= 1]),
        "power cone": (cp.Maximize(x[2] - x[0] / 9), [cp.PowCone3D(x[0], x[1], x[2], 0.3), x[1] <= 2]),
        "exponential cone": (cp.Minimize(x[2] - 2 * x[0]), [cp.ExpCone(x[0], x[1], x[2]), x[1] == 1]),
        "kronecker": (
            cp.Minimize(cp.sum_squares(cp.kron(S[:2, :1], Z) - A[:, :2]) + cp.norm1(cp.diag(Z[:2]))),
            [],
        ),
    }
