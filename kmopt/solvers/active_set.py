"""An exact active-set method for  min ½‖w‖² + qᵀw + costᵀu + Σ ψ_i((G w + A u)_i).

At the optimum each pair (s_i − centre_i, α_i) lies on a monotone polyline of up to five pieces.
Any guess is optimal for some other data. The method moves those data to the true ones along a
straight line, and changes a row's piece whenever its pair turns a corner.
"""

from dataclasses import dataclass

import numpy as np

from kmopt.arrays import EPS, Array, Indices, Mask, ratio
from kmopt.forms.affine import Sparse
from kmopt.forms.rows import Rows
from kmopt.solvers.deadline import Deadline

# Pieces in order of rising s. α is free on the odd ones, and s on the even ones.
AT_UPPER, POSITIVE, FLAT, NEGATIVE, AT_LOWER = range(5)

# Keeps each system solvable when rows or columns are dependent. It only damps steps, so passes remove its effect.
_LEAST_DAMPING, _MOST_DAMPING = 2e-14, 1e-6
_PASSES = 12
_LARGEST_SYSTEM = 12_000


@dataclass(frozen=True)
class Quadratic:
    G: Array
    q: Array
    A: Sparse
    cost: Array
    rows: Rows
    own: Indices


class Budget:
    """Limits on the work of a finish, which must stay cheap next to a fresh solve."""

    def __init__(self, deadline: Deadline, flops: float = np.inf, turns: float = np.inf) -> None:
        self.deadline, self.flops, self.turns = deadline, flops, turns
        self.used = 0

    def spend(self, flops: float) -> bool:
        """Record one linear system, and say whether it was affordable."""
        self.used += 1
        self.flops -= flops
        return (self.flops > 0 or self.used <= 20) and self.used <= self.turns and not self.deadline.passed


class _Polylines:
    """For each piece and row: whether it exists, and the range of its moving coordinate, α or s − centre."""

    def __init__(self, rows: Rows) -> None:
        lower, upper, width, softness = rows.lower, rows.upper, rows.width, rows.softness
        # Without a flat piece between them, the two sloped pieces are one.
        joined = (width == 0) & (lower < 0) & (upper > 0)
        self.exists = np.array(
            [
                (upper > 0) & np.isfinite(upper),
                upper > 0,
                ~joined,
                (lower < 0) & ~joined,
                (lower < 0) & np.isfinite(lower),
            ]
        )
        zero, far = np.zeros(len(rows)), np.full(len(rows), np.inf)
        top, bottom = np.nan_to_num(upper, posinf=0), np.nan_to_num(lower, neginf=0)
        self.low = np.array(
            [
                -far,
                np.where(joined, lower, 0),
                np.where(upper > 0, -width, -far),
                lower,
                width - softness * bottom,
            ]
        )
        self.high = np.array([-width - softness * top, upper, np.where(lower < 0, width, far), zero, far])
        self.fixed_alpha = np.array([top, zero, zero, zero, bottom])

    def neighbour(self, row: int, piece: int, direction: int) -> int:
        piece += direction
        while not self.exists[piece, row]:
            piece += direction
        return piece


