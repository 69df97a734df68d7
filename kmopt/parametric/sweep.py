"""A solve for each value of a parameter, with one factorization and one compilation."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cvxpy as cp

from kmopt import refinement
from kmopt.arrays import Array, as_numbers
from kmopt.errors import InputError
from kmopt.forms.reduction import Reduction
from kmopt.forms.statement import Statement
from kmopt.settings import Settings
from kmopt.solution import Solution
from kmopt.solvers.backends import backend_named
from kmopt.solvers.session import Session

STRATEGIES = ("cold", "warm")
_SOLVE_ARGUMENTS = ("form", "tol", "warm_start", "time_limit", "verbose")
_SAMPLES = 5


def sweep(
    statement: Statement,
    parameter: Any,
    values: Iterable[Any],
    solver: str | None,
    strategy: str,
    arguments: dict[str, Any],
) -> list[Solution]:
    if strategy not in STRATEGIES:
        raise InputError(f"strategy is {strategy!r}; pass one of {', '.join(STRATEGIES)}.")
    parameter = _swept(statement, parameter)
    if not isinstance(values, Iterable):
        raise InputError(f"values is {values!r}; pass a sequence of values for {parameter.name()}.")
    checked = [_admissible(parameter, value, index) for index, value in enumerate(values)]
    own = {name: value for name, value in arguments.items() if name in _SOLVE_ARGUMENTS}
    options = {name: value for name, value in arguments.items() if name not in own}
    settings = Settings(solver, options=options, **own)
    if strategy == "warm" and solver is not None and not backend_named(solver).reuses_iterates:
        warnings.warn(
            f"{solver} cannot start from an earlier solution, so this warm sweep only reuses the compilation; "
            "OSQP, SCS and NATIVE can.",
            stacklevel=3,
        )

    session = Session()
    # A few forms from across the sweep show which coefficients move.
    samples = []
    for index in sorted({k * (len(checked) - 1) // (_SAMPLES - 1) for k in range(_SAMPLES) if checked}):
        with statement.at({parameter.id: checked[index]}):
            samples.append(Reduction(statement).form)
    session.expected = samples
    solutions: list[Solution] = []
    for value in checked:
        start = strategy == "warm" and (True if solutions else settings.warm_start)
        with statement.at({parameter.id: value}):
            solutions.append(refinement.solve(Reduction(statement), session, replace(settings, warm_start=start)))
    return solutions


def _swept(statement: Statement, parameter: Any) -> Any:
    found = [
        p for p in statement.parameters if (p.name() == parameter if isinstance(parameter, str) else p is parameter)
    ]
    if len(found) != 1 or isinstance(found[0], cp.CallbackParam):
        names = ", ".join(p.name() for p in statement.parameters) or "none"
        raise InputError(
            f"parameter is {parameter!r}, which does not pick out one settable parameter of the problem "
            f"(it has {names}); pass the cp.Parameter itself."
        )
    return found[0]


def _admissible(parameter: Any, value: Any, index: int) -> Array:
    array = as_numbers(value, f"values[{index}]")
    try:
        cp.Parameter(parameter.shape, value=array, **parameter.attributes)
    except ValueError as error:
        raise InputError(
            f"values[{index}] does not suit the parameter {parameter.name()}: {error} Change it."
        ) from None
    return array
