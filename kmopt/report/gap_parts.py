"""Splitting the duality gap among the KKT conditions and the representer theorem's claims.

For feasible multipliers the gap is a sum of nonnegative terms, one for each component and each
row. Measuring a condition by its terms gives all conditions one scale, free of units.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from kmopt._util.arrays import Array, Mask, ratio
from kmopt.certify.certificate import (
    DUAL_FEASIBILITY,
    SIDE_CONDITIONS,
    SLACKNESS,
    STATIONARITY,
    SUPPORT_PATTERN,
    Condition,
    worst_rows,
)
from kmopt.compile.form import Component, Role
from kmopt.compile.reduction import Reduction
from kmopt.kernels.gram import GramOperator
from kmopt.model.functions.norms import side_violation
from kmopt.model.spaces import Space
from kmopt.report.residuals import curved_rows, term_of

_DISTANCE = "‖f − Σα k‖, for the α of the dual value"
_OUTSIDE = "the norm of f's part outside the span"


@dataclass(frozen=True)
class GapParts:
    """Splits a gap, given the point's components, each row's term of the gap, and the multipliers.

    `given` holds the multipliers before they were made feasible, and `alpha` after.
    """

    reduction: Reduction
    coefs: list[Array]
    row_gaps: Array
    known: Mask
    given: Array
    alpha: Array
    gap: float
    scale: float
    tol: float

    def conditions(self) -> dict[str, Condition]:
        """Return each condition, with its part of the relative gap as its residual."""
        rows = self.reduction.paired_rows
        by_row = np.where(self.known, self.row_gaps, 0)
        curved = curved_rows(rows)
        mismatch, distances, weight_gaps = self._component_gaps()
        stationarity = mismatch.sum() + by_row[curved].sum()
        # Cones, slacks left too large and kernel weights have no rows; they make up the rest.
        slackness = max(by_row[~curved].sum(), self.gap * self.scale - stationarity) if self.scale else 0.0
        moved = np.abs(self.alpha - self.given)
        distance = (math.hypot(*distances), _DISTANCE) if len(distances) else (None, "")
        found = {
            DUAL_FEASIBILITY: self._on_rows(ratio(moved.sum(), np.abs(self.given).sum()), moved[: len(rows)]),
            STATIONARITY: self._on_rows(ratio(stationarity, self.scale), by_row * curved, *distance),
            SLACKNESS: self._on_rows(ratio(slackness, self.scale), by_row * ~curved),
        }
        if representer_applies(self.reduction):
            found |= self._representer(mismatch, distances, by_row * ~rows.hard * ~curved)
        if mkl := self.reduction.form.with_role(Role.MKL):
            found["shared coefficients"] = self._on_kernels(mismatch[mkl], distances[mkl], "‖f_m − d_m Σα k_m‖")
            found["kernel weights"] = self._on_kernels(
                weight_gaps[mkl], weight_gaps[mkl], "d_m × the shortfall of ½αᵀK_mα"
            )
        return found

    def _condition(
        self, relative: float, absolute: float | None, detail: str, worst: tuple[int, ...] = (), where: str = ""
    ) -> Condition:
        # Capped, so that rounding in one term cannot contradict the verdict.
        return Condition(float(min(relative, self.gap)), self.tol, worst, where, absolute, detail)

    def _on_rows(
        self, relative: float, by_row: Array, absolute: float | None = None, detail: str = ""
    ) -> Condition:
        """Return a condition that names its worst rows if it fails."""
        if min(relative, self.gap) <= self.tol or not (by_row * self.known).any():
            return self._condition(relative, absolute, detail)
        return self._condition(relative, absolute, detail, *locate(self.reduction, by_row * self.known))

    def _on_kernels(self, by_kernel: Array, residuals: Array, detail: str) -> Condition:
        """Return a condition that names its worst kernels."""
        worst = worst_rows(by_kernel, self.tol * self.scale / len(by_kernel))
        relative = ratio(by_kernel.sum(), self.scale)
        return self._condition(relative, float(residuals.max()), detail, worst, "the list of kernels")

    def _component_gaps(self) -> tuple[Array, Array, Array]:
        """Return three numbers for each component.

        They are its part of the gap, its distance from the function that α prescribes, and the part of the gap
        that is due to its kernel weight.
        """
        form = self.reduction.form
        mismatch, distances, dual_terms, weights = np.zeros((4, len(form.components)))
        mkl = form.with_role(Role.MKL)
        weights[mkl] = form.mkl_weights_of(self.coefs)
        for m, (component, coef) in enumerate(zip(form.components, self.coefs, strict=True)):
            gram = component.gram
            dual_coef = component.dual_coef(self.alpha)
            if component.role is Role.BOUNDED:
                dual_norm = gram.norm(dual_coef).value
                norm = gram.norm(coef).value
                mismatch[m] = dual_norm * norm - dual_coef @ gram.values(coef)
                # The distance from the multiple of the expansion that has the same norm.
                distances[m] = np.sqrt(max(2 * norm * mismatch[m] / dual_norm, 0)) if dual_norm else 0.0
            elif component.role is not Role.FREE:
                inverse_weight = component.inverse_weight * (weights[m] if m in mkl else 1)
                distances[m] = gram.norm(coef - inverse_weight * dual_coef).value
                mismatch[m] = ratio(distances[m] ** 2, 2 * inverse_weight)
            if m in mkl:
                dual_terms[m] = component.inverse_weight * gram.norm(dual_coef).value ** 2 / 2
        return np.maximum(mismatch, 0), distances, weights * (dual_terms.max(initial=0) - dual_terms)

    def _representer(self, mismatch: Array, distances: Array, off_pattern: Array) -> dict[str, Condition]:
        """Return the representer theorem's claims as conditions."""
        fractions = []
        side = 0.0
        components = iter(zip(self.reduction.form.components, self.coefs, strict=True))
        for pool in self.reduction.pools:
            for _ in pool.mixing:
                component, coef = next(components)
                fractions.append(_fraction_outside(pool.space, component, coef, self.alpha))
                side = max(side, side_violation(component.gram, coef))
        outside = mismatch @ fractions
        squares = distances**2
        orthogonal = squares @ fractions
        within = math.sqrt(max(squares.sum() - orthogonal, 0))
        return {
            "representer span": self._condition(ratio(outside, self.scale), math.sqrt(orthogonal), _OUTSIDE),
            "representer expansion": self._condition(
                ratio(mismatch.sum() - outside, self.scale), within, _DISTANCE
            ),
            SIDE_CONDITIONS: self._condition(side, None, ""),
            SUPPORT_PATTERN: self._on_rows(ratio(off_pattern.sum(), self.scale), off_pattern),
        }


