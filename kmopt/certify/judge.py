"""The certificate of a point: its stated value and feasibility, held against a proven bound."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kmopt.arrays import EPS, Array, marked, ratio
from kmopt.certify import hints
from kmopt.certify.allowance import allowance
from kmopt.certify.bound import Bound, lower_bound
from kmopt.certify.certificate import DUAL_FEASIBILITY, FEASIBILITY, GAP, Certificate, Condition, Pairs
from kmopt.certify.feasibility import feasibility
from kmopt.certify.scale import gap_scale
from kmopt.certify.shares import Shares
from kmopt.forms.form import Role
from kmopt.forms.point import Point
from kmopt.forms.reduction import Reduction
from kmopt.forms.trees import Evaluator

# A gap below this fraction of `tol` is reported whole.
_NEEDS_NO_ALLOWANCE = 1e-4


@dataclass(frozen=True)
class Multipliers:
    """Multipliers as they were given, and the bound that they prove once repaired."""

    given: Array
    bound: Bound
    nearby: bool = False
    """Whether they are for the data that the point itself interpolates, in place of those given."""
    infeasibility: Condition | None = None
    """For someone else's multipliers, how far they are from feasible. kmopt's own are judged once repaired."""

    @classmethod
    def of(cls, reduction: Reduction, alpha: Array, nearby: bool = False) -> "Multipliers":
        return cls(alpha, lower_bound(reduction.balanced, alpha), nearby)


def _sharp_enough(
    reduction: Reduction, multipliers: Multipliers, evaluate: Evaluator, primal: float, tol: float
) -> Multipliers:
    """A bound through a thin factor is quick but loose. It is redone where that looseness decides the verdict."""
    bound = multipliers.bound
    if not any(component.gram.thin for component in reduction.form.components):
        return multipliers
    apart = abs(primal - bound.value)
    if not apart < tol * gap_scale(reduction, evaluate, primal, bound.value) < apart + 2 * bound.uncertainty:
        return multipliers
    sharper = lower_bound(reduction.balanced, bound.alpha, sharply=True)
    return replace(multipliers, bound=sharper) if np.isfinite(sharper.value) else multipliers


class Judgement:
    """The verdict on a point. The conditions that only explain it are worked out on demand.

    The statement's parameters must hold the reduction's values while this is created.
    """

    @np.errstate(all="ignore")
    def __init__(self, reduction: Reduction, point: Point, multipliers: Multipliers, tol: float) -> None:
        self.reduction, self.point, self.tol, statement = reduction, point, tol, reduction.statement
        lengths = statement.lengths(point.functions)
        evaluate = point.evaluator({key: length.value for key, length in lengths.items()})
        self.value = float(evaluate(statement.objective).item())
        primal = float(evaluate.without_constants(statement.objective).item())
        self.multipliers = _sharp_enough(reduction, multipliers, evaluate, primal, tol)
        bound = self.multipliers.bound
        cautious = evaluate.varied({key: length.upper for key, length in lengths.items()})
        self.duals = reduction.lowering.constraint_multipliers(reduction.multipliers(bound.alpha))
        self.feasibility = feasibility(reduction, point, cautious, self.duals, tol)
        self._rows = reduction.row_values(evaluate)

        self.uncertainty = abs(cautious.without_constants(statement.objective).item() - primal)
        self.uncertainty += bound.uncertainty + _side_condition_error(reduction, point, bound.alpha)
        self.dual, penalty = bound.value, self.feasibility.penalty
        if multipliers.nearby:
            moved = np.flatnonzero(reduction.interpolated)
            changes = bound.alpha[moved] * (self._rows[0] - reduction.pairing.rows.centre)[moved]
            self.dual, penalty = self.dual + changes.sum(), max(penalty - np.abs(changes).sum(), 0)

        # The optimum lies between the bound and the value with its violations paid for.
        excess = primal - self.dual
        apart = max(abs(excess), abs(excess + penalty), penalty)
        self.scale = gap_scale(reduction, evaluate, primal, self.dual)
        needed = math.isfinite(primal) and not apart <= _NEEDS_NO_ALLOWANCE * tol * self.scale
        self.allowance = allowance(reduction, evaluate, *self._rows) if needed else 0.0
        self.absolute_gap = max(apart - self.allowance, 0) + self.uncertainty
        finite = all(map(math.isfinite, [primal, self.dual, penalty, self.uncertainty]))
        self.gap = float(ratio(self.absolute_gap, self.scale)) if finite else np.inf
        conditions = [self.feasibility.condition, multipliers.infeasibility]
        self.error = max(self.gap, *(condition.residual for condition in conditions if condition))
        """The least tolerance at which the point passes."""

    @property
    def ok(self) -> bool:
        return self.error <= self.tol

    @property
    def row_values(self) -> Array:
        """s on the paired rows."""
        return self._rows[0]

    @property
    def bracketed(self) -> bool:
        """Whether a feasible point and a finite bound show that the optimum is finite."""
        return self.feasibility.condition.ok and bool(np.isfinite(self.gap))

    @property
    def may_hide_a_conflict(self) -> bool:
        """Whether a violation, though small next to the point, is not small next to some constraint's data."""
        (s, known), rows = self._rows, self.reduction.form.rows
        if not rows.hard.any():
            return False
        worst = np.max(self.reduction.pairing.rows.violation(s), where=known, initial=0)
        data = np.abs([rows.centre - rows.width, rows.centre + rows.width])
        least = np.min(data, where=rows.hard & (data > 0), initial=np.inf)
        return bool(worst > max(self.tol * least, 256 * EPS * np.abs(s).max(initial=0)))

    @property
    def at_rounding_floor(self) -> bool:
        """Whether rounding alone exceeds the tolerance, and makes up most of a small gap."""
        return (
            self.bracketed
            and self.gap < 0.01
            and self.uncertainty > max(10 * self.tol * self.scale, self.absolute_gap / 4)
        )

    @cached_property
    def certificate(self) -> Certificate:
        reduction, bound, tol = self.reduction, self.multipliers.bound, self.tol
        coefs = reduction.coefs_of(self.point)
        conditions = {FEASIBILITY: self.feasibility.condition, GAP: Condition(self.gap, tol)}
        if np.isfinite(self.gap):
            shares = Shares(
                reduction, coefs, *self._rows, self.multipliers.given, bound.alpha, self.gap, self.scale, tol
            )
            conditions |= shares.conditions()
        elif bound.reason:
            conditions[DUAL_FEASIBILITY] = Condition(np.inf, tol)
        if self.multipliers.infeasibility is not None:
            conditions[DUAL_FEASIBILITY] = self.multipliers.infeasibility

        sense, distance = reduction.statement.sense, self._distance()
        notes = hints.about_statement(reduction) + (self._caveats(coefs, distance) if self.ok else self._reasons())
        return Certificate(
            sense * self.value,
            float(sense * (self.dual + reduction.lowering.stated_constant)),
            self.gap,
            conditions,
            tuple(notes),
            self.allowance,
            distance,
            self._pairs(),
        )

    @np.errstate(all="ignore")
    def _pairs(self) -> Pairs | None:
        (s, known), form = self._rows, self.reduction.form
        blocks = form.row_blocks[: len(s)]
        if not known.any():
            return None
        # Of two terms of one size, a loss says more than the penalty on its coefficients.
        weights = known * np.where(marked(len(s), form.own[form.own >= 0]), 0.99, 1)
        chosen = np.flatnonzero(known & (blocks == np.bincount(blocks, weights).argmax()))
        rows, alpha, s = self.reduction.pairing.rows.take(chosen), self.multipliers.given[chosen], s[chosen]
        faults = np.zeros(len(s), dtype=bool)
        if not self.ok:
            faults = rows.gaps(s, rows.clip(alpha)) > self.tol * self.scale / len(s)
            faults |= rows.violation(s) > self.tol * np.abs(s).max()
            faults |= np.abs(rows.clip(alpha) - alpha) > self.tol * np.abs(alpha).max()
        return Pairs(rows, s - rows.centre, alpha, faults)

    def _caveats(self, coefs: list[Array], distance: float | None) -> list[str]:
        budget = None if self.multipliers.nearby else self.tol * self.scale
        notes = hints.about_nearby_data(self.reduction, self._rows[0], self.multipliers.bound.alpha, budget)
        if distance is not None:
            pairs = zip(self.reduction.form.components, coefs, strict=True)
            length = math.hypot(*(component.gram.length(coef).value for component, coef in pairs))
            notes += hints.about_distance(distance, length)
        return notes

    def _reasons(self) -> list[str]:
        reason, budget = self.multipliers.bound.reason, self.tol * self.scale
        notes = [reason] if reason else []
        if self.uncertainty > max(budget / 4, self.absolute_gap / 100):
            notes += hints.about_rounding(ratio(self.uncertainty, self.scale))
        violated = not self.feasibility.condition.ok or self.feasibility.penalty > budget
        if violated or self.reduction.form.with_role(Role.FREE):
            notes += hints.about_failure(self.reduction)
        return notes

    def _distance(self) -> float | None:
        """The objective grows at least as ‖h − h*‖²/(2 gain) away from the optimum."""
        form = self.reduction.form
        if not form.components or form.with_role(Role.BOUNDED, Role.FREE, Role.SHARED) or not np.isfinite(self.gap):
            return None
        spread, start = 0.0, 0
        for pool in self.reduction.pools:
            gains = [c.gain for c in form.components[start : start + len(pool.space.functions)]]
            stretch = pool.unmixing * np.sqrt(gains)
            spread = max(spread, float(np.linalg.norm(stretch, 2)) if len(gains) > 1 else abs(stretch.item()))
            start += len(pool.mixing)
        return spread * float(np.sqrt(2 * (self.absolute_gap + self.allowance)))


def _side_condition_error(reduction: Reduction, point: Point, alpha: Array) -> float:
    """What a function gains from missing its side conditions slightly, which its norm does not see."""
    if all(space.gram.kernel.null_degree is None for space in reduction.statement.spaces):
        return 0.0
    pairs = zip(reduction.form.components, reduction.coefs_of(point), strict=True)
    return sum(
        abs(float(c.gram.times(c.pull(alpha)) @ (coef - c.gram.project(coef))))
        for c, coef in pairs
        if c.gram.kernel.null_degree is not None
    )
