"""Douglas–Rachford splitting, for a program with a dense H whose columns are all free. It minimises f(α) + g(α):

    f(α) = ½ αᵀ(H + softness) α − (centre + h)ᵀα + ½ κ ‖Aᵀα − cost‖²
    g(α) = Σ width_i |α_i|,  for lower ≤ α ≤ upper

A large κ stands in for the equalities Aᵀα = cost. With a step size 1/ρ and a relaxation γ, it repeats

    x = prox_{f/ρ}(2α − v)      a solve with one fixed Cholesky factor
    v = v + γ (x − α)
    α = prox_{g/ρ}(v)           soft thresholding, then clipping

A few dozen steps mostly show every row's piece, and an exact method starts from that guess. At the optimum
v = α − e/ρ, where e = s − centre + softness · α, so ρ should be about the size of e over that of α.

Source: Eckstein and Bertsekas, "On the Douglas–Rachford splitting method and the proximal point algorithm for
maximal monotone operators", Mathematical Programming 55 (1992).
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kmopt._util.arrays import Array, row_labels_within
from kmopt._util.tiles import submatrix
from kmopt.linalg.blas import add_outer, length, matmul
from kmopt.linalg.cholesky import Inverse, inverse_of
from kmopt.solvers.monitor import Monitor
from kmopt.solvers.native.hessian import Dense
from kmopt.solvers.native.program import Program, State

_RELAXATION = 1.8
# Beyond this much work, the interior-point method is the better bet.
_STEPS_PER_CHECK, _CHECKS, _FACTORIZATIONS = 8, 8, 3
# The relative step at which the pieces are worth guessing.
_CLOSE = 3e-3
# ρ is this multiple of ‖e‖/‖α‖. Being off by more than that factor is worth a new factorization.
_RHO_MULTIPLE, _RHO_MISJUDGED = 0.3, 15.0
# The first ρ takes ‖α‖ from the bounds. Bounds that are far off say nothing, so it has this floor, relative to H.
_LEAST_FIRST_RHO = 1e-2
# κ, relative to the rest of the matrix.
_PENALTY = 1e3


@dataclass(frozen=True)
class Guess:
    """A state, and the s that puts each row on the piece expected of it. If `converged`, the steps became short."""

    state: State
    s: Array
    converged: bool


def douglas_rachford(program: Program, hessian: Dense, monitor: Monitor, quiet: bool) -> Guess:
    """Iterate from α = 0. If ρ proves far off, factor anew and go on."""
    rows = program.rows
    method = _Splitting(program, hessian)
    total_bound = np.maximum(rows.upper, -rows.lower).sum() or np.inf
    rho: float | None = (
        max(_RHO_MULTIPLE * program.scale * len(rows) / total_bound, _LEAST_FIRST_RHO * hessian.largest) or 1.0
    )
    with suppress(FloatingPointError):
        for _ in range(_FACTORIZATIONS):
            if rho is None or not monitor.step():
                break
            rho = method.iterate(rho, monitor, quiet)
    state = State(method.alpha, method.u, hessian.at(method.alpha))
    return Guess(state, rows.centre + method.e - rows.softness * method.alpha, method.converged)


class _Splitting:
    """The iterate, held as α and e so that it survives a change of ρ."""

    def __init__(self, program: Program, hessian: Dense) -> None:
        self.program, self.hessian = program, hessian
        self.alpha: Array = np.zeros(len(program.rows))
        self.e: Array = np.zeros(len(program.rows))
        self.u: Array = np.zeros(len(program.cost))
        self.converged = False

    def iterate(self, rho: float, monitor: Monitor, quiet: bool) -> float | None:
        """Take steps with one factorization. Return a better ρ if that is why they ended."""
        program, hessian, rows = self.program, self.hessian, self.program.rows
        kappa = _PENALTY * (hessian.largest + rho)
        inverse = self._inverse(hessian.weight / rho, kappa / rho, 1 + rows.softness / rho)
        linear = (rows.centre + hessian.h + kappa * matmul(program.A, program.cost)) / rho
        threshold = rows.width / rho
        alpha = self.alpha
        v = alpha - self.e / rho
        for _ in range(_CHECKS):
            for _ in range(_STEPS_PER_CHECK):
                x = inverse(2 * alpha - v + linear)
                dv = _RELAXATION * (x - alpha)
                v += dv
                alpha = rows.clip(v - np.minimum(np.maximum(v, -threshold), threshold))
            self.alpha = alpha
            self.e = rho * (alpha - v)
            self.u = -kappa * program.beta(x)

            step = length(dv) / (length(v) or 1.0)
            if not quiet:
                monitor.report("splitting", step=step)
            if step <= _CLOSE:
                self.converged = True
                break
            if self.e.any() and alpha.any():
                better = _RHO_MULTIPLE * length(self.e) / length(alpha)
                if not 1 / _RHO_MISJUDGED < better / rho < _RHO_MISJUDGED:
                    return better
            if not monitor.step():
                break
        return None

    def _inverse(self, weight: float, kappa: float, added: Array) -> Inverse:
        """The inverse of weight · K + κ A Aᵀ + diag(added).

        Rows with the same s, such as a loss and a bound on one value, enter the factorization as one.
        """
        K, A, sites = self.hessian.K, self.program.A, self.program.sites

        def matrix(K: Array, A: Array) -> Array:
            return add_outer((weight * K).T, kappa, A)

        if sites is None:
            return inverse_of(lambda: matrix(K, A), added)
        labels = row_labels_within(sites, A)
        first = np.unique(labels, return_index=True)[1]
        # By the Woodbury identity, the diagonal entries of equal rows combine as parallel resistors do.
        joint = 1 / np.bincount(labels, 1 / added)
        of_distinct = inverse_of(lambda: matrix(submatrix(K, first, first), A[first]), joint)

        def solve(rhs: Array) -> Array:
            mean = joint * np.bincount(labels, rhs / added)
            product = mean - joint * of_distinct(mean)
            return (rhs - product[labels]) / added

        return solve
