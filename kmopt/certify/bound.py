"""A lower bound on a form's optimum that holds for the true kernel."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from kmopt import blas
from kmopt.arrays import EPS, Array, Mask
from kmopt.certify.repair import DualSet, repair
from kmopt.forms.cones import QuadraticCones
from kmopt.forms.design import Design
from kmopt.forms.form import Component, Form, Role
from kmopt.forms.rows import Rows
from kmopt.forms.scaling import Balanced
from kmopt.forms.sparse import row_counts, selection

# Equalities met to rounding prove a bound only if exact ones hold nearby. That takes columns
# that are well conditioned, or else exactly dependent.
_LEAST_SINGULAR_VALUE = 1e-9
# A spectrum that decays, as that of 1, t, t² on timestamps does, passes this on its way to rounding.
_BEFORE_A_ZERO = 1e-5
_NORM_ROUNDING = 1e-11


@dataclass(frozen=True)
class Bound:
    """The dual value at feasible multipliers. It is −inf, for the reason given, if there are none."""

    alpha: Array
    value: float
    uncertainty: float = 0.0
    """How much rounding may have raised the value."""
    reason: str = ""


def lower_bound(balanced: Balanced, alpha: Array, sharply: bool = False) -> Bound:
    """Repair α, which like the result is in the original form's units, and evaluate the dual there.

    `sharply` is as in `Gram.length`.
    """
    form, units = balanced.form, balanced.units
    count = len(form.rows)
    dual, start = _dual_set(form, alpha * units.rows / units.objective)
    repaired = repair(dual, start)
    if repaired is None:
        return Bound(alpha, -np.inf, reason="The multipliers could not be made feasible for the dual.")
    if not _proves(form, dual, repaired):
        reason = (
            "Unpenalised columns of the criterion are dependent to within rounding, so floating point cannot "
            "bound the optimum; penalise their coefficients, or use fewer of them."
        )
        return Bound(alpha, -np.inf, reason=reason)
    feasible = repaired[:count].copy()
    for m, cones in zip(form.with_role(Role.BOUNDED), dual.cones[len(form.cones) :], strict=True):
        feasible[form.components[m].bound_row] = repaired[cones.rows[0, :2]].sum()

    conjugates = np.zeros((len(form.components), 2))
    for m in form.with_role(Role.SQUARED, Role.SHARED, Role.BOUNDED):
        component = form.components[m]
        length = component.gram.length(component.pull(feasible), sharply)
        if component.role is not Role.BOUNDED:
            conjugates[m] = component.gain * np.square([length.value, length.upper]) / 2
        elif length.upper > feasible[component.bound_row] * (1 + _NORM_ROUNDING):
            return Bound(alpha, -np.inf, reason="Rounding in the Gram matrix hides whether the dual is feasible.")
    computed, worst = conjugates[form.with_role(Role.SQUARED)].sum(axis=0) + conjugates[
        form.with_role(Role.SHARED)
    ].max(axis=0, initial=0)
    terms = form.rows.dual_terms(feasible)
    uncertainty = worst - computed + np.abs(dual.residual(repaired)).sum() + EPS * blas.length(terms)
    return Bound(
        feasible * units.objective / units.rows,
        float(balanced.constant + units.objective * (terms.sum() - computed)),
        float(units.objective * uncertainty),
    )


def free_directions(component: Component) -> sp.csr_array:
    """Columns that span all the values an unpenalised component can take.

    A truncated factor leaves some out, so each distinct functional then counts as free.
    """
    gram = component.gram
    if gram.finite_dimensional:
        return sp.csr_array(gram.L)
    return selection(gram.functionals.sites, int(gram.functionals.sites.max(initial=-1)) + 1)


def _dual_set(form: Form, alpha: Array) -> tuple[DualSet, Array]:
    """The dual's constraints, with those on free and bounded components spelled out, and α extended to match."""
    if not form.with_role(Role.FREE, Role.BOUNDED):
        return DualSet(form.design, form.cost, form.rows, form.cones, form.own), alpha
    A, cost, cones = form.A, [form.cost], list(form.cones)
    for m in form.with_role(Role.FREE):
        directions = free_directions(form.components[m])
        A = sp.hstack([A, form.components[m].B @ directions], format="csr")
        cost.append(directions.T @ form.components[m].cost)
    alpha = alpha.copy()
    for m in form.with_role(Role.BOUNDED):
        # The row's multiplier is split as p + q ≥ ‖(Lᵀg, margin)‖; the margin covers what L leaves out.
        component, row = form.components[m], form.components[m].bound_row
        pull = component.pull(alpha[: len(form.rows)])
        seen = component.gram.L.T @ pull
        length = component.gram.length(pull)
        margin = 2 * np.sqrt(max(length.upper**2 - min(float(seen @ seen), length.value**2), 0))
        columns = sp.csr_array(np.column_stack([component.G, np.zeros(len(form.rows))]))
        columns.resize(A.shape[0], columns.shape[1])
        cones.append(QuadraticCones(np.r_[row, A.shape[0] + np.arange(len(seen) + 2)][None]))
        A = sp.block_array([[A, columns], [A[[row]], None], [None, sp.eye_array(len(seen) + 1)]], format="csr")
        cost.append(np.r_[component.gram.L.T @ component.cost, margin])
        alpha[row] /= 2
        alpha = np.r_[alpha, alpha[row], -seen, margin]
    rows = Rows.join([form.rows, Rows.of(np.zeros(A.shape[0] - len(form.rows)))])
    own = np.r_[form.own, np.full(A.shape[1] - len(form.own), -1)]
    return DualSet(Design(A), np.concatenate(cost), rows, tuple(cones), own), alpha


