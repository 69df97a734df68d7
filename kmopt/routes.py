"""Choosing how to solve a reduced problem, finishing, certifying, and trying again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse.linalg import lsqr

from kmopt.answers import Candidate, Source, best_reading, solution_from, solution_without_point
from kmopt.arrays import as_scalar, as_vector
from kmopt.diagnosis import diagnose
from kmopt.errors import InputError
from kmopt.forms.form import Iterate
from kmopt.forms.reduction import Reduction
from kmopt.forms.scaling import Balanced
from kmopt.functions.unknown import Expansion
from kmopt.nearby import for_nearby_data
from kmopt.solution import Solution
from kmopt.solvers.active_set import Budget
from kmopt.solvers.auxiliary import finish_budget
from kmopt.solvers.backends import NATIVE, Backend, backend_named, can_take, installed, needs, require_capable
from kmopt.solvers.deadline import Deadline
from kmopt.solvers.finish import finish
from kmopt.solvers.session import DUAL, PRIMAL, Request, Run, Session

# Solvers measure their residuals in their own way, so they are asked for this fraction of `tol`.
ACCURACY = 1e-4
# The finish needs only the right pieces from a first-order solver, whose last digits are its dearest.
_ROUGH = 1e-3
_TIGHTEST = 1e-7


@dataclass(frozen=True)
class Settings:
    """The arguments of `Problem.solve`, checked."""

    solver: str | None = None
    form: str | None = None
    tol: float = 1e-6
    warm_start: Any = True
    time_limit: float | None = None
    verbose: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    aim: float | None = None
    """An error below `tol` that is worth further routes."""

    def __post_init__(self) -> None:
        if self.form not in (None, PRIMAL, DUAL):
            raise InputError(f"form is {self.form!r}; pass 'primal', 'dual' or None.")
        check_tolerance(self.tol)
        if self.time_limit is not None:
            as_scalar(self.time_limit, "time_limit")
        if self.options and (self.solver is None or backend_named(self.solver).name == NATIVE):
            raise InputError(
                f"The option {next(iter(self.options))} is not one of solve's own; name the cvxpy solver that "
                "takes it, as in solver='SCS'."
            )


def check_tolerance(tol: float) -> None:
    if as_scalar(tol, "tol") >= 1:
        raise InputError(f"tol is {tol!r}, at which anything would pass; pass a relative tolerance below 1.")


def solve(reduction: Reduction, session: Session, settings: Settings) -> Solution:
    """Try routes until one certifies. The statement's parameters must hold the reduction's values."""
    deadline, tol = Deadline(settings.time_limit), settings.tol
    start = _warm_iterate(reduction, session, settings.warm_start)
    best: Candidate | None = None
    iterations, diagnosed = 0, False
    for count, request in enumerate(_requests(reduction, settings, start is not None)):
        if request.backend.name == NATIVE:
            run = run_native(reduction.balanced, start, deadline, limited=settings.solver is None)
            candidate = best_reading(reduction, run.iterate, tol) if run.iterate else None
        else:
            # Units frozen for a sweep may be why the first attempts failed, so the last ones get their own.
            models = session if count < 2 else Session()
            run = models.run(reduction.balanced, request, deadline)
            candidate = _finished(reduction, run, tol, deadline)
        iterations += run.iterations
        if best is None or (candidate and candidate.beats(best)):
            best, source = candidate, Source(request.backend.name, request.form, run.status)
        if settings.verbose:
            outcome = f"certified to {candidate.judgement.error:.1e}" if candidate else "no point"
            print(f"kmopt: {request.backend.name} on the {request.form}: {run.status}, {outcome}")
        if best and best.judgement.error <= (settings.aim or tol):
            break
        if _beyond_floating_point(best) and (near := for_nearby_data(reduction, run.iterate, tol, deadline)):
            best, source = near, Source(request.backend.name, request.form, run.status)
            break
        if deadline.passed or (best and best.judgement.at_rounding_floor):
            break
        gave_up = request.backend.name == NATIVE and settings.solver is None
        if not (diagnosed or gave_up or (best and best.judgement.bracketed)):
            diagnosed = True
            if proof := diagnose(reduction, deadline):
                return solution_without_point(reduction, proof, replace(source, iterations=iterations), tol)
    source = replace(source, iterations=iterations, timed_out=deadline.passed)
    if best is None:
        return solution_without_point(reduction, None, source, tol)
    doubtful = not diagnosed and best.judgement.may_hide_a_conflict
    if doubtful and (proof := diagnose(reduction, deadline)):
        return solution_without_point(reduction, proof, source, tol)
    session.last = best.iterate
    return solution_from(best, source)


def _beyond_floating_point(best: Candidate | None) -> bool:
    """Whether the failure may lie with the conditioning, and not with a solver that stopped early."""
    if best is None:
        return True
    judgement = best.judgement
    return not judgement.ok and judgement.uncertainty > judgement.tol * judgement.scale / 1e3


def run_native(balanced: Balanced, start: Iterate | None, deadline: Deadline, limited: bool = False) -> Run:
    budget = finish_budget(balanced.form, deadline)
    if not limited:
        budget = Budget(deadline, turns=10 * budget.turns)
    iterate = finish(balanced, start or balanced.restore(Iterate.zero(balanced.form)), budget)
    status = cp.OPTIMAL if iterate else cp.USER_LIMIT if deadline.passed else cp.SOLVER_ERROR
    return Run(status, iterate, budget.used)


def _finished(reduction: Reduction, run: Run, tol: float, deadline: Deadline) -> Candidate | None:
    """The solver's answer after the active-set finish, or without it if that certifies better."""
    if run.iterate is None:
        return None
    exact = (
        finish(reduction.balanced, run.iterate, finish_budget(reduction.form, deadline))
        if reduction.form.piecewise
        else None
    )
    finished = exact and best_reading(reduction, exact, tol)
    if finished and finished.judgement.error <= tol / 100:
        return finished
    raw = best_reading(reduction, run.iterate, tol)
    return finished if finished and (finished.judgement.ok or finished.beats(raw)) else raw


