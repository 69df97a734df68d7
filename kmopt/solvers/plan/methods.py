"""Table 3: which of the separable methods?"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from kmopt._util.arrays import Mask
from kmopt.compile.form import Form
from kmopt.losses.loss import Loss
from kmopt.solvers.native.assembly import Assembly
from kmopt.solvers.native.hessian import Factored, OnDemand
from kmopt.solvers.native.program import Program
from kmopt.solvers.native.storage import Storage, penalised_grams
from kmopt.solvers.native.subdifferential import is_joined
from kmopt.solvers.plan.rules import Rule, first_rule

# Up to this many rows, a dense factorization is too cheap to avoid.
FEW_ROWS = 1_000
# Beyond this many, coordinate descent is quicker even so, if the support is small.
TRIAL_ROWS = 500
# Beyond this many rows, no method should start by factoring them all.
MANY_ROWS = 3_000
# Counts of the columns that bear a loss or a bound of their own.
FEW_COLUMNS = 50
MANY_COLUMNS = 400
# Smoothing needs this fraction of the rows to have a kink between finite slopes.
KINKED_FRACTION = 0.5


class Method(Enum):
    """The separable methods, each with its file in native/."""

    # These end at the exact optimum.
    DIRECT = "a direct solve"  # block_pivots.py
    ACTIVE_SET = "the active-set method from zero"  # path_following/active_set.py
    COLUMN_SETS = "working sets of the penalised variables"  # column_sets.py
    POLISHING = "polishing of the start"  # polishing.py

    # This ends at a duality gap well within the tolerance.
    CONJUGATE_GRADIENTS = "preconditioned conjugate gradients"  # conjugate_gradients.py

    # These come near it, and polishing then makes the answer exact.
    SMOOTHING = "Newton steps on smoothed losses"  # smoothing.py
    DESCENT = "coordinate descent"  # decomposition.py
    TRIAL_DESCENT = "a trial of coordinate descent"  # decomposition.py
    SPLITTING = "operator splitting"  # splitting.py
    INTERIOR_POINT = "the interior-point method"  # interior_point.py


def _is_quadratic(losses: Loss) -> Mask:
    """Mark the squares, the equalities and the absent rows."""
    unbounded = np.isinf(losses.lower) & np.isinf(losses.upper) & (losses.width == 0)
    return unbounded | (losses.lower == losses.upper)


@dataclass(frozen=True)
class Traits:
    """What the choice of method depends on. `own` holds each column's own loss or bound, as in a `Program`."""

    rows: Loss
    own: Loss
    has_linear_cost: bool
    has_norm: bool
    factored: bool
    iterative: bool = False

    @classmethod
    def of(cls, program: Program) -> "Traits":
        has_norm = bool(program.hessian.diagonal.any())
        factored = isinstance(program.hessian, Factored)
        iterative = isinstance(program.hessian, OnDemand) and program.hessian.iterative
        return cls(program.rows, program.own, bool(program.cost.any()), has_norm, factored, iterative)

    @classmethod
    def of_form(cls, form: Form, factored: bool) -> "Traits":
        rows, own = Assembly(form, Storage.ON_DEMAND).split(form.rows, len(form.cost))
        return cls(rows, own, bool(form.cost.any()), bool(penalised_grams(form)), factored)

    @cached_property
    def kinked_columns(self) -> int:
        return int(np.count_nonzero(~_is_quadratic(self.own)))

    def is_quadratic(self) -> bool:
        return bool(_is_quadratic(self.rows).all()) and not self.kinked_columns

    def has_only_squares(self) -> bool:
        """Whether each row is absent, a square, or smooth on the whole line, and there are few columns."""
        rows = Loss.join([self.rows, self.own])
        is_square = _is_quadratic(rows) & (rows.softness > 0)
        fits = np.where(rows.smooth, rows.domain_sides == 0, is_square | (rows.lower == rows.upper))
        return bool(fits.all()) and len(self.own) <= FEW_COLUMNS

    def has_free_columns_only(self) -> bool:
        return not (self.own.lower < self.own.upper).any()

    def suits_column_sets(self) -> bool:
        """As for the Lasso on many centres. Without constraints, any set of columns is feasible."""
        if self.has_norm or self.has_linear_cost:
            return False
        return self.kinked_columns > MANY_COLUMNS and not self.rows.hard.any()

    def suits_active_set(self) -> bool:
        """As for the Dantzig selector, where hardly any row is on a kink when the residuals are zero."""
        if self.has_norm or self.has_linear_cost or self.kinked_columns <= FEW_COLUMNS:
            return False
        rows = self.rows
        squares = _is_quadratic(rows) & (rows.softness > 0)
        tubes = rows.hard & (rows.width > 0)
        absent = rows.lower == rows.upper
        return bool(np.count_nonzero(~(squares | tubes | absent)) <= FEW_COLUMNS)

    def suits_smoothing(self) -> bool:
        """As for an SVR on many rows of low rank."""
        rows = self.rows
        if not self.factored or len(rows) <= MANY_ROWS or not self.has_free_columns_only():
            return False
        spans = rows.upper - rows.lower
        kinked = np.isfinite(spans) & (spans > 0) & (rows.softness == 0)
        return bool(kinked.mean() >= KINKED_FRACTION)

    def suits_descent(self) -> bool:
        """As for an SVM on many rows of high rank."""
        return self.has_norm and not self.factored and len(self.rows) > FEW_ROWS and len(self.own) <= FEW_COLUMNS

    def suits_splitting(self) -> bool:
        """As for an SVR on a dense matrix, where many steps can share one factorization."""
        return not self.factored and self.has_free_columns_only()

    def suits_trial_descent(self) -> bool:
        """As for an SVM on some hundred rows. Each loss has a flat piece, on which its multiplier is 0."""
        has_flat_pieces = not is_joined(self.rows).any()
        return self.has_norm and len(self.rows) > TRIAL_ROWS and len(self.own) <= FEW_COLUMNS and has_flat_pieces


