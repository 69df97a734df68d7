"""What a reader of a certificate should know beyond the verdict."""

import numpy as np

from kmopt._util.arrays import EPS, Array, Mask
from kmopt.compile.form import Role
from kmopt.compile.reduction import Reduction
from kmopt.model.functions.unknown import Expansion, Function
from kmopt.report.gap_parts import locate, representer_applies

# An error this many times the median is an outlier's.
_OUTLIER = 100
# A gap of this fraction of the objective leaves about 1% of f open.
_DETERMINING_GAP = 1e-4
# A feature that varies by this fraction of its size has lost half its digits.
_NEARLY_CONSTANT = 1e-8


def about_statement(reduction: Reduction) -> list[str]:
    """Return the kernels' notes, and say so if the representer theorem does not apply."""
    functions = reduction.statement.functions
    hints = list(dict.fromkeys(note for f in functions if isinstance(f, Function) for note in f.notes))
    if not representer_applies(reduction):
        assumed = any(isinstance(function, Expansion) for function in functions)
        reason = "an Expansion assumes its form" if assumed else "the criterion holds no function's norm"
        hints.append(f"The representer theorem does not apply: {reason}. Only the KKT conditions are checked.")
    return hints


def about_failure(reduction: Reduction) -> list[str]:
    """Name the ill-conditioning that can stop any point from being certified."""
    form = reduction.form
    hints = [
        f"Unless cp.trace({g!r}.matrix) is penalised, the optimum of a SumOfSquares may lie beyond floating point. "
        "Add or raise that penalty, or use fewer centres."
        for g in reduction.statement.squares
    ]
    equalities = np.flatnonzero(form.rows.hard & ~form.in_cone)
    for component in form.components:
        gram = component.gram
        if component.in_features or not gram.ill_conditioned:
            continue
        conditioning = (
            f"The Gram matrix of {gram.kernel!r} is ill-conditioned (numerical rank {gram.factor.rank} of "
            f"{gram.full_rank}, condition number above {1 / gram.factor.smallest_pivot:.0e})"
        )
        if component.role is Role.FREE:
            hints.append(
                f"{conditioning}, and nothing penalises or bounds the function's norm, so its optimum may lie "
                "beyond floating point. Add a penalty on the norm."
            )
        elif component.B[equalities].nnz:
            hints.append(
                f"{conditioning}, so floating point may be unable to meet the constraints on the function. "
                "Add a nugget: in place of a constraint residual == 0, add cp.sum_squares(residual) / nugget to "
                "the objective, as smoothing_spline does; the manual shows it under 'A nugget'. Or use a "
                "narrower kernel."
            )
    return list(dict.fromkeys(hints))


def about_features(reduction: Reduction) -> list[str]:
    """Warn of a feature that is nearly constant."""
    for component in reduction.form.components:
        if (features := component.gram.features) is not None:
            spread = np.ptp(features, axis=0)
            if np.any((spread > 0) & (spread < _NEARLY_CONSTANT * np.abs(features).max(axis=0))):
                return [
                    "A feature varies by a tiny fraction of its size, so floating point can hardly tell it from "
                    "a constant. Subtract its mean."
                ]
    return []


def about_nearby_data(reduction: Reduction, s: Array, alpha: Array, budget: float | None) -> list[str]:
    """Say that the optimum is for nearby data, if removing the last violations could cost more than `budget`.

    With a `budget` of None, say so in any case.
    """
    rows = reduction.paired_rows
    if budget is not None and not rows.hard.any():
        return []
    violation = rows.violation(s) * np.sign(s - rows.centre)
    if budget is not None and not _costly_to_remove(reduction, violation, alpha[: len(rows)], budget):
        return []
    return [
        f"This is the optimum for nearby data, within {np.abs(violation).max():.1e} of those given. The rest of "
        "the data lies along eigenvalues that rounding discards, so the exact optimum can be far larger. To state "
        "a better-conditioned problem, add a nugget: penalise the squared residuals in place of the constraints."
    ]


def _costly_to_remove(reduction: Reduction, violation: Array, alpha: Array, budget: float) -> bool:
    """Estimate whether the least change of the functions that removes the violations costs more than `budget`."""
    rows, form = reduction.paired_rows, reduction.form
    components = [form.components[m] for m in form.with_role(Role.SQUARED, Role.MKL)]
    if np.abs(violation).max(initial=0) <= 8 * EPS * np.abs(rows.centre).max(initial=0):
        return False
    if not any(component.gram.ill_conditioned for component in components):
        return False
    active = np.flatnonzero(rows.hard & ((violation != 0) | (alpha != 0)))
    G = np.hstack([np.sqrt(component.inverse_weight) * component.rows_of_G(active) for component in components])
    # Directions weaker than this are lost in the rounding of the Gram matrix.
    floor = EPS * np.max(np.sum(G**2, axis=1), initial=0)
    if not floor or violation @ violation <= 2 * floor * budget:
        return False
    left, values, _ = np.linalg.svd(G, full_matrices=False)
    along = left.T @ violation[active]
    across = violation[active] - left @ along
    return bool(np.sum(along**2 / np.maximum(values**2, floor)) + across @ across / floor > 2 * budget)


def about_outliers(reduction: Reduction, s: Array, known: Mask, unresolved: float, scale: float) -> list[str]:
    """Warn if outliers make up so much of the value that the gap, `unresolved`, hides the fit to the rest."""
    rows = reduction.paired_rows
    counted = known & reduction.on_values & ~rows.hard
    count = np.count_nonzero(counted)
    if not count:
        return []
    errors = np.abs(s - rows.centre)
    # Usually most errors are near the largest, which is quicker to see than their median.
    if 2 * np.count_nonzero(_OUTLIER * errors[counted] >= errors[counted].max()) > count:
        return []
    middle = (count - 1) // 2
    median = np.partition(errors[counted], middle)[middle]
    outliers = counted & (errors > _OUTLIER * median)
    if not outliers.any():
        return []
    losses = rows.loss(s)
    rest = max(scale - losses[outliers].sum(), 0.0)
    if unresolved <= _DETERMINING_GAP * rest or losses[outliers].sum() <= rest:
        return []
    entries, where = locate(reduction, losses * outliers)
    return [
        f"The value is certified, but f is not pinned down: outliers ({'rows' if len(entries) > 1 else 'row'} "
        f"{', '.join(map(str, entries))} of {where}) make up nearly all of it, so the gap says little about the "
        "fit to the other rows. Lower tol, or move the outliers nearer."
    ]


def about_distance(distance: float, norm: float) -> list[str]:
    """Warn if the bound on ‖f − f*‖ exceeds 1% of ‖f‖."""
    if distance <= 0.01 * norm or not norm:
        return []
    return [
        f"The value is certified, but f is not pinned down: ‖f − f*‖ may reach {distance:.2g}, "
        f"against ‖f‖ = {norm:.2g}. A huge C or a wild outlier does this; lower tol or C to tighten it."
    ]


def about_rounding(uncertainty: float) -> list[str]:
    """Say that rounding, of this relative size, prevents a certificate."""
    return [
        f"Rounding prevents a certificate: the coefficients are so large that floating point leaves "
        f"{uncertainty:.0e} of the value uncertain. Raise tol, or regularise more (a smaller C or a larger lam)."
    ]
