"""The multipliers that a function implies by itself, as the author of its solver would read them off."""

import numpy as np

from kmopt._util.arrays import Array, sums
from kmopt.checking.claims import Claim
from kmopt.checking.dual_points import DualPoint, equations_of, is_coef
from kmopt.compile.form import Iterate
from kmopt.compile.reduction import Reduction
from kmopt.kernels.functionals import Functionals
from kmopt.report.residuals import curved_rows


def implied_multipliers(
    reduction: Reduction, claim: Claim, s: Array, dual: DualPoint | None = None
) -> Array | None:
    """Return a multiplier for each row, feasible or not, or None if the claim does not determine them all.

    They are the dual point, or else a Function's coefficients, or else the slopes of differentiable
    losses at the rows' values `s`.
    """
    form, rows = reduction.form, reduction.paired_rows
    alpha = np.zeros(len(form.rows))
    determined = form.rows.lower == form.rows.upper
    if form.cones or reduction.lowering.foreign:
        return None
    if dual is None and not is_coef(reduction):
        curved = np.flatnonzero(curved_rows(rows))
        alpha[curved] = rows.multipliers_at(s)[curved]
        determined[curved] = True
    else:
        if dual is None and (coef := _on_the_data(reduction, claim)) is not None:
            dual = DualPoint(coef)
        equations = None if dual is None else equations_of(reduction, dual, reduction, Iterate.zero(form))
        if equations is None or (fixed := equations.rows) is None:
            return None
        alpha[fixed] = equations.target / equations.matrix.sum(axis=0)
        determined[fixed] = True
    # A row that is a variable itself, as in ‖α‖₁, takes what the variable's stationarity leaves.
    owned = form.own >= 0
    own = form.own[owned]
    if own.size and not (np.isin(np.flatnonzero(determined), own)).all():
        alpha[own] = 0
        alpha[own] = (form.cost - form.design.transposed_times(alpha))[owned]
        determined[own] = True
    return alpha if determined.all() else None


def _on_the_data(reduction: Reduction, claim: Claim) -> Array | None:
    """Return the claim's one vector of coefficients, laid out on the problem's own centres if it can be."""
    statement = reduction.statement
    function = statement.functions[0]
    if claim.shared is not None:
        centres, coef = claim.shared
    elif len(statement.functions) == 1 and function in claim.coefs:
        centres, coef = claim.coefs[function]
        coef = claim.shown.get(function, coef)
    else:
        return None
    layout = statement.layouts[function]
    if statement.shapes or layout.space is None:
        return None
    count = layout.space.stated
    own = layout.centres.take(slice(count))
    if centres.key == own.key:
        return np.r_[coef, np.zeros(len(layout.centres) - count)]
    # Other centres stand for rows of the data only if each is exactly one of them.
    sites = Functionals.join([own, centres]).sites
    if (np.bincount(sites[:count], minlength=sites.max() + 1)[sites[count:]] != 1).any():
        return None
    row_of = np.zeros(sites.max() + 1, dtype=np.intp)
    row_of[sites[:count]] = np.arange(count)
    return sums(row_of[sites[count:]], coef, len(layout.centres))