METHODS: list[Rule[Traits, tuple[Method, ...]]] = [
    Rule(
        when=lambda traits: traits.iterative,
        then=(Method.CONJUGATE_GRADIENTS, Method.DIRECT, Method.INTERIOR_POINT),
        reason="the criterion is quadratic, and has too many rows to factor quickly",
    ),
    Rule(
        when=Traits.is_quadratic,
        then=(Method.DIRECT, Method.INTERIOR_POINT),
        reason="the criterion is quadratic",
    ),
    Rule(
        when=Traits.suits_column_sets,
        then=(Method.COLUMN_SETS, Method.INTERIOR_POINT),
        reason="few of the many penalised variables should leave zero",
    ),
    Rule(
        when=Traits.suits_active_set,
        then=(Method.ACTIVE_SET, Method.INTERIOR_POINT),
        reason="few of the penalised variables should leave zero",
    ),
    Rule(
        when=Traits.suits_smoothing,
        then=(Method.SMOOTHING, Method.INTERIOR_POINT),
        reason="there are many rows on few unknowns",
    ),
    # If descent stalls on a large support and the rank is moderate, the solve starts again on factors.
    Rule(
        when=lambda traits: traits.suits_descent() and traits.suits_splitting(),
        then=(Method.DESCENT, Method.SPLITTING, Method.INTERIOR_POINT),
        reason="there are many rows",
    ),
    Rule(
        when=Traits.suits_descent,
        then=(Method.DESCENT, Method.INTERIOR_POINT),
        reason="there are many rows",
    ),
    Rule(
        when=lambda traits: traits.suits_splitting() and traits.suits_trial_descent(),
        then=(Method.TRIAL_DESCENT, Method.SPLITTING, Method.INTERIOR_POINT),
        reason="few rows may need a multiplier",
    ),
    Rule(
        when=Traits.suits_splitting,
        then=(Method.SPLITTING, Method.INTERIOR_POINT),
        reason="its steps share one factorization",
    ),
    Rule(
        when=lambda traits: True,
        then=(Method.INTERIOR_POINT,),
        reason="no quicker method applies",
    ),
]

# These continue from a warm start. Before any other method, the start is polished.
_CONTINUE_FROM_A_START = (Method.CONJUGATE_GRADIENTS, Method.DIRECT, Method.COLUMN_SETS, Method.DESCENT)
# These suit only a start at zero. From a warm one, polishing takes their place.
_ONLY_FROM_ZERO = (Method.ACTIVE_SET, Method.TRIAL_DESCENT)


def methods_for(traits: Traits, warm: bool = False) -> tuple[Method, ...]:
    """Look up the methods to try, in order."""
    methods = first_rule(METHODS, traits).then
    if warm and methods[0] not in _CONTINUE_FROM_A_START:
        return (Method.POLISHING, *(method for method in methods if method not in _ONLY_FROM_ZERO))
    return methods
