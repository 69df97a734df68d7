"""Changing a form's origin and units so that its numbers are near 1 before any solver sees it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lstsq
from scipy.sparse.linalg import spsolve

from kmopt.arrays import EPS, Array, Indices
from kmopt.blas import matmul
from kmopt.forms.cones import QuadraticCones
from kmopt.forms.design import Design
from kmopt.forms.form import Form, Iterate, Role
from kmopt.forms.rows import Rows
from kmopt.forms.sparse import entry_rows, scaled

# How firmly each kind of number asks to be near 1. An inequality's bound may lie far from the
# solution, and the objective's weights must absorb ratios, such as C, that no units can remove.
_MATRIX, _DATA, _BOUND, _OBJECTIVE = 100.0, 30.0, 3.0, 1.0
_MOST_FITTED_COLUMNS = 500
# A number within this many powers of two of 1 troubles no solver.
_HARMLESS = 3.0
_REWEIGHTINGS = 10
_SAMPLED = 2_000


@dataclass(frozen=True)
class Units:
    """Powers of two, so that scaling rounds nothing."""

    rows: Array
    columns: Array
    components: Array
    objective: float

    def fit(self, form: Form) -> bool:
        return (len(self.rows), len(self.columns), len(self.components)) == (
            *form.design.shape,
            len(form.components),
        )


class Balanced:
    """A form in other units, with the data's fit by the unpenalised columns subtracted."""

    def __init__(self, original: Form, units: Units | None = None, shift: Array | None = None) -> None:
        self.original = original
        self.shift, centre = (
            _fit_by_free_columns(original)
            if shift is None
            else (shift, original.rows.centre - original.design.times(shift))
        )
        centred = replace(original, rows=replace(original.rows, centre=centre))
        self.units = units = units or _natural_units(centred, 8 * EPS * np.abs(original.rows.centre - centre).max())
        self.constant = original.constant + original.cost @ self.shift
        """What the original's value adds to `units.objective` times this form's."""
        rows, price = centred.rows, units.rows / units.objective
        components = tuple(
            replace(
                component,
                B=scaled(component.B, unit / units.rows),
                cost=component.cost * (unit / units.objective),
                gain=component.gain * units.objective / unit**2,
            )
            for component, unit in zip(original.components, units.components, strict=True)
        )
        self.form = replace(
            original,
            components=components,
            design=original.design.scaled(1 / units.rows, units.columns),
            cost=original.cost * units.columns / units.objective,
            rows=Rows(
                rows.centre / units.rows,
                rows.width / units.rows,
                rows.softness / units.rows / price,
                rows.lower * price,
                rows.upper * price,
                rows.temperature / units.rows,
            ),
            constant=0.0,
        )

    def restore(self, iterate: Iterate) -> Iterate:
        units = self.units
        w = iterate.w and tuple(w * unit for w, unit in zip(iterate.w, units.components, strict=True))
        alpha = iterate.alpha * (units.objective / units.rows)
        return Iterate(alpha, iterate.u * units.columns + self.shift, w, iterate.shares, iterate.factors)

    def convert(self, iterate: Iterate) -> Iterate:
        units = self.units
        w = iterate.w and tuple(w / unit for w, unit in zip(iterate.w, units.components, strict=True))
        alpha = iterate.alpha * (units.rows / units.objective)
        errors = None if iterate.errors is None else iterate.errors / units.rows
        return Iterate(alpha, (iterate.u - self.shift) / units.columns, w, iterate.shares, iterate.factors, errors)


