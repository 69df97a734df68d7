"""The methods that solve a program from cold, and which of them suits it."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum

import cvxpy as cp
import numpy as np

from kmopt.arrays import Array, Mask
from kmopt.forms.rows import Rows
from kmopt.native.active_set import by_active_set
from kmopt.native.block_pivots import block_pivots
from kmopt.native.column_sets import by_column_sets
from kmopt.native.copies import Copies
from kmopt.native.curvature import Factored
from kmopt.native.decomposition import decompose, has_large_support, is_crowded
from kmopt.native.program import Program, State
from kmopt.native.search import search
from kmopt.native.smoothing import by_smoothing
from kmopt.native.watch import Watch
from kmopt.native.working_sets import settle

# Up to this many rows, a dense factorization is too cheap to avoid.
DENSE = 1_000
_MANY_ROWS = 3_000
_FEW_COLUMNS, _MANY_COLUMNS = 50, 400
STALLED = "stalled"


class Method(Enum):
    DIRECT = "a direct solve, since the criterion is quadratic"
    ACTIVE_SET = "the active-set method from zero, since few of the penalised variables should leave it"
    COLUMN_SETS = "working sets of the penalised variables, since few of them should leave zero"
    SPLITTING = "operator splitting or else the interior-point method, then the active-set finish"
    INTERIOR_POINT = "the interior-point method, then the active-set finish"
    SMOOTHING = (
        "Newton steps on smoothed losses or else the interior-point method, since there are many rows; then the "
        "active-set finish on the rows near a kink"
    )
    DECOMPOSITION = (
        "coordinate descent on working sets, since there are many rows; then the active-set finish, or if "
        "descent stalls, a factor of moderate rank or else splitting and the interior-point method"
    )


def method_for(rows: Rows, own: Rows, has_cost: bool, curved: bool, factored: bool) -> Method:
    """`curved` says that a norm is penalised, and `factored` that its Gram matrices are used through factors."""

    def plain(part: Rows) -> Mask:
        return (np.isinf(part.lower) & np.isinf(part.upper) & (part.width == 0)) | (part.lower == part.upper)

    if plain(rows).all() and plain(own).all():
        return Method.DIRECT
    if not curved:
        if np.count_nonzero(~plain(own)) > _MANY_COLUMNS and not (rows.hard.any() or has_cost):
            return Method.COLUMN_SETS
        at_rest = plain(rows) & (rows.softness > 0) | rows.hard & (rows.width > 0) | (rows.lower == rows.upper)
        sparse = np.count_nonzero(~plain(own)) > _FEW_COLUMNS and np.count_nonzero(~at_rest) <= _FEW_COLUMNS
        return Method.ACTIVE_SET if sparse and not has_cost else Method.INTERIOR_POINT
    if factored and len(rows) > _MANY_ROWS:
        return Method.SMOOTHING
    if not factored and len(rows) > DENSE and len(own) <= _FEW_COLUMNS:
        return Method.DECOMPOSITION
    return Method.INTERIOR_POINT if factored or (own.lower < own.upper).any() else Method.SPLITTING


def method_of(program: Program) -> Method:
    curved, factored = bool(program.curvature.diagonal.any()), isinstance(program.curvature, Factored)
    return method_for(program.rows, program.own, bool(program.cost.any()), curved, factored)


def solve_program(
    program: Program,
    start: State | None,
    watch: Watch,
    s: Array | None = None,
    gives_way: Callable[[], bool] = lambda: False,
) -> tuple[State, str]:
    """The optimum or the best point reached, and a status of cvxpy's. `s` may improve on the start's own.

    If descent stalls on a large support and then `gives_way`, the status is `STALLED`.
    """
    if copies := Copies.of(program):
        guess, s = start and copies.gathered(start), None if s is None else s[copies.first]
        state, status = solve_program(copies.merged(), guess, watch, s, gives_way)
        return copies.spread(state), status
    method, state = method_of(program), start or program.zero()
    fits = isinstance(program.curvature, Factored) or watch.holds(3 * len(program.rows) ** 2)
    if method is Method.DIRECT:
        watch.report("direct solve", rows=len(program.rows))
        state = block_pivots(program.stored(state) if fits else program, state, watch)
    elif method is Method.DECOMPOSITION:
        state, stalled = decompose(program, state, watch)
        if stalled and not watch.deadline.passed and has_large_support(program, state) and gives_way():
            return state, STALLED
        if not watch.deadline.passed and not (start is None and fits and is_crowded(program, state)):
            state = settle(program, state, watch)
    elif method is Method.COLUMN_SETS:
        state = by_column_sets(program, state, watch)
    elif start is not None:
        state = settle(program, state, watch, s=s)
    elif method is Method.ACTIVE_SET:
        # With every residual at zero, the homotopy scales the data up from nothing.
        at_rest = replace(state, u=program.own.centre)
        state = by_active_set(program, at_rest, program.rows.centre, watch, 3 * len(program.all_rows), 0 * state.u)
    if state.exact or watch.deadline.passed or not fits:
        return (
            state,
            cp.OPTIMAL if state.exact else cp.USER_LIMIT if watch.deadline.passed else cp.OPTIMAL_INACCURATE,
        )
    return _from_cold(program.stored(state), watch)


def _from_cold(program: Program, watch: Watch) -> tuple[State, str]:
    if len(program.rows) > _MANY_ROWS and (smoothed := by_smoothing(program, watch)):
        return smoothed, cp.OPTIMAL
    outcome = search(program, watch)
    state = outcome.state
    if state.exact or not outcome.status.startswith("optimal"):
        return state, outcome.status
    settled = settle(program, state, watch, outcome.beta, patient=True)
    return (
        (settled, cp.OPTIMAL)
        if settled.exact
        else (state, cp.USER_LIMIT if watch.deadline.passed else outcome.status)
    )
