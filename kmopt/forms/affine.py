"""Affine expressions of one long vector of columns, and cvxpy's affine atoms as operations on them."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap

from kmopt.arrays import Array, Indices, require_memory
from kmopt.forms.trees import STACKS, apply_atom, dense

Sparse = Any

# Atoms that only pick and rearrange the entries of their arguments.
_SELECTIONS = (index, special_index, cp.reshape, cp.transpose, Promote, broadcast_to, Wrap, cp.conj, *STACKS)


def selection(columns: Indices, width: int, weights: Any = 1.0) -> Sparse:
    """The matrix whose row i holds weights[i] in column columns[i]."""
    data = np.broadcast_to(weights, columns.shape).astype(float)
    # Most matrices descend from these, and inherit the short indices.
    index = sp.get_index_dtype(maxval=max(width, len(columns) + 1))
    return sp.csr_array(
        (data, columns.astype(index), np.arange(len(columns) + 1, dtype=index)), (len(columns), width)
    )


def from_entries(values: Array, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Sparse:
    """With short indices where they will do."""
    index = sp.get_index_dtype(maxval=max(*shape, len(values)))
    return sp.csr_array((values, (rows.astype(index), columns.astype(index))), shape)


def widened(matrix: Sparse, width: int) -> Sparse:
    if matrix.shape[1] == width:
        return matrix
    result = copy(matrix)
    result.resize(matrix.shape[0], width)
    return result


def entry_rows(matrix: Sparse) -> Indices:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def is_diagonal(matrix: Sparse) -> bool:
    """Whether it is square, with exactly its diagonal stored."""
    places = np.arange(matrix.shape[1] + 1)
    return np.array_equal(matrix.indptr, places) and np.array_equal(matrix.indices, places[:-1])


def scaled(matrix: Sparse, rows: Array, columns: Array | None = None) -> Sparse:
    """diag(rows) · matrix · diag(columns)."""
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        data *= columns[matrix.indices]
    result = copy(matrix)  # SciPy's constructor checks its input, which takes far longer than this
    result.data, result.indices, result.indptr = data, matrix.indices.copy(), matrix.indptr.copy()
    return result


def stacked(matrices: list[Sparse], width: int) -> Sparse:
    return sp.vstack([widened(m, width) for m in matrices] or [sp.csr_array((0, width))], format="csr")


def product(left: Sparse, right: Sparse) -> Sparse:
    """left @ right, through BLAS where the two are really dense."""
    sparse_work = np.diff(right.indptr)[left.indices].sum(dtype=float)
    if sparse_work > 1e6:
        inner, outer = np.unique(left.indices), np.unique(right.indices)
        if 30 * sparse_work > left.shape[0] * len(inner) * len(outer):
            require_memory(5 * left.shape[0] * len(outer), "A product of dense matrices in the criterion")
            block = sp.csr_array(left[:, inner].toarray() @ right[inner][:, outer].toarray())
            shape = (left.shape[0], right.shape[1])
            return sp.csr_array((block.data, outer[block.indices], block.indptr), shape=shape)
    return left @ right


@dataclass(frozen=True)
class Affine:
    """matrix @ x + offset, with one row for each entry of `offset`, in C order."""

    matrix: Sparse
    offset: Array

    @classmethod
    def constant(cls, value: Array) -> "Affine":
        return cls(sp.csr_array((value.size, 1)), value)

    @classmethod
    def columns(cls, columns: Indices) -> "Affine":
        return cls(selection(columns.ravel(), columns.max(initial=0) + 1), np.zeros(columns.shape))

    @classmethod
    def stack(cls, parts: list["Affine"]) -> "Affine":
        """All the entries, in one vector."""
        width = max((part.matrix.shape[1] for part in parts), default=1)
        offsets = [part.offset.ravel() for part in parts]
        return cls(stacked([part.matrix for part in parts], width), np.concatenate([np.zeros(0), *offsets]))

    @property
    def size(self) -> int:
        return self.offset.size

    @property
    def positions(self) -> Indices:
        return np.arange(self.size).reshape(self.offset.shape)

    def take(self, positions: Indices) -> "Affine":
        return Affine(self.matrix[positions.ravel()], np.asarray(self.offset.ravel()[positions]))

    def broadcast(self, shape: tuple[int, ...]) -> "Affine":
        if np.prod(shape, dtype=int) == self.size:
            return Affine(self.matrix, self.offset.reshape(shape))
        return self.take(np.broadcast_to(self.positions, shape))

    def mapped(self, matrix: Sparse, shape: tuple[int, ...]) -> "Affine":
        return Affine(product(matrix, self.matrix), (matrix @ self.offset.ravel()).reshape(shape))

    def times(self, factor: Any) -> "Affine":
        factor = np.broadcast_to(factor, self.offset.shape)
        return Affine(scaled(self.matrix, factor.ravel()), np.asarray(self.offset * factor))

    def __neg__(self) -> "Affine":
        return self.times(-1.0)

    def __add__(self, other: "Affine") -> "Affine":
        offset = np.asarray(self.offset + other.offset)
        left, right = self.broadcast(offset.shape).matrix, other.broadcast(offset.shape).matrix
        if not left.nnz or not right.nnz:
            return Affine(left if left.nnz else right, offset)
        width = max(left.shape[1], right.shape[1])
        return Affine(widened(left, width) + widened(right, width), offset)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + -other


def groups(node: Any) -> Indices:
    """For an atom that reduces along an axis, the entry of the result to which each entry contributes."""
    shape = node.args[0].shape
    kept = np.zeros(shape, dtype=bool).any(axis=node.axis, keepdims=True).shape
    return np.broadcast_to(np.arange(node.size).reshape(kept), shape)


def summed(node: Any, terms: Affine) -> Affine:
    """Add up `terms` as the node reduces its argument."""
    return terms.mapped(selection(groups(node).ravel(), node.size).T.tocsr(), node.shape)


def apply_linear(node: Any, args: list[Affine]) -> Affine:
    """Apply an affine atom."""
    if isinstance(node, cp.AddExpression):
        if len(args) <= 3:
            return sum(args[1:], args[0]).broadcast(node.shape)
        adder = selection(np.tile(np.arange(node.size), len(args)), node.size).T.tocsr()
        return Affine.stack([arg.broadcast(node.shape) for arg in args]).mapped(adder, node.shape)
    if isinstance(node, NegExpression):
        return -args[0]
    if isinstance(node, cp.Sum):
        return summed(node, args[0])
    if isinstance(node, _SELECTIONS):
        starts = np.cumsum([0] + [arg.size for arg in args])
        picked = apply_atom(node, [arg.positions + start for arg, start in zip(args, starts, strict=False)])
        return (args[0] if len(args) == 1 else Affine.stack(args)).take(picked.astype(np.intp))
    if isinstance(node, DivExpression):
        with np.errstate(divide="ignore", invalid="ignore"):
            return args[0].broadcast(node.shape).times(1 / args[1].offset)
    if isinstance(node, cp.multiply):
        factor, other = args if node.args[0].is_constant() else args[::-1]
        return other.broadcast(node.shape).times(factor.broadcast(node.shape).offset)
    return _by_gradient(node, args)


def apply_matrix_product(node: Any, other: Affine) -> Affine:
    """Apply `constant @ other` or `other @ constant`, for up to two dimensions."""
    on_left = node.args[0].is_constant()
    value = node.args[0 if on_left else 1].value
    if not sp.issparse(value):
        value = dense(value)
    if value.ndim < 2:
        value = value.reshape((1, -1) if on_left else (-1, 1))
    matrix = sp.csr_array(value if on_left else value.T)
    copies = other.size // matrix.shape[1]
    if copies > 1:
        matrix = sp.kron(*(matrix, sp.eye_array(copies))[:: 1 if on_left else -1], format="csr")
    return other.mapped(matrix, node.shape)


def _by_gradient(node: Any, args: list[Affine]) -> Affine:
    """Any other affine atom, from its value and cvxpy's gradient at zero."""
    stand_ins = [a if a.is_constant() else cp.Variable(a.shape, value=np.zeros(a.shape)) for a in node.args]
    atom = node.copy(stand_ins)
    gradients = atom.grad
    total = Affine.constant(dense(atom.value).reshape(node.shape))
    for stand_in, arg in zip(stand_ins, args, strict=True):
        if isinstance(stand_in, cp.Variable):
            # cvxpy numbers entries in Fortran order.
            gradient = gradients[stand_in]
            jacobian = sp.csr_array(gradient.T if sp.issparse(gradient) else np.reshape(gradient, (arg.size, -1)).T)
            in_order = np.arange(node.size).reshape(node.shape, order="F").ravel()
            total += arg.take(arg.positions.ravel(order="F")).mapped(jacobian[in_order], node.shape)
    return total
