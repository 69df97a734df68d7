"""Turning a guess into the exact optimum of a separable form, with exact zeros."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from kmopt.arrays import EPS, Array, require_memory
from kmopt.forms.form import Form, Iterate, Role
from kmopt.forms.rows import Rows
from kmopt.forms.scaling import Balanced
from kmopt.solvers.active_set import ActiveSet, Budget, Quadratic

_NEWTON_STEPS = 40
_HALVINGS = 8
# A slope this many times the largest multiplier makes a kink act as a wall.
_STEEP = 1e4


def finish(balanced: Balanced, guess: Iterate, budget: Budget) -> Iterate | None:
    """None if the budget does not reach the optimum."""
    form, guess = balanced.form, balanced.convert(guess)
    require_memory(3 * len(form.rows) * sum(map(len, guess.w)), "The active-set method on the rows of X")
    s = form.A @ guess.u + sum(component.G @ w for component, w in zip(form.components, guess.w, strict=True))
    u = np.concatenate([guess.u, *(guess.w[m] for m in form.with_role(Role.FREE))])
    with np.errstate(all="ignore"):
        fit = _fit(form, guess.shares, guess.alpha, u, s, budget)
        if fit is not None and form.with_role(Role.SHARED):
            fit = _best_shares(fit, budget)
        if fit is None:
            return None
        return balanced.restore(_off_the_walls(fit, budget).iterate())


@dataclass(frozen=True)
class _Fit:
    """The optimum of a form at fixed shares."""

    form: Form
    shares: Array
    solver: ActiveSet

    def iterate(self) -> Iterate:
        form, solver = self.form, self.solver
        parts, start, column = [], 0, len(form.cost)
        for component, share in zip(form.components, self.shares, strict=True):
            rank = component.gram.factor.rank
            if component.role is Role.FREE:
                parts.append(solver.u[column : (column := column + rank)])
            elif share:
                parts.append(np.sqrt(component.gain * share) * solver.w[start : (start := start + rank)])
            else:
                parts.append(np.zeros(rank))
        return Iterate(solver.alpha, solver.u[: len(form.cost)], tuple(parts), self.shares)

    def pulls(self) -> list[Array]:
        """√gain Lᵀg for each shared component."""
        shared = (self.form.components[m] for m in self.form.with_role(Role.SHARED))
        return [np.sqrt(c.gain) * (c.gram.L.T @ c.pull(self.solver.alpha)) for c in shared]

    @property
    def value(self) -> float:
        return float(self.form.rows.dual_terms(self.solver.alpha).sum() - self.solver.w @ self.solver.w / 2)

    @property
    def gap(self) -> float:
        """What other shares could still gain."""
        merits = np.array([pull @ pull / 2 for pull in self.pulls()])
        return float(self.shares[self.form.with_role(Role.SHARED)] @ (merits.max() - merits))


def _fit(form: Form, shares: Array, alpha: Array, u: Array, s: Array, budget: Budget) -> _Fit | None:
    free = [form.components[m] for m in form.with_role(Role.FREE)]
    weighted = [
        (component, np.sqrt(component.gain * share))
        for component, share in zip(form.components, shares, strict=True)
        if component.role is not Role.FREE and share
    ]
    A = sp.hstack([form.A, *(sp.csr_array(component.G) for component in free)], format="csr")
    problem = Quadratic(
        G=np.hstack([np.zeros((len(form.rows), 0)), *(root * c.G for c, root in weighted)]),
        q=np.concatenate([np.zeros(0), *(root * (c.gram.L.T @ c.cost) for c, root in weighted)]),
        A=A,
        cost=np.concatenate([form.cost, *(c.gram.L.T @ c.cost for c in free)]),
        rows=form.rows,
        own=np.r_[form.own, np.full(A.shape[1] - len(form.own), -1)],
    )
    solver = ActiveSet(problem, alpha, u, s)
    return _Fit(form, shares, solver) if solver.solve(budget) else None


def _best_shares(fit: _Fit, budget: Budget) -> _Fit:
    """Newton steps on the kernel weights d. The optimum J(d) has gradient −gain ‖g_m‖²/2."""
    form, shared = fit.form, fit.form.with_role(Role.SHARED)
    best = fit
    for _ in range(_NEWTON_STEPS):
        if (target := _newton_target(fit, budget)) is None:
            break
        for halving in range(_HALVINGS):
            shares = fit.shares.copy()
            shares[shared] = target + (1 - 0.5**halving) * (shares[shared] - target)
            trial = _fit(form, shares, fit.solver.alpha, fit.solver.u, fit.solver.s, budget)
            noise = 64 * EPS * abs(fit.value)
            if trial is None or trial.value <= fit.value + noise:
                break
        else:
            break
        if trial is None:
            break
        stalled = trial.gap >= fit.gap / 2 and trial.value >= fit.value - noise
        fit, best = trial, trial if trial.gap <= max(best.gap, noise) else best
        if stalled or fit.gap <= noise:
            break
    return best


def _newton_target(fit: _Fit, budget: Budget) -> Array | None:
    """The minimiser, on the simplex, of J's quadratic model."""
    form, pulls = fit.form, fit.pulls()
    shared = form.with_role(Role.SHARED)
    merits, d = np.array([pull @ pull / 2 for pull in pulls]), fit.shares[shared]
    if not merits.max():
        return None
    moves = np.column_stack(
        [np.sqrt(form.components[m].gain) * (form.components[m].G @ p) for m, p in zip(shared, pulls, strict=True)]
    )
    response = fit.solver.step(moves, np.zeros((len(fit.solver.u), len(shared))), budget)
    if response is None:
        return None
    curvatures, axes = np.linalg.eigh(-(moves.T @ response[0] + response[0].T @ moves) / (2 * merits.max()))
    root = axes * np.sqrt(np.maximum(curvatures, 0))
    # The weights play the part of multipliers: α ≥ 0 with Σα = 1.
    gradient = merits / merits.max()
    rows = Rows.of(gradient + root @ (root.T @ d), lower=0.0)
    simplex = Quadratic(
        root, np.zeros(len(d)), sp.csr_array(np.ones((len(d), 1))), np.ones(1), rows, np.array([-1])
    )
    solver = ActiveSet(simplex, d, np.ones(1), rows.centre + 1 - gradient)
    solved = solver.solve(Budget(budget.deadline, turns=50 + 10 * len(d)))
    return solver.alpha / solver.alpha.sum() if solved else None


def _off_the_walls(fit: _Fit, budget: Budget) -> _Fit:
    """At a huge C, rounding in f times C can outweigh the optimum; so keep just inside the flat side."""
    rows, solver = fit.form.rows, fit.solver
    slopes = np.maximum(-rows.lower, rows.upper)
    steep = (rows.softness == 0) & np.isfinite(slopes) & (slopes > _STEEP * np.abs(solver.alpha).max())
    if not (steep & (solver.alpha != 0)).any():
        return fit
    sizes = np.linalg.norm(solver.problem.G, axis=1)
    margin = 8 * steep * (solver.rounding() + EPS * sizes * (sizes @ np.abs(solver.alpha)))
    side = (rows.lower == 0).astype(float) - (rows.upper == 0)
    moved = replace(rows, centre=rows.centre + side * margin, width=np.maximum(rows.width - margin, 0))
    return _fit(replace(fit.form, rows=moved), fit.shares, solver.alpha, solver.u, solver.s, budget) or fit
