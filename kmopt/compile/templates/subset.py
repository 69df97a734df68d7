"""The reduction of a statement whose samples take some of a template's slots.

Its form is the template's, on the rows of those slots. The way back leads through the template too: values and
multipliers are spread over the slots, with zeros in the others, and the results are read from the same slots.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import EPS, Array, Indices, Mask, frozen, marked
from kmopt._util.sparse import Sparse
from kmopt.certify.witness import Witness
from kmopt.compile.design import Design
from kmopt.compile.form import Form, Role
from kmopt.compile.lowering.lowering import Lowering
from kmopt.compile.reduction import Reduction
from kmopt.compile.row_matrix import RowMatrix
from kmopt.model.statement import Statement
from kmopt.model.trees import Evaluator, is_a


def has_subsets(reduction: Reduction) -> bool:
    """Whether dropping some samples would only drop their rows from the form.

    - It has only paired rows, and its columns are scalars that the statement names.
    - No function has a linear cost, whose sum over the samples would be an offset's cost.
    - Each hinge of a sample reads a function's value there, or it could share a row with another sample's.
    """
    form, lowering = reduction.form, reduction.lowering
    if not form.separable or len(form.rows) != len(reduction.paired_rows) or lowering.foreign:
        return False
    if form.auxiliary.any() or any(component.cost.any() for component in form.components):
        return False
    if any(
        (reduction.column_of(variable) >= 0).any() for variable in reduction.statement.variables if variable.shape
    ):
        return False
    of_a_sample = _hinges_of_samples(lowering)[reduction.system.hinges.origin]
    return bool(reduction.on_values[reduction.pairing.row_of[of_a_sample]].all())


def _hinges_of_samples(lowering: Lowering) -> Mask:
    """Mark the hinges of the terms that have one for each sample. In an outline, all other terms are scalars."""
    return np.array([len(term.hinges) > 1 for term in lowering.terms], dtype=bool)[lowering.term_of]


class Subset(Reduction):
    """A statement's reduction, taken from the `template`'s. `nodes` pairs each node there with the statement's.

    It sets the attributes that a certified solve reads, and overrides the methods that lead back to the statement.
    Any other attribute, such as `lowering` or `pairing` for a hint that names rows, is dear. It comes from
    `compiled_alone`, which has the same rows and columns.
    """

    def __init__(
        self, statement: Statement, template: Reduction, slots: Indices, nodes: list[tuple[Any, Any]]
    ) -> None:
        self.statement, self.template, self.verbatim = statement, template, ()
        self._slots, self._slot_count = slots, template.statement.evaluations[0].size
        self._stated_nodes = {id(on_slots): stated for on_slots, stated in nodes}
        self._template_variables = {stated.id: on_slots for on_slots, stated in nodes if is_a(stated, cp.Variable)}
        self._rows = self._rows_of_slots()
        self.pools = [
            replace(pool, space=space, known=pool.known[:, slots])
            for pool, space in zip(template.pools, statement.spaces, strict=True)
        ]
        self.form = self._form()
        self.paired_rows, self.on_values = self.form.rows, template.on_values[self._rows]
        self.norm_columns = template.norm_columns
        self.offset_columns = dict(zip(statement.functions, template.offset_columns.values(), strict=True))

    @cached_property
    def compiled_alone(self) -> Reduction:
        return Reduction(self.statement)

    def __getattr__(self, name: str) -> Any:
        if "statement" not in vars(self):  # as while it is being copied
            raise AttributeError(name)
        return getattr(self.compiled_alone, name)

    def has_the_form_of(self, reduction: Reduction) -> bool:
        """Compare the forms, to rounding. They differ if the criterion adds up a constant over the slots."""
        ours, others = _numbers(self.form), _numbers(reduction.form)
        if list(map(np.shape, ours)) != list(map(np.shape, others)):
            return False
        return all(np.allclose(one, other, rtol=16 * EPS, atol=0) for one, other in zip(ours, others, strict=True))

    def _rows_of_slots(self) -> Indices:
        """The template's rows for the slots that are taken, and those that belong to no slot."""
        of_a_slot = _hinges_of_samples(self.template.lowering)
        terms = np.count_nonzero(of_a_slot) // self._slot_count
        is_kept = ~of_a_slot
        is_kept[of_a_slot] = np.tile(marked(self._slot_count, self._slots), terms)
        return np.flatnonzero(is_kept[self.template.pairing.origin])

    def _form(self) -> Form:
        form, rows, slots = self.template.form, self._rows, self._slots
        grams = [pool.space.gram for pool in self.pools for _ in pool.mixing]
        return replace(
            form,
            components=tuple(
                replace(component, gram=gram, B=self._on_samples(component.B), cost=component.cost[slots])
                for component, gram in zip(form.components, grams, strict=True)
            ),
            design=Design(RowMatrix.of(form.A).take(rows).csr(len(form.cost))),
            rows=form.rows.take(rows),
            own=np.where(form.own >= 0, rows.searchsorted(form.own), -1),
            row_blocks=form.row_blocks[rows],
        )

    def _on_samples(self, B: Sparse) -> Sparse:
        """A matrix on the template's rows and slots, on this form's rows and the samples."""
        matrix = RowMatrix.of(B).take(self._rows)
        samples = np.full(self._slot_count, -1)
        samples[self._slots] = np.arange(len(self._slots))
        moved = samples[matrix.indices]
        return replace(matrix, indices=moved).where(moved >= 0).csr(len(self._slots))

    # The way back

    def _spread(self, value: Any) -> Any:
        """A scalar as it is, and an entry for each sample in its slot."""
        if not np.ndim(value):
            return value
        spread = np.zeros(self._slot_count)
        spread[self._slots] = value
        return spread

    def _gathered(self, value: Any) -> Any:
        return value[self._slots] if value.size == self._slot_count else value

    def column_of(self, variable: Any) -> Indices:
        return self._gathered(self.template.column_of(self._template_variables[variable.id]))

    def variables(self, u: Array, mkl_weights: Array, leaves: Callable[[], Mapping[int, Any]]) -> dict[int, Array]:
        def leaves_on_slots() -> dict[int, Any]:
            return {self._template_variables[key].id: self._spread(value) for key, value in leaves().items()}

        on_slots = self.template.variables(u, mkl_weights, leaves_on_slots)
        pairs = zip(self.statement.variables, self.template.statement.variables, strict=True)
        return {stated.id: frozen(self._gathered(on_slots[twin.id])) for stated, twin in pairs}

    def row_values(self, evaluate: Evaluator) -> tuple[Array, Mask]:
        on_slots = Evaluator(
            lambda leaf: self._spread(evaluate(self._stated_nodes[id(leaf)])), self.template.parameters
        )
        s, known = self.template.row_values(on_slots)
        return s[self._rows], known[self._rows]

    def on_all_rows(self, alpha: Array) -> Array:
        """The template's multipliers that stand for these."""
        spread = np.zeros(len(self.template.form.rows))
        spread[self._rows] = alpha
        return spread

    def stated_witness(self, on_slots: Witness) -> Witness:
        """Carry the multipliers and slopes of the template's constraints and atoms over to the statement's."""
        constraints = zip(self.statement.constraints, self.template.statement.constraints, strict=True)
        multipliers = {stated.id: self._gathered(on_slots.multipliers[twin.id]) for stated, twin in constraints}
        slopes = {
            (id(self._stated_nodes[key]), position): self._gathered(slope)
            for (key, position), slope in on_slots.slopes.items()
            if key in self._stated_nodes
        }
        return Witness(multipliers, slopes)


def _numbers(form: Form) -> list[Any]:
    rows, terms = form.rows, form.rows.smooth_terms
    found = [form.cost, form.constant, form.row_blocks, form.own, form.A.toarray()]
    found += [rows.centre, rows.width, rows.softness, rows.lower, rows.upper]
    found += [] if terms is None else [terms.family, terms.scale, terms.weight]
    for c in form.components:
        found += [c.B.indptr, c.B.indices, c.B.data, c.cost, c.inverse_weight, list(Role).index(c.role)]
    return found
