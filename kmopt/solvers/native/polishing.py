"""Polishing: from a point near a program's optimum to the exact optimum, with exact zeros.

Once it is known on which piece of its loss each row lies, the optimum solves one linear system. A small program is
polished whole:

1. Block pivots change all the wrong pieces at once. That is quick, but needs a well-conditioned system.
2. With many free rows, coordinate descent comes nearer, until block pivots succeed.
3. The active-set method changes the pieces one at a time, within a budget of pivots.
4. If the point was too far off for these, splitting or the interior-point method finds a nearer one.

A large program is polished through working sets:

1. Choose the free rows and the worst violators of the optimality conditions, and hold the other multipliers.
2. Solve that small program exactly.
3. Stop if no other row violates the conditions, and otherwise repeat.

Sources: Stellato, Banjac, Goulart, Bemporad and Boyd, "OSQP: an operator splitting solver for quadratic programs",
arXiv:1711.08013, for polishing. Osuna, Freund and Girosi, "An improved training algorithm for support vector
machines", IEEE Workshop on Neural Networks for Signal Processing (1997), for working sets.
"""

import math
from dataclasses import replace

import numpy as np

from kmopt._util.arrays import Array, Indices, Mask
from kmopt.solvers.monitor import Monitor
from kmopt.solvers.native.block_descent import AugmentedLagrangian
from kmopt.solvers.native.block_pivots import block_pivots
from kmopt.solvers.native.hessian import Dense, Factored, OnDemand
from kmopt.solvers.native.path_following.active_set import by_active_set
from kmopt.solvers.native.program import Program, State
from kmopt.solvers.native.search import by_interior_point, by_splitting
from kmopt.solvers.native.subdifferential import is_free, nearest_pieces, snapped, violations
from kmopt.solvers.plan.methods import FEW_COLUMNS, Traits

# Up to this many rows, a stored program is polished whole.
_WHOLE = 1_500
# Beside the free rows, a working set takes from this many to that many others.
_LEAST_EXTRA = 200
_MOST_EXTRA = 2_000
# After descent the first set may take fewer: this many, and this many for each row that violates the conditions.
_SPARE_ROWS, _PER_VIOLATOR = 32, 4
_ROUNDS = 200
# Descent stops at violations of this size, relative to the data.
ROUGH = 3e-3
# More descent is tried from this many free rows on, and violations of at most this size.
_MANY_FREE, _NEAR = 500, 10 * ROUGH
# It takes this many turns at most, each of which lowers the worst violation by this factor.
_MOST_DESCENTS, _DESCENT_REDUCTION = 5, 4
# An interior-point solve costs about as much as this many pivots, and this many more for each row.
_RESTART_PIVOTS = 30
_RESTART_PIVOTS_PER_ROW = 0.25
# The brief budget is this many pivots and one for each row. The thorough one is this many times larger.
_BRIEF_PIVOTS = 200
_THOROUGH = 10


def top(scores: Array, count: int) -> Indices:
    """Find the indices of the `count` highest scores, in ascending order."""
    if count >= len(scores):
        return np.arange(len(scores))
    return np.sort(np.argpartition(-scores, count)[:count])


def shuffled(scores: Array, random: np.random.Generator) -> Array:
    """Perturb the positive scores, since the worst violators tend to be neighbours that all ask for one change."""
    positive, perturbed = np.flatnonzero(scores > 0), scores.astype(float)
    perturbed[positive] /= random.standard_exponential(len(positive))
    return perturbed


def _budget(program: Program, thorough: bool) -> int:
    """The pivots that polishing may take from a point that is nearly optimal."""
    brief = _BRIEF_PIVOTS + len(program.all_rows)
    return _THOROUGH * brief if thorough else brief