def _fit_by_free_columns(form: Form) -> tuple[Array, Array]:
    """The least-squares fit of the rows' centres by columns without a row of their own, and the residual."""
    rows, shift = form.rows, np.zeros(len(form.cost))
    free = np.flatnonzero((form.own < 0) & ~form.auxiliary)
    if not 0 < len(free) <= _MOST_FITTED_COLUMNS:
        return shift, rows.centre
    A = form.design if len(free) == len(shift) else form.design.columns(free)
    touched = A.touches(np.ones(len(free), dtype=bool)) & (rows.lower < rows.upper)
    data = touched & ~form.stated_bounds
    used = np.flatnonzero(data if data.any() else touched & (rows.width > 0))
    if not len(used):
        return shift, rows.centre
    block = A.dense(used)
    sizes = np.abs(block).max(axis=0)
    sizes[sizes == 0] = 1
    for _ in range(2):  # the second pass recovers the last digits
        residual = rows.centre[used] - matmul(block, shift[free])
        shift[free] += lstsq(block / sizes, residual, 1e-6, check_finite=False)[0] / sizes
    centre = rows.centre - A.times(shift[free])
    if np.abs(centre[used]).max() <= 8 * EPS * np.abs(rows.centre[used]).max():
        centre[used] = 0  # the fit is exact, and its rounding must not pass for data
    return shift, centre


