"""Running cvxpy solvers on forms, keeping each compiled model for the next parameter values."""

import io
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp

from kmopt.deadline import Deadline
from kmopt.errors import InputError
from kmopt.forms.coefficients import Coefficients, same_matrices
from kmopt.forms.form import Form, Iterate
from kmopt.forms.models import dual_model, primal_model
from kmopt.forms.scaling import Balanced
from kmopt.forms.units import Units
from kmopt.solvers.backends import Backend

PRIMAL, DUAL = "primal", "dual"
# A run swaps the process's standard output and warning filters, which threads would restore out of order.
_ONE_AT_A_TIME = threading.RLock()

# A claim about the dual, as a claim about the primal.
_ABOUT_PRIMAL = {
    cp.INFEASIBLE: cp.UNBOUNDED,
    cp.UNBOUNDED: cp.INFEASIBLE,
    cp.INFEASIBLE_INACCURATE: cp.UNBOUNDED_INACCURATE,
    cp.UNBOUNDED_INACCURATE: cp.INFEASIBLE_INACCURATE,
}


@dataclass(frozen=True)
class Request:
    backend: Backend
    form: str
    accuracy: float
    options: Mapping[str, Any] = field(default_factory=dict)
    warm: bool = False
    verbose: bool = False


@dataclass(frozen=True)
class Run:
    """What one solver did. `iterate` is in the form's own units, and None if the solver gave no point."""

    status: str
    iterate: Iterate | None = None
    iterations: int = 0
    build_time: float = 0.0
    solve_time: float = 0.0
    timed_out: bool = False


class _Compiled:
    """A model in fixed units, valid for every form that differs from the samples only where they do."""

    def __init__(self, samples: Sequence[Form], units: Units, form: str) -> None:
        self.samples, self.units = samples, units
        scaled = [Balanced(sample, units).form for sample in samples]
        self.current = scaled[0]
        self.coefficients = Coefficients(scaled, lambda: self.current)
        self.model = (primal_model if form == PRIMAL else dual_model)(self.coefficients)
        self.options: frozenset[str] = frozenset()


class Session:
    """The compiled models of one problem. A copy made by pickling starts without them."""

    def __init__(self) -> None:
        self._models: dict[tuple[str, str], _Compiled] = {}
        self.expected: Sequence[Form] = ()
        """Forms that are still to come, so that one compilation can serve them all."""
        self.last: Iterate | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Session, ()

    def _compiled(self, balanced: Balanced, request: Request) -> tuple[_Compiled, Balanced]:
        key, form = (request.backend.name, request.form), balanced.original
        old = self._models.get(key)
        if old is not None and old.units.fit(form):
            frozen = Balanced(form, old.units)
            if old.coefficients.accepts(frozen.form):
                return old, frozen
        others = [f for f in self.expected or (old.samples[:3] if old else ()) if same_matrices(form, f)]
        if self.expected and others:
            balanced = Balanced(form, Balanced(others[len(others) // 2]).units)
        self._models[key] = _Compiled([form, *others], balanced.units, request.form)
        return self._models[key], balanced

    def run(self, balanced: Balanced, request: Request, deadline: Deadline) -> Run:
        with _ONE_AT_A_TIME:
            return self._run(balanced, request, deadline)

    def _run(self, balanced: Balanced, request: Request, deadline: Deadline) -> Run:
        started = time.perf_counter()
        compiled, balanced = self._compiled(balanced, request)
        compiled.current = balanced.form
        problem, backend = compiled.model.problem, request.backend
        options = backend.options(request.accuracy, deadline.remaining) | dict(request.options)
        # Options stick to cvxpy's cached solver objects, so dropping one needs a new object.
        warm = request.warm and backend.reuses_iterates and compiled.options <= options.keys()
        compiled.options = frozenset(options)
        # OSQP prints even when asked not to. cvxpy's warnings concern a status that kmopt checks itself.
        with (
            warnings.catch_warnings(action="ignore"),
            nullcontext() if request.verbose else redirect_stdout(io.StringIO()),
        ):
            built = time.perf_counter()
            try:
                problem.solve(solver=backend.name, warm_start=warm, verbose=request.verbose, **options)
            except (cp.SolverError, TypeError, ValueError, AttributeError) as error:
                _raise_if_options_are_wrong(request, error)
                status = cp.USER_LIMIT if deadline.passed else cp.SOLVER_ERROR
                return Run(status, None, 0, built - started, time.perf_counter() - built)
        build_time = built - started + (problem.compilation_time or 0.0)
        solve_time = time.perf_counter() - started - build_time
        status = _ABOUT_PRIMAL.get(problem.status, problem.status) if request.form == DUAL else problem.status
        iterate = None
        if problem.status in cp.settings.SOLUTION_PRESENT and all(
            c.dual_value is not None for c in problem.constraints
        ):
            iterate = balanced.restore(compiled.model.read())
        iterations = int(problem.solver_stats.num_iters or 0)
        return Run(status, iterate if iterate and iterate.finite else None, iterations, build_time, solve_time)


def _raise_if_options_are_wrong(request: Request, error: Exception) -> None:
    """Solvers report a bad option in many ways, so try the user's options on a trivial problem."""
    if request.options:
        x = cp.Variable()
        try:
            cp.Problem(cp.Minimize(x), [x >= 0]).solve(solver=request.backend.name, **request.options)
        except (cp.SolverError, TypeError, ValueError, AttributeError) as again:
            if not isinstance(again, cp.SolverError) or (again.args and isinstance(again.args[0], Exception)):
                raise InputError(
                    f"{request.backend.name} refuses the options {dict(request.options)} ({error}); "
                    "check them against its manual."
                ) from None
