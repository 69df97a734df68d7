"""The result of a solve."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt.arrays import Array, Indices, frozen
from kmopt.certify.certificate import Certificate
from kmopt.errors import InputError, KmoptError
from kmopt.forms.form import Iterate
from kmopt.forms.point import Point
from kmopt.forms.prices import loss_multipliers
from kmopt.forms.reduction import Reduction
from kmopt.forms.statement import Statement
from kmopt.functions.algebra import Combination, Member
from kmopt.functions.known import KnownFunction
from kmopt.functions.merging import SharedExpansion, merged


@dataclass(frozen=True)
class Answer:
    """A point with its multipliers."""

    point: Point
    duals: Mapping[int, list[Array]]
    iterate: Iterate
    shared: SharedExpansion | None
    nearby: bool


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `Problem.solve` returns. Later solves do not change it.

    `status` is "optimal" only if the certificate holds; `solver_status` is what the solver claimed.
    `value` is the stated objective at the returned point.
    """

    status: str
    solver_status: str
    value: float
    solver: str
    form: str
    iterations: int
    certificate: Certificate
    _statement: Statement = field(kw_only=True)
    _parameter_values: Mapping[int, Array] = field(kw_only=True)
    _answer: Answer | None = field(kw_only=True)

    @property
    def parameters(self) -> dict[str, Any]:
        """The values at which the problem was solved, by name."""
        return {p.name(): _plain(self._parameter_values[p.id]) for p in self._statement.parameters}

    def predict(self, X: Any) -> Array:
        """The model's scores at X: shape (n,), or a column for each function if the model is a list."""
        model = self._model()
        if isinstance(model, list):
            return np.column_stack([self._fitted(member)(X) for member in model])
        return self._fitted(model)(X)

    @property
    def coef(self) -> Array:
        """α in f = Σ α_i k(x_i, ·); for multiple kernel learning, the α that all the kernels share."""
        shared = self._found().shared
        return frozen(shared.coef) if shared is not None else self._single().coef

    @property
    def offset(self) -> Array:
        """The coefficients of the unpenalised part: 1, x₁, x₂, …, then the basis."""
        return self._single().offset

    @property
    def support(self) -> Indices:
        """The indices where `coef` is not zero."""
        return np.flatnonzero(self.coef)

    def __getitem__(self, key: Any) -> Any:
        """A function's fit, an expression's value or a constraint's multiplier. A name also works as a key."""
        answer = self._found()
        if isinstance(key, str):
            key = self._statement.named(key)
        if isinstance(key, Member):
            fitted, constant = self._fitted(key), key.combination().constant
            return merged(fitted, answer.shared, isinstance(constant, cp.Expression) or bool(constant)) or fitted
        if isinstance(key, cp.Constraint):
            if key.id not in answer.duals:
                raise InputError("That constraint is not part of the solved problem; pass the object you listed.")
            values = [_plain(value) for value in answer.duals[key.id]]
            return values[0] if len(values) == 1 else values
        if not isinstance(key, cp.Expression):
            raise InputError(f"key is {key!r}; pass a function, an expression, a constraint or a name.")
        with self._statement.at(self._parameter_values):
            return _plain(answer.point.evaluator()(key))

    def multipliers(self, term: Any) -> Any:
        """The multipliers of a loss in the objective, one for each residual; pass the object that you stated.

        For a loss on f(X) they are the signed α: minus the weighted loss's slope in f(x_i). For any other
        argument, such as f(A) − f(B), they are minus its slope in that argument, or for a hinge nonnegative.
        For a constraint this is `solution[constraint]`.
        """
        if isinstance(term, cp.Constraint):
            return self[term]
        if not isinstance(term, cp.Expression):
            raise InputError(f"term is a {type(term).__name__}; pass a loss or a constraint of the problem.")
        alpha = self._found().iterate.alpha
        with self._statement.at(self._parameter_values):
            return _plain(loss_multipliers(Reduction(self._statement), alpha, term))

    def __repr__(self) -> str:
        return (
            f"Solution(status={self.status!r}, value={self.value:.10g}, gap={self.certificate.gap:.1e}, "
            f"solver={self.solver!r}, form={self.form!r})"
        )

    def _found(self) -> Answer:
        if self._answer is None:
            raise KmoptError(
                f"The status is {self.status!r}, so there is no point; the certificate's hints say why."
            )
        return self._answer

    def _model(self) -> Member | list[Member]:
        if self._statement.model is None:
            raise InputError(
                f"The problem has {len(self._statement.functions)} functions and no model; pass model= to "
                "km.Problem, or ask for one function with solution[f]."
            )
        return self._statement.model

    def _fitted(self, member: Member) -> Combination:
        combination = member.combination()
        constant = combination.constant
        if isinstance(constant, cp.Expression):
            constant = np.asarray(self[constant]).item()
        return Combination(self._found().point.known_weights(combination.weights), constant)

    def _single(self) -> KnownFunction:
        shared = self._found().shared
        model = (
            Combination(dict.fromkeys(shared.weights, 1.0), 0.0)
            if shared and self._statement.model is None
            else self._model()
        )
        function = None if isinstance(model, list) else self[model]
        if not isinstance(function, KnownFunction):
            raise InputError("The model holds several functions; ask each for its own, as in solution[f].coef.")
        return function


def _plain(value: Array) -> Any:
    return float(value) if np.ndim(value) == 0 else np.array(value)
