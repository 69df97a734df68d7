"""Building the `Program` of a separable form at given kernel weights, and converting points both ways.

The form's penalised functions make up the Hessian. A function that nothing penalises becomes more columns of A,
one for each column of its Gram matrix's factor. A row that holds one variable alone becomes that column's own row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmopt._util.arrays import Array, Indices, all_but, has_ties, ratio, require_memory, row_labels_within
from kmopt._util.sparse import Sparse, entry_rows, is_diagonal, row_counts, with_entries
from kmopt.compile.form import Form, Iterate, Role
from kmopt.linalg.blas import matmul
from kmopt.linalg.pivoted_cholesky import Factor
from kmopt.losses.loss import Loss
from kmopt.solvers.native.gram_terms import Term
from kmopt.solvers.native.hessian import Dense, Factored, Hessian, OnDemand
from kmopt.solvers.native.kronecker import SharedTerm
from kmopt.solvers.native.program import Program, State
from kmopt.solvers.native.storage import Storage

# Entries of H on demand cost the square of the number of entries in a row of B. Beyond this many, H is stored.
_MOST_LAYERS = 3
# With fewer rows, looking for repeated ones takes longer than it can save.
_FEWEST_TO_MERGE = 250

Weights = dict[int, float]
"""The weight in H of each component that has one, by the component's index."""


class SplitRows(NamedTuple):
    """A form's rows as a program holds them."""

    main: Loss
    own: Loss


def _multiple_of_identity(B: Sparse) -> float | None:
    if B.nnz and is_diagonal(B) and (B.data == B.data[0]).all():
        return float(B.data[0])
    return None


def _product(weight: float, B: Sparse, L: Array) -> Array:
    """weight · B L, in the memory order of L if B only scales it."""
    if is_diagonal(B):
        return L * (weight * B.data)[:, None]
    return (weight * B) @ L


