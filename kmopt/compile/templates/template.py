"""A criterion that is compiled on a fixed number of slots, to serve every statement with its outline."""

from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, Indices
from kmopt.compile.compiled import CompiledProblem
from kmopt.compile.reduction import Reduction
from kmopt.compile.templates.outline import BROADCASTS, Outline
from kmopt.compile.templates.subset import Subset, has_subsets
from kmopt.errors import InputError
from kmopt.kernels import Gaussian
from kmopt.model.functions.placeholders import Evaluation, Norm
from kmopt.model.functions.unknown import Function
from kmopt.model.statement import Statement
from kmopt.model.trees import is_a, with_settings

# Each sign pattern needs slots of its own, and more than two would make the template too large to pay.
_MOST_PATTERNS = 2


class Template:
    """The criterion of a first reduction, for up to `most_samples` samples. It holds no sample and no kernel."""

    def __init__(self, first: Reduction, outline: Outline, most_samples: int) -> None:
        self._structure, self._most_samples = outline.structure, most_samples
        self._patterns, examples = np.unique(outline.sign_patterns, return_index=True)
        self._nodes = _on_slots(first.statement, outline, np.tile(examples, most_samples))
        restated = dict(zip(map(id, outline.nodes), self._nodes, strict=True))
        constraints = [restated[id(constraint)] for constraint in first.statement.constraints]
        self._statement = Statement(cp.Minimize(restated[id(first.statement.objective)]), constraints).at()
        self._compiled = CompiledProblem(self._statement)

    @classmethod
    def like(cls, first: Reduction, most_samples: int) -> "Template | None":
        """A template that gives the first reduction's own form again, or None if there is none."""
        outline = Outline.of(first.statement)
        if outline is None or len(np.unique(outline.sign_patterns)) > _MOST_PATTERNS or not has_subsets(first):
            return None
        try:
            template = cls(first, outline, most_samples)
        except InputError:  # its convexity may rest on a variable's attribute, which the template lacks
            return None
        again = template.reduce(first.statement)
        return template if again is not None and again.has_the_form_of(first) else None

    def reduce(self, statement: Statement) -> Subset | None:
        """The reduction of a statement at fixed parameter values, or None if it needs a compilation of its own."""
        outline = Outline.of(statement)
        if outline is None or outline.structure != self._structure or outline.samples > self._most_samples:
            return None
        slots = np.flatnonzero(outline.sign_patterns[:, None] == self._patterns)
        if len(slots) < outline.samples:
            return None
        on_slots = self._reduction_at(self._values(outline, slots))
        if on_slots is None or not has_subsets(on_slots):
            return None
        return Subset(statement, on_slots, slots, list(zip(self._nodes, outline.nodes, strict=True)))

    def _values(self, outline: Outline, slots: Indices) -> dict[int, Array]:
        """The parameters' values for these constants. The slots that no sample takes keep their first values."""
        values = {}
        for position, constant in outline.constants.items():
            key = self._nodes[position].id
            values[key] = self._statement.parameter_values()[key].copy()
            values[key][slots if constant.ndim else ()] = constant
        return values

    def _reduction_at(self, values: dict[int, Array]) -> Reduction | None:
        """The template's reduction at these values, or None if symbols cannot follow them.

        A constant becomes a symbol only once it has changed, since symbols take time.
        """
        compiled = self._compiled
        if (reduction := compiled.bind(values)) is not None:
            return reduction
        changed = compiled.changed(values)
        if changed <= compiled.moving:
            return None
        self._compiled = CompiledProblem(self._statement.at(values), compiled.moving | changed)
        return self._compiled.reduction


def _on_slots(statement: Statement, outline: Outline, examples: Indices) -> list[Any]:
    """Restate the outline's nodes with an entry for each slot, whose constants are those of its example sample."""
    places = np.arange(len(examples), dtype=float)
    functions: dict[Any, Function] = {
        function: Function(Gaussian(1.0), degree=0 if layout.P.size else None)
        for function, layout in statement.layouts.items()
    }
    restated: dict[int, Any] = {}
    for position, node in enumerate(outline.nodes):
        shape = examples.shape if node.shape else ()
        if isinstance(node, Evaluation):
            new = functions[node.function](places)
        elif isinstance(node, Norm):
            new = Norm({functions[function]: weight for function, weight in node.weights.items()}, node.name())
        elif is_a(node, cp.Variable):
            new = cp.Variable(shape)
        elif position in outline.constants:
            value = outline.constants[position]
            new = _parameter(value[examples] if shape else value)
        elif is_a(node, BROADCASTS):
            new = type(node)(restated[id(node.args[0])], shape)
        else:
            new = with_settings(node, statement.parameter_values()).copy([restated[id(arg)] for arg in node.args])
        restated[id(node)] = new
    return list(restated.values())


def _parameter(value: Array) -> Any:
    """A parameter with that value and its sign."""
    is_nonneg = bool(value.min() >= 0)
    return cp.Parameter(value.shape, value=value, nonneg=is_nonneg, nonpos=not is_nonneg and bool(value.max() <= 0))