def median_logs(labels: Indices, values: Array) -> tuple[Indices, Array]:
    """The labels that have finite nonzero values, and log₂ of the median magnitude for each."""
    useful = np.isfinite(values) & (values != 0)
    labels, values = labels[useful], np.abs(values[useful])
    if len(labels) > _SAMPLED:
        # Many values of one label need only a sample for their median.
        kept = (
            np.bincount(labels)[labels] < _SAMPLED / 2
            if labels.max() < len(labels)
            else np.ones(len(labels), dtype=bool)
        )
        kept[:: len(labels) // _SAMPLED] = True
        labels, values = labels[kept], values[kept]
    order = np.lexsort((values, labels))
    found, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    return found, np.log2(values[order][starts + counts // 2])


def _largest_by_block(design: Design, blocks: Indices) -> tuple[Indices, Indices, Array]:
    """For each row and each block of columns in it, the largest magnitude."""
    matrix = design.thin
    row, block = entry_rows(matrix), blocks[matrix.indices]
    starts = np.flatnonzero(np.diff(row, prepend=-1) | np.diff(block, prepend=-1))
    row, block, size = row[starts], block[starts], np.maximum.reduceat(np.abs(matrix.data), starts)
    if not design.full.size:
        return row, block, size
    starts = np.flatnonzero(np.diff(blocks, prepend=-1))
    # A sample of a dense matrix shows each block's median as well as the whole does.
    step = len(design.full) * len(starts) // 200_000 + 1
    rows, sizes = design.full_rows[::step], np.maximum.reduceat(np.abs(design.full[::step]), starts, axis=1)
    return (
        np.r_[row, np.repeat(rows, len(starts))],
        np.r_[block, np.tile(blocks[starts], len(rows))],
        np.r_[size, sizes.ravel()],
    )


class _Equations:
    """Weighted least squares in the logarithms of the units."""

    def __init__(self, unknowns: int) -> None:
        self.unknowns = unknowns
        self.count = 0
        self.entries: list[Array] = []
        self.targets: list[Array] = []
        self.weights: list[Array] = []

    def add(self, weight: float, target: Any, *terms: tuple[float, Any]) -> None:
        """Ask that Σ factor · unknown = target."""
        target, *unknowns = np.broadcast_arrays(np.atleast_1d(target), *(unknown for _, unknown in terms))
        numbers = self.count + np.arange(len(target))
        self.count += len(target)
        self.targets.append(target)
        self.weights.append(np.full(len(target), weight))
        for (factor, _), unknown in zip(terms, unknowns, strict=True):
            self.entries.append(np.array([np.full(len(target), factor), numbers, unknown]))

    def solve(self) -> Array:
        """Reweighted towards least absolute deviations, so that one stray number cannot drag all the units."""
        values, rows, columns = np.hstack(self.entries)
        matrix = sp.csr_array((values, (rows.astype(int), columns.astype(int))), (self.count, self.unknowns))
        target, stated = np.concatenate(self.targets), np.concatenate(self.weights) ** 2
        weights, small = stated, self.unknowns <= 200
        ridge = 1e-7 * (np.eye(self.unknowns) if small else sp.eye_array(self.unknowns))
        matrix = matrix.toarray() if small else matrix
        for _ in range(_REWEIGHTINGS):
            weighted = matrix.T * weights
            logs = (np.linalg.solve if small else spsolve)(weighted @ matrix + ridge, weighted @ target)
            misfit = np.abs(matrix @ logs - target)
            if (misfit[stated > _OBJECTIVE**2] <= _HARMLESS).all():
                break
            weights = stated / np.where(stated > _OBJECTIVE**2, np.maximum(misfit / _HARMLESS, 1), 1)
        return np.clip(logs, -400, 400)


def _natural_units(form: Form, rounding: float) -> Units:
    """Units that change with those of the data, so that the balanced form does not.

    Centres below `rounding` are what is left of an exact fit.
    """
    rows, blocks = form.rows, form.row_blocks
    first_column = int(blocks.max()) + 1
    columns = first_column + form.column_blocks
    components = columns.max(initial=first_column - 1) + 1 + np.arange(len(form.components))
    objective = int(components.max(initial=columns.max(initial=first_column - 1))) + 1
    equations = _Equations(objective + 1)

    row, column, size = _largest_by_block(form.design, columns)
    pairs, logs = median_logs(blocks[row] * objective + column, size)
    equations.add(_MATRIX, logs, (1, pairs // objective), (-1, pairs % objective))
    found, logs = median_logs(columns, form.cost)
    equations.add(_OBJECTIVE, logs, (1, objective), (-1, found))
    for component, unit in zip(form.components, components, strict=True):
        found, logs = median_logs(blocks, abs(component.B) @ component.gram.sizes)
        equations.add(_MATRIX, logs, (1, found), (-1, unit))
        if component.role in (Role.SQUARED, Role.SHARED):
            equations.add(_OBJECTIVE, np.log2(component.gain), (2, unit), (-1, objective))
        elif component.role is Role.BOUNDED:
            equations.add(_MATRIX, 0.0, (1, unit), (-1, blocks[component.bound_row]))
        if cost := np.abs(component.cost * component.gram.sizes).max(initial=0):
            equations.add(_OBJECTIVE, np.log2(cost), (1, objective), (-1, unit))

    is_bound = form.stated_bounds.copy()
    for cones in form.cones:
        if isinstance(cones, QuadraticCones):
            p, q, x = blocks[cones.rows[:, :3]].T
            equations.add(_MATRIX, 0.0, (1, p), (1, q), (-2, x))
            is_bound[cones.rows[:, :2]] = True
    size = np.where(rows.lower < rows.upper, np.abs(rows.centre) * (np.abs(rows.centre) > rounding) + rows.width, 0)
    for weight, chosen in [(_DATA, ~is_bound), (_BOUND, is_bound)]:
        found, logs = median_logs(blocks[chosen], size[chosen])
        equations.add(weight, logs, (1, found))
    found, logs = median_logs(blocks, rows.temperature)
    equations.add(_DATA, logs, (1, found))
    slopes = np.nan_to_num(np.array([-rows.lower, rows.upper]), posinf=0).max(axis=0)
    found, logs = median_logs(blocks, np.where(rows.softness == 0, slopes, 0))
    equations.add(_OBJECTIVE, logs, (1, objective), (-1, found))
    found, logs = median_logs(blocks, rows.softness)
    equations.add(_OBJECTIVE, logs, (2, found), (-1, objective))

    logs = equations.solve()
    row_logs, column_logs, component_logs = (
        np.round(logs[blocks]),
        np.round(logs[columns]),
        np.round(logs[components]),
    )
    for cones in form.cones:
        row_logs[cones.rows] = cones.tie_units(logs[blocks][cones.rows])
    for m in form.with_role(Role.BOUNDED):
        row_logs[form.components[m].bound_row] = component_logs[m]
    row_logs[form.own[form.own >= 0]] = column_logs[form.own >= 0]
    return Units(2.0**row_logs, 2.0**column_logs, 2.0**component_logs, float(2.0 ** np.round(logs[objective])))
