"""Guess every piece, solve that linear system, and guess again. On a quadratic criterion it is a direct solve."""

from dataclasses import replace

import numpy as np

from kmopt.arrays import Array, ratio
from kmopt.native.newton_systems import NewtonSystems
from kmopt.native.polylines import nearest_pieces, sloped_errors, snapped
from kmopt.native.program import Program, State
from kmopt.native.watch import Watch

_GUESSES, _REFINEMENTS = 12, 8
_ROUNDING = 1e3


def block_pivots(program: Program, state: State, watch: Watch, s: Array | None = None) -> State:
    """The result is `exact` if a guess proves itself, and otherwise the start."""
    rows, count, systems = program.all_rows, len(program.rows), NewtonSystems(program, watch)
    start, pieces, worst, changes = state, None, np.inf, np.inf
    for _ in range(_GUESSES):
        multipliers = np.concatenate([state.alpha, program.beta(state.alpha)])
        guess = nearest_pieces(
            rows,
            multipliers,
            np.concatenate([program.s(state) if s is None else s, state.u]) - rows.centre,
            clip=False,
        )
        s = None
        if pieces is not None:
            before, changes = changes, int(np.count_nonzero(guess != pieces))
            if worst > _ROUNDING or changes > 1.5 * before + 5:
                break
            if not changes:
                return replace(state, alpha=program.rows.clip(state.alpha), exact=True)
        pieces, free = guess, guess % 2 == 1
        E = free / (rows.softness + 1e-30)
        fixed = snapped(rows, multipliers, pieces)
        state, least = program.moved(state, fixed[:count], state.u), np.inf
        try:
            solve = systems.factor(E[:count], E[count:])
            for _ in range(_REFINEMENTS):
                if not watch.step():
                    return start
                beta = program.beta(state.alpha)
                errors = sloped_errors(rows, np.concatenate([state.alpha, np.zeros(len(beta))]), pieces)
                defect = (rows.centre + errors - np.concatenate([program.s(state), state.u])) * free
                imbalance = beta - np.where(free[count:], E[count:] * defect[count:], fixed[count:])
                sizes = np.abs(state.alpha) + free[:count] * program.determined_to(state)
                worst = max(
                    ratio(np.abs(defect[:count]).max(initial=0), program.noise(state).max(initial=0)),
                    ratio(np.abs(imbalance).max(initial=0), program.beta_noise(sizes).max(initial=0)),
                )
                if worst <= 4 or worst > least / 2:
                    break
                d_alpha, du = solve(defect[:count], imbalance)
                state, least = (
                    State(state.alpha + d_alpha, state.u + du, state.w + program.curvature.lift(d_alpha)),
                    worst,
                )
        except FloatingPointError:
            break
    return start
