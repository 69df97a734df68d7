"""A criterion that is compiled on a fixed number of slots, to serve every statement with its outline.

A label decides on which side a hinge lies, so it cannot be left to a parameter. Each sample therefore has a slot
for each label, and takes the one for its own. The slots of a statement's samples then ascend, as the samples do.
"""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, Indices, extremes
from kmopt.compile.compiled import CompiledProblem
from kmopt.compile.form import Form
from kmopt.compile.reduction import Reduction
from kmopt.compile.scaling import Scaling
from kmopt.compile.templates.outline import BROADCASTS, Outline
from kmopt.compile.templates.subset import Subset, has_subsets
from kmopt.errors import InputError
from kmopt.kernels import Gaussian
from kmopt.model.functions.placeholders import Evaluation, Norm
from kmopt.model.functions.unknown import Function
from kmopt.model.statement import Statement
from kmopt.model.trees import is_a, with_settings

_MOST_LABELS = 2


class Template:
    """The criterion of a first reduction, for up to `most_samples` samples. It holds no sample and no kernel."""

    def __init__(self, first: Reduction, outline: Outline, most_samples: int) -> None:
        self._structure, self._most_samples = outline.structure, most_samples
        self._signs, examples = np.unique(outline.signs, return_index=True)
        self._nodes = _on_slots(first.statement, outline, np.tile(examples, most_samples))
        restated = dict(zip(map(id, outline.nodes), self._nodes, strict=True))
        constraints = [restated[id(constraint)] for constraint in first.statement.constraints]
        self._statement = Statement(cp.Minimize(restated[id(first.statement.objective)]), constraints).at()
        self._compiled = CompiledProblem(self._statement)
        blocks, units = first.form.row_blocks, first.scaling.units
        self._units = replace(units, rows=extremes(np.maximum, blocks, units.rows, 0.0, blocks.max() + 1))
        """The first reduction's units, with one for each block of rows."""
        self._shift = first.scaling.shift

    @classmethod
    def like(cls, first: Reduction, most_samples: int) -> "Template | None":
        """A template that gives the first reduction's own form again, or None if there is none."""
        outline = Outline.of(first.statement)
        if outline is None or len(np.unique(outline.signs)) > _MOST_LABELS or not has_subsets(first):
            return None
        try:
            template = cls(first, outline, most_samples)
        except InputError:  # its convexity may rest on a variable's attribute, which the template lacks
            return None
        again = template.reduce(first.statement)
        return template if again is not None and _same_numbers(again.form, first.form) else None

    def reduce(self, statement: Statement) -> Subset | None:
        """The reduction of a statement at fixed parameter values, or None if it needs a compilation of its own."""
        outline = Outline.of(statement)
        if outline is None or outline.structure != self._structure or outline.samples > self._most_samples:
            return None
        has_label = outline.signs[:, None] == self._signs
        slots = np.flatnonzero(has_label)
        if len(slots) < outline.samples:
            return None
        whole = self._bound(self._values(outline, slots))
        if whole is None or not has_subsets(whole) or not self._has_units_for(whole.form):
            return None
        subset = Subset(statement, whole, slots, list(zip(self._nodes, outline.nodes, strict=True)))
        units = replace(self._units, rows=self._units.rows[subset.form.row_blocks])
        subset.scaling = Scaling(subset.form, units, shift=self._shift)
        return subset

    def _values(self, outline: Outline, slots: Indices) -> dict[int, Array]:
        """The parameters' values for these constants. The slots that no sample takes keep their first values."""
        values = {}
        for position, constant in outline.constants.items():
            key = self._nodes[position].id
            values[key] = self._statement.parameter_values()[key].copy()
            values[key][slots if constant.ndim else ()] = constant
        return values

    def _bound(self, values: dict[int, Array]) -> Reduction | None:
        """Bind the values. A constant becomes a symbol only once it has changed, since symbols take time."""
        compiled = self._compiled
        if (reduction := compiled.bind(values)) is not None:
            return reduction
        changed = compiled.changed(values)
        if changed <= compiled.moving:
            return None
        self._compiled = CompiledProblem(self._statement.at(values), compiled.moving | changed)
        return self._compiled.reduction

    def _has_units_for(self, form: Form) -> bool:
        units = self._units
        counts = (len(units.rows), len(units.columns), len(units.components))
        return counts == (form.row_blocks.max() + 1, len(form.cost), len(form.components))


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


def _same_numbers(one: Form, other: Form) -> bool:
    """A sum over the samples fails this test, since the template takes it over all its slots."""

    def numbers(form: Form) -> list[Any]:
        rows, terms = form.rows, form.rows.smooth_terms
        found = [form.cost, form.constant, form.row_blocks, form.own, form.A.toarray()]
        found += [rows.centre, rows.width, rows.softness, rows.lower, rows.upper]
        found += [] if terms is None else [terms.family, terms.scale, terms.weight]
        for c in form.components:
            found += [c.B.indptr, c.B.indices, c.B.data, c.cost, c.role, c.inverse_weight]
        return found

    ours, theirs = numbers(one), numbers(other)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
