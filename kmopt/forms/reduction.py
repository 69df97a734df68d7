"""Statement → form, at the parameters' current values, and the way back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from kmopt.arrays import Array, Indices, Mask, frozen, marked, require_memory, sums
from kmopt.blas import matmul
from kmopt.errors import InputError
from kmopt.forms.cones import QuadraticCones
from kmopt.forms.design import Design
from kmopt.forms.form import Component, Form, Role
from kmopt.forms.lowering import Lowering
from kmopt.forms.pairing import pair_ramps
from kmopt.forms.penalties import extract_penalties
from kmopt.forms.point import Point
from kmopt.forms.pools import Pool, pool_of
from kmopt.forms.row_matrix import RowMatrix
from kmopt.forms.rows import Rows
from kmopt.forms.scaling import Balanced
from kmopt.forms.slacks import eliminate_slacks
from kmopt.forms.sparse import Sparse, from_entries, selection
from kmopt.forms.statement import Statement
from kmopt.forms.system import Multipliers
from kmopt.forms.trees import Evaluator
from kmopt.functions.gram import SMALL, Gram
from kmopt.functions.known import KnownFunction
from kmopt.functions.unknown import Expansion, Unknown


class Reduction:
    """A statement's form. Its rows are the paired ramps, the conic rows, the norms' bounds, then any ties.

    Each entry of the constraints whose ids are in `verbatim` stays a row of its own. `defer` is as in `Lowering`.
    """

    def __init__(self, statement: Statement, verbatim: Sequence[int] = (), defer: bool = True) -> None:
        self.statement, self.verbatim, self.defer = statement, verbatim, defer
        self.parameters = statement.parameter_values()
        self.lowering = lowering = Lowering(statement, defer)
        system = lowering.system
        family = {key: number for number, key in enumerate(verbatim, 1)}
        families = np.array(
            [family.get(term.node.id, 0) if isinstance(term.node, cp.Constraint) else 0 for term in lowering.terms],
            dtype=np.intp,
        )[lowering.term_of]
        entries, counts = system.ramps.matrix.indices, system.ramps.matrix.counts
        system.plain[entries[(families > 0).repeat(counts)]] = False
        eligible = system.plain & (system.in_cones() == 0)
        eligible[entries[(lowering.is_foreign | system.ramps.logistic).repeat(counts)]] = False
        system, self._eliminations = eliminate_slacks(system, eligible)
        norm_columns = np.array([lowering.columns[norm.id] for norm in statement.norms], dtype=np.intp)
        self.system, self._penalties = system, _ = extract_penalties(system, norm_columns)
        value_count = lowering.value_count
        self.pairing = pair_ramps(
            system.ramps, value_count, lowering.term_of[system.ramps.origin], families[system.ramps.origin]
        )

        self.pools = [
            pool_of(space, [self._penalties.roles[int(lowering.columns[norm.id])] for norm in space.norms])
            for space in statement.spaces
        ]
        self.component_norms = [
            None if j is None else int(lowering.columns[pool.space.norms[j].id])
            for pool in self.pools
            for j in pool.norms
        ]
        """For each component, the column of its own norm."""
        bounded = [c for c in self.component_norms if c is not None and self._penalties.roles[c][0] is Role.BOUNDED]
        bounds = RowMatrix.picking(np.array(bounded, dtype=np.intp))
        self._stated_rows = RowMatrix.stack([self.pairing.matrix, system.conic.matrix, bounds])
        kept = system.alive & (np.arange(system.width) >= value_count)
        for deferred in lowering.products:
            kept[deferred.columns] = False
        self._kept = np.flatnonzero(kept)
        offsets = [layout.P.shape[1] for layout in statement.layouts.values()]
        ends = len(self._kept) + np.cumsum(offsets, dtype=np.intp)
        self.offset_columns = {
            f: np.arange(end - count, end) for f, count, end in zip(statement.layouts, offsets, ends, strict=True)
        }
        self.form = self._assemble(len(self._kept) + sum(offsets), bounded)

    @cached_property
    def balanced(self) -> Balanced:
        return Balanced(self.form)

    @cached_property
    def shares_one_expansion(self) -> bool:
        """Whether this is multiple kernel learning: every function is shared, and only their sum is used."""
        components = self.form.components
        if (
            not components
            or len(self.statement.functions) != len(self.pools)
            or any(p.known.any() for p in self.pools)
        ):
            return False
        first = components[0]
        return all(
            c.role is Role.SHARED
            and _same_samples(c.gram, first.gram)
            and all(
                np.array_equal(getattr(c.B, part), getattr(first.B, part)) for part in ("indptr", "indices", "data")
            )
            and np.array_equal(c.cost, first.cost)
            for c in components
        )

    @cached_property
    def interpolated(self) -> Mask:
        """The stated equalities on functions whose Gram matrix is numerically singular."""
        rows, paired = self.form.rows, len(self.pairing.rows)
        mask = np.zeros(len(rows), dtype=bool)
        for m in self.form.with_role(Role.SQUARED, Role.SHARED):
            if self.form.components[m].gram.ill_conditioned:
                mask |= np.diff(self.form.components[m].B.indptr) > 0
        mask &= rows.hard & np.isinf(rows.lower) & np.isinf(rows.upper) & (rows.width == 0)
        mask[:paired] &= ~self.lowering.is_foreign[self.pairing.origin]
        mask[paired:] = False
        return mask

    def _value_columns(self, function: Unknown) -> Indices:
        evaluations = self.statement.layouts[function].evaluations
        return np.concatenate([np.zeros(0, dtype=np.intp), *(self.lowering.columns[e.id] for e in evaluations)])

    def column_of(self, variable: Any) -> Indices:
        """The form's column for each entry of a variable, or −1 where it was eliminated."""
        columns = self.lowering.columns[variable.id].ravel()
        return np.where(self.system.alive[columns], np.searchsorted(self._kept, columns), -1)

    def _columns_from_u(self, count: int) -> Design:
        """The system's columns as a function of the form's, kernel components aside."""
        rows, columns, full_rows = [self._kept], [np.arange(len(self._kept))], [np.zeros(0, dtype=np.intp)]
        values: list[Array] = [np.ones(len(self._kept))]
        full: list[Array] = [np.zeros((0, count))]
        for function, layout in self.statement.layouts.items():
            places, offsets = self._value_columns(function), self.offset_columns[function]
            if isinstance(function, Expansion):
                require_memory(5 * len(places) * count, f"The matrix of {function!r} on X")
                block, start = layout.design, self.column_of(function.coef)[0]
                if count > function.coef.size:
                    block = np.zeros((len(places), count))
                    block[:, start : start + function.coef.size], block[:, offsets] = layout.design, layout.P
                full_rows.append(places)
                full.append(block)
            else:
                row, column = np.nonzero(layout.P)
                rows.append(places[row])
                columns.append(offsets[column])
                values.append(layout.P[row, column])
        thin = from_entries(
            np.concatenate(values), np.concatenate(rows), np.concatenate(columns), (self.system.width, count)
        )

        def so_far() -> Design:
            return Design(thin, np.concatenate(full_rows), full[1] if len(full) == 2 else np.vstack(full))

        for deferred in self.lowering.products:
            require_memory(5 * len(deferred.columns) * count, "A product of dense matrices in the criterion")
            inner = so_far().after(deferred.argument.csr(self.system.width))
            full.append(
                matmul(deferred.matrix, inner.full)
                if len(inner.full_rows) == inner.shape[0]
                else deferred.matrix @ inner.sparse
            )
            full_rows.append(deferred.columns)
        return so_far()

    def _on_components(self, pool: Pool, rows: RowMatrix) -> tuple[list[Sparse], list[Array]]:
        """The rows and the cost as functions of each determining component's values."""
        size, matrices, costs = len(pool.space.gram), [], []
        for function in pool.space.functions:
            columns, places = self._value_columns(function), np.full(self.system.width, -1)
            for evaluation in self.statement.layouts[function].evaluations:
                places[self.lowering.columns[evaluation.id]] = pool.space.rows(evaluation.functionals)
            moved = places[rows.indices]
            matrices.append(replace(rows, indices=moved).where(moved >= 0).csr(size))
            matrices[-1].sum_duplicates()
            matrices[-1].eliminate_zeros()
            costs.append(sums(places[columns], self.system.cost[columns], size))
        if len(matrices) == 1 and pool.mixing[0, 0] == 1:
            return matrices, costs
        empty = sp.csr_array(matrices[0].shape)
        return (
            [
                sum((w * B for w, B in zip(weights, matrices, strict=True) if w), empty)
                for weights in pool.unmixing.T
            ],
            list(pool.unmixing.T @ costs),
        )

    def _assemble(self, column_count: int, bounded: list[int]) -> Form:
        system, stated = self.system, self._stated_rows
        paired, stated_count = len(self.pairing.rows), len(stated)
        tie_count = sum((len(p.mixing) - len(p.space.functions)) * len(p.space.gram) for p in self.pools)
        total = max(stated_count + tie_count, 1)  # an empty row stands in if there is none
        stated = RowMatrix.stack([stated, RowMatrix.empty(total - stated_count)])
        centre = np.zeros(total)
        centre[: paired + system.conic.size] = np.concatenate([self.pairing.rows.centre, -system.conic.offset])
        constant = system.constant + sum(pool.constant for pool in self.pools)

        components: list[Component] = []
        next_tie = stated_count
        for pool in self.pools:
            gram, count = pool.space.gram, len(pool.space.functions)
            matrices, costs = self._on_components(pool, stated)
            matrices += [sp.csr_array(matrices[0].shape) for _ in pool.mixing[count:]]
            costs += [np.zeros(len(gram)) for _ in pool.mixing[count:]]
            for extra in range(count, len(pool.mixing)):
                ties = selection(next_tie + np.arange(len(gram)), total).T.tocsr()
                next_tie += len(gram)
                weights = np.r_[-pool.mixing[extra] @ pool.unmixing, np.eye(len(pool.mixing))[extra, count:]]
                matrices = [B + weight * ties for B, weight in zip(matrices, weights, strict=True)]
            for B, cost, known, (role, gain) in zip(matrices, costs, pool.known, pool.roles, strict=True):
                if known.any():
                    centre += B @ gram.values(known)
                    constant -= float(cost @ gram.values(known))
                norm = self.component_norms[len(components)]
                row = stated_count - len(bounded) + bounded.index(norm) if norm in bounded else -1
                components.append(Component(gram, B, cost, role, gain, row))

        rows = self.pairing.rows
        rows = rows if total == paired else Rows.join([rows, Rows.of(np.zeros(total - paired))])
        from_u = self._columns_from_u(column_count)
        is_stated = np.ones(column_count, dtype=bool)
        is_stated[: len(self._kept)] = self._kept < self.lowering.stated_width
        return Form(
            components=tuple(components),
            design=from_u.after(stated.csr(system.width)),
            cost=from_u.prices(system.cost),
            rows=replace(rows, centre=centre),
            cones=tuple(cones.shifted(paired) for cones in system.cones),
            constant=constant,
            own=self._own_rows(column_count),
            row_blocks=self._row_blocks(total),
            column_blocks=self._column_blocks(column_count),
            auxiliary=~is_stated,
        )

    def _own_rows(self, column_count: int) -> Indices:
        matrix = self.pairing.matrix
        rows = np.flatnonzero(matrix.counts == 1)
        columns = matrix.indices[matrix.indptr[rows]]
        kept = marked(self.system.width, self._kept)[columns]
        columns, first = np.unique(columns[kept], return_index=True)
        own = np.full(column_count, -1)
        own[np.searchsorted(self._kept, columns)] = rows[kept][first]
        return own

    def _row_blocks(self, total: int) -> Indices:
        """The rows of one term share a unit, as do the like entries of a batch of cones."""
        paired, origin = len(self.pairing.rows), self.pairing.origin
        labels = np.minimum(np.arange(total), len(self._stated_rows))
        labels[:paired] = np.where(
            self.lowering.is_foreign[origin], labels[:paired], -1 - self.lowering.term_of[origin]
        )
        for cones in self.system.cones:
            if isinstance(cones, QuadraticCones):
                labels[paired + cones.rows[:, 2:]] = paired + cones.rows[:, 2:3]
            else:
                labels[paired + cones.rows] = paired + cones.rows[:, :1]
        return np.unique(labels, return_inverse=True)[1]

    def _column_blocks(self, column_count: int) -> Indices:
        """An Expansion's coefficients share a unit, as do an atom's bounds. A user's entries need not."""
        labels = np.arange(self.system.width)
        for node, columns in self.lowering.blocks:
            if node is not None and (node.args or not self.system.plain[columns].any()):
                labels[columns] = columns.min(initial=len(labels))
        offsets = -1 - np.arange(column_count - len(self._kept))
        return np.unique(np.r_[labels[self._kept], offsets], return_inverse=True)[1]

    def function_coefs(self, coefs: Sequence[Array]) -> dict[Unknown, Array]:
        """Each function's coefficients, from those of the components."""
        found: dict[Unknown, Array] = {}
        remaining = iter(coefs)
        for pool in self.pools:
            mixed = np.array([next(remaining) for _ in pool.mixing]) - pool.known
            for function, weights in zip(pool.space.functions, pool.unmixing, strict=True):
                found[function] = pool.space.gram.project(matmul(weights, mixed[: len(weights)]), keep_zeros=True)
        return found

    def _columns(self, u: Array) -> Array:
        x = np.zeros(self.system.width)
        x[self._kept] = u[: len(self._kept)]
        return x

    def sketch(self, coefs: Sequence[Array], u: Array) -> Point:
        """The functions, and the variables that are columns of the form. It is linear, and needs no parameter."""
        statement, columns, x = self.statement, self.lowering.columns, self._columns(u)
        fits: dict[Unknown, KnownFunction] = {}
        for function, coef in self.function_coefs(coefs).items():
            layout = statement.layouts[function]
            assert layout.space is not None
            weights, polynomial = u[self.offset_columns[function]], layout.space.gram.polynomial_part(coef)
            weights[: len(polynomial)] -= polynomial
            fits[function] = layout.fitted(coef, weights)
        for f, layout in statement.layouts.items():
            if isinstance(f, Expansion):
                fits[f] = layout.fitted(x[columns[f.coef.id]], u[self.offset_columns[f]])
        kept = [variable for variable in statement.variables if self.system.alive[columns[variable.id]].all()]
        return Point(fits, {variable.id: frozen(x[columns[variable.id]]) for variable in kept})

    def point(self, coefs: Sequence[Array], u: Array, shares: Array) -> Point:
        """The statement's functions and variables, with each eliminated slack at its best."""
        statement, columns = self.statement, self.lowering.columns
        own = self.form.own
        u, bounds = u.copy(), self.form.rows.take(own[own >= 0])
        u[own >= 0] = bounds.nearest_feasible(u[own >= 0])
        x, fits = self._columns(u), self.sketch(coefs, u).functions
        variables: dict[int, Array] = {}
        point = Point(fits, variables)
        for evaluation in statement.evaluations:
            space = statement.layouts[evaluation.function].space
            if space is not None and len(space.gram) > SMALL:
                # The norm needs the same product, which is dear.
                kernel_part = space.gram.times(fits[evaluation.function].terms)[space.rows(evaluation.functionals)]
                point.remember(evaluation, kernel_part)
            x[columns[evaluation.id]] = point.leaf(evaluation)
        if (kernel_weights := self._penalties.weights) is not None:
            members = [self.component_norms.index(norm) for norm in kernel_weights.norms]
            x[kernel_weights.columns] = shares[members] * kernel_weights.per_share
        self.lowering.fill_products(x)
        if any((step.columns < self.lowering.stated_width).any() for step in self._eliminations):
            for norm, length in statement.lengths(fits).items():
                x[columns[norm]] = length.value
            for elimination in reversed(self._eliminations):
                elimination.restore_values(x)
        variables |= {variable.id: frozen(x[columns[variable.id]]) for variable in statement.variables}
        return point

    def component_coefs_of(self, coefs: Mapping[Unknown, Array]) -> list[Array]:
        """The components of functions that are given by their coefficients in the statement's spaces."""
        return [
            coef
            for pool in self.pools
            for coef in pool.mixing @ np.array([coefs[f] for f in pool.space.functions]) + pool.known
        ]

    def coefs_of(self, point: Point) -> list[Array]:
        return self.component_coefs_of({f: fit.terms for f, fit in point.functions.items()})

    def given_shares(self, variables: Mapping[int, Array]) -> Array | None:
        """The components' shares, if these variables include all the kernel weights."""
        if (weights := self._penalties.weights) is None:
            return None
        x = np.full(self.system.width, np.nan)
        for key, value in variables.items():
            x[self.lowering.columns[key]] = value
        shares = np.ones(len(self.component_norms))
        shares[[self.component_norms.index(norm) for norm in weights.norms]] = (
            x[weights.columns] / weights.per_share
        )
        return None if np.isnan(shares).any() else shares

    def row_values(self, evaluate: Evaluator) -> tuple[Array, Mask]:
        """s on the paired rows at an evaluated point, and the rows on which the point determines it."""
        matrix = self.pairing.matrix
        x = np.zeros(self.system.width)
        for node, columns in self.lowering.blocks:
            if node is not None and (
                columns.min(initial=0) < self.lowering.stated_width or self.system.alive[columns].any()
            ):
                x[columns] = evaluate(node)
        self.lowering.fill_products(x)
        return matrix.times(np.where(np.isfinite(x), x, 0)), ~self.lowering.is_foreign[self.pairing.origin]

    def describe_row(self, row: int) -> tuple[Any, int]:
        """The atom or constraint from which a paired row comes, and the entry within it."""
        origin = self.pairing.origin[row]
        term = self.lowering.terms[self.lowering.term_of[origin]]
        return term.node, int(origin - term.ramps[0])

    def multipliers(self, alpha: Array) -> Multipliers:
        """The multipliers of the lowered statement's ramps and cones."""
        paired = len(self.pairing.rows)
        merits = {
            norm: component.gain * component.gram.length(component.pull(alpha)).value ** 2 / 2
            for norm, component in zip(self.component_norms, self.form.components, strict=True)
            if norm is not None and component.role is Role.SHARED
        }
        found = Multipliers(self.pairing.ramp_multipliers(alpha), alpha[paired : paired + self.system.conic.size])
        found = self._penalties.restore_multipliers(found, merits)
        for elimination in reversed(self._eliminations):
            found = elimination.restore_multipliers(found)
        return found


def _same_samples(one: Gram, other: Gram) -> bool:
    """One kernel may hold as records what the other holds as numbers."""
    if one.functionals.key == other.functionals.key:
        return True
    try:
        return one.functionals.as_read_by(other.kernel).key == other.functionals.as_read_by(one.kernel).key
    except InputError:
        return False
