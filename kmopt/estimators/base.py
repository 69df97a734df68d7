"""What the estimators share: checking the data as scikit-learn does, solving, and predicting."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from kmopt._util.arrays import Array, Indices, all_but, as_numbers, ratio, require_memory, sums
from kmopt.certify.certificate import Certificate
from kmopt.errors import InputError
from kmopt.estimators.fitting import Fitting
from kmopt.estimators.nesting import nested, replaced, require_one_width
from kmopt.estimators.scores import joint_scores
from kmopt.kernels import Kernel
from kmopt.kernels.compact import SparseRows, stays_sparse
from kmopt.problem import Problem
from kmopt.solution import Solution, answer_of, solved_statement
from kmopt.solvers.settings import Settings

_OF_THE_SOLVE = ("solver", "tol", "time_limit", "memory")
_NOT_OF_THE_CRITERION = (*_OF_THE_SOLVE, "class_weight", "gamma", "multi_class")
# The score of a class without weight. It stands for −∞, which scikit-learn's metrics refuse.
_LOWEST_SCORE = -1e30
# The memory that a fitted solution keeps, in floats: for itself, and for each of its rows.
_FLOATS_PER_SOLUTION, _FLOATS_PER_ROW = 5_000, 25


def _levels_to_the_caller() -> int:
    """The `stacklevel` of the first frame outside this package, whose depth differs between estimators."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level


def _count(X: Any) -> int:
    return X.shape[0] if sp.issparse(X) else len(X)


def _rows_of(X: Any, rows: Indices) -> Any:
    """A copy of those rows. On an array, scikit-learn's indexing would show in the time of a small problem."""
    return X[rows] if type(X) is np.ndarray else _safe_indexing(X, rows)


