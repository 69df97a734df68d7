"""Linear functionals, and the Gram block between two sets of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from kmopt._util.arrays import Array, Indices, frozen, has_ties, row_labels, wide_row_labels
from kmopt._util.sparse import Sparse, from_entries
from kmopt._util.tiles import bands
from kmopt.errors import InputError
from kmopt.kernels import hooks
from kmopt.kernels.base import Kernel, require_finite
from kmopt.kernels.compact import SharedRows, SparseRows, are_equal, as_csr, unshared
from kmopt.kernels.operators import INTEGRAL, Operator
from kmopt.kernels.samples import fields, identities, is_records
from kmopt.kernels.stencils import Stencil, own_blocks, place_of, stencil_times, stencils_of

# From this many features on, sorting the samples by each column in turn is slow.
_WIDE = 8


@dataclass(frozen=True, eq=False)
class Table:
    """Functionals as sums of terms, each of which is a weight times one of a few operators at one of the places."""

    operators: list[Operator]
    """Each at all the places."""
    count: int
    """The number of functionals."""
    rows: Indices
    """Each term's functional. The next three fields hold its place, its operator and its weight."""
    places: Indices
    kinds: Indices
    weights: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.operators[0].points), len(self.operators)

    @cached_property
    def matrix(self) -> Sparse:
        """Gives the functionals from the flattened array of each operator at each place."""
        places, kinds = self.shape
        return from_entries(self.weights, self.rows, self.places * kinds + self.kinds, (self.count, places * kinds))

    @cached_property
    def stencils(self) -> list[Stencil]:
        is_used = np.zeros(self.shape, dtype=bool)
        is_used[self.places, self.kinds] = True
        return stencils_of(self.operators, is_used)


