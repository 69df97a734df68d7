"""Choosing hyper-parameters by cross-validation, and solving a sequence of problems from warm starts."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed

from kmopt._util.arrays import Array, as_count, frozen
from kmopt._util.extras import optional
from kmopt._util.progress import progress
from kmopt.compile.compiled import Compiler
from kmopt.compile.reduction import Reduction
from kmopt.errors import InputError, NotCertifiedWarning
from kmopt.model.statement import Statement
from kmopt.parametric.arguments import admissible, parameter_of
from kmopt.parametric.tracing import trace
from kmopt.problem import Problem, as_problem, statement_of
from kmopt.solution import Solution, answer_of, warn_unless_certified
from kmopt.solvers import exchange
from kmopt.solvers.backends.session import Session
from kmopt.solvers.settings import Settings
from kmopt.tuning_descent import Coordinates, Data, Fold, Search
from kmopt.tuning_losses import ErrorRate, Scorer, classes_of, for_fold, squared_error


def sweep(state: Callable[[Any], Problem], values: Iterable[Any], **solve_arguments: Any) -> list[Solution]:
    """Solve a sequence of problems, each from the solution before.

    Use it to vary what a `cp.Parameter` cannot hold, such as the number of samples. For a parameter, use
    `Problem.sweep`.

    Parameters
    ----------
    state
        Maps a value to a `Problem`.
    values
        The values, in the order in which to solve.
    **solve_arguments
        Passed to `Problem.solve`.

    Returns
    -------
    list of Solution
        One for each value.
    """
    solutions: list[Solution] = []
    for value in progress(list(values), "solves"):
        problem = as_problem(state(value))
        start = solutions[-1] if solutions and _fits(solutions[-1], Reduction(statement_of(problem))) else True
        arguments: dict[str, Any] = {"warm_start": start} | solve_arguments
        solutions.append(problem.solve(**arguments))
    return solutions


def _fits(solution: Solution, reduction: Reduction) -> bool:
    answer = answer_of(solution)
    return answer is not None and answer.iterate.fits(reduction.form)


def _at(statement: Statement, choice: Mapping[str, Any]) -> Statement:
    """The statement with these values of its parameters, by name."""
    values = {}
    for name, value in choice.items():
        parameter = parameter_of(statement, name)
        values[parameter.id] = admissible(parameter, value, f"The value {value!r}")
    return statement.at(values)


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `kmopt.tune`.

    `values` maps each name to the values tried, and `best` to the one chosen. `scores` has an axis for each name,
    and a last one for the folds. Lower is better.
    """

    values: dict[str, list[Any]]
    scores: Array
    best: dict[str, Any]
    solution: Solution
    """The solution on all the data, at the best values."""

    @property
    def mean_scores(self) -> Array:
        return self.scores.mean(axis=-1)

    def to_frame(self) -> Any:
        """A row for each combination of values, with its mean score and that mean's standard error."""
        import pandas as pd

        frame = pd.DataFrame(product(*self.values.values()), columns=list(self.values))
        by_fold = pd.DataFrame(self.scores.reshape(len(frame), -1))
        return frame.assign(score=by_fold.mean(axis=1), standard_error=by_fold.sem(axis=1))

    def __repr__(self) -> str:
        shown = {
            name: f"{value:.6g}" if isinstance(value, float) else repr(value) for name, value in self.best.items()
        }
        best = ", ".join(f"{name}={text}" for name, text in shown.items())
        return f"<kmopt tuning: {best} scores {np.nanmin(self.mean_scores):.6g} over {self.scores.shape[-1]} folds>"


class GradientTuning(Tuning):
    """The result of `kmopt.tune` with `optimize`. `values` and `scores` have an entry for each evaluation."""

    @property
    def history(self) -> list[dict[str, Any]]:
        """For each evaluation, the parameters' values by name, and the mean "score"."""
        steps = zip(*self.values.values(), self.mean_scores.tolist(), strict=True)
        return [dict(zip([*self.values, "score"], step, strict=True)) for step in steps]

    def to_frame(self) -> Any:
        """A row for each evaluation, with its values, its mean score and that mean's standard error."""
        import pandas as pd

        errors = pd.DataFrame(self.scores).sem(axis=1)
        return pd.DataFrame(self.values).assign(score=self.mean_scores, standard_error=errors)


