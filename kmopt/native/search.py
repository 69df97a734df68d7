"""Finding a stored program's optimum without a guess."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from kmopt.arrays import EPS
from kmopt.native.active_set import by_active_set
from kmopt.native.block_pivots import block_pivots
from kmopt.native.coarse import coarsened
from kmopt.native.curvature import Dense
from kmopt.native.interior_point import Outcome, interior_point
from kmopt.native.polylines import is_free, tidied, violations
from kmopt.native.program import Program, State
from kmopt.native.splitting import Splitting
from kmopt.native.watch import Watch

# What an answer from splitting may miss the optimality conditions by, relative to their terms.
_TRUSTED = 1e-6
# With this few free rows, that many turns of the active set cost less than starting again.
_FEW_FREE, _TURNS = 200, 40


def search(program: Program, watch: Watch, quiet: bool = False) -> Outcome:
    """Splitting is the quicker on a matrix of high rank. The interior-point method is the surer, and follows it."""
    if not isinstance(program.curvature, Dense):
        return interior_point(program, watch, quiet)
    coarse = coarsened(program, program.rows.upper - program.rows.lower)
    if coarse is program and (outcome := _by_splitting(program, program.curvature, watch, quiet)):
        return outcome

    def on_true(state: State) -> State:
        return state if coarse is program else replace(state, w=program.curvature.at(state.alpha))

    outcome = interior_point(coarse, watch, quiet, lambda state: block_pivots(program, on_true(state), watch))
    return outcome if outcome.state.exact else replace(outcome, state=on_true(outcome.state))


def _by_splitting(program: Program, curvature: Dense, watch: Watch, quiet: bool) -> Outcome | None:
    if (program.own.lower < program.own.upper).any():
        return None
    splitting = Splitting(program, curvature)
    close = splitting.run(watch, quiet)
    guess, s = splitting.guess
    found = block_pivots(program, guess, watch, s)
    if close and not found.exact and np.count_nonzero(is_free(program.rows, guess.alpha)) <= _FEW_FREE:
        found = by_active_set(program, guess, s, watch, _TURNS)
        found = replace(found, alpha=tidied(program.rows, found.alpha))
    if found.exact and _solves(program, found):
        return Outcome(found, program.beta(found.alpha), cp.OPTIMAL)
    return Outcome(guess, program.beta(guess.alpha), cp.USER_LIMIT) if watch.deadline.passed else None


def _solves(program: Program, state: State) -> bool:
    """The finishes take for granted that there is an optimum, and splitting has not shown that."""
    rows, alpha = program.rows, state.alpha
    return bool(
        violations(rows, alpha, program.s(state) - rows.centre).max() <= _TRUSTED * program.scale
        and (np.abs(program.beta(alpha)) <= _TRUSTED / EPS * program.beta_noise(alpha)).all()
    )
