"""Someone's dual point: reading it, and completing it to multipliers for every row of a form."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from kmopt._util.arrays import Array, Indices, as_numbers, as_shaped, as_vector, ratio
from kmopt._util.deadline import Deadline
from kmopt._util.sparse import Sparse, row_counts, selection
from kmopt.certify.certificate import Condition
from kmopt.certify.lagrangian import NO_SLOPE, Lagrangian
from kmopt.checking.claims import main_function, read_expansion
from kmopt.checking.completion import in_space
from kmopt.compile.design import Design
from kmopt.compile.form import Form, Iterate, Role
from kmopt.compile.recovery.multipliers import orientation
from kmopt.compile.reduction import Reduction
from kmopt.errors import InputError
from kmopt.kernels.functionals import Functionals
from kmopt.losses.loss import Loss
from kmopt.model.functions.unknown import Function, Unknown
from kmopt.model.spaces import Space
from kmopt.model.statement import Statement
from kmopt.model.trees import LINEAR_CONSTRAINTS
from kmopt.model.vector_claims import determines_coef, latent_expansions, main_vector
from kmopt.report.gap_parts import locate
from kmopt.solvers.auxiliary import solve_auxiliary
from kmopt.solvers.judgement import Judgement, Multipliers

# The penalty on missing the given point is this many times the largest residual, which makes it exact.
_EXACT_PENALTY = 1e3


@dataclass(frozen=True)
class DualPoint:
    """A dual point as it was given: a vector, a pair (α⁺, α⁻), a matrix, or multipliers by constraint id."""

    signed: Array | None = None
    """The vector, or α⁺ − α⁻."""
    overlap: Array | None = None
    """min(α⁺, α⁻), if it came as a pair."""
    as_multipliers: bool = False
    """Whether the vector is the α of a bounded norm's dual, which is only proportional to a function's coef."""
    by_constraint: Mapping[int, Array] | None = None
    by_function: Mapping[Unknown, Array] | None = None
    """The columns of a matrix, each of which is one function's α."""


def read_dual_point(statement: Statement, dual: Any) -> DualPoint:
    """Check and convert the argument `dual` of `check`."""
    if isinstance(dual, Mapping):
        return DualPoint(by_constraint=dict(_multiplier(statement, key, value) for key, value in dual.items()))
    if (vector := main_vector(statement)) is not None:
        if not determines_coef(vector):
            raise InputError(
                f"The B of {vector!r} is singular, or nearly so, and dual would go unchecked along its null space; "
                "pass coef= to check the function."
            )
        expansions = latent_expansions(statement, vector, dual, None, "dual")
        return DualPoint(by_function={latent: alpha for latent, (_, alpha) in expansions.items()})
    array = np.squeeze(as_numbers(dual, "dual"))
    functions: list[Any] = statement.model if isinstance(statement.model, list) else statement.functions
    counts = [len(statement.layouts[f].centres) if isinstance(f, Function) else 0 for f in functions]
    if array.ndim == 2 and counts == [len(array)] * array.shape[1]:
        return DualPoint(by_function=dict(zip(functions, array.T, strict=True)))
    if array.ndim == 2 and len(array) == 2:
        return DualPoint(array[0] - array[1], array.min(axis=0))
    if array.ndim > 1:
        raise InputError(
            f"dual has shape {array.shape}; pass one vector, a pair (plus, minus), a mapping, "
            "or a matrix with a column for each function."
        )
    return DualPoint(np.atleast_1d(array))


def _multiplier(statement: Statement, key: Any, value: Any) -> tuple[int, Array]:
    if not isinstance(key, cp.Constraint) or key.id not in statement.labels:
        raise InputError(f"dual has the key {key!r}; its keys must be constraints of the problem.")
    name = f"The multiplier of {statement.labels[key.id]}"
    if type(key) not in LINEAR_CONSTRAINTS:
        raise InputError(f"{name} cannot be checked, since it is for a cone or a shape; leave it to be completed.")
    return key.id, as_shaped(value, name, key.shape).ravel()


def is_coef(reduction: Reduction) -> bool:
    """Return whether a vector is a function's α. If not, it holds the multipliers of the first term on the data."""
    return any(isinstance(function, Function) for function in reduction.statement.functions)


def has_one_bounded_expansion(reduction: Reduction) -> bool:
    """Return whether some norm is bounded or not squared, and one α gives each function up to a factor."""
    if reduction.statement.shapes or not reduction.form.with_role(Role.BOUNDED):
        return False
    return reduction.has_one_expansion(Role.BOUNDED, Role.SQUARED)


