"""Multipliers that are printed as a matrix, since their rows are the entries of one.

A maximum over each row of a matrix then shows a simplex for each row, and a norm of each row shows a ball.
"""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, Indices
from kmopt._util.sparse import entry_rows
from kmopt.compile.reduction import Reduction
from kmopt.compile.row_matrix import RowMatrix
from kmopt.compile.symbolic.array import Symbolic
from kmopt.explaining.matching import Map, Matcher, times
from kmopt.explaining.notation import Math
from kmopt.model.trees import is_a


def shape_of_inequalities(reduction: Reduction, node: Any, rows: Indices) -> tuple[int, ...] | None:
    """The shape of a maximum's argument or of a constraint, if its rows are inequalities that make a table."""
    if is_a(node, (cp.max, cp.min)):
        shape = node.args[0].shape
    elif is_a(node, cp.Constraint):
        shape = node.shape
    else:
        return None
    losses = reduction.paired_rows.take(rows)
    is_inequality = losses.hard & ((losses.lower == 0) | (losses.upper == 0))
    return table_shape(reduction, reduction.pairing.matrix.take(rows), shape) if is_inequality.all() else None


def table_shape(reduction: Reduction, matrix: RowMatrix, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape, if it is that of a matrix which these rows fill, and they hold the values of a function."""
    is_filled = len(shape) == 2 and min(shape) > 1 and len(matrix) == np.prod(shape)
    return shape if is_filled and (matrix.indices < reduction.lowering.value_count).any() else None


@dataclass(frozen=True)
class Table:
    """The multipliers α of the rows s = `matrix` x, which fill the `variable` in C order."""

    variable: Any
    matrix: RowMatrix
    matcher: Matcher

    def maps(self, columns: Indices, meaning: Math) -> tuple[None, Map] | None:
        """Give the map from α to matrixᵀα on one unknown, or None for zero. No map the other way is needed."""
        if (slope := self._slope_in(columns, meaning)) is not None:
            return None, lambda _: slope
        products = self.matcher.matrix(self.matrix, columns, meaning)
        return products and (None, lambda alpha: products[1](cp.vec(alpha, order="C")))

    def _slope_in(self, columns: Indices, meaning: Math) -> Any:
        """Write matrixᵀα on one unknown through a column of α and its row sums, or the same transposed; or None."""
        own = np.isin(self.matrix.indices, columns)
        entries = self.matrix.data[own]
        if isinstance(entries, Symbolic):
            return None
        places = np.unravel_index(entry_rows(self.matrix)[own], self.variable.shape)
        coefficients = np.zeros(self.variable.shape)
        coefficients[places] = entries
        for axis, turned in [(1, coefficients), (0, coefficients.T)]:
            # Entry i of the unknown must act on row i alone.
            if len(turned) == len(columns) and np.array_equal(columns[places[1 - axis]], self.matrix.indices[own]):
                return self._along(axis, turned, meaning)
        return None

    def _along(self, axis: int, coefficients: Array, meaning: Math) -> Any:
        """Σ_c coefficients[i, c] α[i, c], if each row's coefficients are equal but for a constant in one column."""
        alpha, count = self.variable, coefficients.shape[1]
        for column in range(count):
            common = coefficients[:, column - 1]
            excess = coefficients - common[:, None]
            if np.delete(excess, column, axis=1).any() or np.ptp(excess[:, column]):
                continue
            # With two columns either could be the odd one, and the reading with fewer terms is the better.
            if count == 2 and not coefficients[:, column].any():
                continue
            own = alpha[:, column] if axis else alpha[column, :]
            parts: list[tuple[Any, Any]] = [(excess[:, column], own), (common, cp.sum(alpha, axis=axis))]
            terms = [self._product(factor, part, meaning) for factor, part in parts if factor.any()]
            return sum(terms[1:], terms[0])
        return None

    def _product(self, factor: Array, part: Any, meaning: Math) -> Any:
        if (factor <= 0).all():
            return -times(self.matcher.vector(-factor, meaning), part)
        return times(self.matcher.vector(factor, meaning), part)
