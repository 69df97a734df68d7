"""The certificate of any answer to a problem."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt import routes
from kmopt.certify.certificate import Certificate
from kmopt.certify.judge import Judgement, Multipliers
from kmopt.checking.claims import Claim, add_function, read_claim
from kmopt.checking.completion import completions
from kmopt.errors import InputError
from kmopt.forms.form import Iterate
from kmopt.forms.reduction import Reduction
from kmopt.forms.statement import Statement
from kmopt.functions.unknown import Function
from kmopt.problem import Problem
from kmopt.solution import Solution
from kmopt.solvers.session import Session


def check(
    problem: Problem,
    solution: Solution | None = None,
    *,
    coef: Any = None,
    offset: Any = None,
    centers: Any = None,
    values: Mapping[Any, Any] | None = None,
    tol: float = 1e-6,
) -> Certificate:
    """Judge a solution, or someone's function. The problem and its variables are left as they were.

    Parameters
    ----------
    solution
        Judged afresh, at the parameter values at which it was solved.
    coef, offset, centers
        A function laid out as in `Solution`, expanded on the data or on `centers`.
    values
        Maps other variables or functions, or their names, to arrays.

    Missing offsets, slacks and multipliers are completed as favourably as possible, so any optimal
    function passes. Finding the multipliers takes one solve.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"problem is a {type(problem).__name__}; pass a km.Problem.")
    routes.check_tolerance(tol)
    statement = problem._statement
    given = any(argument is not None for argument in (coef, offset, centers, values))
    if given == (solution is not None):
        raise InputError("check needs one answer to judge; pass either a solution, or coef= or values=.")
    if solution is None:
        reduction = Reduction(statement)
        return judge_claim(reduction, read_claim(reduction, coef, offset, centers, values), tol)
    if not isinstance(solution, Solution):
        raise InputError(f"solution is a {type(solution).__name__}; pass a Solution, or coefficients as coef=.")
    answer = solution._answer
    if answer is None:
        return solution.certificate
    with statement.at(solution._parameter_values):
        reduction = Reduction(statement)
        if solution._statement is statement:
            judgement = Judgement(
                reduction, answer.point, Multipliers.of(reduction, answer.iterate.alpha, answer.nearby), tol
            )
            if judgement.ok:
                return judgement.certificate
        return judge_claim(reduction, _claim_of(solution, statement), tol)


def _claim_of(solution: Solution, statement: Statement) -> Claim:
    """A solution's point, with another problem's functions and variables matched in order of creation."""
    point, source, claim = solution._found().point, solution._statement, Claim()
    if len(source.functions) != len(statement.functions):
        raise InputError("solution belongs to a problem with other functions; pass its coef= instead.")
    for function, twin in zip(statement.functions, source.functions, strict=True):
        add_function(claim, statement, function, point.functions[twin], None, "solution")
    mine, theirs = (
        [v for v in s.variables if not any(v is getattr(f, "coef", None) for f in s.functions)]
        for s in (statement, source)
    )
    if [v.shape for v in mine] == [v.shape for v in theirs]:
        claim.variables |= {v.id: point.variables[w.id] for v, w in zip(mine, theirs, strict=True)}
    elif not statement.functions:
        raise InputError("solution belongs to a problem with other variables; pass values= instead.")
    return claim


def judge_claim(reduction: Reduction, claim: Claim, tol: float) -> Certificate:
    reduction = _widened(reduction, claim)
    # The tighter the bound, the closer the gap is to the claim's true distance from the optimum.
    solved = routes.solve(reduction, Session(), routes.Settings(tol=tol, aim=tol / 10))
    reference = solved._answer.iterate if solved._answer else Iterate.zero(reduction.form)
    multipliers = Multipliers.of(reduction, reference.alpha, bool(solved._answer and solved._answer.nearby))
    best = None
    for point in completions(reduction, claim, reference):
        judgement = Judgement(reduction, point, multipliers, tol)
        if best is None or judgement.error < best.error:
            best = judgement
        if best.ok:
            break
    assert best is not None
    if solved.status == cp.INFEASIBLE and best.ok:
        return solved.certificate
    if best.ok or solved.certificate.gap <= tol / 2:
        return best.certificate
    doubt = (
        f"kmopt's own solve ended as {solved.status}, so this answer may be better than the gap says."
        if np.isfinite(solved.value) or np.isnan(solved.value)
        else f"The problem is {solved.status}. {solved.certificate.hints[0]}"
    )
    return best.certificate.with_hints(doubt)


def _widened(reduction: Reduction, claim: Claim) -> Reduction:
    """The same problem in spaces that also hold the claim's centres."""
    statement = reduction.statement
    expansions = dict.fromkeys(statement.functions, claim.shared) if claim.shared else claim.coefs
    extra = {
        function: functionals
        for function, (functionals, _) in expansions.items()
        if isinstance(function, Function) and functionals.key != statement.layouts[function].centres.key
    }
    if not extra:
        return reduction
    return Reduction(
        Statement(statement.stated_objective, statement.stated_constraints, statement.stated_model, extra)
    )