def expansion_of(reduction: Reduction, vector: Array) -> tuple[Any, Any]:
    """Return the function that a dual vector prescribes, with its centres and coefficients."""
    statement = reduction.statement
    is_shared = reduction.shares_one_expansion or has_one_bounded_expansion(reduction)
    function = statement.functions[0] if is_shared else main_function(statement)
    return function, read_expansion(statement, function, vector, None, "dual")


@dataclass(frozen=True)
class Equations:
    """The equations matrixᵀ α = target that a dual point puts on a form's multipliers.

    `overlap` is in the same terms as the target.
    """

    matrix: Sparse
    target: Array
    overlap: Array

    @property
    def rows(self) -> Indices | None:
        """The multiplier that each equation fixes, if each fixes one of its own."""
        by_column = self.matrix.tocsc()
        by_column.eliminate_zeros()
        single = (row_counts(by_column) == 1).all() and len(np.unique(by_column.indices)) == by_column.nnz
        return by_column.indices if single else None


def equations_of(reduction: Reduction, point: DualPoint, layout: Reduction, reference: Iterate) -> Equations | None:
    """Return the point's equations, or None if it says nothing about the multipliers.

    A vector is laid out as in `layout`.
    """
    count = len(reduction.form.rows)
    if point.by_function:
        return _on_functions(reduction, point.by_function, layout, reference)
    if point.signed is None:
        return _on_constraints(reduction, point.by_constraint or {})
    overlap = np.zeros(len(point.signed)) if point.overlap is None else point.overlap
    if not is_coef(reduction):
        node, rows = _data_term(reduction)
        factors = orientation(reduction, node, rows)[0]
        target = as_vector(point.signed, "dual", len(rows), "row of the first loss or constraint")
        return Equations(selection(rows, count, 1 / factors).T.tocsr(), target, overlap)

    function, (functionals, _) = expansion_of(layout, point.signed)
    return _on_function(reduction, function, functionals, point.signed, overlap, reference, point.as_multipliers)


def _on_functions(
    reduction: Reduction, given: Mapping[Unknown, Array], layout: Reduction, reference: Iterate
) -> Equations:
    """Join the equations of each function's α."""
    parts = []
    for function, alpha in given.items():
        centres = layout.statement.layouts[function].centres
        part = _on_function(reduction, function, centres, alpha, np.zeros(len(alpha)), reference)
        if part is None or reduction.shares_one_expansion:
            raise InputError(
                f"dual is a matrix, but {function!r} has no squared norm of its own, so its α is no multiplier; "
                "pass the columns as values={f: coef} instead."
            )
        parts.append(part)
    target = np.concatenate([part.target for part in parts])
    return Equations(sp.hstack([part.matrix for part in parts], format="csr"), target, np.zeros(len(target)))


def _on_function(
    reduction: Reduction,
    function: Unknown,
    functionals: Functionals,
    signed: Array,
    overlap: Array,
    reference: Iterate,
    as_multipliers: bool = False,
) -> Equations | None:
    """Return the equations of one function's α, or None unless its squared norm makes that a multiplier."""
    count = len(reduction.form.rows)
    place = [function in pool.space.functions for pool in reduction.pools].index(True)
    pool = reduction.pools[place]
    component = reduction.form.components[sum(len(earlier.mixing) for earlier in reduction.pools[:place])]
    component = component.in_features.stated if component.in_features else component
    shared = reduction.shares_one_expansion
    if (
        reduction.statement.shapes
        or len(pool.mixing) > 1
        or not (shared or as_multipliers or component.role is Role.SQUARED)
    ):
        return None
    if shared:
        inverse_weight = float(reference.mkl_weights @ [c.inverse_weight for c in reduction.form.components])
    else:
        inverse_weight = 1.0 if as_multipliers else component.inverse_weight
    signed, overlap = (in_space(reduction, function, functionals, vector) for vector in (signed, overlap))
    target = (pool.mixing[0, 0] * signed + pool.known[0]) / inverse_weight + component.cost
    used = np.flatnonzero(abs(component.B).sum(axis=0))
    B = sp.vstack([component.B, sp.csr_array((count - component.B.shape[0], component.B.shape[1]))], format="csr")
    return Equations(B[:, used], target[used], overlap[used] / inverse_weight)


