"""The certificate of a point: its stated value and feasibility, held against a proven bound."""

from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

import numpy as np

from kmopt.arrays import Array, ratio
from kmopt.certify import hints
from kmopt.certify.allowance import allowance
from kmopt.certify.bound import Bound
from kmopt.certify.certificate import FEASIBILITY, GAP, Certificate, Condition
from kmopt.certify.feasibility import feasibility
from kmopt.certify.shares import Shares
from kmopt.forms.form import Role
from kmopt.forms.point import Point
from kmopt.forms.reduction import Reduction
from kmopt.forms.trees import additive_constant

# Terms that cancel to less than this fraction of their size leave too few digits to set the scale.
_CANCELLATION = 1e-7


@dataclass(frozen=True)
class Multipliers:
    """Multipliers as they were given, and the bound that they prove once repaired."""

    given: Array
    bound: Bound


class Judgement:
    """The verdict on a point. The conditions that only explain it are worked out on demand.

    The statement's parameters must hold the reduction's values while this is created.
    """

    def __init__(self, reduction: Reduction, point: Point, multipliers: Multipliers, tol: float) -> None:
        self.reduction, self.point, self.multipliers, self.tol = reduction, point, multipliers, tol
        statement, bound = reduction.statement, multipliers.bound
        lengths = statement.lengths(point.functions)
        self.evaluate = point.evaluator({key: length.value for key, length in lengths.items()})
        cautious = point.evaluator({key: length.upper for key, length in lengths.items()})
        self.duals = reduction.lowering.constraint_multipliers(reduction.multipliers(bound.alpha))

        with np.errstate(all="ignore"):
            self.value = float(self.evaluate(statement.objective).item())
            primal = float(self.evaluate.without_constants(statement.objective).item())
            self.uncertainty = (
                abs(cautious.without_constants(statement.objective).item() - primal) + bound.uncertainty
            )
            self.uncertainty += _side_condition_error(reduction, point, bound.alpha)
            self.feasibility = feasibility(reduction, point, cautious, self.duals, tol)
            self._rows = reduction.row_values(self.evaluate)
            self.allowance = (
                allowance(reduction, point, self.evaluate, *self._rows) if np.isfinite(primal) else 0.0
            )

        # The optimum lies between the bound and the value with its violations paid for.
        excess, penalty = primal - bound.value, self.feasibility.penalty
        distance = max(abs(excess), abs(excess + penalty), penalty)
        self.absolute_gap = max(distance - self.allowance, 0) + self.uncertainty
        inner = reduction.lowering.stated_constant - additive_constant(statement.objective)
        self.scale = max(abs(primal), abs(bound.value))
        # Constants inside the terms can cancel them, as in Σ (max(|r|, ε) − ε); the smaller scale counts.
        self.scale = min(
            self.scale, max(abs(primal + inner), abs(bound.value + inner), _CANCELLATION * self.scale)
        )
        finite = np.isfinite([primal, bound.value, penalty, self.uncertainty]).all()
        self.gap = float(ratio(self.absolute_gap, self.scale)) if finite else np.inf
        self.error = max(self.gap, self.feasibility.condition.residual)
        """The least tolerance at which the point passes."""

    @property
    def ok(self) -> bool:
        return self.error <= self.tol

    @property
    def bracketed(self) -> bool:
        """Whether a feasible point and a finite bound show that the optimum is finite."""
        return self.feasibility.condition.ok and bool(np.isfinite(self.gap))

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
            conditions["dual feasibility"] = Condition(np.inf, tol)

        notes = hints.about_statement(reduction)
        distance = self._distance()
        if self.ok:
            notes += hints.about_nearby_data(reduction, self._rows[0], bound.alpha, tol * self.scale)
            if distance is not None:
                lengths = [
                    c.gram.length(coef).value
                    for c, coef in zip(reduction.form.components, coefs, strict=True)
                ]
                notes += hints.about_distance(distance, float(np.linalg.norm(lengths)))
        else:
            notes += [bound.reason] if bound.reason else []
            if self.uncertainty > max(tol * self.scale / 4, self.absolute_gap / 100):
                notes += hints.about_rounding(self.uncertainty / self.scale)
            if (
                bound.reason
                or not self.feasibility.condition.ok
                or self.feasibility.penalty > tol * self.scale
                or (reduction.form.with_role(Role.FREE))
            ):
                notes += hints.about_failure(reduction)
        sense = reduction.statement.sense
        return Certificate(
            sense * self.value,
            sense * (bound.value + reduction.lowering.stated_constant),
            self.gap,
            MappingProxyType(conditions),
            tuple(notes),
            self.allowance,
            distance,
        )

    def _distance(self) -> float | None:
        """The objective grows at least as ‖h − h*‖²/(2 gain) away from the optimum."""
        form = self.reduction.form
        if (
            not form.components
            or form.with_role(Role.BOUNDED, Role.FREE, Role.SHARED)
            or not np.isfinite(self.gap)
        ):
            return None
        spread, start = 0.0, 0
        for pool in self.reduction.pools:
            gains = [c.gain for c in form.components[start : start + len(pool.space.functions)]]
            spread = max(spread, float(np.linalg.norm(pool.unmixing * np.sqrt(gains), 2)))
            start += len(pool.mixing)
        return spread * float(np.sqrt(2 * (self.absolute_gap + self.allowance)))


def _side_condition_error(reduction: Reduction, point: Point, alpha: Array) -> float:
    """What a function gains from missing its side conditions slightly, which its norm does not see."""
    if all(space.gram.kernel.null_degree is None for space in reduction.statement.spaces):
        return 0.0
    pairs = zip(reduction.form.components, reduction.coefs_of(point), strict=True)
    return sum(
        abs(float((c.gram.matrix @ c.pull(alpha)) @ (coef - c.gram.project(coef)))) for c, coef in pairs
    )
