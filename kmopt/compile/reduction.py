"""From a statement to a form, pass by pass, and the way back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, Indices, Mask, frozen
from kmopt._util.sparse import row_counts
from kmopt.compile.form import Role
from kmopt.compile.lowering.lowering import Lowering
from kmopt.compile.lowering.system import Multipliers, System
from kmopt.compile.passes.assembler import Assembler
from kmopt.compile.passes.combinations import with_combined_functionals
from kmopt.compile.passes.elimination import Elimination
from kmopt.compile.passes.features import badly_scaled, with_feature_columns
from kmopt.compile.passes.pairing import pair_hinges
from kmopt.compile.passes.penalties import Square, extract_penalties
from kmopt.compile.passes.pools import pool_of
from kmopt.compile.passes.residuals import without_residuals
from kmopt.compile.passes.slacks import without_slacks
from kmopt.compile.passes.splits import without_splits
from kmopt.compile.scaling import Scaling
from kmopt.compile.symbolic.callbacks import Formula
from kmopt.compile.symbolic.constants import Constants
from kmopt.errors import InputError
from kmopt.kernels.gram import GramOperator
from kmopt.linalg.blas import matmul
from kmopt.model.functions.known import KnownFunction
from kmopt.model.functions.placeholders import norm_in
from kmopt.model.functions.squares import nearest_semidefinite
from kmopt.model.functions.unknown import Expansion, Unknown
from kmopt.model.point import Point
from kmopt.model.statement import Statement
from kmopt.model.trees import Evaluator, ParameterValues, is_square


class Reduction:
    """A statement's form, with the maps from its points and multipliers back to the statement's.

    Each entry of the constraints whose ids are in `verbatim` stays a row of its own. `defer` is as in `Lowering`.
    The parameters whose ids are in `moving` stay symbols. That and `formulas` are for `CompiledProblem`.

    With `combine`, functionals that are only used together become one. That form is quicker to solve, but cannot
    hold every function of the statement's spaces, so it does not serve to judge someone else's. Without
    `features`, no function is moved to columns on its explicit features.
    """

    def __init__(
        self,
        statement: Statement,
        verbatim: Sequence[int] = (),
        defer: bool = True,
        moving: Iterable[int] = (),
        formulas: Mapping[int, Formula] | None = None,
        combine: bool = False,
        features: bool = True,
    ) -> None:
        statement = statement.at()
        self.statement, self.verbatim, self.defer = statement, verbatim, defer
        self.constants = Constants(statement.parameter_values(), moving, formulas)
        self.lowering = lowering = Lowering(statement, self.constants, defer)
        families = self._families()
        system, self._eliminations = self._eliminated(families > 0)
        self.norm_columns = np.array([lowering.columns[norm.id] for norm in statement.norms], dtype=np.intp)
        self._origins = system.hinges.origin
        self.system, self._penalties = system, _ = extract_penalties(system, self.norm_columns)
        self.pairing = pair_hinges(
            system.hinges,
            lowering.value_count,
            lowering.term_of[system.hinges.origin],
            families[system.hinges.origin],
            lowering.families,
        )
        self.paired_rows = self.pairing.rows
        """Read this in place of `pairing.rows`, which a reduction from a template has to compile for."""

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
        self.has_exact_rows = not self.constants.symbols.pinned
        """Whether the paired rows follow every moving parameter. From here on, matrices hold only numbers."""
        assembler = Assembler(statement, lowering, system, self.pairing, self.pools, self.component_norms)
        self._kept, self.offset_columns = assembler.kept, assembler.offset_columns
        self.form = with_feature_columns(assembler.form(), badly_scaled(self.pools) if defer and features else [])
        self.combine = combine
        if combine:
            self.form = with_combined_functionals(self.form)

    @property
    def parameters(self) -> ParameterValues:
        return self.statement.parameter_values()

    @property
    def keeps_functionals(self) -> bool:
        """Whether each component has its function's own functionals, with none combined or moved to features."""
        return not any(c.in_features or c.combination is not None for c in self.form.components)

    def adopt_kernels(self, statement: Statement) -> bool:
        """Take the Gram matrices of this statement at other kernels, if nothing else depends on them. Say if so."""
        spaces = list(zip(self.pools, statement.spaces, strict=True))
        grams = [space.gram for pool, space in spaces for _ in pool.mixing]
        if (
            any(isinstance(f, Expansion) for f in statement.functions)
            or any(pool.known.any() or pool.constant or space.gram.features is not None for pool, space in spaces)
            or not self.keeps_functionals
        ):
            return False
        self.pools = [replace(pool, space=space) for pool, space in spaces]
        components = tuple(replace(c, gram=gram) for c, gram in zip(self.form.components, grams, strict=True))
        self.form = replace(self.form, components=components)
        return True

    def _families(self) -> Indices:
        """For each hinge, the place of its constraint in `verbatim`, from 1 up; 0 for any other hinge."""
        places = {key: number for number, key in enumerate(self.verbatim, 1)}
        nodes = [term.node for term in self.lowering.terms]
        by_term = [places.get(node.id, 0) if isinstance(node, cp.Constraint) else 0 for node in nodes]
        return np.array(by_term, dtype=np.intp)[self.lowering.term_of]

    def _eliminated(self, is_verbatim: Mask) -> tuple[System, list[Elimination]]:
        """The lowered system without its slacks and named residuals, and each round that removed some."""
        lowering, system = self.lowering, self.lowering.system
        entries, counts = system.hinges.matrix.indices, system.hinges.matrix.counts
        system.plain[entries[is_verbatim.repeat(counts)]] = False
        eligible = system.plain & (system.in_cones() == 0)
        eligible[entries[(lowering.is_foreign | system.hinges.smooth).repeat(counts)]] = False
        eliminations = []
        while (eligible := eligible & system.alive).any():
            step = (
                without_slacks(system, eligible)
                or without_residuals(system, eligible, lowering.value_count)
                or without_splits(system, eligible)
            )
            if step is None:
                break
            system, elimination = step
            eliminations.append(elimination)
        return system, eliminations

    @property
    def has_feature_columns(self) -> bool:
        return any(component.in_features for component in self.form.components)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(self.form)

    @cached_property
    def shares_one_expansion(self) -> bool:
        """Whether this is multiple kernel learning: every function is shared, and only their sum is used."""
        return self.has_one_expansion(Role.MKL)

    def has_one_expansion(self, *roles: Role) -> bool:
        """Whether every function has one of these roles, and only their sum is used."""
        components = self.form.components
        if (
            not components
            or len(self.statement.functions) != len(self.pools)
            or any(p.known.any() for p in self.pools)
        ):
            return False
        first = components[0]
        return all(
            c.role in roles
            and _same_samples(c.gram, first.gram)
            and all(
                np.array_equal(getattr(c.B, part), getattr(first.B, part)) for part in ("indptr", "indices", "data")
            )
            and np.array_equal(c.cost, first.cost)
            for c in components
        )

    @cached_property
    def on_values(self) -> Mask:
        """The paired rows that hold a function's value."""
        matrix = self.pairing.matrix
        return matrix.where(matrix.indices < self.lowering.value_count).counts > 0

    @cached_property
    def interpolated(self) -> Mask:
        """The stated equalities on functions whose Gram matrix is numerically singular."""
        rows, paired = self.form.rows, len(self.pairing.rows)
        mask = np.zeros(len(rows), dtype=bool)
        for m in self.form.with_role(Role.SQUARED, Role.MKL):
            if self.form.components[m].gram.ill_conditioned:
                mask |= row_counts(self.form.components[m].B) > 0
        mask &= rows.hard & np.isinf(rows.lower) & np.isinf(rows.upper) & (rows.width == 0)
        mask[:paired] &= ~self.lowering.is_foreign[self.pairing.origin]
        mask[paired:] = False
        return mask

    def function_coefs(self, coefs: Sequence[Array]) -> dict[Unknown, Array]:
        """Each function's coefficients, from those of the components."""
        found: dict[Unknown, Array] = {}
        remaining = (c.to_space(coef) for c, coef in zip(self.form.components, coefs, strict=True))
        for pool in self.pools:
            mixed = np.array([next(remaining) for _ in pool.mixing]) - pool.known
            for function, weights in zip(pool.space.functions, pool.unmixing, strict=True):
                found[function] = pool.space.gram.project(matmul(weights, mixed[: len(weights)]), keep_zeros=True)
        return found

    def _feature_weights(self, u: Array) -> dict[Unknown, Array]:
        """The weights of the functions that were moved to columns."""
        found: dict[Unknown, Array] = {}
        components = iter(self.form.components)
        for pool in self.pools:
            moved = [c.in_features for c in islice(components, len(pool.mixing)) if c.in_features]
            if moved:
                mixed = np.array([u[part.columns] for part in moved]) - pool.known @ pool.space.gram.features
                found |= zip(pool.space.functions, pool.unmixing @ mixed[: len(pool.unmixing)], strict=True)
        return found

    def column_of(self, variable: Any) -> Indices:
        """The form's column for each entry of a variable, or −1 where it was eliminated."""
        columns = self.lowering.columns[variable.id].ravel()
        return np.where(self.system.alive[columns], np.searchsorted(self._kept, columns), -1)

    def system_columns(self, columns: Indices) -> Indices:
        """The system's column for each of these of the form."""
        return self._kept[columns]

    def eliminated_from(self, key: Any) -> bool:
        """Whether an expression, or the variable of this name, holds a variable that `sketch` leaves out."""
        expression = self.statement.named(key) if isinstance(key, str) else key
        held = {variable.id for variable in expression.variables()} if isinstance(expression, cp.Expression) else ()
        columns = [self.lowering.columns[v.id] for v in self.statement.variables if v.id in held]
        return not all(self.system.alive[each].all() for each in columns)

    def _columns(self, u: Array) -> Array:
        x = np.zeros(self.system.width)
        x[self._kept] = u[: len(self._kept)]
        return x

    def sketch(self, coefs: Sequence[Array], u: Array) -> Point:
        """The functions, and the variables that are columns of the form. It is linear, and needs no parameter."""
        columns, x = self.lowering.columns, self._columns(u)
        kept = [variable for variable in self.statement.variables if self.system.alive[columns[variable.id]].all()]
        return Point(self._fits(coefs, u), {variable.id: frozen(x[columns[variable.id]]) for variable in kept})

    def _fits(self, coefs: Sequence[Array], u: Array) -> dict[Unknown, KnownFunction]:
        statement = self.statement
        fits: dict[Unknown, KnownFunction] = {}
        feature_weights = self._feature_weights(u)
        for function, coef in self.function_coefs(coefs).items():
            layout = statement.layouts[function]
            assert layout.space is not None
            weights, polynomial = u[self.offset_columns[function]], layout.space.gram.polynomial_part(coef)
            weights[: len(polynomial)] -= polynomial
            fits[function] = layout.fitted(coef, weights, feature_weights.get(function))
        for f, layout in statement.layouts.items():
            if isinstance(f, Expansion):
                fits[f] = layout.fitted(u[self.column_of(f.coef)], u[self.offset_columns[f]])
        return fits

    def point(self, coefs: Sequence[Array], u: Array, mkl_weights: Array) -> Point:
        """The statement's functions and variables, with each eliminated slack at its best."""
        statement = self.statement
        if (owned := self.form.own >= 0).any():
            u = u.copy()
            u[owned] = self.form.rows.take(self.form.own[owned]).nearest_feasible(u[owned])
        for squares in statement.squares:  # a solver's matrix may miss its cone, which the checker does not allow
            u, columns = u.copy(), self.column_of(squares.matrix)
            u[columns] = nearest_semidefinite(u[columns].reshape(squares.matrix.shape)).ravel()
        fits = self._fits(coefs, u)
        variables: dict[int, Array] = {}
        point = Point(fits, variables)

        def leaves() -> dict[int, Any]:
            return statement.values(point) | {key: norm.value for key, norm in statement.lengths(fits).items()}

        variables |= self.variables(u, mkl_weights, leaves)
        return point

    def variables(self, u: Array, mkl_weights: Array, leaves: Callable[[], Mapping[int, Any]]) -> dict[int, Array]:
        """The variables by id, eliminated ones too. Those may need the evaluations and norms from `leaves`."""
        x, columns = self._columns(u), self.lowering.columns
        if (weights := self._penalties.weights) is not None:
            x[weights.columns] = mkl_weights[self.kernel_weight_members] * weights.per_weight
        if any((step.columns < self.lowering.stated_width).any() for step in self._eliminations):
            for key, values in leaves().items():
                x[columns[key]] = values
            self.lowering.fill_products(x)
            sizes = np.abs(x)
            for elimination in reversed(self._eliminations):
                elimination.restore_values(x, sizes)
        return {variable.id: frozen(x[columns[variable.id]]) for variable in self.statement.variables}

    @property
    def kernel_weight_columns(self) -> Indices:
        """The system's columns of the variables that weigh the kernels, in multiple kernel learning."""
        return np.zeros(0, dtype=np.intp) if (weights := self._penalties.weights) is None else weights.columns

    @property
    def kernel_weight_members(self) -> list[int]:
        """The component of each of those."""
        weights = self._penalties.weights
        return [] if weights is None else [self.component_norms.index(norm) for norm in weights.norms]

    def component_coefs_of(self, coefs: Mapping[Unknown, Array]) -> list[Array]:
        """The components of functions that are given by their coefficients in the statement's spaces."""
        return [
            coef
            for pool in self.pools
            for coef in pool.mixing @ np.array([coefs[f] for f in pool.space.functions]) + pool.known
        ]

    def coefs_of(self, point: Point) -> list[Array]:
        """The components of a point. One that was moved to columns is 0."""
        coefs = self.component_coefs_of({f: fit.terms for f, fit in point.functions.items()})
        pairs = zip(self.form.components, coefs, strict=True)
        return [0 * coef if component.in_features else component.from_space(coef) for component, coef in pairs]

    def given_mkl_weights(self, variables: Mapping[int, Array]) -> Array | None:
        """The components' weights, if these variables include all the kernel weights."""
        if (weights := self._penalties.weights) is None:
            return None
        x = np.full(self.system.width, np.nan)
        for key, value in variables.items():
            x[self.lowering.columns[key]] = value
        mkl_weights = np.ones(len(self.component_norms))
        mkl_weights[self.kernel_weight_members] = x[weights.columns] / weights.per_weight
        return None if np.isnan(mkl_weights).any() else mkl_weights

    def row_values(self, evaluate: Evaluator) -> tuple[Array, Mask]:
        """s on the paired rows at an evaluated point, and the rows on which the point determines it."""
        matrix = self.pairing.matrix
        x = np.zeros(self.system.width)
        if thresholds := self.lowering.thresholds:
            evaluate = evaluate.varied({t.variable.id: t.best(evaluate) for t in thresholds})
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
        return term.node, int(origin - term.hinges[0])

    def multipliers(
        self, alpha: Array, length: Callable[[int], float], objective_weight: float = 1.0
    ) -> Multipliers:
        """The multipliers of the lowered statement's hinges and cones. `length` gives ‖g‖ for a norm's column."""
        paired = len(self.pairing.rows)
        found = Multipliers(self.pairing.hinge_multipliers(alpha), alpha[paired : paired + self.system.conic.size])
        smooth = self.system.hinges.smooth
        signed = found.hinges[smooth]
        found = self._penalties.restore_multipliers(found, length, self._indirect_squares)
        for elimination in reversed(self._eliminations):
            found = elimination.restore_multipliers(found, objective_weight)
        # The passes keep multipliers nonnegative. They leave smooth hinges alone, whose slopes may be negative.
        found.hinges[self.system.hinges.origin[smooth]] = signed
        return found

    @cached_property
    def _indirect_squares(self) -> list[Square]:
        """The checker needs no slope for ‖f‖² itself, which saves a product with the Gram matrix."""
        lowering, squares = self.lowering, self._penalties.squares
        atoms = [lowering.terms[lowering.term_of[self._origins[square.hinge]]].node for square in squares]
        return [
            s
            for s, atom in zip(squares, atoms, strict=True)
            if not is_square(atom) or norm_in(atom.args[0]) is None
        ]


def _same_samples(one: GramOperator, other: GramOperator) -> bool:
    """One kernel may hold as records what the other holds as numbers."""
    if one.functionals.key == other.functionals.key:
        return True
    try:
        return one.functionals.as_read_by(other.kernel).key == other.functionals.as_read_by(one.kernel).key
    except InputError:
        return False
