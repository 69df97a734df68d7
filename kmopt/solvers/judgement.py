"""Putting a point of a reduced problem before the checker, and explaining its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kmopt._util.arrays import EPS, Array
from kmopt.certify.certificate import Certificate, Condition
from kmopt.certify.verdict import Verdict
from kmopt.certify.witness import Witness
from kmopt.compile.form import Role
from kmopt.compile.recovery.repair import dual_feasible
from kmopt.compile.recovery.witness import witness_of
from kmopt.compile.reduction import Reduction
from kmopt.model.point import Point
from kmopt.model.spaces import Space
from kmopt.report.explanation import Explanation

# Beyond this many nonzero multipliers, a product with the Gram matrix itself takes too long.
MOST_EXACT = 30_000
# Below this relative gap, a point is taken to be near the optimum.
_SMALL_GAP = 0.01


@dataclass(frozen=True)
class Multipliers:
    """A form's multipliers as they were given, and as repaired to feasibility where that could be done."""

    given: Array
    alpha: Array
    nearby: bool = False
    """Whether they are for the data that the point itself interpolates, in place of those given."""
    infeasibility: Condition | None = None
    """For someone else's multipliers, how far they are from feasible. kmopt's own are judged once repaired."""
    discount: float = 0.0
    ranks: Mapping[Space, float] = field(default_factory=dict)
    """As in `Witness`."""

    @classmethod
    def of(cls, reduction: Reduction, alpha: Array, nearby: bool = False) -> "Multipliers":
        """Repair a solver's multipliers, and ask for a bound through each thin factor that saves time."""
        repaired = dual_feasible(reduction.scaling, alpha)
        if repaired is None:
            repaired = alpha
        quick = {c.gram: c.gram.quick_rank(c.dual_coef(repaired)) for c in reduction.form.components if c.gram.thin}
        ranks = {space: rank for space in reduction.statement.spaces if (rank := quick.get(space.gram))}
        return cls(alpha, repaired, nearby, ranks=ranks)

    def witness(self, reduction: Reduction) -> Witness:
        """Carry the multipliers back to the statement's own constraints and atoms."""
        return replace(witness_of(reduction, self.alpha, self.ranks), nearby=self.nearby, discount=self.discount)


class Judgement:
    """The checker's verdict on a point. What only explains it is worked out on demand."""

    @np.errstate(all="ignore")
    def __init__(self, reduction: Reduction, point: Point, multipliers: Multipliers, tol: float) -> None:
        self.reduction, self.point, self.multipliers, self.tol = reduction, point, multipliers, tol
        self.verdict = Verdict(reduction.statement, point, multipliers.witness(reduction), tol)
        if self._factor_decides():
            self.multipliers = replace(multipliers, ranks={})
            self.verdict = Verdict(reduction.statement, point, self.multipliers.witness(reduction), tol)
        self.row_values, self._determined = reduction.row_values(self.verdict.evaluate)
        """s on the paired rows, and the rows on which the point determines it."""
        conditions = [self.verdict.feasibility.condition, multipliers.infeasibility]
        self.error = max(self.verdict.gap, *(condition.residual for condition in conditions if condition))
        """The least tolerance at which the point passes."""

    def _factor_decides(self) -> bool:
        """Whether the looseness of a bound through a thin factor may decide the verdict."""
        verdict, multipliers = self.verdict, self.multipliers
        if not multipliers.ranks or np.count_nonzero(multipliers.alpha) > MOST_EXACT:
            return False
        # The weights of kernels are chosen to cover the looseness, which then lowers the bound itself.
        if self.reduction.form.with_role(Role.MKL):
            return self.tol < verdict.gap < 1e3 * self.tol
        budget = self.tol * verdict.scale
        apart = abs(verdict.primal - verdict.dual)
        return apart < budget < apart + 2 * verdict.bound.uncertainty

    @property
    def ok(self) -> bool:
        return self.error <= self.tol

    @property
    def feasible(self) -> bool:
        return self.verdict.feasibility.condition.ok

    @property
    def bracketed(self) -> bool:
        """Whether a feasible point and a finite bound show that the optimum is finite."""
        return self.feasible and bool(np.isfinite(self.verdict.gap))

    @property
    def may_hide_a_conflict(self) -> bool:
        """Whether a violation, though small next to the point, is not small next to some constraint's data."""
        s, rows = self.row_values, self.reduction.form.rows
        if not rows.hard.any():
            return False
        worst = float(np.max(self.reduction.paired_rows.violation(s), where=self._determined, initial=0))
        if worst <= 256 * EPS * np.abs(s).max(initial=0):  # only rounding
            worst = 0.0
        worst = max(worst, self.verdict.feasibility.of_cones)
        if not worst:
            return False
        bounds = np.r_[(rows.centre - rows.width)[rows.hard], (rows.centre + rows.width)[rows.hard]]
        data = np.abs([bounds, bounds - np.median(bounds)])
        return bool(worst > self.tol * np.min(data, where=data > 0, initial=np.inf))

    @property
    def at_rounding_floor(self) -> bool:
        """Whether rounding alone exceeds the tolerance, and makes up most of a small gap."""
        verdict = self.verdict
        return (
            self.bracketed
            and verdict.gap < _SMALL_GAP
            and verdict.uncertainty > max(10 * self.tol * verdict.scale, verdict.absolute_gap / 4)
        )

    @property
    def may_suffer_from_rounding(self) -> bool:
        """Whether the point fails, and the rounding in its value is not negligible next to the tolerance."""
        return not self.ok and self.verdict.uncertainty > self.tol * self.verdict.scale / 1e3

    @property
    def beyond_floating_point(self) -> bool:
        """Whether the point fails because a Gram matrix is numerically singular, if the point is indeed optimal.

        Either its coefficients are so large that rounding alone exceeds the tolerance, or a function that no norm
        restrains would do far better along eigenvectors that rounding has discarded.
        """
        if self.ok:
            return False
        components = self.reduction.form.components
        singular = [c for c in components if not c.in_features and c.gram.ill_conditioned]
        is_unrestrained = any(component.role is Role.FREE for component in singular)
        if is_unrestrained and self.feasible and self.verdict.gap >= _SMALL_GAP:
            return True
        return bool(singular) and self.verdict.uncertainty > 2 * self.tol * self.verdict.scale

    @cached_property
    def certificate(self) -> Certificate:
        return self.explained(self.multipliers.given)

    def explained(self, claimed: Array | None) -> Certificate:
        """The certificate, with residuals at the multipliers that the answer itself has, if it has any."""
        multipliers = self.multipliers
        explanation = Explanation(
            self.reduction,
            self.point,
            self.verdict,
            self.row_values,
            self._determined,
            multipliers.given,
            multipliers.alpha,
            claimed,
        )
        return explanation.certificate(multipliers.infeasibility, multipliers.nearby)