def locate(reduction: Reduction, by_row: Array) -> tuple[tuple[int, ...], str]:
    """Return the worst entries of the term or constraint that holds the worst paired row, and its name."""
    worst = worst_rows(by_row, 1e-3 * by_row.max(initial=0))
    described = [reduction.describe_row(row) for row in worst]
    if not described or (node := described[0][0]) is None:
        return (), ""
    entries = tuple(dict.fromkeys(entry for other, entry in described if other is node))
    return entries, term_of(reduction, worst[0])[1]


def representer_applies(reduction: Reduction) -> bool:
    """Return whether some function's norm is penalised or bounded, as the representer theorem requires."""
    return any(component.role is not Role.FREE for component in reduction.form.components)


def _fraction_outside(space: Space, component: Component, coef: Array, alpha: Array) -> float:
    """Return the fraction of a component's mismatch that is orthogonal to the stated functionals' representers."""
    if not coef[space.stated :].any():
        return 0.0
    gram = space.gram
    stated = GramOperator(gram.kernel, gram.functionals.take(slice(space.stated)))
    dual_coef = component.dual_coef(alpha)
    along = dual_coef * ratio(dual_coef @ gram.values(coef), gram.norm(dual_coef).value ** 2)
    difference = coef - (component.inverse_weight * dual_coef if component.role is Role.SQUARED else along)
    pivots = stated.factor.pivots
    values = stated.project(gram.values(difference)[: space.stated])
    inside = solve_triangular(stated.L[pivots], values[pivots], lower=True) if len(pivots) else np.zeros(0)
    return float(np.clip(1 - ratio(inside @ inside, gram.norm(difference).value ** 2), 0, 1))