def _extra_rows(free: int, least: int = _LEAST_EXTRA) -> int:
    """The fewest rows that a working set takes beside the free ones."""
    return max(least, free // 4)


def can_afford_polishing(free: int, monitor: Monitor) -> bool:
    """Whether there is memory to factor a working set around that many free rows."""
    return monitor.can_factor(free + _extra_rows(free))


def polish(program: Program, state: State, monitor: Monitor, s: Array | None = None) -> State:
    """Find the exact optimum from a rough guess, or else return the best point reached.

    `s` holds row values that show the pieces better than the guess's own.
    """
    s = program.s(state) if s is None else s
    return _polish_if_large(program, state, s, monitor, math.inf) or solve_small(
        program.stored(state), state, s, monitor
    )


def polish_descent(program: Program, state: State, monitor: Monitor) -> State:
    """As `polish`, from where coordinate descent ended.

    Its multipliers already lie on their pieces. Moving them to those that s suggests would undo a stalled descent.
    """
    s = program.s(state)
    free = is_free(program.rows, state.alpha)
    if _has_many_free_squares(program, free) and not can_afford_polishing(int(free.sum()), monitor):
        return block_pivots(program, state, monitor, s)  # by conjugate gradients
    return _by_working_sets(program, state, s, monitor, math.inf, after_descent=True)


def polish_near_optimum(program: Program, state: State, monitor: Monitor, beta: Array) -> State:
    """Find the exact optimum from a solver's answer, within the monitor's budget.

    `beta` holds the columns' multipliers. No other method would find a nearer point, so none is tried.
    """
    s, pivots = program.s(state), _budget(program, monitor.thorough)
    return _polish_if_large(program, state, s, monitor, pivots) or by_active_set(
        program.stored(state), state, s, monitor, pivots, beta
    )


def solve_small(program: Program, state: State, s: Array, monitor: Monitor) -> State:
    """Solve a stored program by the cheapest method that the guess allows, and by dearer ones if that fails."""
    if isinstance(program.hessian, Dense):
        found = block_pivots(program, state, monitor, s)
        if not found.exact and _suits_more_descent(program, state):
            found = state = _by_more_descent(program, state, monitor)
            s = program.s(state)
        if found.exact:
            return found
    restart_cost = _RESTART_PIVOTS + _RESTART_PIVOTS_PER_ROW * len(program.all_rows)
    if _expected_pivots(program, state, s) < restart_cost / 2:
        found = by_active_set(program, state, s, monitor, 2 * restart_cost)
        if found.exact:
            return found
    if monitor.deadline.passed:
        return state
    if Traits.of(program).suits_splitting():
        found = by_splitting(program, monitor, quiet=True)
        if found.exact:
            return found
    outcome = by_interior_point(program, monitor, quiet=True)
    if not outcome.status.startswith("optimal"):
        return state
    near = outcome.state
    return by_active_set(program, near, program.s(near), monitor, _budget(program, thorough=True), outcome.beta)


def _worst_violation(program: Program, state: State) -> float:
    return float(violations(program.rows, state.alpha, program.s(state) - program.rows.centre).max())


def _suits_more_descent(program: Program, state: State) -> bool:
    """Whether the point is near the optimum, and has so many free rows that single pivots are dear."""
    if np.count_nonzero(is_free(program.rows, state.alpha)) < _MANY_FREE or len(program.own) > FEW_COLUMNS:
        return False
    return _worst_violation(program, state) <= _NEAR * program.scale


def _by_more_descent(program: Program, state: State, monitor: Monitor) -> State:
    """Alternate descent and block pivots, and return the optimum or else the nearest point."""
    lagrangian = AugmentedLagrangian(program, monitor)
    lagrangian.beta = program.own.clip(program.beta(state.alpha))
    for _ in range(_MOST_DESCENTS):
        descent = lagrangian.descend(program, state, _worst_violation(program, state) / _DESCENT_REDUCTION)
        state = block_pivots(program, program.moved(state, descent.state.alpha, descent.state.u), monitor)
        monitor.report("more descent", rows=len(program.rows), violation=_worst_violation(program, state))
        if state.exact or descent.stalled:
            break
    return state


def _expected_pivots(program: Program, state: State, s: Array) -> int:
    """Estimate how many pivots lie between the guess and the optimum."""
    rows = program.rows
    free = is_free(rows, state.alpha)
    # A free row stays on its piece unless it is far off.
    tolerated = np.where(free, 30 * ROUGH * program.scale, 0)
    pivots = int(np.count_nonzero(violations(rows, state.alpha, s - rows.centre) > tolerated))
    if isinstance(program.hessian, Factored):
        # No more rows than the rank can stay on a kink, and each of the others takes a few pivots to leave.
        on_kinks = int(np.count_nonzero(free & (rows.softness == 0)))
        pivots += 4 * max(on_kinks - program.hessian.rank - len(state.u), 0)
    return pivots


def _polish_if_large(program: Program, state: State, s: Array, monitor: Monitor, steps: float) -> State | None:
    """Polish a program that is too large for the active-set method, in about that many steps. For others, None."""
    rows, hessian = program.rows, program.hessian
    if len(rows) <= _WHOLE and not isinstance(hessian, OnDemand):
        return None
    alpha = snapped(rows, state.alpha, nearest_pieces(rows, state.alpha, s - rows.centre))
    free = is_free(rows, alpha)
    if _has_many_free_squares(program, free):
        if monitor.can_factor(len(rows)):
            program = program.stored(state)
        return block_pivots(program, state, monitor, s)
    if len(rows) <= 1.5 * free.sum():  # a working set would be nearly the whole
        return None
    # On a factor, a guess's own w need not be the one that its α gives.
    w = hessian.at(alpha) if isinstance(hessian, Factored) else program.moved(state, alpha, state.u).w
    return _by_working_sets(program, State(alpha, state.u, w), s, monitor, steps)


def _has_many_free_squares(program: Program, free: Mask) -> bool:
    """Whether rows on quadratic pieces would give the active-set method too many unknowns."""
    rows, hessian = program.rows, program.hessian
    if np.count_nonzero(free & (rows.softness > 0)) <= _WHOLE:
        return False
    # It eliminates plain squares on the columns alone, as the Lasso has.
    on_columns_alone = isinstance(hessian, Factored) and not hessian.rank
    plain = np.isinf(rows.lower[free]).all() and np.isinf(rows.upper[free]).all()
    return not (on_columns_alone and plain)


def _by_working_sets(
    program: Program, state: State, s: Array, monitor: Monitor, steps: float, after_descent: bool = False
) -> State:
    rows, hessian = program.rows, program.hessian
    unknowns = hessian.rank + len(state.u) if isinstance(hessian, Factored) else len(rows)
    random = np.random.default_rng(0)
    extra, last_step = _LEAST_EXTRA, monitor.steps + steps
    scores = violations(rows, state.alpha, s - rows.centre)
    free = is_free(rows, state.alpha)
    if after_descent:
        extra = min(_SPARE_ROWS + _PER_VIOLATOR * int(np.count_nonzero(~free & (scores > 0))), extra)
    for _ in range(_ROUNDS):
        if monitor.steps > last_step:
            monitor.ran_out_of_pivots = True
            break
        extra = _extra_rows(int(free.sum()), extra)
        chosen = working_set(state.alpha, free, scores, extra, random)
        if not monitor.step() or not monitor.holds(3 * len(chosen) * min(len(chosen), unknowns)):
            break
        small, part = program.restricted(chosen, state)
        part = solve_small(small.stored(part), part, s[chosen], monitor)
        if not part.exact:
            # These rows alone may be unable to meet the columns' equalities.
            extra *= 4
            if len(chosen) == len(rows) or extra > 2 * _MOST_EXTRA:
                break
            continue

        state = program.extended(state, chosen, part)
        if isinstance(hessian, Factored):
            state = replace(state, w=part.w)
        s = program.s(state)
        free = is_free(rows, state.alpha)
        scores = violations(rows, state.alpha, s - rows.centre)
        violated = scores > 64 * program.noise(state)
        violated[chosen] = False
        violators = int(violated.sum())
        monitor.report("working set", rows=len(chosen), free=int(free.sum()), violations=violators)
        if not violators:
            return replace(state, exact=True)
        extra = max(extra, _LEAST_EXTRA)
        if violators > extra:
            extra = min(int(1.3 * extra), _MOST_EXTRA)
    return state


def working_set(alpha: Array, free: Mask, scores: Array, extra: int, random: np.random.Generator) -> Indices:
    """Choose the free rows, and `extra` others by their violations of the optimality conditions."""
    kept = free
    if np.count_nonzero(alpha) < 3 * _LEAST_EXTRA:
        # A small support stays in, since a multiplier that is held at a huge bound misleads the others.
        kept = free | (alpha != 0)
    priorities = shuffled(scores, random)
    if np.count_nonzero(scores[~kept] > 0) > extra:
        # Violators alone would fill the set, and push the rows that are nearest to a kink over it.
        priorities[top(-np.abs(scores), extra // 4)] = np.inf
    priorities[kept] = np.inf
    return top(priorities, int(kept.sum()) + extra)