def _proves(form: Form, dual: DualSet, alpha: Array) -> bool:
    """Whether the equalities, met to rounding, have an exact solution nearby."""
    if len(dual.cost) < 2:
        return True
    noise = dual.rounding(alpha)
    tight = np.zeros(len(dual.cost), dtype=bool)
    tight[: len(form.cost)] = ~form.auxiliary
    tight &= (noise > 0) & ~_gripped(dual, alpha, noise)
    if np.count_nonzero(tight) < 2:
        return True
    movable = dual.rows.lower < dual.rows.upper
    movable[dual.own[tight & (dual.own >= 0)]] = False
    for cones in dual.cones:
        sizes = np.abs(alpha[cones.rows]).max(axis=1, keepdims=True)
        movable[cones.rows] = sizes > _LEAST_SINGULAR_VALUE * np.abs(alpha).max()
    block = dual.design.columns(tight).sparse[np.flatnonzero(movable)]
    # A column that is alone in one of its rows can be mended there.
    alone = np.unique(block.indices[block.indptr[:-1][row_counts(block) == 1]])
    sizes = abs(block).max(axis=0).toarray().ravel() if block.shape[0] else np.zeros(block.shape[1])
    if (
        len(alone) == block.shape[1]
        and (abs(block[row_counts(block) == 1]).max(axis=0).toarray() > 1e-6 * sizes).all()
    ):
        return True
    block = block[np.flatnonzero(row_counts(block))][:, sizes > 0].toarray() / sizes[sizes > 0]
    if not block.size:
        return True
    values = np.linalg.svd(block, compute_uv=False)
    values /= values[0]
    visible = values[values > 4 * EPS * np.sqrt(max(block.shape))]
    return bool(visible.min() >= (_LEAST_SINGULAR_VALUE if len(visible) == len(values) else _BEFORE_A_ZERO))


def _gripped(dual: DualSet, alpha: Array, noise: Array) -> Mask:
    """The columns whose own row absorbs the rounding: it has room for it, or penalises the column firmly."""
    owned = dual.own >= 0
    rows, value = dual.rows.take(dual.own[owned]), alpha[dual.own[owned]]
    has_room = np.minimum(value - rows.lower, rows.upper - value) > noise[owned]
    # α = 0 elsewhere leaves the column's cost here, so that is where its penalty is measured from.
    grip = np.minimum(dual.cost[owned] - rows.lower, rows.upper - dual.cost[owned])
    gripped = np.zeros(len(owned), dtype=bool)
    gripped[owned] = has_room | (_LEAST_SINGULAR_VALUE * grip > noise[owned] / 64)
    return gripped
