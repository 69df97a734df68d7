"""Merging a program's identical rows. Their multipliers are not unique, which slows every exact method.

k copies of a row ψ become one row k ψ, whose multiplier is the sum of theirs.
"""

from dataclasses import dataclass, replace

import numpy as np

from kmopt._util.arrays import Indices, row_labels_within, sums
from kmopt.solvers.native.program import Program, State


@dataclass(frozen=True, eq=False)
class Copies:
    """`labels` gives each row's place among the distinct ones, which are `first`."""

    program: Program
    labels: Indices
    first: Indices
    counts: Indices

    @classmethod
    def of(cls, program: Program) -> "Copies | None":
        """The copies among the rows, or None if there are none."""
        if program.sites is None:
            return None
        rows = program.rows
        numbers = [rows.centre, rows.width, rows.softness, rows.lower, rows.upper]
        labels = row_labels_within(program.sites, np.column_stack([program.A, *numbers]))
        _, first, counts = np.unique(labels, return_index=True, return_counts=True)
        return cls(program, labels, first, counts) if len(first) < len(labels) else None

    def merged(self) -> Program:
        """The program in which each distinct row bears the loss of all its copies."""
        distinct = self.program.restricted(self.first, self.program.zero()).program
        rows, counts = distinct.rows, self.counts
        summed = replace(
            rows, softness=rows.softness / counts, lower=rows.lower * counts, upper=rows.upper * counts
        )
        return replace(distinct, rows=summed)

    def gathered(self, state: State) -> State:
        """The merged program's point, from one of the original."""
        alpha = sums(self.labels, state.alpha, len(self.first))
        return State(alpha, state.u, self.program.hessian.select(state.w, self.first))

    def spread(self, state: State) -> State:
        """The original's point. Copies divide their multiplier equally, and stay exactly on a bound."""
        rows = self.program.rows
        total, counts = state.alpha[self.labels], self.counts[self.labels]
        alpha = np.select(
            [total >= rows.upper * counts, total <= rows.lower * counts], [rows.upper, rows.lower], total / counts
        )
        return replace(state, alpha=alpha, w=self.program.hessian.select(state.w, self.labels))
