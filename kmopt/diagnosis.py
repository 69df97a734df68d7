"""Proving that a problem has no optimum. A solver's word is not enough: it saw a truncated kernel."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from kmopt.arrays import EPS
from kmopt.certify.bound import free_directions, lower_bound
from kmopt.certify.feasibility import worst_rows
from kmopt.deadline import Deadline
from kmopt.forms.design import Design
from kmopt.forms.form import Form, Iterate, Role
from kmopt.forms.reduction import Reduction
from kmopt.forms.rows import Rows
from kmopt.forms.scaling import Balanced
from kmopt.forms.validation import brief
from kmopt.solvers.auxiliary import solve_auxiliary

# In balanced units, what counts as a real violation or a real descent.
_SIGNIFICANT = 1e-7


@dataclass(frozen=True)
class NoOptimum:
    status: str
    explanation: str
    worst: tuple[int, ...] = ()
    where: str = ""


def diagnose(reduction: Reduction, deadline: Deadline) -> NoOptimum | None:
    form = reduction.balanced.form
    elastic = _least_violation(form)
    nearest = solve_auxiliary(elastic, deadline)
    if nearest is None:
        return None
    # The multipliers of the least violation are a ray of the dual, once they may grow without limit.
    limitless = replace(elastic.rows, lower=elastic.rows.lower * 4, upper=elastic.rows.upper * 4)
    bound = lower_bound(Balanced(replace(elastic, rows=limitless)), nearest.alpha)
    original = reduction.form.rows.centre / reduction.balanced.units.rows
    if bound.value > 4 * bound.uncertainty + 64 * EPS * np.abs(bound.alpha) @ np.abs(original):
        return _conflict(reduction, np.abs(bound.alpha[: len(reduction.pairing.rows)]))
    s = nearest.row_values(elastic)
    # A descent that a shape constraint's grid allows may be barred between the points.
    feasible = elastic.rows.loss(s)[~form.in_cone].sum() < _SIGNIFICANT and not reduction.statement.shapes
    if feasible and _descends_for_ever(form, deadline):
        return NoOptimum(
            cp.UNBOUNDED,
            "The objective improves without limit; add the penalty or constraint that is missing.",
        )
    return None


def _least_violation(form: Form) -> Form:
    """Minimise the total violation, over every function that the true kernel allows."""
    rows = form.rows
    bounded = form.with_role(Role.BOUNDED)
    columns = [c.B @ free_directions(c) for c in form.components if c.role is not Role.BOUNDED]
    A = sp.hstack([form.A, *columns], format="csr")
    extra = A.shape[1] - form.A.shape[1]
    lower, upper = (np.where(rows.hard & np.isinf(side), np.sign(side), 0.0) for side in (rows.lower, rows.upper))
    return replace(
        form,
        components=tuple(replace(form.components[m], cost=0 * form.components[m].cost) for m in bounded),
        design=Design(A),
        cost=np.zeros(A.shape[1]),
        rows=Rows.of(rows.centre, rows.width, 0.0, lower, upper),
        own=np.r_[form.own, np.full(extra, -1)],
        column_blocks=np.r_[form.column_blocks, np.full(extra, form.column_blocks.max(initial=-1) + 1)],
        auxiliary=np.r_[form.auxiliary, np.ones(extra, dtype=bool)],
    )


def _conflict(reduction: Reduction, weights: np.ndarray) -> NoOptimum:
    weights = np.where(reduction.lowering.is_foreign[reduction.pairing.origin], 0, weights)
    entries: dict[str, list[int]] = {}
    for row in sorted(worst_rows(np.round(weights, 6), 1e-3 * weights.max(initial=0))):
        node, entry = reduction.describe_row(row)
        entries.setdefault(reduction.statement.labels.get(node.id) or brief(node), []).append(entry)
    places = [
        f"row{'s' * (len(rows) > 1)} {' and '.join(map(str, rows))} of {where}" for where, rows in entries.items()
    ]
    where, rows = next(iter(entries.items()), ("", []))
    among = f" The conflict involves {', and '.join(places)}." if places else ""
    explanation = f"No point satisfies all the constraints.{among} Relax one, or penalise it with a loss."
    return NoOptimum(cp.INFEASIBLE, explanation, tuple(rows), where)


def _descends_for_ever(form: Form, deadline: Deadline) -> bool:
    """Minimise the objective's slope at infinity, over directions in the unit box."""
    kept = [form.components[m] for m in form.with_role(Role.FREE, Role.BOUNDED)]
    columns = [c.B @ free_directions(c) for c in kept if c.role is Role.FREE and c.gram.factor.rank]
    costs = [free_directions(c).T @ c.cost for c in kept if c.role is Role.FREE and c.gram.factor.rank]
    if any(c.role is Role.FREE and not (c.gram.finite_dimensional or c.gram.independent) for c in kept):
        return False
    A, cost = sp.hstack([form.A, *columns], format="csr"), np.concatenate([form.cost, *costs])
    count, rows = A.shape[1], form.rows
    if not count:
        return False
    components = []
    for component in kept:
        if component.role is Role.BOUNDED:
            components.append(
                replace(
                    component,
                    B=sp.vstack([component.B, sp.csr_array((count, len(component.gram)))], format="csr"),
                )
            )
    at_infinity = Rows.of(np.zeros(len(rows)), lower=rows.lower, upper=rows.upper)
    directions = replace(
        form,
        components=tuple(components),
        design=Design(sp.vstack([A, sp.eye_array(count)], format="csr")),
        cost=cost,
        rows=Rows.join([at_infinity, Rows.of(np.zeros(count), width=1.0)]),
        own=len(rows) + np.arange(count),
        row_blocks=np.r_[form.row_blocks, np.full(count, form.row_blocks.max() + 1)],
        column_blocks=np.zeros(count, dtype=np.intp),
        auxiliary=np.zeros(count, dtype=bool),
    )
    ray = solve_auxiliary(directions, deadline)
    if ray is None:
        return False
    # Raising the columns that bound atoms takes the ray off the boundary of their cones.
    raised = replace(ray, u=ray.u + 1e-6 * ray.u * np.r_[form.auxiliary, np.zeros(count - len(form.cost))])
    return _is_a_descent(directions, ray) or _is_a_descent(directions, raised)


def _is_a_descent(directions: Form, ray: Iterate) -> bool:
    """Every test is relative: along x¹·⁵ − 10⁵x, a step that misses its cone by 10⁻¹⁰ seems to descend."""
    u, *w = (
        np.where(np.abs(part) > _SIGNIFICANT / 100, part, 0.0) for part in (ray.u, *ray.on_factors(directions))
    )
    pairs = list(zip(directions.components, w, strict=True))
    s = directions.A @ u + sum(c.G @ part for c, part in pairs)
    terms = abs(directions.A) @ np.abs(u) + sum(np.abs(c.G) @ np.abs(part) for c, part in pairs)
    s[np.abs(s) <= 1e-12 * terms] = 0
    gain = directions.cost @ u + sum(c.cost @ (c.gram.L @ part) for c, part in pairs)
    linear = ~directions.in_cone
    linear[directions.own] = False  # the unit box
    allowed = (
        (directions.rows.violation(s) <= 1e-12 * terms)[linear].all()
        and all(cones.contains(s[cones.rows]) for cones in directions.cones)
        and all(np.linalg.norm(part) <= s[c.bound_row] * (1 + 1e-9) for c, part in pairs)
    )
    return bool(allowed and gain + directions.rows.loss(s).sum() < -1e3 * _SIGNIFICANT * abs(gain) - _SIGNIFICANT)
