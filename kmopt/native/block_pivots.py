"""Guess every piece, solve that linear system, and guess again. On a quadratic criterion it is a direct solve."""

from dataclasses import replace

import numpy as np

from kmopt.arrays import Array, Indices, ratio
from kmopt.native.newton_systems import NewtonSystems
from kmopt.native.polylines import is_joined, nearest_pieces, next_piece, sloped_errors, snapped
from kmopt.native.program import Program, State
from kmopt.native.watch import Watch

_GUESSES, _REFINEMENTS = 12, 7
_ROUNDING = 1e3


def block_pivots(program: Program, state: State, watch: Watch, s: Array | None = None) -> State:
    """The result is `exact` if a guess proves itself, and otherwise the start."""
    systems, changes = NewtonSystems(program, watch), np.inf
    point, pieces = state, _pieces(program, state, program.s(state) if s is None else s)
    try:
        for _ in range(_GUESSES):
            if not watch.step():
                break
            guess = _Guess(systems, point, pieces)
            guess.correct()
            # Only a guess that survives its first solve is worth the last digits.
            if ((pieces := guess.successor()) == guess.pieces).all():
                if not guess.refine(watch):
                    break
                if ((pieces := guess.successor()) == guess.pieces).all():
                    return replace(guess.state, alpha=program.rows.clip(guess.state.alpha), exact=True)
            before, changes, point = changes, int(np.count_nonzero(pieces != guess.pieces)), guess.state
            if changes > 1.5 * before + 5:
                break
    except FloatingPointError:
        pass
    return state


def _multipliers(program: Program, state: State) -> Array:
    return np.concatenate([state.alpha, program.beta(state.alpha)])


def _pieces(program: Program, state: State, s: Array) -> Indices:
    rows = program.all_rows
    return nearest_pieces(
        rows, _multipliers(program, state), np.concatenate([s, state.u]) - rows.centre, clip=False
    )


class _Guess:
    """A point on the lines through the given pieces, and the linear system that keeps it there."""

    def __init__(self, systems: NewtonSystems, state: State, pieces: Indices) -> None:
        self._program = program = systems.program
        rows, count = program.all_rows, len(program.rows)
        self.pieces, self._free = pieces, pieces % 2 == 1
        self._E = self._free / (rows.softness + 1e-30)
        self._fixed = snapped(rows, _multipliers(program, state), pieces)
        self._solve = systems.factor(self._E[:count], self._E[count:])
        self._move_to(program.moved(state, self._fixed[:count], state.u))

    def _move_to(self, state: State) -> None:
        program, rows, count = self._program, self._program.all_rows, len(state.alpha)
        self.state, self.s = state, program.s(state)
        errors = sloped_errors(rows, np.concatenate([state.alpha, np.zeros(len(state.u))]), self.pieces)
        defect = (rows.centre + errors - np.concatenate([self.s, state.u])) * self._free
        own = np.where(self._free[count:], self._E[count:] * defect[count:], self._fixed[count:])
        self._defect, self._imbalance = defect[:count], program.beta(state.alpha) - own

    def successor(self) -> Indices:
        """The next guess. A wrong guess overshoots, so each pair goes only as far as the neighbouring piece."""
        step = np.sign(_pieces(self._program, self.state, self.s) - self.pieces)
        return next_piece(is_joined(self._program.all_rows), self.pieces, step)

    def correct(self) -> None:
        (d_alpha, du), state = self._solve(self._defect, self._imbalance), self.state
        self._move_to(State(state.alpha + d_alpha, state.u + du, state.w + self._program.curvature.lift(d_alpha)))

    def refine(self, watch: Watch) -> bool:
        """Correct for as long as that helps, and say whether only rounding is left."""
        least = np.inf
        for _ in range(_REFINEMENTS):
            if (worst := self._roundings()) <= 4 or worst > least / 2:
                break
            if not watch.step():
                return False
            self.correct()
            least = worst
        return worst <= _ROUNDING

    def _roundings(self) -> float:
        program, state = self._program, self.state
        sizes = np.abs(state.alpha) + self._free[: len(state.alpha)] * program.determined_to(state)
        return float(
            np.maximum(
                ratio(np.abs(self._defect).max(initial=0), program.noise(state).max(initial=0)),
                ratio(np.abs(self._imbalance).max(initial=0), program.beta_noise(sizes).max(initial=0)),
            )
        )
