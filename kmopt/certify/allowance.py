"""The part of an objective's value that the rounding of the data explains."""

from typing import Any

import cvxpy as cp
import numpy as np

from kmopt.arrays import EPS, Array, Mask
from kmopt.certify.feasibility import leaf_sizes
from kmopt.forms.reduction import Reduction
from kmopt.forms.trees import Evaluator, is_a, outermost_terms

# An exact fit misses the data by the rounding of a solve and a prediction, not of one operation.
_EXACT_FIT = 256 * EPS


def allowance(reduction: Reduction, evaluate: Evaluator, s: Array, known: Mask) -> float:
    """Only loss that the point really incurs is forgiven, so a large C cannot excuse an error in ‖f‖."""
    rows = reduction.pairing.rows
    last_digit = 2 * EPS * (np.abs(rows.centre) + rows.width)
    forgiven = float(np.sum(rows.loss(s) - rows.loss(s, last_digit), where=known))
    return max(forgiven, _zero_optimum(reduction, evaluate))


def _zero_optimum(reduction: Reduction, evaluate: Evaluator) -> float:
    """The whole objective, if rounding in the functions' values accounts for every one of its terms."""
    statement = reduction.statement
    size = leaf_sizes(reduction, evaluate, borrowed=0.0)
    # Capped by the data, so that a candidate cannot widen its own allowance.
    rows, leaves = reduction.form.rows, [*statement.evaluations, *statement.variables]
    # The far side of an inequality is no datum.
    data = np.max(np.abs(rows.centre), where=~reduction.form.stated_bounds, initial=0)
    steps = {leaf.id: _EXACT_FIT * np.minimum(size(leaf), data) for leaf in leaves}
    for space in statement.spaces:
        value_step = max(
            [0.0, *(steps[e.id].max() for e in statement.evaluations if e.function in space.functions)]
        )
        steps |= {norm.id: value_step / (space.gram.sizes.max(initial=0) or np.inf) for norm in space.norms}

    def nudged(sign: float) -> Evaluator:
        def leaf(variable: Any) -> Array:
            pattern = 1 + 0.5 * np.cos(np.arange(variable.size)).reshape(variable.shape)
            return evaluate(variable) + sign * steps[variable.id] * pattern

        return Evaluator(leaf)

    up, down = nudged(1), nudged(-1)
    for term in sorted(outermost_terms(statement.objective), key=lambda term: term.size):
        value = evaluate(term)
        change = np.fmax(np.abs(up(term) - value), np.abs(down(term) - value))
        if is_a(term, cp.Variable) and value.any():
            return 0.0
        if not (np.abs(value) <= np.nan_to_num(change, posinf=0)).all():
            return 0.0
    return abs(float(evaluate.without_constants(statement.objective).item()))