def _is_dense(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == float


def _shared_table(X: Any) -> Any:
    """Copy numeric samples as kernels hold them, for all the solutions to share. For other samples, None."""
    if sp.issparse(X):
        return SparseRows.of(X, "X")
    return as_numbers(X, "X") if _is_dense(X) else None


class Estimator(BaseEstimator):
    """A subclass is a dataclass of the criterion's keywords.

    After `fit`, `solutions_` holds each `Solution`, and `certificate_` the certificate with the largest gap.
    """

    _criterion: ClassVar[Callable[..., Problem]]
    solver: str | None
    tol: float
    time_limit: float | None
    memory: float | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=False)
        for name, value in list(params.items()) if deep else ():
            params |= nested(name, value)
        return params

    def set_params(self, **params: Any) -> Self:
        require_one_width(params)
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for path in sorted((name for name in params if "__" in name), key=len):
            name, _, rest = path.partition("__")
            super().set_params(**{name: replaced(getattr(self, name, None), rest, params[path])})
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keywords(self) -> dict[str, Any]:
        """The parameters that are arguments of the criterion."""
        params = self.get_params(deep=False)
        return {name: value for name, value in params.items() if name not in _NOT_OF_THE_CRITERION}

    @classmethod
    def _unbound_criterion(cls) -> Callable[..., Problem]:
        """The function that states the criterion. Taken from an instance, it would be bound as a method."""
        return cls._criterion

    def _problem(self, X: Any, y: Any, weights: Array) -> Problem:
        keywords = self._keywords()
        criterion = self._unbound_criterion()
        if "weights" in inspect.signature(criterion).parameters:
            keywords["weights"] = weights
        return criterion(*([X] if y is None else [X, y]), **keywords)

    def _takes_as_it_is(self, X: Any) -> bool:
        return any(isinstance(value, Kernel) and value.opaque for value in self.get_params().values())

    def _checked(self, X: Any, *y: Any, reset: bool, **options: Any) -> Any:
        """Numbers, unless a kernel takes strings, graphs or named columns."""
        if self._takes_as_it_is(X) and not sp.issparse(X):
            if hasattr(X, "columns"):
                validate_data(self, X, reset=reset, skip_check_array=True)
            check_consistent_length(X, *y)
            return (X, column_or_1d(y[0], warn=True)) if y else X
        checked = validate_data(self, X, *y, reset=reset, accept_sparse="csr", dtype=float, **options)
        X = checked[0] if y else checked
        if sp.issparse(X) and not self._keeps_sparse(X):
            X = as_numbers(X, "X")
        return (X, checked[1]) if y else X

    def _keeps_sparse(self, X: Any) -> bool:
        """Whether the criterion gets this sparse matrix as it is."""
        return stays_sparse(X)

    def _weights(self, sample_weight: Any, X: Any) -> Array:
        weights = _check_sample_weight(
            sample_weight, np.empty(_count(X)), dtype=np.float64, ensure_non_negative=True
        )
        if not weights.any():
            raise InputError("Every sample weight is zero; give some row a positive weight.")
        return weights

    def _fit_all(self, X: Any, tasks: list[tuple[Indices, Any, Array]]) -> Self:
        """Each task is some rows, with their targets and weights."""
        table = _shared_table(X) if len(tasks) > 1 else None
        fitting = Fitting(self._settings(), [(rows, y) for rows, y, _ in tasks], table)
        solutions = fitting.solve(self._problem(_rows_of(X, rows), y, w) for rows, y, w in tasks)
        for solution in solutions:
            if answer_of(solution) is None:
                raise InputError(f"The fit ended as {solution.status}. {' '.join(solution.certificate.hints)}")
        self.solutions_, self._rows, self._count = solutions, [rows for rows, _, _ in tasks], _count(X)
        self.n_iter_ = sum(solution.iterations for solution in solutions)
        self._warn_unless_certified()
        return self

    def _settings(self) -> Settings:
        options = {} if self.memory is None else {"memory": self.memory}
        settings = Settings(self.solver, tol=self.tol, time_limit=self.time_limit, options=options)
        if options and not settings.may_be_native:
            raise InputError(f"memory bounds only the NATIVE solver, and not {self.solver}; leave one of them out.")
        return settings

    def _warn_unless_certified(self) -> None:
        failed = [solution for solution in self.solutions_ if not solution.certificate.ok]
        if not failed:
            return
        worst = max(failed, key=lambda solution: solution.certificate.gap)
        message = f"The fit ended as {worst.status}."
        if len(self.solutions_) > 1:
            message += f" Of its {len(self.solutions_)} problems, {len(failed)} lack a certificate. The worst:"
        warnings.warn(f"{message}\n{worst.certificate}", ConvergenceWarning, stacklevel=_levels_to_the_caller())

    def _scores(self, X: Any) -> Array:
        """A column for each solution."""
        check_is_fitted(self, "solutions_")
        X = self._checked(X, reset=False)
        return joint_scores(self.solutions_, X)

    @property
    def certificate_(self) -> Certificate:
        return max(
            (s.certificate for s in self.solutions_), key=lambda certificate: (not certificate.ok, certificate.gap)
        )

    @property
    def solution_(self) -> Solution:
        if len(self.solutions_) > 1:
            raise AttributeError("With more than two classes there are several solutions; use solutions_.")
        return self.solutions_[0]

    def _models(self) -> list[tuple[Indices, Any]]:
        """Each fitted function, which has a `coef` and an `offset`, after its training rows."""
        return list(zip(self._rows, self.solutions_, strict=True))

    @property
    def dual_coef_(self) -> Array:
        """α on all the training rows, with a row for each function if there are several."""
        models = self._models()
        table = np.zeros((len(models), self._count))
        for coef, (rows, model) in zip(table, models, strict=True):
            if len(model.coef) != len(rows):
                raise AttributeError("This criterion has no coefficient for each row; read solutions_ instead.")
            coef[rows] = model.coef
        return table if len(table) > 1 else table[0]

    @property
    def support_(self) -> Indices:
        return np.flatnonzero(np.atleast_2d(self.dual_coef_).any(axis=0))

    @property
    def intercept_(self) -> Array:
        """Each function's constant."""
        return np.array([model.offset[:1].sum() for _, model in self._models()])