class ActiveSet:
    """Solves a `Quadratic` from a guess of α, u and s. `w` is kept apart from α, which may be huge and cancel."""

    def __init__(self, problem: Quadratic, alpha: Array, u: Array, s: Array) -> None:
        self.problem, rows = problem, problem.rows
        self._lines = _Polylines(rows)
        self._all = np.arange(len(rows))
        self._transposed = problem.A.T.tocsr()
        self._sizes = np.linalg.norm(problem.G, axis=1)
        curvature = self._sizes.max(initial=0) ** 2 or 1.0
        self._damping = 1e3 * _MOST_DAMPING
        self._row_damping = np.where(self._sizes > 0, self._sizes**2, curvature)
        self._column_damping = 1 / max(curvature, rows.softness.max())

        error, typical = s - rows.centre, np.abs(alpha).max() or 1.0
        self.pieces = self._guess(rows.clip(alpha), error, typical)
        # Starting strictly inside the pieces, at random depths, keeps corners from being reached together.
        low, high = self._range()
        depth = 1e-9 * np.random.default_rng(0).uniform(0.1, 1, len(rows))
        depth *= np.minimum(high - low, np.where(self.free, typical, 1.0))
        inside = np.clip(np.where(self.free, alpha, error), low + depth, high - depth)
        self.alpha = np.where(self.free, inside, self._lines.fixed_alpha[self.pieces, self._all])
        self._error = np.where(self.free, self._sloped_error(), inside)
        self.u = u.copy()
        self.w = problem.G.T @ self.alpha - problem.q

    def _guess(self, alpha: Array, error: Array, typical: float) -> Indices:
        rows, exists = self.problem.rows, self._lines.exists
        rate = 1 / np.where(rows.lower < rows.upper, np.minimum(rows.upper - rows.lower, typical), 1.0)
        position, stretch = error - rate * alpha, rate + rows.softness
        ends = [
            -rows.width - stretch * rows.upper,
            -rows.width,
            rows.width,
            rows.width - stretch * rows.lower,
        ]
        pieces = np.sum(position > np.array(ends), axis=0)
        return np.where(exists[pieces, self._all], pieces, np.where(exists[FLAT], FLAT, POSITIVE))

    @property
    def free(self) -> Mask:
        return self.pieces % 2 == 1

    @property
    def s(self) -> Array:
        return self.problem.G @ self.w + self.problem.A @ self.u

    def _range(self) -> tuple[Array, Array]:
        return self._lines.low[self.pieces, self._all], self._lines.high[self.pieces, self._all]

    def _sloped_error(self) -> Array:
        rows = self.problem.rows
        return (self.pieces - FLAT) * rows.width - rows.softness * self.alpha

    def _pinned(self) -> Mask:
        """The columns that their own row holds on a kink, which need no place in the linear system."""
        own = self.problem.own
        return (own >= 0) & self.free[own] & (self.problem.rows.softness[own] == 0)

    def step(self, defect: Array, imbalance: Array, budget: Budget) -> tuple[Array, Array] | None:
        """The changes of α and u that cancel these errors in s and in Aᵀα on the current pieces.

        Both arguments have a column for each right-hand side.
        """
        problem, pinned = self.problem, self._pinned()
        holders = problem.own[pinned]
        free = self.free
        free[holders] = False
        rows, columns = np.flatnonzero(free), np.flatnonzero(~pinned)
        count, size = len(rows), len(rows) + len(columns)
        work = size**3 + 2 * count**2 * problem.G.shape[1] + 50 * (problem.G.size + problem.A.nnz)
        if size > _LARGEST_SYSTEM or not budget.spend(work):
            return None
        d_alpha, d_u = np.zeros(defect.shape), np.zeros(imbalance.shape)
        d_u[pinned] = -defect[holders]
        G, A = problem.G[rows], self._transposed[columns][:, rows].toarray()
        matrix = np.block([[G @ G.T, A.T], [A, np.zeros((len(columns), len(columns)))]])
        damping = np.r_[
            problem.rows.softness[rows] + self._damping * self._row_damping[rows],
            np.full(len(columns), -self._damping * self._column_damping),
        ]
        matrix[np.diag_indices(size)] += damping
        try:
            solved = np.linalg.solve(matrix, np.vstack([-(defect + problem.A @ d_u)[rows], imbalance[columns]]))
        except np.linalg.LinAlgError:
            return None
        d_alpha[rows], d_u[columns] = solved[:count], solved[count:]
        d_alpha[holders] = (imbalance - self._transposed @ d_alpha)[pinned]
        return d_alpha, d_u

    def rounding(self) -> Array:
        """The error with which each s − centre can be computed from w and u."""
        problem = self.problem
        terms = self._sizes * np.linalg.norm(self.w) + abs(problem.A) @ np.abs(self.u) + np.abs(problem.rows.centre)
        return EPS * terms

    def solve(self, budget: Budget) -> bool:
        """Refine until only rounding is left. False if the budget ran out on the way."""
        problem, best, least = self.problem, None, np.inf
        for count in range(_PASSES):
            error = self.s - problem.rows.centre
            if count:
                self._error = np.where(self.free, self._sloped_error(), np.clip(error, *self._range()))
            defect, imbalance = error - self._error, problem.cost - self._transposed @ self.alpha
            noise = self.rounding()
            balance = abs(self._transposed) @ np.abs(self.alpha) + np.abs(problem.cost)
            worst = max(
                ratio(np.abs(defect).max(), noise.max()),
                ratio(np.abs(imbalance).max(initial=0), EPS * balance.max(initial=0)),
            )
            if count:
                stalled = worst > least / 2 and self._damping == _LEAST_DAMPING
                if worst < least:
                    best, least = (self.alpha.copy(), self.u.copy(), self.w.copy(), self.pieces.copy()), worst
                if worst <= 1 or stalled:
                    break
            # Large defects with little damping give steps whose rounding hides which corner comes first.
            self._damping = max(min(self._damping / 1e3, _MOST_DAMPING * EPS * worst), _LEAST_DAMPING)
            if not self._follow(defect, imbalance, 8 * noise, budget):
                break
        if best is None:
            return False
        self.alpha, self.u, self.w, self.pieces = best
        pinned = self._pinned()
        self.u[pinned] = (problem.rows.centre + self._sloped_error())[problem.own[pinned]]
        return True

    def _follow(self, defect: Array, imbalance: Array, noise: Array, budget: Budget) -> bool:
        """Take the defects to zero along a straight line, turning corners on the way."""
        problem, last = self.problem, -1
        while (step := self.step(defect[:, None], imbalance[:, None], budget)) is not None:
            d_alpha, d_u = step[0][:, 0], step[1][:, 0]
            d_w = problem.G.T @ d_alpha
            d_error = problem.G @ d_w + problem.A @ d_u + defect
            free, (low, high) = self.free, self._range()
            here, move = np.where(free, self.alpha, self._error), np.where(free, d_alpha, d_error)
            if not np.isfinite(move).all():
                return False
            room = np.maximum(np.where(move > 0, high - here, here - low), 0)
            # An overshoot that is only rounding turns no corner, or a degenerate row would turn for ever.
            slack = np.where(free, 8 * EPS * np.minimum(np.abs(self.alpha).max(), high - low), noise)
            lengths = np.where(np.abs(move) > room + slack, ratio(room, np.abs(move)), 1.0)
            # A row that has just turned can seem to turn straight back only through rounding.
            if last >= 0 and room[last] == 0:
                lengths[last] = 1
            last = row = int(lengths.argmin())
            length = lengths[row]

            reached = np.clip(here + length * move, low, high)
            if length < 1:
                reached[row] = high[row] if move[row] > 0 else low[row]
            self.alpha = np.where(free, reached, self.alpha)
            self._error = np.where(free, self._sloped_error(), reached)
            self.u += length * d_u
            self.w += length * d_w
            if length == 1:
                return True
            defect, imbalance = (1 - length) * defect, (1 - length) * imbalance
            rising = (move[row] > 0) != free[row]
            self.pieces[row] = self._lines.neighbour(row, int(self.pieces[row]), 1 if rising else -1)
        return False