@dataclass(frozen=True, eq=False)
class Functionals:
    """Values, derivatives and integrals, one a row. The fields are those of an `Operator`, for each row."""

    points: Array
    upper: Array
    orders: Indices
    axes: Indices
    """A row for each functional, filled up with −1 to the highest order among them."""

    @classmethod
    def at(cls, points: Array, order: int = 0, axis: int = 0) -> "Functionals":
        """Return the values at the points, or the derivatives of that order along an axis."""
        return cls.derivatives(points, (axis,) * order)

    @classmethod
    def derivatives(cls, points: Array, axes: Sequence[int]) -> "Functionals":
        """Return the derivatives along each of these axes in turn."""
        rows = np.broadcast_to(np.array(sorted(axes), dtype=np.intp), (len(points), len(axes)))
        return cls(points, points, np.full(len(points), len(axes)), rows)

    @classmethod
    def over(cls, lower: Array, upper: Array) -> "Functionals":
        """Return the integrals over boxes."""
        return cls(lower, upper, np.full(len(lower), INTEGRAL), np.zeros((len(lower), 0), dtype=np.intp))

    def __len__(self) -> int:
        return len(self.orders)

    @property
    def features(self) -> int:
        return self.points.shape[1]

    @cached_property
    def only_values(self) -> bool:
        return not self.orders.any()

    @property
    def _numbers(self) -> Array:
        """A row of numbers that identifies each functional."""
        if self.only_values:
            return unshared(self.points)
        return np.column_stack([self.points, self.upper, self.orders, self.axes[:, : max(self.orders.max(), 0)]])

    @property
    def _layout(self) -> tuple[Any, ...]:
        """What tells the meaning of the columns of `_numbers`."""
        return self.points.shape, self.only_values

    @cached_property
    def key(self) -> bytes:
        """A hash that is equal exactly for equal functionals in equal order."""
        if is_records(self.points):
            return hashlib.sha256(ascii((fields(self.points), identities(self.points))).encode()).digest()
        digest = hashlib.sha256(repr(self._layout).encode())
        table = self._numbers
        for part in table.parts() if isinstance(table, SparseRows) else [table]:
            digest.update(np.ascontiguousarray(part).data)
        return digest.digest()

    @cached_property
    def sites(self) -> Indices:
        """A label for each row, from 0 up, shared by the rows that are the same functional."""
        if is_records(self.points):
            return np.unique(np.array(identities(self.points), dtype=object), return_inverse=True)[1]
        table = self._numbers
        if isinstance(table, SparseRows):
            return table.labels()
        return row_labels(table) if self.features < _WIDE else wide_row_labels(table)

    @cached_property
    def repeats(self) -> bool:
        """Whether two rows are the same functional. One feature mostly shows that none are, at far less cost."""
        is_plain = isinstance(self.points, np.ndarray) and not is_records(self.points)
        if not len(self) or (is_plain and not has_ties(self.points[:, 0])):
            return False
        return bool(self.sites.max() + 1 < len(self))

    @property
    def of_one(self) -> Array:
        """Each functional's value on the constant 1."""
        return np.where(self.orders == INTEGRAL, np.prod(self.upper - self.points, axis=1), self.orders == 0)

    @cached_property
    def units(self) -> Array:
        """Each functional's size on a function of size 1 that varies over the range of them all."""
        if self.only_values:
            return np.ones(len(self))
        extent = self.upper.max(axis=0) - self.points.min(axis=0)
        lengths = np.where(self.axes >= 0, np.where(extent > 0, extent, 1.0)[self.axes], 1.0)
        return np.where(self.orders > 0, 1 / lengths.prod(axis=1), self.of_one)

    @cached_property
    def operators(self) -> list[tuple[Indices, Operator]]:
        """The functionals grouped by order and axes: each group's rows, and its operator."""
        if self.only_values:
            return [(np.arange(len(self)), Operator(self.points, self.points))]
        kinds = row_labels(np.column_stack([self.orders, self.axes]))
        found = []
        for kind in np.flatnonzero(np.bincount(kinds)):
            rows = np.flatnonzero(kinds == kind)
            order = int(self.orders[rows[0]])
            axes = tuple(self.axes[rows[0], : max(order, 0)].tolist())
            found.append((rows, Operator(self.points[rows], self.upper[rows], order, axes)))
        return found

    @cached_property
    def table(self) -> Table:
        """The same functionals by their distinct places."""
        places = row_labels(np.column_stack([self.points, self.upper, self.orders == INTEGRAL]))
        first = np.unique(places, return_index=True)[1]
        points, upper = self.points[first], self.upper[first]
        operators, kinds = [], np.empty(len(self), dtype=np.intp)
        for kind, (rows, operator) in enumerate(self.operators):
            operators.append(replace(operator, points=points, upper=upper))
            kinds[rows] = kind
        return Table(operators, len(self), np.arange(len(self)), places, kinds, np.ones(len(self)))

    def block(self, kernel: Kernel, right: "Functionals") -> Array:
        """Return `gram_block`, for sets that are not empty and not both only values."""
        block = np.zeros((len(self), len(right)))
        for rows, first in self.operators:
            for columns, second in right.operators:
                block[place_of(rows, columns)] = hooks.operator_block(kernel, first, second)
        return block

    def diagonal(self, kernel: Kernel) -> Array:
        """Return the diagonal of the Gram matrix."""
        diagonal = np.empty(len(self))
        for rows, operator in self.operators if len(self) else ():
            diagonal[rows] = (
                own_blocks(kernel, [operator]).ravel() if operator.order else kernel.diag(operator.points)
            )
        return diagonal

    def as_read_by(self, kernel: Kernel) -> "Functionals":
        """Convert the samples for this kernel. Records may serve several kernels, and some take only numbers."""
        if is_records(self.points) and not kernel.opaque:
            return Functionals.at(kernel.points(self.points))
        return self

    def are_values_at(self, table: Array, rows: Indices) -> bool:
        """Whether these are the values at those rows of a table, in that order."""
        if not self.only_values or len(self) != len(rows):
            return False
        return all(are_equal(self.points[band], table[rows[band]]) for band in bands(table, len(rows)))

    def share(self, table: Array, rows: Indices) -> None:
        """Refer to the rows of a read-only table at which these are the values, and free their own copy."""
        shared = SharedRows(table, rows)
        vars(self).update(points=shared, upper=shared)
        vars(self).pop("operators", None)

    def take(self, rows: Indices | slice) -> "Functionals":
        points = self.points[rows]
        upper = points if self.upper is self.points else self.upper[rows]
        return Functionals(points, upper, self.orders[rows], self.axes[rows])

    @staticmethod
    def join(parts: Sequence["Functionals"]) -> "Functionals":
        """Concatenate sets of functionals."""
        if len(parts) <= 1:
            return parts[0] if parts else Functionals.at(np.zeros((0, 1)))
        if len({fields(part.points) for part in parts}) > 1:
            raise InputError("One function is evaluated on tables with different columns; give them all the same.")
        if all(part.only_values for part in parts) and any(isinstance(p.points, SparseRows) for p in parts):
            return Functionals.at(cast(Array, SparseRows(sp.vstack([as_csr(p.points) for p in parts], "csr"))))
        width = max(part.axes.shape[1] for part in parts)
        axes = [np.pad(part.axes, [(0, 0), (0, width - part.axes.shape[1])], constant_values=-1) for part in parts]
        others = ([getattr(part, name) for part in parts] for name in ("points", "upper", "orders"))
        return Functionals(*(frozen(np.concatenate(arrays)) for arrays in [*others, axes]))


