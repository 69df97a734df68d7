"""Solving a piecewise quadratic program by the methods that `plan/methods.py` lists for it, until one succeeds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp

from kmopt._util.arrays import Array
from kmopt.solvers.monitor import Monitor
from kmopt.solvers.native.block_pivots import block_pivots
from kmopt.solvers.native.column_sets import by_column_sets
from kmopt.solvers.native.conjugate_gradients import by_conjugate_gradients
from kmopt.solvers.native.copies import Copies
from kmopt.solvers.native.decomposition import decompose, has_large_support, is_crowded
from kmopt.solvers.native.hessian import Factored
from kmopt.solvers.native.path_following.active_set import by_active_set
from kmopt.solvers.native.polishing import can_afford_polishing, polish, polish_descent, polish_near_optimum
from kmopt.solvers.native.program import Program, State
from kmopt.solvers.native.search import by_interior_point, by_splitting
from kmopt.solvers.native.smoothing import by_smoothing
from kmopt.solvers.native.subdifferential import is_free
from kmopt.solvers.plan.methods import Method, Traits, methods_for

NEEDS_FACTORS = "needs_factors"
"""The status of a descent that stalled where factors of the Gram matrices would do better."""
# From zero, each row and column should change piece about once.
_PIVOTS_FROM_ZERO = 3


class Result(NamedTuple):
    """The optimum or the best point reached, and one of cvxpy's statuses."""

    state: State
    status: str


def solve_program(
    program: Program,
    start: State | None,
    monitor: Monitor,
    s: Array | None = None,
    can_factor: Callable[[], bool] = lambda: False,
    reduction: float = 0.0,
) -> Result:
    """Solve from a start, or from cold. `s` holds row values that show the active set better than the start's own.

    The status can be `NEEDS_FACTORS` only if `can_factor` says that the caller could start again on factors.
    Conjugate gradients may stop at a gap that is `reduction` times the start's.
    """
    traits = Traits.of(program)
    # Squares on equal rows have unique multipliers, and merging them would take a copy of the preconditioner.
    if not traits.iterative and (copies := Copies.of(program)):
        merged_start = None if start is None else copies.gathered(start)
        merged_s = None if s is None else s[copies.first]
        merged = solve_program(copies.merged(), merged_start, monitor, merged_s, can_factor)
        return Result(copies.spread(merged.state), merged.status)

    warm, state = start is not None, start or program.zero()
    for method in methods_for(traits, warm):
        if method in (Method.DIRECT, Method.SPLITTING, Method.INTERIOR_POINT):
            if _fits_in_memory(program, monitor):
                program = program.stored(state)
            elif method is not Method.DIRECT:  # which can use a Krylov method instead
                break
        monitor.report(method.value, rows=len(program.rows))
        match method:
            case Method.POLISHING:
                state = polish(program, state, monitor, s)
            case Method.CONJUGATE_GRADIENTS:
                stop = by_conjugate_gradients(program, state, monitor, reduction)
                state = stop.state
                if not stop.stalled:
                    return Result(state, cp.OPTIMAL)
                if not monitor.deadline.passed and can_factor():
                    return Result(state, NEEDS_FACTORS)
                if not _fits_in_memory(program, monitor):
                    break
            case Method.DIRECT:
                state = block_pivots(program, state, monitor)
            case Method.COLUMN_SETS:
                state = by_column_sets(program, state, monitor)
            case Method.ACTIVE_SET:
                state = _from_zero(program, state, monitor)
            case Method.SMOOTHING:
                state = by_smoothing(program, monitor) or state
            case Method.SPLITTING:
                state = by_splitting(program, monitor)
            case Method.INTERIOR_POINT:
                return _by_interior_point(program, monitor)
            case Method.TRIAL_DESCENT:
                descent = decompose(program, state, monitor, needs_small_support=True)
                state = descent.state if descent.stalled else polish_descent(program, descent.state, monitor)
            case Method.DESCENT:
                state, status = _by_descent(program, state, monitor, warm, can_factor)
                if status is not None:
                    return Result(state, status)
        if state.exact:
            return Result(state, cp.OPTIMAL)
        if monitor.deadline.passed:
            break
    return Result(state, cp.USER_LIMIT if monitor.deadline.passed else cp.OPTIMAL_INACCURATE)


def _fits_in_memory(program: Program, monitor: Monitor) -> bool:
    """Whether there is room to factor a system on all the rows."""
    return isinstance(program.hessian, Factored) or monitor.can_factor(len(program.rows))


def _from_zero(program: Program, zero: State, monitor: Monitor) -> State:
    """Start with every residual and penalised variable at zero, so that the homotopy scales the data up from 0."""
    start = replace(zero, u=program.own.centre)
    pivots = _PIVOTS_FROM_ZERO * len(program.all_rows)
    return by_active_set(program, start, program.rows.centre, monitor, pivots, 0 * zero.u)


def _by_descent(
    program: Program, state: State, monitor: Monitor, warm: bool, can_factor: Callable[[], bool]
) -> tuple[State, str | None]:
    """Descend, and polish if that is affordable. A status means that no other method should follow."""
    descent = decompose(program, state, monitor)
    state = descent.state
    if monitor.deadline.passed:
        return state, cp.USER_LIMIT
    if descent.stalled:
        if has_large_support(program, state) and can_factor():
            return state, NEEDS_FACTORS
        # With most rows free, one factorization of them all costs less than polishing.
        if not warm and _fits_in_memory(program, monitor) and is_crowded(program, state):
            return state, None
    elif not monitor.thorough and not can_afford_polishing(int(is_free(program.rows, state.alpha).sum()), monitor):
        return state, cp.OPTIMAL  # the descent has closed the gap itself
    return polish_descent(program, state, monitor), None


def _by_interior_point(program: Program, monitor: Monitor) -> Result:
    """Polish the interior point if the budget allows. Otherwise it is the answer, and may well certify."""
    outcome = by_interior_point(program, monitor)
    if not outcome.status.startswith("optimal"):
        return Result(outcome.state, outcome.status)
    polished = polish_near_optimum(program, outcome.state, monitor, outcome.beta)
    if polished.exact:
        return Result(polished, cp.OPTIMAL)
    return Result(outcome.state, cp.USER_LIMIT if monitor.deadline.passed else outcome.status)
