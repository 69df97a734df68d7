"""Solving a large program through small ones. Each takes the rows that may change piece, and holds the others."""

from dataclasses import replace

import numpy as np

from kmopt.arrays import Array, Indices
from kmopt.blas import matmul
from kmopt.native.active_set import ActiveSet
from kmopt.native.block_pivots import block_pivots
from kmopt.native.curvature import Factored
from kmopt.native.interior_point import interior_point
from kmopt.native.polylines import is_free, nearest_pieces, snapped, violations
from kmopt.native.program import Program, State
from kmopt.native.watch import Watch

_WHOLE = 1_500
_LEAST_EXTRA = 200
_ROUNDS = 200
_BLOCK = 512
# An interior-point solve costs about as much as this many turns of the active set, for each row.
_TURNS_PER_ROW = 0.25


def _top(scores: Array, count: int) -> Indices:
    return np.sort(np.argpartition(-scores, count)[:count]) if count < len(scores) else np.arange(len(scores))


def by_active_set(
    program: Program, state: State, s: Array, watch: Watch, turns: float, beta: Array | None = None
) -> State:
    """The optimum if it is within that many turns, and otherwise the start."""
    method = ActiveSet(program, state.alpha, state.u, s, beta)
    if not watch.holds(2 * method.homotopy.size * len(method.lines)) or not method.solve(watch, turns):
        return state
    return replace(method.state, exact=True)


def _solve_small(
    program: Program, state: State, s: Array, watch: Watch, beta: Array | None, hopeful: bool
) -> State:
    size = len(program.all_rows)
    if hopeful and (found := by_active_set(program, state, s, watch, 100 + _TURNS_PER_ROW * size, beta)).exact:
        return found
    outcome = interior_point(program, watch)
    if not outcome.status.startswith("optimal"):
        return state
    return by_active_set(program, outcome.state, program.s(outcome.state), watch, 200 + 10 * size, outcome.beta)