def gram_block(kernel: Kernel, left: Functionals, right: Functionals) -> Array:
    """Apply `left` to the kernel's first argument and `right` to its second."""
    if not len(left) or not len(right):
        return np.zeros((len(left), len(right)))
    if left.only_values and right.only_values:
        return hooks.operator_block(kernel, Operator(left.points, left.upper), Operator(right.points, right.upper))
    return left.block(kernel, right)


def gram_tile(kernel: Kernel, left: Functionals, right: Functionals) -> Array:
    """Return `gram_block` for a few rows and columns. The caller checks that the result is finite."""
    if left.only_values and right.only_values:
        return hooks.tile(kernel, Operator(left.points, left.upper), Operator(right.points, right.upper))
    return gram_block(kernel, left, right)


def gram_times(kernel: Kernel, left: Functionals, right: Functionals, coef: Array) -> Array:
    """Return gram_block @ coef, without storing the block, and skipping the columns where coef is zero."""
    support = np.flatnonzero(coef if coef.ndim == 1 else coef.any(axis=1))
    values = np.zeros((len(left), *coef.shape[1:]))
    if not len(support) or not len(left):
        return values
    if not (left.only_values and right.only_values):
        return require_finite(kernel, _times_by_stencils(kernel, left.table, right.table, coef))
    right, coef = right.take(support), coef[support]

    def product(rows: slice, columns: slice) -> tuple[slice, Array]:
        return rows, gram_tile(kernel, left.take(rows), right.take(columns)) @ coef[columns]

    for rows, part in hooks.tiling(kernel, left.points).map(product, len(values), len(coef)):
        values[rows] += part
    return require_finite(kernel, values)


def _times_by_stencils(kernel: Kernel, left: Table, right: Table, coef: Array) -> Array:
    spread = (right.matrix.T @ coef).reshape(*right.shape, *coef.shape[1:])
    values = stencil_times(kernel, left.stencils, left.shape, right.stencils, spread)
    return left.matrix @ values.reshape(-1, *coef.shape[1:])


def feature_matrix(kernel: Kernel, functionals: Functionals) -> Array | None:
    """Apply each functional to each of the kernel's explicit features. Return None if it has none."""
    blocks = []
    for _, operator in functionals.operators:
        if (block := hooks.explicit_features(kernel, operator)) is None:
            return None
        blocks.append(block)
    rows = np.concatenate([rows for rows, _ in functionals.operators])
    return blocks[0] if len(blocks) == 1 else np.vstack(blocks)[np.argsort(rows)]
