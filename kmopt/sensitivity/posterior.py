"""Posterior standard deviations of the model's values, from the covariance in `covariance.py`."""

from typing import Any

import numpy as np

from kmopt._util.arrays import Array, Indices, as_scalar
from kmopt._util.sparse import selection
from kmopt._util.tiles import cuts
from kmopt.compile.form import Role
from kmopt.errors import InputError
from kmopt.kernels.functionals import Functionals
from kmopt.sensitivity.covariance import BATCH, batches, model_columns, shifting
from kmopt.sensitivity.kkt import KKTSystem
from kmopt.sensitivity.optimum import Optimum

# With fewer residual degrees of freedom, rounding decides the estimate of the noise.
_LEAST_FREEDOM = 1e-8


def deviations(optimum: Optimum, X: Any, noise: float | None) -> Array:
    """See `Solution.std`."""
    _require_smooth(optimum)
    system, outputs = KKTSystem(optimum), model_columns(optimum)
    noise = _noise(system) if noise is None else as_scalar(noise, "noise")
    columns = []
    for output in outputs:
        samples = Functionals.at(output.points(X))
        variances = [
            (system.pairings(perturbations) + prior)[:, 0, 0]
            for perturbations, prior, _ in batches(system, [output], samples)
        ]
        columns.append(np.sqrt(noise * np.maximum(np.concatenate(variances), 0)))
    return columns[0] if optimum.statement.columns is None else np.column_stack(columns)


def _require_smooth(optimum: Optimum) -> None:
    form, rows = optimum.form, optimum.form.rows
    is_square = np.isinf(rows.lower) & np.isinf(rows.upper) & (rows.width == 0) & (rows.softness > 0)
    has_flat_prior = any(not c.gram.finite_dimensional for c in form.components if c.role is Role.FREE)
    is_absent = rows.lower == rows.upper
    is_absent[: len(optimum.reduction.paired_rows)] |= optimum.reduction.pairing.matrix.counts == 0
    is_smooth = (is_square | rows.smooth | is_absent).all()
    if (
        not is_smooth
        or not form.separable
        or form.with_role(Role.MKL)
        or has_flat_prior
        or optimum.statement.shapes
    ):
        raise InputError(
            "std needs squared or smooth losses and squared norms, without constraints, since only those have a "
            "Gaussian posterior near the optimum; for this criterion, refit on resampled rows instead."
        )


def _noise(system: KKTSystem) -> float:
    """The weighted residual sum of squares over n − df; or 1, for a loss that is a likelihood already."""
    rows = system.form.rows
    if rows.smooth[np.flatnonzero(system.optimum.reduction.on_values)].any():
        return 1.0
    data = _readings(system)
    spare = 0.0
    for batch in cuts(len(data), BATCH):
        shifts = selection(data[batch], system.height).T.tocsr()
        # Each row adds 1 less its leverage.
        spare -= float(rows.softness[data[batch]] @ system.pairings([shifting(system, shifts)])[:, 0, 0])
    if spare < _LEAST_FREEDOM:
        raise InputError("The criterion has no residuals from which to estimate the noise; pass noise=.")
    return float(rows.softness[data] @ system.alpha[data] ** 2 / spare)


def _readings(system: KKTSystem) -> Indices:
    """The rows at those sets of samples where a function is compared with targets. The others are penalties."""
    reduction, rows = system.optimum.reduction, system.form.rows
    matrix = abs(reduction.pairing.matrix.csr(reduction.system.width)).tocsc()
    is_reading = np.zeros(len(rows), dtype=bool)
    for call in reduction.statement.evaluations:
        own = np.flatnonzero(matrix[:, reduction.lowering.columns[call.id]].sum(axis=1))
        is_reading[own] |= rows.centre[own].any()
    return np.flatnonzero(is_reading & (rows.lower < rows.upper))
