"""Estimating from an answer the value of a scalar parameter at which it would meet the KKT conditions.

Each estimate is the root of one equation that an optimum satisfies. None needs a solve.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from kmopt._util.arrays import Array, Mask, ratio
from kmopt.checking.claims import Claim
from kmopt.checking.dual_points import DualPoint
from kmopt.checking.implied import implied_multipliers
from kmopt.compile.reduction import Reduction
from kmopt.errors import InputError
from kmopt.losses.loss import Loss
from kmopt.model.statement import Statement
from kmopt.model.trees import LINEAR_CONSTRAINTS, Evaluator
from kmopt.report.residuals import curved_rows
from kmopt.solvers.judgement import Judgement

_STEPS = 4
# Relative to the largest: a multiplier that is surely not 0, and residuals that are the same.
_SUPPORT = 1e-3
_SAME = 1e-5


@dataclass(frozen=True)
class _State:
    """The answer at one value of the parameter."""

    rows: Loss
    s: Array
    alpha: Array | None
    margins: list[Array]
    """For each inequality that holds the parameter, by how much each entry is violated; negative if slack."""

    @property
    def errors(self) -> Array:
        return self.s - self.rows.centre


Equation = Callable[[_State], float]


def root(function: Callable[[float], float], start: float) -> float | None:
    """Find a zero by fitting (aθ + b)/(cθ + d), which is exact for terms in θ or 1/θ. None if there is none."""
    # Downwards, so that a fraction stays below 1.
    places = [start, 0.9 * start, 0.8 * start] if start else [0.0, 0.01, 0.02]
    values = [function(place) for place in places]
    for _ in range(_STEPS):
        at, found = np.array(places[-3:]), np.array(values[-3:])
        size = np.abs(found).max()
        if not np.isfinite(found).all() or np.ptp(found) <= 1e-10 * size:
            return None
        found = found / size
        unit = np.abs(at).max()
        guess = unit * float(np.linalg.lstsq(np.c_[np.ones(3), found, found * at / unit], at / unit)[0][0])
        if guess <= 0 <= start or abs(guess - places[-1]) <= 1e-8 * abs(guess):
            break
        places.append(guess)
        values.append(function(guess))
    return guess


def estimates(
    statement: Statement, parameter: Any, claim: Claim, dual: DualPoint | None, failed: Judgement
) -> Iterator[float]:
    """Yield values of the parameter that the answer suggests. They are guesses, which a full check must confirm."""
    inequalities = [
        constraint
        for constraint in statement.constraints
        if len(LINEAR_CONSTRAINTS.get(type(constraint), ())) == 1
        and any(other is parameter for other in constraint.parameters())
    ]

    @cache
    def state(value: float) -> _State:
        reduction = Reduction(
            statement.at({parameter.id: np.full(parameter.shape, value)}), failed.reduction.verbatim
        )
        evaluate = Evaluator(failed.verdict.evaluate, reduction.parameters)
        s, rows = reduction.row_values(evaluate)[0], reduction.paired_rows
        alpha = implied_multipliers(reduction, claim, s, None if claim.has_functions(statement) else dual)
        margins = [LINEAR_CONSTRAINTS[type(c)][0] * evaluate(c.expr).ravel() for c in inequalities]
        return _State(rows, s, None if alpha is None else alpha[: len(rows)], margins)

    start = statement.parameter_values()[parameter.id].item()
    for equation in _equations(state(start)):

        def residual(value: float, equation: Equation = equation) -> float:
            try:
                there = state(value)
            except InputError:  # the criterion is not defined at this value
                return np.nan
            stated = state(start)
            alike = len(there.rows) == len(stated.rows) and (there.alpha is None) == (stated.alpha is None)
            return equation(there) if alike else np.nan

        if (value := root(residual, start)) is not None:
            yield value


def _equations(stated: _State) -> Iterator[Equation]:
    for find in (_largest_multiplier_is_at_its_bound, _multipliers_are_slopes, _support_is_on_the_tube):
        if (equation := find(stated)) is not None:
            yield equation
    for position, margins in enumerate(stated.margins):
        yield _constraint_is_tight(position, int(margins.argmax()))


def _constraint_is_tight(position: int, entry: int) -> Equation:
    return lambda state: float(state.margins[position][entry])


def _largest_multiplier_is_at_its_bound(stated: _State) -> Equation | None:
    def fullness(state: _State) -> Array:
        assert state.alpha is not None
        bounds = np.where(state.alpha > 0, state.rows.upper, state.rows.lower)
        return np.where((bounds != 0) & ~state.rows.smooth, ratio(np.abs(state.alpha), np.abs(bounds)), 0)

    if stated.alpha is None or not fullness(stated).any():
        return None
    row = fullness(stated).argmax()
    return lambda state: float(fullness(state)[row] - 1)


def _multipliers_are_slopes(stated: _State) -> Equation | None:
    """The equation that each multiplier is its loss's slope, in the sense of least squares."""
    if stated.alpha is None or not (weights := stated.alpha * curved_rows(stated.rows)).any():
        return None

    def misfit(state: _State) -> float:
        assert state.alpha is not None
        return float(weights @ (state.alpha - state.rows.multipliers_at(state.s)))

    return misfit


def _support_is_on_the_tube(stated: _State) -> Equation | None:
    """The equation that support vectors lie on the tube. It takes one from each edge, so the offset cancels."""
    errors, alpha = stated.errors, stated.alpha
    tube = ~curved_rows(stated.rows) & (stated.rows.lower < 0) & (stated.rows.upper > 0)
    edges = []
    for side in (1, -1):
        if alpha is None:
            on_side = _most_repeated(errors, tube & (side * errors > _SAME * np.abs(errors).max(initial=0)))
        else:
            on_side = tube & (-side * alpha > _SUPPORT * np.abs(alpha).max(initial=0))
        if on_side.any():
            edges.append((side, np.where(on_side, side * errors - stated.rows.width, np.inf).argmin()))
    if not edges:
        return None
    return lambda state: float(sum(side * state.errors[row] - state.rows.width[row] for side, row in edges))


def _most_repeated(values: Array, among: Mask) -> Mask:
    """The entries that share the most common value; none if no value repeats."""
    ordered, reach = np.sort(values[among]), _SAME * np.abs(values).max(initial=0)
    counts = np.searchsorted(ordered, ordered + reach, side="right") - np.arange(len(ordered))
    if counts.max(initial=0) < 2:
        return np.zeros(len(values), dtype=bool)
    least = ordered[counts.argmax()]
    return among & (values >= least) & (values <= least + reach)
