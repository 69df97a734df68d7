"""The structure of a statement that treats all its samples alike, apart from their number and its constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array
from kmopt.model.cvxpy_internals.names import Elementwise, Promote, broadcast_to
from kmopt.model.functions.placeholders import Evaluation, Norm
from kmopt.model.functions.unknown import Function, Unknown
from kmopt.model.statement import Statement
from kmopt.model.trees import LINEAR_CONSTRAINTS, Divide, Negate, ParameterValues, constant_value, is_a

BROADCASTS = (Promote, broadcast_to)
# On scalars and on vectors with an entry for each sample, these act entry by entry or add the entries up.
_SAMPLEWISE = (
    *(Elementwise, cp.AddExpression, Negate, cp.multiply, Divide, *BROADCASTS, *LINEAR_CONSTRAINTS),
    *(cp.Sum, cp.MulExpression, cp.norm1, cp.quad_over_lin),
)


@dataclass(frozen=True)
class Outline:
    """A statement's nodes in a fixed order. If two outlines have the same `structure`, their nodes correspond."""

    samples: int
    structure: list[Any]
    nodes: list[Any]
    """The expressions and constraints, each after its arguments. A constant expression counts as one node."""
    constants: dict[int, Array]
    """The value of each constant node, by its position."""

    @classmethod
    def of(cls, statement: Statement) -> "Outline | None":
        """The outline of a statement at fixed parameter values, or None if it does not treat its samples alike."""
        if not statement.evaluations or statement.shapes or statement.free_entries:
            return None
        samples = statement.evaluations[0].size
        if not all(_has_a_value_for_each(statement, f, samples) for f in statement.functions):
            return None
        nodes = _arguments_first(statement)
        positions = {id(node): position for position, node in enumerate(nodes)}
        parameters, structure, constants = statement.parameter_values(), [], {}
        for position, node in enumerate(nodes):
            if node.shape not in ((), (samples,)):
                return None
            if is_a(node, cp.Variable):
                details = _of_variable(statement, node)
            elif _is_constant(node):
                constants[position] = value = constant_value(node, parameters)
                details = (cp.Constant, value.min() >= 0, value.max() <= 0)
            elif is_a(node, _SAMPLEWISE):
                details = (type(node), _settings(node, parameters), [positions[id(arg)] for arg in node.args])
            else:
                return None
            structure.append((len(node.shape), details))
        return cls(samples, structure, nodes, constants)

    @property
    def sign_patterns(self) -> Array:
        """For each sample, the signs of its constants as the digits of a number in base 3. Labels differ in it."""
        codes = np.zeros(self.samples)
        for value in self.constants.values():
            if value.ndim:
                codes = 3 * codes + np.sign(value)
        return codes


def _has_a_value_for_each(statement: Statement, function: Unknown, samples: int) -> bool:
    """Whether the function is read once for each sample, with at most a constant beside its kernel part."""
    layout = statement.layouts[function]
    if not isinstance(function, Function) or layout.space is None or len(layout.evaluations) != 1:
        return False
    gram = layout.space.gram
    is_plain = not gram.is_projected and gram.features is None and layout.P.shape[1] <= 1 and (layout.P == 1).all()
    in_norms = (part for norm in layout.space.norms for part in norm.weights)
    return (
        len(gram) == len(layout.P) == samples and bool(is_plain) and all(isinstance(f, Function) for f in in_norms)
    )


def _is_constant(node: Any) -> bool:
    """Whether the node is a constant expression. A broadcast does not count, so that a scalar stays one number."""
    return is_a(node, cp.Expression) and not is_a(node, BROADCASTS) and node.is_constant()


def _arguments_first(statement: Statement) -> list[Any]:
    """List the variables in the order of their columns, then the objective's nodes, then each constraint's."""
    found = {id(leaf): leaf for leaf in [*statement.evaluations, *statement.norms, *statement.variables]}

    def visit(node: Any) -> None:
        if id(node) not in found:
            for arg in () if _is_constant(node) else node.args:
                visit(arg)
            found[id(node)] = node

    for root in [statement.objective, *statement.constraints]:
        visit(root)
    return list(found.values())


def _of_variable(statement: Statement, variable: Any) -> tuple[Any, ...]:
    """Describe a variable. An ordinary one's attributes are left out, since they are among the constraints."""
    numbers: Mapping[Any, int] = {function: number for number, function in enumerate(statement.functions)}
    if isinstance(variable, Evaluation):
        return Evaluation, numbers[variable.function], statement.layouts[variable.function].P.shape[1]
    if isinstance(variable, Norm):
        return Norm, {numbers[function]: weight for function, weight in variable.weights.items()}
    return (cp.Variable,)


def _settings(node: Any, parameters: ParameterValues) -> list[Any]:
    """An atom's numbers that are no arguments, such as an exponent. A shape and a constraint's id are left out."""
    if is_a(node, (cp.Constraint, *BROADCASTS)):
        return []
    settings = node.get_data() or []
    return [constant_value(each, parameters).tolist() if is_a(each, cp.Expression) else each for each in settings]
