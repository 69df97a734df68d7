"""The convention under which a failed answer is right. A cheap test proposes one; a full check confirms it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Array, ratio
from kmopt.checking.claims import Claim
from kmopt.checking.dual_points import DualPoint
from kmopt.checking.trial import Trial
from kmopt.compile.reduction import Reduction
from kmopt.kernels import Gaussian, Kernel, Laplacian
from kmopt.kernels.functionals import gram_block
from kmopt.model.functions.known import KnownFunction
from kmopt.model.functions.norms import norm
from kmopt.model.functions.placeholders import Evaluation, Norm
from kmopt.model.functions.unknown import Expansion, Function, Unknown
from kmopt.model.point import Point
from kmopt.model.statement import Statement
from kmopt.model.trees import rewrite
from kmopt.solution import found_answer
from kmopt.solvers.judgement import Judgement

Hypothesis = tuple[str, Callable[[], Judgement]]
"""A convention in words, and the full check that would confirm it."""
# A multiple of the answer is proposed if it is this much closer to the optimum.
_PARALLEL = 0.03


class Conventions:
    """Proposes the conventions under which a failed answer at `point` might pass."""

    def __init__(self, trial: Trial, claim: Claim, dual: DualPoint | None, point: Point) -> None:
        self.trial = trial
        self.claim = claim
        self.dual = dual
        self.point = point
        self.statement = trial.stated.statement
        self.optimum = found_answer(trial.solved).point
        functions = self.statement.functions
        self.only = functions[0] if len(functions) == 1 and claim.has_functions(self.statement) else None
        """The problem's function, if it has just one and the claim gives it."""

    def of_the_offset(self) -> Iterator[Hypothesis]:
        """Propose the offset with the other sign."""
        if self.claim.weights:
            yield "with a flipped sign of the offset, as in libsvm's rho", self._rewritten(1.0, -1.0)

    def of_the_coefficients(self) -> Iterator[Hypothesis]:
        """Propose the same problem, with α written in another way."""
        changes: dict[str, Any] = {
            "with a flipped sign": -1.0,
            "if doubled: its α is short by a factor of two": 2.0,
            "if halved: its α is too large by a factor of two": 0.5,
        }
        if (labels := _labels(self.trial.stated)) is not None:
            changes["with α multiplied by the labels; kmopt's α is signed"] = labels
        components = self.trial.stated.form.components
        if len(components) == 1 and components[0].inverse_weight not in (0.5, 1, 2):
            description = "if divided by the weight of ½‖f‖²: it holds the loss's multipliers, not f's α"
            changes[description] = components[0].inverse_weight
        if (factor := self._best_factor()) is not None:
            changes[f"with α multiplied by {factor:.7g}"] = factor
        for description, factor in changes.items():
            if self.only is None or self.dual is not None or self._distance(factor) < self._distance() / 3:
                if self.claim.weights and np.ndim(factor) == 0:
                    yield description, self._rewritten(factor, factor)
                yield description, self._rewritten(factor, 1.0)

    def _best_factor(self) -> float | None:
        """Return the multiple of the answer that has the optimum's values, if one nearly does."""
        if self.only is None:
            return None
        values, optimal = self._values(), self._optimal_values
        factor = float(ratio(values @ optimal, values @ values))
        close = np.linalg.norm(factor * values - optimal) < _PARALLEL * np.linalg.norm(values - optimal)
        if not close or not 0 < abs(factor) < math.inf:
            return None
        rounded = float(f"{factor:.3g}")
        return rounded if math.isclose(rounded, factor, rel_tol=1e-5) else float(f"{factor:.7g}")

    def _rewritten(self, factor: Any, on_offset: float) -> Callable[[], Judgement]:
        """Return the check of the answer with α multiplied by `factor`, and its offset by `on_offset`."""

        def scaled(vector: Any) -> Any:
            return vector * factor if np.shape(factor) in ((), np.shape(vector)) else vector

        claim, dual = self.claim, self.dual
        coefs = {f.coef.id for f in self.statement.functions if isinstance(f, Expansion)}
        if dual is not None:
            mapping = dual.by_constraint and {key: scaled(value) for key, value in dual.by_constraint.items()}
            dual = replace(dual, signed=None if dual.signed is None else scaled(dual.signed), by_constraint=mapping)
        if dual is None or claim.from_dual:
            claim = replace(
                claim,
                coefs={f: (centres, scaled(coef)) for f, (centres, coef) in claim.coefs.items()},
                shared=claim.shared and (claim.shared[0], scaled(claim.shared[1])),
                variables={
                    k: scaled(v) if k in coefs or not self.statement.functions else v
                    for k, v in claim.variables.items()
                },
                weights={
                    f: on_offset * (w.offset if isinstance(w, KnownFunction) else w)
                    for f, w in claim.weights.items()
                },
            )
        return lambda: self.trial.judgement(claim, dual)

    def _distance(self, factor: Any = 1.0, kernel: Kernel | None = None) -> float:
        """Return how far the answer's values are from the optimum's, apart from the unpenalised part."""
        assert self.only is not None
        if np.shape(factor) not in ((), self.point.functions[self.only].coef.shape):
            return 0.0
        return float(np.linalg.norm(self._values(factor, kernel) - self._optimal_values))

    def _values(self, factor: Any = 1.0, kernel: Kernel | None = None) -> Array:
        assert self.only is not None
        layout = self.statement.layouts[self.only]
        fit = self.point.functions[self.only]
        support = fit.support
        block = gram_block(kernel or fit.kernel, layout.calls, fit.functionals.take(support))
        return _orthogonal_to(layout.P, block @ (factor * fit.coef)[support])

    @cached_property
    def _optimal_values(self) -> Array:
        assert self.only is not None
        layout = self.statement.layouts[self.only]
        return _orthogonal_to(layout.P, self.optimum.functions[self.only].apply_to_kernel_part(layout.calls))

    def _restated(self, objective: Any, constraints: Any, claim: Claim) -> Callable[[], Judgement]:
        """Return the check of a claim against another criterion."""

        def judge() -> Judgement:
            statement = Statement(cp.Minimize(objective), constraints).at(self.statement.parameter_values())
            reduction = Reduction(statement, self.trial.stated.verbatim)
            return Trial(reduction, claim, self.trial.tol).judgement(claim, self.dual)

        return judge

    def of_the_bandwidth(self) -> Iterator[Hypothesis]:
        """Propose the two other meanings of the bandwidth that bring the answer nearest to the optimum."""
        statement, function = self.statement, self.only
        if function is None or function.vector or statement.shapes:
            return
        if any(len(leaf.weights) > 1 for leaf in statement.norms):
            return
        confusions = _confused_kernels(statement.layouts[function].kernel)
        distances = {kernel: self._distance(kernel=kernel) for kernel in confusions}
        for kernel in sorted(distances, key=distances.__getitem__)[:2]:
            if distances[kernel] < 3 * self._distance():
                yield f"on {kernel!r}: {confusions[kernel]}", self._on_kernel(function, kernel)

    def _on_kernel(self, function: Unknown, kernel: Kernel) -> Callable[[], Judgement]:
        """Return the check of the answer against the same criterion on another kernel."""
        claim = self.claim
        replacement: Unknown
        if isinstance(function, Expansion):
            replacement = Expansion(kernel, function.centers, function.degree, function.basis)
            replacement.coef = function.coef
        else:
            replacement = Function(kernel, function.degree, function.basis)

        def rule(node: Any) -> Any:
            if isinstance(node, Evaluation):
                return (
                    replacement.apply(node.functionals)
                    if node.whole
                    else replacement.apply_to_kernel_part(node.functionals)
                )
            return norm(replacement).args[0] if isinstance(node, Norm) else None

        done: dict[int, Any] = {}
        objective, *constraints = (
            rewrite(root, rule, done) for root in [self.statement.objective, *self.statement.constraints]
        )
        moved = replace(
            claim,
            on_sites=(),
            coefs=dict(zip([replacement], claim.coefs.values(), strict=False)),
            weights=dict(zip([replacement], claim.weights.values(), strict=False)),
        )
        return self._restated(objective, constraints, moved)


