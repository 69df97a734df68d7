"""The dual of a reduced problem as a cvxpy problem of named things, which is both printed and solvable."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import marked
from kmopt.compile.export.dual_norms import stacked_norm
from kmopt.compile.form import Role
from kmopt.compile.norm_terms import NormTerm, norm_terms, replaced
from kmopt.compile.passes.pools import Pool
from kmopt.compile.reduction import Reduction
from kmopt.compile.row_matrix import RowMatrix
from kmopt.explaining.blocks import Block, conic_block, groups, paired_block
from kmopt.explaining.cones import cone_blocks, dual_cone_constraints
from kmopt.explaining.dual_norms import DualNorm
from kmopt.explaining.expressions import dot, negated, stacked, sum_of, vector_sum
from kmopt.explaining.matching import Matcher, times
from kmopt.explaining.notation import Math, listed, prose
from kmopt.explaining.printer import Printer
from kmopt.explaining.simplices import Simplex
from kmopt.explaining.tables import Table
from kmopt.model.cones import Cones
from kmopt.model.functions.unknown import Expansion, Unknown


class Derivation:
    """The Lagrangian is linear in each unknown of the primal, and the dual asks that those slopes vanish."""

    def __init__(self, reduction: Reduction, printer: Printer, matcher: Matcher) -> None:
        self.printer, self.legend, self.matcher = printer, printer.legend, matcher
        self.reduction = reduction
        self.terms: list[Any] = []
        self.boxes: list[Any] = []
        self.balances: list[Any] = []
        self.dual_coefs: list[Any] = []
        """For each component, the coefficients g of the function that the multipliers prescribe."""
        self._letters = cycle("αβγδηθ")
        self._merits: list[Any] = []
        self._named_dual_coefs: dict[str, Any] = {}

        for threshold in reduction.lowering.thresholds:
            self.legend.name(threshold.variable, "t", prose("the threshold in @", printer(threshold.node)))
        # A parameter among the weights of a norm's entries would be printed as a number.
        norms = [term for term in norm_terms(reduction.form) if reduction.has_exact_rows or term.is_unweighted]
        norm_rows, norm_columns = replaced(norms)
        self.lengths: dict[int, Any] = {m: cp.Constant(0.0) for term in norms for m in term.components.tolist()}
        """For each component in one of those terms, the norm of its g."""

        statement = reduction.statement
        alive = reduction.system.alive & ~marked(reduction.system.width, reduction.system_columns(norm_columns))
        self.unknowns = [
            (node, c[alive[c]]) for node, columns in reduction.lowering.blocks if alive[c := columns.ravel()].any()
        ]
        self._position = {id(node): j for j, (node, _) in enumerate(self.unknowns)}
        self.rows: list[Block] = []
        self.simplices: list[Simplex] = []
        for node, rows in groups(reduction):
            if simplex := Simplex.of(reduction, printer, matcher, node, rows):
                self.simplices.append(simplex)
            elif len(kept := np.setdiff1d(rows, norm_rows)):
                self.rows.append(paired_block(reduction, matcher, node, kept, self._source(node)))
        self.cones = [
            (cones, cone_blocks(reduction, matcher, cones))
            for cones, in_form in zip(reduction.system.cones, reduction.form.cones, strict=True)
            if not any(in_form is term.cones for term in norms)
        ]
        self._entries = {term: self._entries_block(term) for term in norms if not len(term.components)}
        self.blocks = [*self.rows, *self._entries.values(), *(b for _, blocks in self.cones for b in blocks)]
        for block in self.blocks:
            if block.shape:
                self._name_multipliers(block)
            block.maps = self._maps(block)

        special = {self._position.get(id(leaf)) for leaf in [*statement.evaluations, *statement.norms]}
        special |= {self._position[id(simplex.node)] for simplex in self.simplices}
        ordinary = [j for j in range(len(self.unknowns)) if j not in special]
        defined = self._defined_by(ordinary)
        for block in self.blocks:
            if not block.shape and not any(block is other for other in defined.values()):
                self._name_multipliers(block)
        for simplex in self.simplices:
            self._add_simplex(simplex)
        self._designs: dict[int, Any] = {}
        self._add_functions(ordinary, defined)
        for block in self.rows:
            self._add_rows(block)
        for cones, blocks in self.cones:
            self._add_cones(cones, blocks)
        for pool in reduction.pools:
            self._add_pool(pool)
        self.norms = [self._add_norm(term) for term in norms]
        """Each norm that appears as a dual norm: its expression in the primal, and its part of the dual."""
        self.problem = self._problem()

    def _name_multipliers(self, block: Block) -> None:
        meaning = prose("the multipliers of @", block.source)
        block.alpha = self.legend.variable(next(self._letters), block.shape or block.size, meaning)

    def _source(self, node: Any) -> Math:
        if node is None:
            return prose("the conic form of the other terms")
        if isinstance(node, cp.Constraint):
            return self.printer.constraint(self.reduction.statement.shapes.get(node.id, node))
        return self.printer(node)

    def _entries_block(self, term: NormTerm) -> Block:
        """The rows under a norm. Its sign is free, so they are turned as f(X) − y is."""
        part = self.reduction.system.conic.take(term.entries - len(self.reduction.paired_rows))
        return conic_block(
            self.matcher, -part if (part.matrix.data[:1] < 0).any() else part, prose("a norm's entries")
        )

    def _add_norm(self, term: NormTerm) -> tuple[Any, DualNorm]:
        form = self.reduction.form
        if (block := self._entries.get(term)) is not None:
            entries = [forward(self.unknown(j)) for j, (forward, _) in (block.maps or {}).items()]
            if block.centre is not None:
                self.terms.insert(0, dot(block.centre, block.alpha))
                entries.append(-block.centre)
            primal, gamma = cp.pnorm(sum_of(entries), term.p), cp.pnorm(block.alpha, term.q)
        else:
            leaves = [
                None if j is None else pool.space.norms[j] for pool in self.reduction.pools for j in pool.norms
            ]
            pairs = list(zip(term.components.tolist(), term.factors(form), strict=True))
            primal = stacked_norm([times(cp.Constant(factor), leaves[m]) for m, factor in pairs], term.p)
            gamma = stacked_norm([times(cp.Constant(1 / factor), self.lengths[m]) for m, factor in pairs], term.q)
        dual = DualNorm.of(term, form, self.matcher, gamma)
        self.terms += dual.terms
        self.boxes += dual.constraints
        return primal, dual

    def _add_simplex(self, simplex: Simplex) -> None:
        block = simplex.block
        block.maps = self._maps(block, simplex)
        self.blocks.append(block)
        self.terms.append(simplex.entropy)
        if block.centre is not None:
            self.terms.append(dot(block.centre, block.alpha))
        self.boxes += simplex.constraints

    def _maps(self, block: Block, simplex: Simplex | None = None) -> dict[int, Any]:
        used = np.unique(block.matrix.indices)
        maps: dict[int, Any] = {}
        for j, (_, columns) in enumerate(self.unknowns):
            if simplex and (slope := simplex.slope_in(columns)):
                maps[j] = (None, slope)
            elif np.isin(columns, used).any():
                meaning = prose("the coefficients of @ in @", self.printer(self.unknown(j)), block.source)
                if block.shape:
                    maps[j] = Table(block.alpha, block.matrix, self.matcher).maps(columns, meaning)
                else:
                    maps[j] = self.matcher.matrix(block.matrix, columns, meaning)
        return {j: pair for j, pair in maps.items() if pair}

    def unknown(self, j: int) -> Any:
        """The primal's j-th unknown as a vector. One that only bounds an atom gets a name."""
        node, columns = self.unknowns[j]
        if isinstance(node, cp.Variable) and node.size == len(columns):
            return cp.vec(node, order="C") if node.ndim != 1 else node
        meaning = prose("auxiliary variables") if node is None else prose("stands for @", self.printer(node))
        return self.legend.symbol(
            self.legend.once(("unknown", j), "t", lambda: meaning), len(columns), lambda: None
        )

    def _defined_by(self, ordinary: Sequence[int]) -> dict[int, Block]:
        """The blocks that are ± one unknown. Its balance gives their multipliers, which so need no name."""
        defined: dict[int, Block] = {}
        for j in ordinary:
            columns = self.unknowns[j][1]
            for block in reversed(self.blocks):
                if block.maps is None or list(block.maps) != [j] or block.size != len(columns):
                    continue
                diagonal = RowMatrix.picking(columns)
                if any(block.matrix.matches(diagonal.scaled(sign)).all() for sign in (1.0, -1.0)):
                    defined.setdefault(j, block)
        return defined if len(defined) < len(self.blocks) + len(self.simplices) else {}

    def _slope(self, j: int, without: Block | None = None) -> list[Any]:
        """The terms of Aᵀα − cost on one unknown."""
        blocks = [block for block in self.blocks if block is not without and block.maps and j in block.maps]
        terms = [block.maps[j][1](block.alpha) for block in blocks if block.maps] + self._designs.get(j, [])
        meaning = prose("the costs of @", self.printer(self.unknown(j)))
        cost = self.matcher.vector(self.reduction.system.cost[self.unknowns[j][1]], meaning)
        return terms + ([] if cost is None else [-cost])

    def _on_calls(self, function: Unknown) -> list[Any]:
        """The Lagrangian's slope in the function's values, a vector for each call."""
        evaluations = self.reduction.statement.layouts[function].evaluations
        return [vector_sum(self._slope(self._position[id(e)]), e.size) for e in evaluations]

    def _add_functions(self, ordinary: Sequence[int], defined: dict[int, Block]) -> None:
        legend, sides = self.legend, []
        for function, layout in self.reduction.statement.layouts.items():
            if not layout.evaluations:
                continue
            slopes = self._on_calls(function)
            if isinstance(function, Expansion):
                shape = (len(layout.calls), len(layout.centres))
                K = legend.symbol(legend.design(function), shape, lambda layout=layout: layout.design)  # type: ignore[misc]
                self._designs[self._position[id(function.coef)]] = [K.T @ stacked(slopes)]
            if layout.P.shape[1] == 1 and np.isin(layout.P, (0, 1)).all() and function.basis is None:
                levels = [
                    cp.sum(p)
                    for p, e in zip(slopes, layout.evaluations, strict=True)
                    if e.whole and not e.functionals.orders[0]
                ]
                if sum(p.args[0].size for p in levels) == layout.P.sum():
                    sides += [sum_of(levels) == 0] if levels else []
                    continue
            if layout.P.size:
                P = legend.define(
                    "P", prose("the unpenalised columns of @ where it is used", legend.function(function))
                )
                sides.append(legend.symbol(P, layout.P.shape, layout.P.copy).T @ stacked(slopes) == 0)
        for j in ordinary:
            if (block := defined.get(j)) is not None:
                rest = sum_of(self._slope(j, without=block))
                block.alpha = vector_sum([negated(rest) if block.matrix.data[0] > 0 else rest], block.size)
            elif terms := self._slope(j):
                if self.printer(terms[0]).negative:
                    terms = [negated(term) for term in terms]
                costs = [negated(term) for term in terms if term.is_constant()]
                sides.append(sum_of([term for term in terms if not term.is_constant()]) == sum_of(costs))
        self.balances += sides

    def _add_rows(self, block: Block) -> None:
        alpha = block.alpha
        if block.centre is not None:
            self.terms.append(dot(block.centre, alpha))
        if (width := block.width) is not None:
            self.terms.append(-(times(width, cp.norm1(alpha)) if width.size == 1 else width @ cp.abs(alpha)))
        if block.half_softness is not None:
            self.terms.append(-dot(block.half_softness, cp.square(alpha)))
        unsigned, lower, upper = block.unsigned, block.lower, block.upper
        if lower is not None and upper is not None and self.printer(-lower) == self.printer(upper) and alpha.args:
            self.boxes.append(cp.abs(negated(alpha) if self.printer(alpha).negative else alpha) <= upper)
        else:
            self.boxes += [lower <= unsigned] if lower is not None else []
            self.boxes += [unsigned <= upper] if upper is not None else []
        if block.family is not None:
            size = -block.height if self.printer(block.height).negative else block.height
            conjugates = block.family.printed_dual_term(unsigned / block.height)
            self.terms.append(dot(times(block.scale, size), conjugates))

    def _add_cones(self, cones: Cones, blocks: list[Block]) -> None:
        self.terms += [dot(block.centre, block.alpha) for block in blocks if block.centre is not None]
        self.boxes += dual_cone_constraints(cones, [block.alpha for block in blocks])

    def _on_space(self, pool: Pool, function: Unknown) -> Any:
        """The Lagrangian's slope in each of the space's functionals of one of its functions."""
        layout, space = self.reduction.statement.layouts[function], pool.space
        by_call: dict[bytes, list[Any]] = {key: [] for key in space.starts}
        for evaluation, slope in zip(layout.evaluations, self._on_calls(function), strict=True):
            by_call[evaluation.functionals.key].append(slope)
        sizes = np.diff([*space.starts.values(), len(space.gram)])
        return stacked([vector_sum(terms, size) for terms, size in zip(by_call.values(), sizes, strict=True)])

    def _add_pool(self, pool: Pool) -> None:
        legend, gram, functions = self.legend, pool.space.gram, pool.space.functions
        if not len(gram):
            self.dual_coefs += [cp.Constant(0.0)] * len(pool.mixing)
            return
        names = listed(map(legend.function, functions))
        written = legend.once(
            gram, "K", lambda: prose("the Gram matrix of @ where @ is used", legend.kernel(functions[0]), names)
        )
        K = legend.symbol(written, (len(gram),) * 2, lambda: gram.L @ gram.L.T)
        slopes, count = [self._on_space(pool, function) for function in functions], len(functions)
        ties = [
            legend.variable("ν", len(gram), prose("the multipliers that tie the norms of @", names))
            for _ in pool.mixing[count:]
        ]
        weights = np.vstack([pool.unmixing, -pool.mixing[count:] @ pool.unmixing]).T
        dual_coefs = [
            sum_of([times(cp.Constant(w), p) for w, p in zip(row, slopes + ties, strict=True) if abs(w) > 1e-14])
            for row in weights
        ]
        for dual_coef, known, (role, _), own in zip(
            dual_coefs + ties, pool.known, pool.roles, pool.norms, strict=True
        ):
            m = len(self.dual_coefs)
            self.dual_coefs.append(dual_coef := self._named(dual_coef))
            if known.any():
                given = legend.define("a", prose("the coefficients of the given function that a norm subtracts"))
                self.terms.append(-((legend.symbol(given, len(gram), (-known).copy) @ K) @ dual_coef))
            energy = cp.QuadForm(dual_coef, cp.psd_wrap(K))
            if role is Role.FREE:
                self.balances.append(
                    (K @ dual_coef if gram.finite_dimensional or gram.full_rank < len(gram) else dual_coef) == 0
                )
            elif role is Role.BOUNDED:
                root = legend.symbol(written, gram.L.T.shape, gram.L.T.copy)
                legend.grams[id(root)], length = K, cp.norm(root @ dual_coef)
                if m in self.lengths:
                    self.lengths[m] = length
                else:
                    slope = self._slope(self._position[id(pool.space.norms[own or 0])])
                    self.boxes.append(length <= negated(sum_of(slope)))
            elif role is Role.SQUARED:
                self.terms.append(-times(self.inverse_weight(m, 0.5), energy))
            else:
                self._merits.append(times(self.inverse_weight(m), energy))

    def inverse_weight(self, m: int, factor: float = 1.0) -> Any:
        value = factor * self.reduction.form.components[m].inverse_weight
        return self.matcher.vector(value, prose("the inverse weight of a norm"))

    def _named(self, dual_coef: Any) -> Any:
        """A long expression gets a name and a defining equality."""
        text = self.printer(dual_coef).within(0).text
        if len(text) <= 8:
            return dual_coef
        if text not in self._named_dual_coefs:
            self._named_dual_coefs[text] = variable = self.legend.variable("g", dual_coef.size)
            self.balances.append(variable == dual_coef)
        return self._named_dual_coefs[text]

    def _problem(self) -> Any:
        if self._merits:
            self.terms.append(-((cp.maximum(*self._merits) if len(self._merits) > 1 else self._merits[0]) / 2))
        reduction = self.reduction
        total = (
            reduction.system.constant
            + reduction.lowering.stated_constant
            + sum(p.constant for p in reduction.pools)
            + sum(reduction.system.cost[simplex.levels].sum() for simplex in self.simplices)
        )
        constant = self.matcher.vector(total, prose("the objective's constant"))
        terms, constraints = self.terms + ([] if constant is None else [constant]), self.boxes + self.balances
        if self.reduction.statement.sense > 0:
            return cp.Problem(cp.Maximize(sum_of(terms)), constraints)
        return cp.Problem(cp.Minimize(sum_of([negated(term) for term in terms])), constraints)
