"""Solving a separable form natively, from cold or from a guess."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from kmopt.arrays import EPS
from kmopt.errors import InputError
from kmopt.forms.form import Form, Iterate, Role
from kmopt.forms.scaling import Balanced
from kmopt.native.assembly import Assembly
from kmopt.native.kernel_weights import Fit, best_shares
from kmopt.native.logistic import solve_smooth
from kmopt.native.methods import DENSE, STALLED, Method, method_for, solve_program
from kmopt.native.reduced_gradient import by_reduced_gradient
from kmopt.native.storage import Storage, has_thin_factors, prepare_grams, storage_for
from kmopt.native.watch import Watch
from kmopt.native.working_sets import settle

# A slope this many times the largest multiplier makes a kink act as a wall.
_STEEP = 1e4
_MOST_COLUMNS, _SPARSE = 1_000, 0.02


def suits(form: Form) -> bool:
    """Whether dense linear algebra is a fair choice. A large sparse A is better left to a general solver."""
    rows, columns = form.design.shape
    entries = form.design.thin.nnz + form.design.full.size
    return (
        form.separable
        and (columns <= _MOST_COLUMNS or entries > _SPARSE * rows * columns)
        and columns**2 * rows < 1e13
    )


def _method(assembly: Assembly) -> Method:
    """That of a cold solve, or of each Newton step on logistic rows."""
    form = assembly.form
    rows, own = assembly.split(form.rows, len(form.cost))
    models = replace(
        rows, lower=np.where(rows.logistic, -np.inf, rows.lower), upper=np.where(rows.logistic, np.inf, rows.upper)
    )
    curved = bool(form.with_role(Role.SQUARED, Role.SHARED))
    return method_for(models, own, bool(form.cost.any()), curved, assembly.storage is Storage.FACTOR)


def _first_storage(form: Form, watch: Watch, from_factors: bool = False) -> Storage:
    """Factors of moderate rank wait until descent has stalled, unless there is none or the start came from them."""
    storage = storage_for(form, watch)
    if storage is Storage.FACTOR or len(form.rows) <= DENSE:
        return storage
    descends = (
        not (from_factors or form.rows.logistic.any()) and _method(Assembly(form, storage)) is Method.DECOMPOSITION
    )
    return Storage.FACTOR if not descends and has_thin_factors(form, watch) else storage


def describe(form: Form, watch: Watch) -> str:
    """What a cold solve does, and why."""
    storage = _first_storage(form, watch)
    curved, steps = bool(form.with_role(Role.SQUARED, Role.SHARED)), []
    if form.with_role(Role.SHARED):
        steps.append("Newton steps on the kernel weights")
    if form.rows.logistic.any():
        steps.append("Newton steps on the logistic loss")
    steps.append(_method(assembly := Assembly(form, storage)).value)
    reasons = {
        Storage.FACTOR: "whose numerical rank is low",
        Storage.MATRIX: f"since {len(assembly.main):,} rows make it small",
        Storage.ON_DEMAND: f"since {len(assembly.main):,} rows make it large and its rank is not low",
    }
    return ", each by ".join(steps) + (f". It uses {storage.value}, {reasons[storage]}" if curved else "")


def solve(
    balanced: Balanced, start: Iterate | None, watch: Watch, storage: Storage | None = None, rank: int | None = None
) -> tuple[Iterate, str]:
    """The optimum or the best point reached, and a status of cvxpy's. With `rank`, that of an approximation."""
    form = balanced.form
    if rank is not None and (not form.components or form.with_role(Role.FREE)):
        raise InputError("rank applies to functions whose norm is penalised; for an Expansion, use fewer centres.")
    factors = None if rank is None else tuple(c.gram.approximation(rank) for c in form.components)
    guess = start and balanced.convert(start)
    if factors or storage is None:
        storage = Storage.FACTOR if factors else _first_storage(form, watch, bool(guess and guess.w is not None))
    with np.errstate(all="ignore"):
        fit = _fit(Assembly(form, storage, factors or None), guess, watch)
        if fit.status == STALLED:
            fit = _fit(Assembly(form, Storage.FACTOR), guess, watch)
        return _completed(balanced, fit, watch)


def _fit(assembly: Assembly, guess: Iterate | None, watch: Watch) -> Fit:
    prepare_grams(form := assembly.form, assembly.storage, watch)
    shares = (guess or Iterate.zero(form)).shares
    program = assembly.program(shares)
    state = assembly.state(program, guess) if guess else None
    s = None if guess is None or guess.errors is None else program.rows.centre + guess.errors[assembly.main]
    if program.all_rows.logistic.any():
        return Fit(assembly, shares, program, *solve_smooth(program, state, watch))
    return Fit(
        assembly, shares, program, *solve_program(program, state, watch, s, lambda: has_thin_factors(form, watch))
    )


def finish(balanced: Balanced, guess: Iterate, watch: Watch) -> Iterate | None:
    """The exact optimum near another solver's answer, with exact zeros; None if it is out of reach."""
    if not suits(balanced.form):
        return None
    if not balanced.form.piecewise:
        iterate, status = solve(balanced, guess, watch, Storage.FACTOR)
        return iterate if status == cp.OPTIMAL else None
    assembly, guess = Assembly(balanced.form, Storage.FACTOR), balanced.convert(guess)
    with np.errstate(all="ignore"):
        program = assembly.program(guess.shares)
        state = settle(program, assembly.state(program, guess), watch, assembly.beta(program, guess), patient=True)
        return (
            _completed(balanced, Fit(assembly, guess.shares, program, state, cp.OPTIMAL), watch)[0]
            if state.exact
            else None
        )


def _completed(balanced: Balanced, fit: Fit, watch: Watch) -> tuple[Iterate, str]:
    if len(fit.shared) > 1 and fit.status.startswith("optimal"):
        fit = (by_reduced_gradient if watch.reduced_gradient else best_shares)(fit, watch)
    if fit.state.exact:
        fit = _off_the_walls(fit, watch)
    status = cp.USER_LIMIT if watch.deadline.passed and len(fit.shared) > 1 else fit.status
    return balanced.restore(fit.assembly.iterate(fit.program, fit.state, fit.shares)), status


def _off_the_walls(fit: Fit, watch: Watch) -> Fit:
    """At a huge C, rounding in f times C can outweigh the optimum; so keep just inside the flat side."""
    program, rows, alpha = fit.program, fit.program.rows, fit.state.alpha
    slopes = np.maximum(-rows.lower, rows.upper)
    steep = (rows.softness == 0) & np.isfinite(slopes) & (slopes > _STEEP * np.abs(alpha).max(initial=0))
    if not (steep & (alpha != 0)).any() or rows.logistic.any():
        return fit
    sizes = program.curvature.sizes
    margin = 8 * steep * (program.noise(fit.state) + EPS * sizes * (sizes @ np.abs(alpha)))
    side = (rows.lower == 0).astype(float) - (rows.upper == 0)
    moved = replace(rows, centre=rows.centre + side * margin, width=np.maximum(rows.width - margin, 0))
    state = settle(replace(program, rows=moved), fit.state, watch, patient=True)
    return replace(fit, state=state) if state.exact else fit
