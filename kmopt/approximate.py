"""Judging the optimum of a low-rank approximation for the true kernel.

Its function lies on the factor's pivots, and so has exactly the values and the norm that the solve saw. Only
its multipliers are wrong for the true kernel. They still bound the optimum, and a multiple may bound it better.
"""

from contextlib import ExitStack

import numpy as np

from kmopt.answers import Candidate, best_reading
from kmopt.arrays import ratio
from kmopt.certify.judge import Judgement, Multipliers
from kmopt.forms.form import Iterate
from kmopt.forms.reduction import Reduction


def approximate_reading(reduction: Reduction, iterate: Iterate, tol: float) -> Candidate:
    form, factors = reduction.form, iterate.factors or ()
    with ExitStack() as stack:
        for component, factor in zip(form.components, factors, strict=True):
            stack.enter_context(component.gram.bounded_by(factor))
        judgement = best_reading(reduction, iterate, tol).judgement
        bound = judgement.multipliers.bound
        # Along α the dual is t · linear − t² · quadratic.
        linear = np.sum(bound.alpha * form.rows.centre - form.rows.width * np.abs(bound.alpha))
        best = ratio(linear, 2 * (linear - (bound.value - form.constant)))
        if 0 < best < 1 and (shrunk := Multipliers.of(reduction, best * bound.alpha)).bound.value > bound.value:
            judgement = Judgement(reduction, judgement.point, shrunk, tol)
        rank = max(factor.rank for factor in factors)
        hint = (
            f"This is an approximate solution, on a Gram matrix of rank {rank}. Its value is exact, and its gap is "
            "a bound for the true kernel" + ("." if judgement.ok else "; raise rank to lower it.")
        )
        judgement.certificate = judgement.certificate.with_hints(hint)
    return Candidate(judgement, iterate)
