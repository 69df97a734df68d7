"""How far a point is from satisfying the constraints, as they were stated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt.arrays import EPS, Array, ratio
from kmopt.certify.between import breaches
from kmopt.certify.certificate import Condition
from kmopt.forms.lowering import LINEAR_CONSTRAINTS
from kmopt.forms.point import Point
from kmopt.forms.reduction import Reduction
from kmopt.forms.trees import Evaluator, Huber, addends, is_a, is_linear, is_square, nodes
from kmopt.forms.validation import brief
from kmopt.functions.norms import side_violation
from kmopt.functions.placeholders import Evaluation

WORST_ROWS = 5
_ROUNDING = 32 * EPS
_BORROWED = 1e-3


@dataclass(frozen=True)
class Feasibility:
    condition: Condition
    penalty: float
    """The violations, weighted by their multipliers."""


def worst_rows(residuals: Array, threshold: float = 0.0) -> tuple[int, ...]:
    order = np.argsort(-residuals, kind="stable")[:WORST_ROWS]
    return tuple(int(row) for row in order if residuals[row] > threshold)


def leaf_sizes(reduction: Reduction, evaluate: Evaluator, borrowed: float) -> Callable[[Any], Array]:
    """The size of each entry: for a functional what the size of f gives it, and otherwise its own.

    A variable's entries may have unrelated units, so each takes only the fraction `borrowed` of the largest.
    """

    def size(leaf: Any) -> Array:
        own = np.abs(evaluate(leaf))
        if not is_a(leaf, Evaluation):
            return np.maximum(own, borrowed * own.max(initial=0))
        layout = reduction.statement.layouts[leaf.function]
        calls, mine = layout.calls, np.concatenate([np.full(e.size, e is leaf) for e in layout.evaluations])
        values = ratio(np.concatenate([evaluate(evaluation) for evaluation in layout.evaluations]), calls.units)
        if leaf.functionals.orders[0] > 0 and (levels := calls.orders <= 0).any():
            values[levels] -= np.median(values[levels])  # a slope does not grow with a constant
        return np.full(leaf.shape, max(own.max(), np.abs(values).max() * calls.units[mine].max()))

    sizes: dict[int, Array] = {}
    return lambda leaf: sizes[leaf.id] if leaf.id in sizes else sizes.setdefault(leaf.id, size(leaf))


def feasibility(
    reduction: Reduction,
    point: Point,
    evaluate: Evaluator,
    multipliers: Mapping[int, list[Array]],
    tol: float,
) -> Feasibility:
    statement = reduction.statement
    size = leaf_sizes(reduction, evaluate, _BORROWED)
    found = [Condition(0.0, tol)]
    penalty = 0.0
    for constraint in statement.constraints:
        prices, label = multipliers[constraint.id], statement.labels[constraint.id]
        if constraint.id in statement.shapes and not statement.on_grids_only:
            peaks = breaches(statement.shapes[constraint.id], point)
            if len(peaks.sizes):
                penalty += float(peaks.sizes[0] * prices[0].sum())
                residual = float(ratio(peaks.sizes[0], _scale(constraint, evaluate, size, tol).min()))
                found.append(Condition(residual, tol, (), f"{label}, at x = {peaks.places[0]:.6g}"))
            continue
        if type(constraint) in LINEAR_CONSTRAINTS:
            value = evaluate(constraint.expr)
            violation = np.maximum(
                np.max([sign * value for sign in LINEAR_CONSTRAINTS[type(constraint)]], axis=0), 0
            )
            relative = ratio(violation, _scale(constraint, evaluate, size, tol)) if violation.any() else violation
            penalty += float(np.sum(np.abs(prices[0]) * violation, where=prices[0] != 0))
        else:
            violation = _conic_violation(constraint, evaluate)
            relative = ratio(violation, max(evaluate.magnitude(arg, size).max() for arg in constraint.args))
            penalty += float(np.linalg.norm(violation)) * float(np.sqrt(sum(np.sum(p**2) for p in prices)))
        relative = np.nan_to_num(relative.ravel(), nan=np.inf, posinf=np.inf)
        found.append(Condition(float(relative.max(initial=0)), tol, worst_rows(relative, tol), label))
    for node in nodes([statement.objective, *statement.constraints]):
        if _outside_domain(node, evaluate):
            found.append(Condition(np.inf, tol, (), f"the domain of {brief(node)}"))
    for space in statement.spaces:
        for function in space.functions:
            # Without its side conditions, a function on a conditionally positive kernel has no finite norm.
            violation_of_side = side_violation(space.gram, point.functions[function].terms)
            found.append(Condition(violation_of_side, tol, (), f"the side conditions of {function!r}"))
    return Feasibility(max(found, key=lambda condition: condition.residual), penalty)


def _scale(constraint: Any, evaluate: Evaluator, size: Callable[[Any], Array], tol: float) -> Array:
    """What a violation is relative to: the bound or, where that is 0, the terms that it bounds."""
    signs, shape = LINEAR_CONSTRAINTS[type(constraint)], constraint.shape
    terms = evaluate.magnitude(constraint.expr, size)
    sides = [side for side in constraint.args if side.is_constant() and evaluate(side).any()]
    constants = sides or [term for side in constraint.args for term in addends(side) if term.is_constant()]
    bound = np.full(shape, np.inf)
    for constant in map(evaluate, constants):
        # Data in an equality may cross zero or sit far from it, so they count by their spread.
        scale = np.abs(constant) if len(signs) == 1 else min(np.ptp(constant) or np.inf, np.abs(constant).max())
        bound = np.minimum(bound, np.where(scale > 0, scale, np.inf))
    # In x ≥ 0 the entries at the bound have no size of their own, so they take that of the whole constraint.
    whole = terms if any(is_a(leaf, Evaluation) for leaf in constraint.variables()) else terms.max(initial=0)
    return np.where(np.isinf(bound), whole, bound + terms * (_ROUNDING / tol))


def _with_values(node: Any, evaluate: Evaluator) -> Any:
    return node.copy([cp.Constant(evaluate(arg)) for arg in node.args])


def _conic_violation(constraint: Any, evaluate: Evaluator) -> Array:
    values = [evaluate(arg) for arg in constraint.args]
    if not all(np.isfinite(value).all() for value in values):
        return np.array([np.inf])
    if isinstance(constraint, cp.ExpCone):  # cvxpy would run a solver to measure these
        x, y, z = (np.ravel(value) for value in values)
        with np.errstate(all="ignore"):
            inside = np.minimum(y * np.exp(x / y) - z, np.where(z > 0, x - y * np.log(z / y), np.inf))
        to_face = np.abs(y) + np.maximum(x, 0) + np.maximum(-z, 0)
        return np.where(y > 0, np.clip(inside, 0, to_face), to_face)
    if isinstance(constraint, cp.PowCone3D):
        x, y, z = (np.ravel(value) for value in values)
        a = np.ravel(constraint.alpha.value)
        reach = np.maximum(x, 0) ** a * np.maximum(y, 0) ** (1 - a)
        return np.maximum.reduce([np.abs(z) - reach, -x, -y, 0 * z])
    return np.atleast_1d(_with_values(constraint, evaluate).violation()).astype(float)


def _outside_domain(node: Any, evaluate: Evaluator) -> bool:
    """An atom's formula may give a finite and wrong value outside its domain, as 1/x does for x < 0."""
    if not is_a(node, cp.Expression) or not node.args or node.is_constant() or is_linear(node):
        return False
    if is_a(node, (cp.abs, cp.maximum, cp.minimum, cp.norm1, cp.norm_inf, Huber)):
        return False
    values = [evaluate(arg) for arg in node.args]
    if not all(np.isfinite(value).all() for value in values):
        return True
    if is_square(node):
        return False
    if is_a(node, cp.quad_over_lin):
        return bool(values[1].item() < 0)
    for condition in _with_values(node, evaluate)._domain():
        linear = type(condition) in LINEAR_CONSTRAINTS and not any(value.ndim == 2 for value in values)
        rounding = 0.0 if linear else 1e-12 * max(np.abs(value).max() for value in values)
        if np.max(condition.violation()) > rounding:
            return True
    return False