@dataclass(frozen=True, eq=False)
class Assembly:
    """A form, and how its programs hold the Gram matrices. Any `factors` stand in for them, as approximations."""

    form: Form
    storage: Storage
    factors: tuple[Factor, ...] | None = None

    @cached_property
    def main(self) -> Indices:
        """The rows that are no column's own."""
        return all_but(len(self.form.rows), self.form.own[self.form.own >= 0])

    @cached_property
    def maps(self) -> list[Sparse]:
        """Each component's B, on the main rows."""
        if len(self.main) == len(self.form.rows):
            return [component.B for component in self.form.components]
        return [component.B[self.main] for component in self.form.components]

    @cached_property
    def balancing(self) -> Array:
        """The α with Bᵀα = cost, which leaves the functions at 0. It is exact if each row reads its own value."""
        pairs = list(zip(self.maps, self.form.components, strict=True))
        zeros = np.zeros(len(self.main))
        products = sum((B @ component.cost for B, component in pairs), zeros)
        return ratio(products, sum((B.power(2).sum(axis=1) for B, _ in pairs), zeros))

    def _L(self, m: int) -> Array:
        factor = self.factors[m] if self.factors else self.form.components[m].gram.factor
        return factor.columns

    def values(self, m: int, coef: Array) -> Array:
        """K coef for one component, by the same means as the program."""
        if self.storage is Storage.FACTOR:
            return matmul(self._L(m), matmul(coef, self._L(m)))
        return self.form.components[m].gram.values(coef)

    def split(self, rows: Loss, columns: int) -> SplitRows:
        """Divide rows like the form's into the main ones, and one for each of that many columns."""
        owners = np.flatnonzero(self.form.own >= 0)
        # The columns without a row of their own all take the last entry, which is the zero function.
        choices = Loss.join([rows.take(self.form.own[owners]), Loss.of(0.0, lower=0.0, upper=0.0)])
        chosen = np.full(columns, -1)
        chosen[owners] = np.arange(len(owners))
        return SplitRows(rows.take(self.main) if len(owners) else rows, choices.take(chosen))

    def program(self, mkl_weights: Array) -> Program:
        """The program at those kernel weights."""
        weights = self._weights(mkl_weights)
        if not weights:
            return self._without_hessian
        hessian = self._factored(weights) if self.storage is Storage.FACTOR else self._unfactored(weights)
        return replace(self._without_hessian, hessian=hessian, sites=self._sites)

    def _weights(self, mkl_weights: Array) -> Weights:
        return {
            m: component.inverse_weight * mkl_weights[m]
            for m, component in enumerate(self.form.components)
            if component.role is not Role.FREE and mkl_weights[m] and len(component.gram)
        }

    @cached_property
    def _without_hessian(self) -> Program:
        form = self.form
        A, cost = form.design.dense(self.main), form.cost
        if free := form.with_role(Role.FREE):
            A = np.hstack([A, *(self.maps[m] @ self._L(m) for m in free)])
            cost = np.concatenate([cost, *(form.components[m].cost @ self._L(m) for m in free)])
        rows = self.split(form.rows, len(cost))
        return Program(Factored(np.zeros((len(self.main), 0)), np.zeros(0)), A, cost, rows.main, rows.own)

    @cached_property
    def _sites(self) -> Indices | None:
        """Labels shared by rows that read the same functionals alike, or None if none are worth finding."""
        count, components = len(self.main), self.form.components
        first = components[0].gram
        if count < _FEWEST_TO_MERGE or self.storage is Storage.TRIANGLE:  # conjugate gradients merge no rows
            return None
        if self.storage is Storage.FACTOR:
            # Only whole copies matter on a factor, which may have millions of rows to label.
            if not (has_ties(self.form.rows.centre) and first.repeats):
                return None
        elif count <= len(first) and not first.repeats:
            return None
        labels = np.zeros(count, dtype=np.intp)
        for B, component in zip(self.maps, components, strict=True):
            keys = np.zeros((count, 2))
            keys[entry_rows(B)] = np.column_stack([component.gram.sites[B.indices], B.data])
            # A row on several functionals of one function counts as unlike any other.
            unlike = np.where(row_counts(B) > 1, np.arange(count), -1)
            labels = row_labels_within(keys[:, 0].astype(np.intp), np.column_stack([labels, keys[:, 1], unlike]))
        return labels

    def _factored(self, weights: Weights) -> Factored:
        """H through G = [√weight · B L, …]. One kernel on plain rows uses its own L, with no copy."""
        rank = sum(self._L(m).shape[1] for m in weights)
        require_memory(2 * len(self.main) * rank, "A factor on the rows of X")
        roots = {m: np.sqrt(weight) for m, weight in weights.items()}
        q = np.concatenate([root * matmul(self.form.components[m].cost, self._L(m)) for m, root in roots.items()])
        if len(roots) > 1:
            return Factored(np.hstack([_product(root, self.maps[m], self._L(m)) for m, root in roots.items()]), q)
        m, root = roots.popitem()
        if multiple := _multiple_of_identity(self.maps[m]):
            return Factored(self._L(m), q, root * multiple)
        return Factored(_product(root, self.maps[m], self._L(m)), q)

    def _unfactored(self, weights: Weights) -> Hessian:
        """H as a matrix or on demand. One kernel on plain rows uses its own matrix, with no copy."""
        components, count = self.form.components, len(self.main)
        h = np.zeros(count)
        for m, weight in weights.items():
            if components[m].cost.any():
                h += weight * (self.maps[m] @ components[m].gram.values(components[m].cost))

        if self.storage is Storage.MATRIX and len(components) == 1 and not components[0].gram.is_projected:
            multiple = _multiple_of_identity(self.maps[0])
            if multiple:
                return Dense(components[0].gram.matrix, h, weights[0] * multiple**2)
        if any(row_counts(self.maps[m]).max(initial=0) > _MOST_LAYERS for m in weights):
            require_memory(3 * count**2, f"The Gram matrix on the {count:,} rows from X")
            H = np.zeros((count, count))
            for m, weight in weights.items():
                B, gram = self.maps[m], components[m].gram
                H += weight * (B @ (B @ gram.block(np.arange(len(gram)))).T)
            return Dense(H, h)
        on_demand = OnDemand(self._terms(weights), h, iterative=self.storage is Storage.TRIANGLE)
        return Dense(on_demand.matrix, h) if self.storage is Storage.MATRIX else on_demand

    def _terms(self, weights: Weights) -> tuple[Term | SharedTerm, ...]:
        """One term if all the functions share a Gram matrix; or one for each set of kernels with proportional B."""
        gram, *others = (self.form.components[m].gram for m in weights)
        if others and all(other is gram for other in others):
            shared = SharedTerm.of(gram, [self.maps[m] for m in weights], list(weights.values()))
            if shared is not None:
                return (shared,)
        terms: dict[Any, Term] = {}
        for m, weight in weights.items():
            B = self.maps[m]
            size = np.abs(B.data).max(initial=0) or 1.0
            key = (B.shape, B.indptr.tobytes(), B.indices.tobytes(), (B.data / size).tobytes())
            if key not in terms:
                terms[key] = Term.of(with_entries(B, B.data / size))
            terms[key].grams.append((weight * size**2, self.form.components[m].gram))
        return tuple(terms.values())

    def state(self, program: Program, iterate: Iterate) -> State:
        """The program's point for an iterate of the form.

        An iterate's w is kept if it is on the same factors, since it shows the pieces better than its α does.
        """
        alpha = program.rows.clip(iterate.alpha[self.main])
        free = self.form.with_role(Role.FREE)
        factored = self.storage is Storage.FACTOR
        w = iterate.w if iterate.factors is self.factors else None
        on_factors = range(len(self.form.components)) if factored else free
        if w is None or any(len(w[m]) != self._L(m).shape[1] for m in on_factors):
            u = np.concatenate([iterate.u, np.zeros(len(program.cost) - len(iterate.u))])
            return State(alpha, u, program.hessian.at(alpha))
        u = np.concatenate([iterate.u, *(w[m] for m in free)])
        if not factored:
            return State(alpha, u, program.hessian.at(alpha))
        parts = [w[m] / np.sqrt(weight) for m, weight in self._weights(iterate.mkl_weights).items()]
        return State(alpha, u, np.concatenate([np.zeros(0), *parts]))

    def beta(self, program: Program, iterate: Iterate) -> Array:
        """The own rows' multipliers, as the iterate has them."""
        own = self.form.own
        beta = np.zeros(len(program.cost))
        beta[: len(own)] = np.where(own >= 0, iterate.alpha[own], 0)
        return beta

    def all_multipliers(self, program: Program, alpha: Array) -> Array:
        """The multipliers of all the form's rows, from those of the main ones."""
        owners = np.flatnonzero(self.form.own >= 0)
        multipliers = np.empty(len(self.form.rows))
        multipliers[self.main] = alpha
        multipliers[self.form.own[owners]] = program.own.clip(program.beta(alpha))[owners]
        return multipliers

    def iterate(self, program: Program, state: State, mkl_weights: Array) -> Iterate:
        """The form's iterate for a point of the program."""
        form, free = self.form, self.form.with_role(Role.FREE)
        iterate = Iterate(self.all_multipliers(program, state.alpha), state.u[: len(form.cost)], None, mkl_weights)
        if self.storage is Storage.FACTOR:
            w: list[Array] = [np.zeros(self._L(m).shape[1]) for m in range(len(form.components))]
            start = 0
            for m, weight in self._weights(mkl_weights).items():
                w[m] = np.sqrt(weight) * state.w[start : start + len(w[m])]
                start += len(w[m])
        elif free:
            w = list(iterate.on_factors(form))
        else:
            return iterate
        start = len(form.cost)
        for m in free:
            w[m] = state.u[start : start + len(w[m])]
            start += len(w[m])
        return replace(iterate, w=tuple(w), factors=self.factors)