def _data_term(reduction: Reduction) -> tuple[Any, Indices]:
    """Return the first loss or constraint on the data, and its rows."""
    pairing, lowering = reduction.pairing, reduction.lowering
    terms = lowering.term_of[pairing.origin]
    others = ~np.isin(np.arange(len(pairing.rows)), reduction.form.own)
    others &= ~lowering.is_foreign[pairing.origin] & (pairing.matrix.counts > 0)
    if not others.any():
        raise InputError(
            "dual is a vector, but the problem has no loss to match it to; pass {constraint: multiplier}."
        )
    # Losses come before constraints, whatever order the lowering gave them.
    first = min(np.unique(terms[others]), key=lambda term: isinstance(lowering.terms[term].node, cp.Constraint))
    return lowering.terms[first].node, np.flatnonzero(terms == first)


def _on_constraints(reduction: Reduction, given: Mapping[int, Array]) -> Equations:
    pairing, origins = reduction.pairing, reduction.system.hinges.origin
    rows, factors = [np.zeros(0, dtype=np.intp)], [np.zeros(0)]
    for key in given:
        term = next(t for t in reduction.lowering.terms if isinstance(t.node, cp.Constraint) and t.node.id == key)
        hinges = np.flatnonzero(np.isin(origins, term.hinges))
        rows.append(pairing.row_of[hinges])
        factors.append(-1 / pairing.lead[hinges])
    target = np.concatenate([np.zeros(0), *given.values()])
    matrix = selection(np.concatenate(rows), len(reduction.form.rows), np.concatenate(factors)).T.tocsr()
    return Equations(matrix, target, np.zeros(len(target)))


def completed(reduction: Reduction, equations: Equations, reference: Iterate, tol: float) -> Multipliers:
    """Return the best multipliers that satisfy the equations, with the distance that feasibility moves them."""
    form, rows = reduction.form, equations.rows
    alpha = reference.alpha.copy()
    determined = np.zeros(len(alpha), dtype=bool)
    determined[np.r_[form.own[form.own >= 0], [] if rows is None else rows].astype(np.intp)] = True
    error = np.abs(equations.matrix.T @ alpha - equations.target).sum()
    agrees = error <= tol / 100 * np.abs(equations.target).sum()
    if not agrees and not (determined | (form.rows.lower == form.rows.upper)).all():
        best = solve_auxiliary(_elastic(form, equations, reference), Deadline())
        alpha = (best or reference).alpha[: len(alpha)].copy()
    overlaps = np.zeros(len(alpha))
    if rows is not None:
        factors = equations.matrix.sum(axis=0)
        alpha[rows] = equations.target / factors
        # Each half of a pair must lie within the bounds, not only their difference.
        overlaps[rows] = equations.overlap / np.abs(factors)
    multipliers = Multipliers.of(reduction, alpha)
    repaired = multipliers.alpha

    room = np.minimum(form.rows.upper - np.maximum(repaired, 0), np.minimum(repaired, 0) - form.rows.lower)
    missed = np.abs(equations.matrix.T @ repaired - equations.target) + np.maximum(-equations.overlap, 0)
    missed += abs(equations.matrix).T @ np.maximum(overlaps - room, 0)
    size = max(
        np.abs(equations.target).sum(),
        np.abs(equations.matrix.T @ reference.alpha).sum(),
        _least_size(reduction, equations),
    )
    residual = ratio(missed.sum(), size)
    by_row = (abs(equations.matrix) @ missed)[: len(reduction.paired_rows)]
    largest = float(missed.max(initial=0))
    detail = "the change that makes the dual point feasible"
    infeasibility = Condition(float(residual), tol, *locate(reduction, by_row), largest, detail)
    # Where α⁺ and α⁻ are both positive, the dual's term −ε (α⁺ + α⁻) is lower than −ε |α|.
    if rows is None:
        overlaps = abs(equations.matrix) @ np.maximum(equations.overlap, 0)
    discount = 2 * form.rows.width @ np.maximum(overlaps, 0)
    return replace(multipliers, discount=float(discount), infeasibility=infeasibility)


