"""From a form's multipliers to a witness: multipliers and slopes for the statement's own constraints and atoms."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, ratio
from kmopt.certify.witness import Witness
from kmopt.compile.form import Role
from kmopt.compile.lowering.lowering import Lowering
from kmopt.compile.lowering.origins import HingedMaximum
from kmopt.compile.lowering.system import Multipliers
from kmopt.compile.passes.pools import Pool
from kmopt.compile.reduction import Reduction
from kmopt.compile.templates.subset import Subset
from kmopt.model.spaces import Space
from kmopt.model.trees import LINEAR_CONSTRAINTS, is_a

Slopes = dict[tuple[int, int], Array]


def witness_of(
    reduction: Reduction,
    alpha: Array,
    ranks: Mapping[Space, float],
    objective_weight: float = 1.0,
    length: Callable[[int], float] | None = None,
) -> Witness:
    """With the objective's weight at 0, α is a ray of the dual. `length` is as in `Reduction.multipliers`."""
    norm_slopes, feature_slopes = _norm_slopes(reduction, alpha, objective_weight)
    statement = reduction.statement
    columns = dict(zip((norm.id for norm in statement.norms), reduction.norm_columns.tolist(), strict=True))
    spaces = {columns[norm.id]: (space, norm.id) for space in statement.spaces for norm in space.norms}

    def computed_length(column: int) -> float:
        space, key = spaces[column]
        if key in feature_slopes:
            return float(np.linalg.norm(feature_slopes[key]))
        return space.gram.norm_through(norm_slopes[key], ranks.get(space)).upper if key in norm_slopes else 0.0

    witness = _of_atoms(reduction, alpha, length or computed_length, objective_weight)
    return replace(witness, norm_slopes=norm_slopes, feature_slopes=feature_slopes, ranks=ranks)


def _of_atoms(
    reduction: Reduction, alpha: Array, length: Callable[[int], float], objective_weight: float
) -> Witness:
    """The multipliers of the constraints and the slopes of the atoms."""
    if isinstance(reduction, Subset):
        return reduction.stated_witness(
            _of_atoms(reduction.template, reduction.on_all_rows(alpha), length, objective_weight)
        )
    lowering, found = reduction.lowering, reduction.multipliers(alpha, length, objective_weight)
    return Witness(
        _constraint_multipliers(lowering, found),
        _slopes(lowering, found, objective_weight),
        tuple(item.node for item in lowering.foreign),
        lowering.foreign_multipliers(found),
    )


def _constraint_multipliers(lowering: Lowering, found: Multipliers) -> dict[int, Array]:
    multipliers: dict[int, Array] = {}
    for term in lowering.terms:
        if type(term.node) in LINEAR_CONSTRAINTS:
            value, key = found.hinges[term.hinges], term.node.id
            # An equality has a second run of hinges, on its other side.
            multipliers[key] = multipliers[key] - value if key in multipliers else value
    return multipliers


def _slopes(lowering: Lowering, found: Multipliers, objective_weight: float) -> Slopes:
    slopes: Slopes = {}

    def add(node: Any, position: int, slope: Array) -> None:
        key = id(node), position
        slopes[key] = slopes[key] + slope if key in slopes else slope

    hinged = {id(term) for maximum in lowering.maxima for term in maximum.terms if term.node is maximum.node}
    first_smooth_hinges = {smooth.hinges[0] for smooth in lowering.smooth_terms}
    for smooth in lowering.smooth_terms:
        for node, position, slope in smooth.slopes(found.hinges, objective_weight * lowering.stated_cost):
            add(node, position, slope)
    for term in lowering.terms:
        if is_a(term.node, cp.Expression) and id(term) not in hinged and term.hinges[0] not in first_smooth_hinges:
            add(term.node, term.position, term.sign * found.hinges[term.hinges])
    for tail in lowering.tails:
        add(tail.node, 0, -found.conic[tail.start : tail.start + tail.argument.size])
        if is_a(tail.node, cp.quad_over_lin):
            add(tail.node, 1, -found.conic[tail.start - tail.node.size : tail.start])
    for maximum in lowering.maxima:
        weights = objective_weight * lowering.stated_cost[maximum.columns]
        inner = _inner_share(maximum, weights, found, slopes)
        add(maximum.node, maximum.position, inner)
        add(maximum.node, 1 - maximum.position, weights - inner)
    for threshold in lowering.thresholds:
        add(threshold.node, 0, slopes[id(threshold.excess), 0])
    return slopes


def _inner_share(maximum: HingedMaximum, weights: Array, found: Multipliers, slopes: Slopes) -> Array:
    """The part of a maximum's weight that falls on its curved argument."""
    inner = np.sum([found.hinges[term.hinges] for term in maximum.terms], axis=0)
    if maximum.clipping is None:
        return inner
    # Under a negative width every row is outside the tube, and takes weight that its hinges did not use.
    unused = np.maximum(weights - inner, 0)
    extra = unused.sum() - slopes[id(maximum.clipping), 0].sum()
    return inner + unused * np.clip(ratio(extra, unused.sum()), 0, 1)


def _norm_slopes(
    reduction: Reduction, alpha: Array, objective_weight: float
) -> tuple[dict[int, Array], dict[int, Array]]:
    """By norm, the function g that balances the rows' multipliers: by its coefficients, or on explicit features."""
    in_values: dict[int, Array] = {}
    in_features: dict[int, Array] = {}
    components = iter(reduction.form.components)
    for pool in reduction.pools:
        own = [next(components) for _ in pool.mixing]
        explicit = own[0].in_features is not None
        slopes = [
            -alpha[c.in_features.rows]
            if c.in_features
            else c.to_space(c.dual_coef(alpha) + (1 - objective_weight) * c.cost)
            for c in own
        ]
        found = in_features if explicit else in_values
        for component, slope, position in zip(own, slopes, pool.norms, strict=True):
            if position is not None and (objective_weight or component.role is Role.BOUNDED):
                found[pool.space.norms[position].id] = slope
        if pool.rotated and objective_weight:
            found |= _unrotated(pool, np.array(slopes), explicit)
    return in_values, in_features


def _unrotated(pool: Pool, slopes: Array, explicit: bool) -> dict[int, Array]:
    """Each stated norm's slope h/gain, where squared norms were rotated into components of gain 1."""
    space, rank = pool.space, sum(role is Role.SQUARED for role, _ in pool.roles)
    known = pool.known[:rank] @ space.gram.features if explicit else pool.known[:rank]
    functions = pool.unmixing[:, :rank] @ (slopes[:rank] - known)
    found = {}
    for position, inverse_weight in pool.rotated.items():
        norm = space.norms[position]
        weights = np.array([norm.weights.get(f, 0.0) for f in space.functions])
        found[norm.id] = (
            weights @ functions + (space.known_weights if explicit else space.known_part)(norm)
        ) / inverse_weight
    return found