def _orthogonal_to(P: Array, values: Array) -> Array:
    return values - P @ np.linalg.lstsq(P, values)[0]


def _labels(reduction: Reduction) -> Array | None:
    """Return the sign that each α must have, if every row allows one sign only and both signs occur."""
    rows = reduction.paired_rows
    if not reduction.form.components or ((rows.lower < 0) & (rows.upper > 0)).any():
        return None
    sides = np.sign(reduction.form.components[0].B[: len(rows)].T @ ((rows.upper > 0) * 1.0 - (rows.lower < 0)))
    return sides if np.ptp(sides) == 2 else None


def _confused_kernels(kernel: Kernel) -> dict[Kernel, str]:
    """Return the kernels that result from confusing bandwidth, gamma and sigma, each with the confusion."""
    if not isinstance(kernel, Gaussian | Laplacian):
        return {}
    b = kernel.bandwidth
    others = {1 / b: "the bandwidth read as gamma (γ), or gamma as the bandwidth"}
    if isinstance(kernel, Gaussian):
        sigma = math.sqrt(b / 2)
        others = {
            2 * b**2: "the bandwidth read as sigma (σ)",
            b**2: "the bandwidth read as sigma (σ), in exp(−r²/σ²)",
            2 / b**2: "gamma (γ) read as sigma (σ)",
            sigma: "sigma (σ) read as the bandwidth",
            1 / sigma: "sigma (σ) read as gamma (γ), as kernlab names it",
            2 * b: "a factor of two in the bandwidth",
            b / 2: "a factor of two in the bandwidth",
        } | others
    return {type(kernel)(other): how for other, how in others.items() if other != b and 0 < other < math.inf}