class Regressor(RegressorMixin, Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the criterion on X and y. Warn with a `ConvergenceWarning` if it is not certified."""
        X, y = self._checked(X, y, reset=True, y_numeric=True)
        rows = np.flatnonzero(weights := self._weights(sample_weight, X))
        return self._fit_all(X, [(rows, self._targets(y)[rows], weights[rows])])

    def _targets(self, y: Any) -> Any:
        """y as floats, since differences of small or unsigned integers wrap around."""
        return as_numbers(y, "y")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the fitted function's value at each row of X.

        With `return_std`, also return `kmopt.Solution.std`, which needs a squared or smooth loss.
        """
        values = self._scores(X)[:, 0]
        if not return_std:
            return values
        try:
            return values, self.solution_.std(self._checked(X, reset=False))
        finally:
            solved_statement(self.solution_).release()


class Classifier(ClassifierMixin, Estimator):
    """The criterion sees labels of ±1. More than two classes are fitted pair by pair, and vote.

    A class whose weights are all 0 stays in `classes_`, takes no part in the fit, and is never predicted.
    """

    _weightless: tuple[int, ...] = ()
    """The places of those classes in `classes_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the criterion on X and any labels y. Warn with a `ConvergenceWarning` if it is not certified."""
        X, y = self._checked(X, y, reset=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y holds only one class; a classifier needs two.")
        weights = self._weights(sample_weight, X)
        weights = weights * self._class_weights(y, sums(codes, weights, len(self.classes_)))[codes]
        if not weights.any():
            raise InputError("class_weight leaves every row a weight of zero; give some class a positive weight.")
        present = np.flatnonzero(weights)
        fitted, codes = np.unique(codes[present], return_inverse=True)
        self._weightless = tuple(all_but(len(self.classes_), fitted).tolist())
        self._require_room(len(fitted), len(present))
        tasks = []
        for coding in self._codings(len(fitted)):
            signs = coding[codes]
            rows = present[signs != 0]
            tasks.append((rows, signs[signs != 0], weights[rows]))
        # One checked copy then serves for the kernel's bandwidth and for the solutions.
        return self._fit_all(as_numbers(X, "X") if len(tasks) > 1 and _is_dense(X) else X, tasks)

    def _require_room(self, classes: int, rows: int) -> None:
        """Refuse at once so many classes that the solutions for their pairs would not fit."""
        pairs = classes * (classes - 1) // 2
        entries = pairs * (_FLOATS_PER_SOLUTION + classes) + _FLOATS_PER_ROW * classes * rows
        require_memory(
            entries, f"Fitting {classes:,} classes", "use fewer classes, or a regressor if y is a quantity"
        )

    def _class_weights(self, y: Any, totals: Array) -> Array:
        """Each class's factor. "balanced" equalises `totals`, the classes' sums of sample weights."""
        class_weight = getattr(self, "class_weight", None)
        if class_weight == "balanced":
            return ratio(totals > 0, totals) * totals[totals > 0].mean()
        return compute_class_weight(class_weight, classes=self.classes_, y=y)

    @property
    def _fitted_classes(self) -> Indices:
        return all_but(len(self.classes_), np.array(self._weightless, dtype=np.intp))

    def _codings(self, count: int) -> Array:
        """By problem and class, the label, or 0 for a class that takes no part."""
        if count == 1:
            return np.ones((1, 1))
        first, second = np.triu_indices(count, 1)
        return np.eye(count)[second] - np.eye(count)[first]

    def _class_scores(self, scores: Array) -> Array:
        """Each fitted class's votes, with its summed scores to break ties."""
        count = len(self._fitted_classes)
        codings = self._codings(count)
        votes = (np.where(scores > 0, 1, -1) @ codings + count - 1) / 2
        totals = scores @ codings
        return votes + totals / (3 * (np.abs(totals) + 1))

    def _for_all_classes(self, columns: Array, fill: float) -> Array:
        """The fitted classes' columns in their places in `classes_`, with `fill` for the other classes."""
        table = np.full((len(columns), len(self.classes_)), fill)
        table[:, self._fitted_classes] = columns
        return table

    def decision_function(self, X: Any) -> Array:
        """Return the score of the second of two classes, or a column for each class if there are more."""
        scores = self._scores(X)
        if len(self.classes_) == 2 and not self._weightless:
            return scores[:, 0]
        table = self._for_all_classes(self._class_scores(scores), _LOWEST_SCORE)
        return table[:, 1] - table[:, 0] if len(self.classes_) == 2 else table

    def predict(self, X: Any) -> Any:
        """Return the class of each row of X."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]