def _requests(reduction: Reduction, settings: Settings, has_start: bool) -> Iterator[Request]:
    form = reduction.form
    if settings.solver is not None:
        require_capable(backend_named(settings.solver), form)
        order = [settings.solver.upper()]
    else:
        order = [NATIVE] * (has_start and settings.form is None) + ["CLARABEL"]
        order += ["HIGHS"] * (not needs(form)) + ["ECOS"] + [NATIVE] * (not has_start) + ["SCS"]
    for backend in (backend_named(name) for name in order if name in installed() and can_take(name, form)):
        if backend.name == NATIVE:
            yield Request(backend, settings.form or DUAL, 0.0)
            continue
        for accuracy in _accuracies(backend, settings, form.piecewise):
            for which in [settings.form] if settings.form else [PRIMAL, DUAL]:
                warm = settings.warm_start is not False
                yield Request(backend, which, accuracy, settings.options, warm, settings.verbose)


def _accuracies(backend: Backend, settings: Settings, separable: bool) -> list[float]:
    usual = ACCURACY * settings.tol
    if not backend.tolerances or settings.options.keys() >= set(backend.tolerances):
        return [usual]
    tighter = [_TIGHTEST * settings.tol] if settings.solver or backend.name == "CLARABEL" else []
    rough = [accuracy for accuracy in [_ROUGH if separable else 100 * usual] if accuracy > usual]
    # An interior-point method that breaks down on its last digits may still give the finish a start.
    return [*rough, usual, *tighter] if backend.reuses_iterates and separable else [usual, *tighter, *rough]


def _warm_iterate(reduction: Reduction, session: Session, warm_start: Any) -> Iterate | None:
    form = reduction.form
    if isinstance(warm_start, bool | np.bool_):
        return session.last if warm_start and session.last and session.last.fits(form) else None
    if isinstance(warm_start, Solution):
        if warm_start._answer is None:
            return None
        iterate = warm_start._answer.iterate
        if (len(iterate.alpha), len(iterate.u), len(iterate.w)) != (*form.A.shape, len(form.components)):
            raise InputError("warm_start is a solution of a problem of another shape; pass True or False instead.")
        return Iterate.prescribed(form, iterate.alpha, iterate.u, iterate.shares)
    return _iterate_near(reduction, warm_start)


def _iterate_near(reduction: Reduction, coef: Any) -> Iterate:
    """A starting guess from coefficients laid out as `Solution.coef`."""
    form, functions = reduction.form, reduction.statement.functions
    if len(functions) != 1 and not reduction.shares_one_expansion:
        raise InputError("warm_start can be an array only if the problem has one `coef`; pass a Solution instead.")
    coef = as_vector(coef, "warm_start", len(reduction.statement.layouts[functions[0]].centres), "entry of coef")
    zero = reduction.balanced.restore(Iterate.zero(form))
    if isinstance(functions[0], Expansion):
        zero.u[reduction.column_of(functions[0].coef)] = coef
        return zero
    component = form.components[0]
    alpha = lsqr(component.B.T, coef / component.gain + component.cost, atol=1e-12, btol=1e-12)[0]
    return Iterate.prescribed(form, alpha, zero.u, zero.shares)


def describe(reduction: Reduction) -> str:
    """The route that a cold default solve takes, and why."""
    first, *others = dict.fromkeys(request.backend.name for request in _requests(reduction, Settings(), False))
    finished = ", then the active-set finish, since the problem is separable" * reduction.form.piecewise
    return f"{first}{finished}. If that does not certify: {', '.join(others)}."
