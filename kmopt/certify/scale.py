"""What the gap is relative to."""

import numpy as np

from kmopt.forms.reduction import Reduction
from kmopt.forms.trees import Evaluator, additive_constant

# Terms that cancel to less than this fraction of their size leave too few digits to set the scale.
_CANCELLATION = 1e-7


def gap_scale(reduction: Reduction, evaluate: Evaluator, primal: float, dual: float) -> float:
    """The size of the two values, which lack their constants. Where constants cancel terms, what is left counts."""
    constant, outer = reduction.lowering.stated_constant, additive_constant(reduction.statement.objective)
    size = max(abs(primal), abs(dual))
    # As in Σ (max(|r|, ε) − ε).
    left = max(abs(primal + constant - outer), abs(dual + constant - outer))
    if outer and (stated := max(abs(primal + constant), abs(dual + constant))) < left:
        # In pos(t) − 10⁶ the constant may be only the origin of t. A fit keeps its size whatever is subtracted.
        left = min(left, max(stated, _fit(reduction, evaluate, primal)))
    return min(size, max(left, _CANCELLATION * size))


def _fit(reduction: Reduction, evaluate: Evaluator, primal: float) -> float:
    """What the norms, and the separable losses on the functions' values, add to the objective.

    A loss may hold an origin too, as |f(x) + 10⁶| does. So each counts for no more than the functions change it.
    """
    statement, pairing = reduction.statement, reduction.pairing
    flat = evaluate.varied({norm.id: 0.0 for norm in statement.norms})
    zero = evaluate.varied({values.id: np.zeros(values.shape) for values in statement.evaluations})
    s, known = reduction.row_values(evaluate)
    counted = known & reduction.on_values
    now, at_zero = (np.where(counted, pairing.rows.loss(at), 0) for at in (s, reduction.row_values(zero)[0]))
    terms = reduction.lowering.term_of[pairing.origin]
    losses = np.minimum(np.bincount(terms, now), np.bincount(terms, np.abs(now - at_zero))).sum()
    return float(primal - flat.without_constants(statement.objective).item() + losses)