def settle(
    program: Program,
    state: State,
    watch: Watch,
    beta: Array | None = None,
    patient: bool = False,
    s: Array | None = None,
) -> State:
    """The exact optimum near a guess, or else the best point reached. A `patient` search takes many turns."""
    rows, s = program.rows, program.s(state) if s is None else s
    pieces = nearest_pieces(rows, state.alpha, s - rows.centre)
    free = pieces % 2 == 1
    curvature = program.curvature
    rank = curvature.G.shape[1] + len(state.u) if isinstance(curvature, Factored) else len(rows)
    soft = int(np.count_nonzero(free & (rows.softness > 0)))
    if soft > max(2 * rank, _WHOLE) * bool(rank > len(state.u)) + len(rows) * (
        rank == len(state.u)
    ) or not watch.holds(3 * min(soft, rank) ** 2):
        return block_pivots(program, state, watch)
    if len(rows) <= max(_WHOLE, 1.5 * free.sum()):
        small = program.stored(state)
        if patient:
            return by_active_set(small, state, s, watch, 200 + 10 * len(program.all_rows), beta)
        return _solve_small(small, state, s, watch, beta, hopeful=True)

    state, extra = program.moved(state, snapped(rows, state.alpha, pieces), state.u), _LEAST_EXTRA
    scores = violations(rows, state.alpha, s - rows.centre)
    for _ in range(_ROUNDS):
        wrong = int(np.count_nonzero(scores[~free] > 0))
        extra = max(extra, int(free.sum()) // 4, min(4 * wrong, 2 * _LEAST_EXTRA))
        chosen = _top(np.where(free, np.inf, scores), int(free.sum()) + extra)
        if not watch.step() or not watch.holds(3 * len(chosen) * min(len(chosen), rank)):
            break
        small, part = program.restricted(chosen, state)
        hopeful = wrong < 50 + _TURNS_PER_ROW * len(chosen) / 2 and np.count_nonzero(free) <= rank + soft
        part = _solve_small(small.stored(part), part, s[chosen], watch, beta, hopeful)
        if not part.exact:
            # These rows alone may be unable to balance the columns.
            if (extra := 4 * extra) > 4 * len(rows) or extra > 20 * _LEAST_EXTRA:
                break
            continue
        state, beta = program.extended(state, chosen, part), None
        if isinstance(curvature, Factored):
            state = replace(state, w=part.w)
        s, free = program.s(state), is_free(rows, state.alpha)
        scores = violations(rows, state.alpha, s - rows.centre)
        outside = scores - 64 * program.noise(state)
        outside[chosen] = 0
        watch.report("working set", rows=len(chosen), free=int(free.sum()), violations=int((outside > 0).sum()))
        if outside.max() <= 0:
            return replace(state, exact=True)
    return state


def decompose(program: Program, state: State, watch: Watch) -> State:
    """Coordinate descent on blocks, for as long as it makes good progress."""
    scale = np.median(np.abs(program.rows.centre - np.median(program.rows.centre)) + program.rows.width)
    return _Decomposition(program, watch).run(
        program, state, _ROUGH * (scale or np.abs(program.rows.centre).max() or 1.0)
    )


_ROUGH = 3e-3


class _Decomposition:
    """The equalities Aᵀα + β = cost enter each block as a stiff penalty, and u is their multiplier."""

    def __init__(self, program: Program, watch: Watch) -> None:
        self.watch, self.stalled = watch, False
        moments = matmul(program.A.T, program.A) / len(program.A) + np.diag(
            program.own.lower < program.own.upper
        ) / len(program.A)
        self._penalty = (
            np.linalg.pinv(moments, hermitian=True) * program.curvature.diagonal.mean() / max(len(moments), 1)
        )
        self._beta = np.zeros(len(moments))

    def run(self, program: Program, state: State, target: float) -> State:
        rows = program.rows
        while not self.stalled and self.watch.step():
            scores = violations(rows, state.alpha, program.s(state) - rows.centre)
            worst, free = float(scores.max()), is_free(rows, state.alpha)
            self.watch.report("decomposition", rows=len(rows), free=int(free.sum()), violation=worst)
            balanced = np.abs(self._penalty @ (program.beta(state.alpha) - self._beta)).max(initial=0) <= target
            if worst <= target and balanced:
                break
            kept = np.flatnonzero(scores > -worst)
            if _BLOCK < len(kept) < len(rows) / 2 and worst > target:
                # Shrinking: the others' values are brought up to date once, and not after each block.
                small, part = program.restricted(kept, state)
                state = program.extended(state, kept, self.run(small, part, max(target, worst / 30)))
                continue
            size = min(max(_BLOCK, 2 * int(free.sum())), 4 * _BLOCK, int(np.sqrt(self.watch.memory / 24)))
            # The free rows keep the block's equalities easy to meet, and would otherwise be upset.
            favoured = _top(np.where(free, scores, -np.inf), size // 2)
            scores[favoured[free[favoured]]] = np.inf
            chosen = _top(scores, size)
            small, part = program.restricted(chosen, state)
            state = program.extended(state, chosen, self._block(small, part, max(target / 2, worst / 10)))
            self.stalled |= np.count_nonzero(free) > 3 * _BLOCK
        return state

    def _block(self, program: Program, state: State, target: float) -> State:
        from kmopt.native.coordinates import descend

        rows, count, columns = program.all_rows, len(program.rows), len(state.u)
        A, H = np.vstack([program.A, np.eye(columns)]), np.zeros((len(rows), len(rows)))
        H[:count, :count] = program.curvature.rows(np.arange(count))
        pull = A @ self._penalty
        H += matmul(pull, A.T)
        H.flat[:: len(rows) + 1] += rows.softness + 1e-12 * H.diagonal().max()
        alpha = np.r_[state.alpha, self._beta]
        slope = (
            np.r_[program.s(state), state.u]
            - rows.centre
            + rows.softness * alpha
            - pull @ (program.cost - alpha @ A)
        )
        steps = 40 * len(rows)
        self.stalled = (
            descend(H, slope, alpha, np.clip([rows.lower, rows.upper, rows.width], -1e150, 1e150), target, steps)
            == steps
        )
        self._beta = alpha[count:]
        return State(alpha[:count], state.u - self._penalty @ (program.cost - alpha @ A), state.w)