@dataclass(frozen=True)
class _Plan:
    """What a worker needs. The last name of `values` is the one that it runs through."""

    state: Callable[..., Problem]
    values: dict[str, list[Any]]
    keywords: frozenset[str]
    """The names that `state` takes."""
    along_path: bool
    loss: Scorer
    tol: float

    def stated(self, X: Any, y: Any, choice: Mapping[str, Any]) -> Statement:
        """The statement for these data, at the chosen keywords and parameters."""
        problem = as_problem(self.state(X, y, **{name: choice[name] for name in self.keywords & choice.keys()}))
        return _at(statement_of(problem), {name: choice[name] for name in choice if name not in self.keywords})

    def scores(
        self, choice: dict[str, Any], train: tuple[Any, Any], test: tuple[Any, Any]
    ) -> tuple[list[float], int]:
        """The loss at each value of the last name, and how many solves were not certified."""
        name, values = list(self.values.items())[-1]
        if self.along_path:
            statement = self.stated(*train, choice | {name: values[len(values) // 2]})
            path = trace(statement, name, min(values), max(values), warn=False)
            traced = [value for value in values if path.lower <= value <= path.upper]
            found = dict(zip(traced, path.predict(test[0], traced), strict=True))
            loss = for_fold(self.loss, train[1], statement)
            return [loss(test[1], found[v]) if v in found else math.nan for v in values], len(values) - len(found)
        statement, scores, failures = self.stated(*train, choice | {name: values[0]}), [], 0
        compiler, solution, loss = Compiler(), None, for_fold(self.loss, train[1], statement)
        for value in values:
            if name in self.keywords:
                statement = self.stated(*train, choice | {name: value})
            else:
                statement = _at(statement, {name: value})
            reduction = compiler.reduce(statement)
            start = solution if solution and _fits(solution, reduction) else False
            solution = exchange.solve(reduction, Session(), Settings(tol=self.tol, warm_start=start))
            failures += solution.status != cp.OPTIMAL
            scores.append(loss(test[1], solution.predict(test[0])) if solution.certificate.ok else math.nan)
        return scores, failures


def tune(
    state: Callable[..., Problem],
    X: Any,
    y: Any = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    optimize: Iterable[str] | None = None,
    path: str | None = None,
    lower: float = 0,
    upper: float = math.inf,
    count: int = 100,
    cv: Any = 5,
    groups: Any = None,
    loss: Scorer | None = None,
    n_jobs: int | None = None,
    tol: float = 1e-6,
) -> Tuning:
    """Choose hyper-parameters by cross-validation, and solve on all the data at the best values.

    Parameters
    ----------
    state
        `state(X, y)` returns a `Problem`. It may take keywords too.
    X, y
        The data. Without y, `loss` is required.
    grid
        Maps names to the values to try. A name is a keyword of `state`, or a parameter of the problem.
    optimize
        In place of a grid, the names of parameters, such as bandwidths, over which to minimise the loss by its
        gradient. The search starts from their present values, and makes at most `count` evaluations. The error rate
        is replaced by a sigmoid of the margins.
    path, lower, upper, count
        A parameter whose exact path each fold traces. It is scored at `count` values in that range.
    cv, groups
        A scikit-learn splitter and its groups, or a number of shuffled folds.
    loss
        Maps the held-out y and their predictions to a number. The default is the error rate if the labels
        are ±1 or the model has a column for each class, and otherwise the mean squared error.
    n_jobs
        As in joblib. The folds run on its current back end, which may be Dask.
    tol
        The tolerance of each fit's certificate.

    Returns
    -------
    Tuning
        The scores, the best values, and the solution at those values.
    """
    optional("sklearn", "sklearn")
    Settings(tol=tol)
    if not isinstance(grid or {}, Mapping) or not all(map(np.iterable, (grid or {}).values())):
        raise InputError(f'grid is {grid!r}; pass a list of values for each name, as in {{"C": [1, 10]}}.')
    values = {name: list(options) for name, options in (grid or {}).items()}
    names = list(dict.fromkeys([optimize] if isinstance(optimize, str) else optimize or ()))
    if not all(isinstance(name, str) for name in names) or (names and (values or path)):
        raise InputError('optimize takes names of parameters, as in ["b", "C"], and no grid or path beside them.')
    if not all(values.values()) or not (values or path or names) or path in values:
        raise InputError(
            'tune needs values to try; pass a grid such as {"C": [1, 10]}, or path="C", or both for other names. '
            'Or pass optimize=["C"].'
        )
    if y is None and loss is None:
        raise InputError("Without y there is no default score; pass loss=.")
    accepted = inspect.signature(state).parameters
    takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values())
    keywords = frozenset(name for name in values if name in accepted or takes_any)
    plan = _Plan(state, values, keywords, path is not None, squared_error, tol)
    whole = plan.stated(X, y, {name: options[0] for name, options in values.items()})
    if path is not None:
        values[path] = trace(whole, path, lower, upper).grid(count).tolist()
    classes = None if y is None or loss else classes_of(y, whole)
    loss = loss or (squared_error if classes is None else ErrorRate(classes))
    plan = _Plan(state, values, keywords, path is not None, loss, tol)
    splits = _splits(X, y, cv, groups, is_stratified=classes is not None)
    if names:
        folds = [Fold(partial(plan.stated, choice={}), train, test, loss, tol) for train, test in splits]
        search = Search(folds, Coordinates(whole, names), as_count(count, "count", least=1))
        search.run(n_jobs)
        choices, scores = search.choices, np.array(search.scores)
        _report(int(np.isnan(scores).sum()), scores, search.refusal)
        values = {name: [choice[name] for choice in choices] for name in names}
        best = choices[np.nanargmin(scores.mean(axis=-1))]
    else:
        scores, failures = _scores_on_grid(plan, splits, n_jobs)
        _report(failures, scores)
        places = np.unravel_index(np.nanargmin(scores.mean(axis=-1)), scores.shape[:-1])
        best = {name: options[place] for (name, options), place in zip(values.items(), places, strict=True)}
    solution = exchange.solve(Reduction(plan.stated(X, y, best), combine=True), Session(), Settings(tol=tol))
    warn_unless_certified(solution)
    return (GradientTuning if names else Tuning)(values, frozen(scores), best, solution)


def _splits(X: Any, y: Any, cv: Any, groups: Any, is_stratified: bool) -> list[tuple[Data, Data]]:
    """Each fold's training data and held-out data."""
    selection = optional("sklearn.model_selection", "sklearn")
    rows_of = optional("sklearn.utils", "sklearn")._safe_indexing  # noqa: SLF001 (scikit-learn documents it)
    if isinstance(cv, int | np.integer):
        plain = selection.StratifiedKFold if is_stratified else selection.KFold
        kind = plain if groups is None else selection.GroupKFold
        cv = kind(as_count(cv, "cv", least=2), shuffle=True, random_state=0)
    try:
        folds = list(selection.check_cv(cv).split(X, y, groups))
    except ValueError as error:
        raise InputError(f"cv cannot split the data: {error}") from None

    def part(rows: Any) -> Data:
        return rows_of(X, rows), None if y is None else rows_of(y, rows)

    return [(part(train), part(test)) for train, test in folds]


def _scores_on_grid(plan: _Plan, splits: list[tuple[Data, Data]], n_jobs: int | None) -> tuple[Array, int]:
    """The scores, with an axis for each name and a last one for the folds; and how many fits failed."""
    values = plan.values
    outer = [dict(zip(values, choice, strict=False)) for choice in product(*list(values.values())[:-1])]
    jobs = (delayed(plan.scores)(choice, *split) for choice in outer for split in splits)
    results = list(progress(Parallel(n_jobs, return_as="generator")(jobs), "folds", len(outer) * len(splits)))
    by_fold = np.reshape([scores for scores, _ in results], (len(outer), len(splits), -1))
    scores = by_fold.transpose(0, 2, 1).reshape(*map(len, values.values()), len(splits))
    return scores, sum(failures for _, failures in results)


def _report(failures: int, scores: Array, refusal: str | None = None) -> None:
    if np.isnan(scores.mean(axis=-1)).all():
        raise InputError("No values gave a certified fit and a score on every fold; solve one fold to see why.")
    if failures:
        message = (
            f"{failures} of {scores.size} fits were not certified. Their scores are NaN, and they are not chosen."
        )
        warnings.warn(f"{message} The last error was: {refusal}" if refusal else message, NotCertifiedWarning, 3)