def distance_from_given(point: DualPoint, equations: Equations, judgement: Judgement) -> float:
    """Return how far the multipliers that the checker used are from those given.

    This guards against a fault in the compiler, which translated them.
    """
    lagrangian = judgement.verdict.bound.lagrangian
    least = _least_size(judgement.reduction, equations)
    statement = lagrangian.statement
    if point.by_constraint:
        given = np.concatenate(list(point.by_constraint.values()))
        used = np.concatenate([lagrangian.multipliers[key][0].ravel() for key in point.by_constraint])
    elif point.as_multipliers and point.signed is not None:
        # Every function has the same slope in its values, which is −α.
        given, used = point.signed, _negated_slope(lagrangian, statement.spaces[0])[: len(point.signed)]
    elif point.by_function:
        # Under ρ‖f‖², 2ρα is minus the slope in f's values.
        if any(norm.id in lagrangian.totals or len(norm.weights) > 1 for norm in statement.norms):
            return 0.0
        spaces: dict[Unknown, Space] = {space.functions[0]: space for space in statement.spaces}
        given = np.concatenate(
            [2 * _square_weight(lagrangian, f) * alpha for f, alpha in point.by_function.items()]
        )
        slopes = [_negated_slope(lagrangian, spaces[f])[: len(alpha)] for f, alpha in point.by_function.items()]
        used = np.concatenate(slopes)
    elif len(statement.norms) == 1 and len(statement.norms[0].weights) == 1 and lagrangian.squares:
        # Under ρ‖f‖², α is the slope in f's values divided by −2ρ.
        (weight,) = lagrangian.squares.values()
        if point.signed is None or not weight or statement.norms[0].id in lagrangian.totals:
            return 0.0
        given = point.signed
        least = least / (2 * weight)
        (space,) = statement.spaces
        used = _negated_slope(lagrangian, space)[: len(given)] / (2 * weight)
    else:
        return 0.0
    return float(ratio(np.abs(given - used).sum(), max(np.abs(given).sum(), np.abs(used).sum(), least)))


def _square_weight(lagrangian: Lagrangian, function: Unknown) -> float:
    """Return the ρ in ρ‖f‖², for a function that shares no norm with another."""
    norms = lagrangian.statement.norms
    return sum(lagrangian.squares.get(norm.id, 0.0) * norm.weights.get(function, 0.0) ** 2 for norm in norms)


def _negated_slope(lagrangian: Lagrangian, space: Space) -> Array:
    """Return minus the Lagrangian's slope in each functional of a space that holds one function."""
    slope = np.zeros(len(space.gram))
    for evaluation in lagrangian.statement.layouts[space.functions[0]].evaluations:
        slope[space.rows(evaluation.functionals)] -= lagrangian.totals.get(evaluation.id, NO_SLOPE).slope
    return slope


def _least_size(reduction: Reduction, equations: Equations) -> float:
    """Return the scale of the multipliers' error where they are all 0: a small part of their natural unit."""
    units = reduction.scaling.units
    return float((abs(equations.matrix).T @ (units.objective / units.rows)).max(initial=0)) / _EXACT_PENALTY


def _elastic(form: Form, equations: Equations, reference: Iterate) -> Form:
    """Return the form whose dual also has an L1 penalty on the equations. Each becomes a bounded column."""
    count, columns = len(equations.target), len(form.cost)
    s = reference.row_values(form)
    size = max(np.abs(s).max(), np.abs(form.rows.centre).max(), form.rows.width.max()) or 1.0
    weights = _EXACT_PENALTY * size / abs(equations.matrix).max(axis=0).toarray().ravel()
    # A row that gains such a column is no longer another column's own.
    constrained = np.isin(form.own, np.flatnonzero(row_counts(equations.matrix)))
    return replace(
        form,
        components=tuple(
            replace(c, B=sp.vstack([c.B, sp.csr_array((count, len(c.gram)))], format="csr"))
            for c in form.components
        ),
        design=Design(sp.block_array([[form.A, equations.matrix], [None, sp.eye_array(count)]], format="csr")),
        # A solver's 10⁻¹² for a zero would otherwise set the units.
        cost=np.r_[
            form.cost, equations.target * (np.abs(equations.target) > 1e-9 * np.abs(equations.target).max())
        ],
        rows=Loss.join([form.rows, Loss.of(np.zeros(count), width=weights)]),
        own=np.r_[np.where(constrained, -1, form.own), len(form.rows) + np.arange(count)],
        row_blocks=np.r_[form.row_blocks, np.full(count, form.row_blocks.max() + 1)],
        column_blocks=np.r_[form.column_blocks, np.full(count, columns)],
        auxiliary=np.r_[form.auxiliary, np.zeros(count, dtype=bool)],
    )
