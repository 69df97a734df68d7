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

from kmopt._util.arrays import Array, Indices, Mask, frozen, marked
from kmopt._util.sparse import Sparse
from kmopt.certify.witness import Witness
from kmopt.compile.design import Design
from kmopt.compile.form import Form
from kmopt.compile.reduction import Reduction
from kmopt.compile.row_matrix import RowMatrix
from kmopt.model.statement import Statement
from kmopt.model.trees import Evaluator, is_a


def has_subsets(reduction: Reduction) -> bool:
    """Whether the form has only paired rows, and only columns that the statement itself names."""
    form = reduction.form
    is_paired = form.separable and len(form.rows) == len(reduction.paired_rows)
    return is_paired and not form.auxiliary.any() and not reduction.lowering.foreign


class Subset(Reduction):
    """`whole` is the template's reduction. `nodes` holds each node of its statement with the one of `statement`.

    What a certified solve needs comes from the template. Anything else, such as a hint about a failure, comes from
    compiling the statement after all, which gives the same rows and columns.
    """

    def __init__(
        self, statement: Statement, whole: Reduction, slots: Indices, nodes: list[tuple[Any, Any]]
    ) -> None:
        self.statement, self.whole, self.verbatim = statement, whole, ()
        self._slots, self._slot_count = slots, whole.statement.evaluations[0].size
        self._own_nodes = {id(theirs): own for theirs, own in nodes}
        self._their_variables = {own.id: theirs for theirs, own in nodes if is_a(own, cp.Variable)}
        self._rows = self._rows_of_slots()
        self.pools = [
            replace(pool, space=space, known=pool.known[:, slots])
            for pool, space in zip(whole.pools, statement.spaces, strict=True)
        ]
        self.form = self._form()
        self.paired_rows, self.on_values = self.form.rows, whole.on_values[self._rows]
        self.norm_columns = whole.norm_columns
        self.offset_columns = dict(zip(statement.functions, whole.offset_columns.values(), strict=True))

    @cached_property
    def _compiled_alone(self) -> Reduction:
        return Reduction(self.statement)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled_alone, name)

    def _rows_of_slots(self) -> Indices:
        """The template's rows for the slots that are taken, and those that belong to no slot."""
        origin, lowering = self.whole.pairing.origin, self.whole.lowering
        is_taken = marked(self._slot_count, self._slots)
        by_term = [
            is_taken if len(term.hinges) == self._slot_count else np.ones(len(term.hinges), dtype=bool)
            for term in lowering.terms
        ]
        return np.flatnonzero(np.concatenate(by_term)[origin])

    def _form(self) -> Form:
        form, rows, slots = self.whole.form, self._rows, self._slots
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
        return self._gathered(self.whole.column_of(self._their_variables[variable.id]))

    def variables(self, u: Array, mkl_weights: Array, leaves: Callable[[], Mapping[int, Any]]) -> dict[int, Array]:
        def their_leaves() -> dict[int, Any]:
            return {self._their_variables[key].id: self._spread(value) for key, value in leaves().items()}

        theirs = self.whole.variables(u, mkl_weights, their_leaves)
        pairs = zip(self.statement.variables, self.whole.statement.variables, strict=True)
        return {own.id: frozen(self._gathered(theirs[other.id])) for own, other in pairs}

    def row_values(self, evaluate: Evaluator) -> tuple[Array, Mask]:
        on_slots = Evaluator(lambda leaf: self._spread(evaluate(self._own_nodes[id(leaf)])), self.whole.parameters)
        s, known = self.whole.row_values(on_slots)
        return s[self._rows], known[self._rows]

    def on_all_rows(self, alpha: Array) -> Array:
        """The template's multipliers that stand for these."""
        spread = np.zeros(len(self.whole.form.rows))
        spread[self._rows] = alpha
        return spread

    def own_witness(self, theirs: Witness) -> Witness:
        """Carry the multipliers and slopes of the template's constraints and atoms over to the statement's."""
        constraints = zip(self.statement.constraints, self.whole.statement.constraints, strict=True)
        multipliers = {own.id: self._gathered(theirs.multipliers[other.id]) for own, other in constraints}
        slopes = {
            (id(self._own_nodes[key]), position): self._gathered(slope)
            for (key, position), slope in theirs.slopes.items()
            if key in self._own_nodes
        }
        return Witness(multipliers, slopes)
