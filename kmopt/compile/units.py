"""Choosing units for a form, by a robust fit to the logarithms of its numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from kmopt._util.arrays import EPS, Array, Indices, Mask, extremes, ratio, run_starts, sums
from kmopt._util.sparse import absolute, entry_rows, from_entries
from kmopt.certify.sizes import FAR
from kmopt.compile.design import Design
from kmopt.compile.form import Form, Role
from kmopt.linalg import dense
from kmopt.model.cones import QuadraticCones

# How firmly each kind of number asks to be near 1. An inequality's bound may lie far from the
# solution, and the objective's weights must absorb ratios, such as C, that no units can remove.
_MATRIX, _DATA, _BOUND, _OBJECTIVE = 100.0, 30.0, 3.0, 1.0
# A number within this many powers of two of 1 troubles no solver.
_HARMLESS = 3.0
_REWEIGHTINGS = 10
_SAMPLED = 2_000
# A number below this fraction of the largest of its kind is taken for a 0 that rounding has spoilt.
_NOISE = 256 * EPS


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


def median_logs(labels: Indices, values: Array) -> tuple[Indices, Array]:
    """The labels that have finite nonzero values, and log₂ of the median magnitude for each."""
    useful = np.isfinite(values) & (values != 0)
    labels, values = labels[useful], np.abs(values[useful])
    if not len(labels):
        return labels, values
    if labels.min() == labels.max():  # as for one loss; it needs no sorting
        middle = len(values) // 2
        return labels[:1], np.log2(np.partition(values, middle)[middle : middle + 1])
    if len(labels) > _SAMPLED and labels.max() < len(labels):
        # Many values of one label need only a sample for their median. A stride would miss labels that take turns.
        kept = np.random.default_rng(0).random(len(labels)) * np.bincount(labels)[labels] < _SAMPLED
        labels, values = labels[kept], values[kept]
    order = np.lexsort((values, labels))
    starts = run_starts(labels[order])
    middles = order[(starts + np.concatenate([starts[1:], [len(order)]])) // 2]
    return labels[middles], np.log2(values[middles])


def _without_noise(values: Array) -> Array:
    """The magnitudes, with 0 for those that would only drag the units down to the level of rounding."""
    sizes = np.abs(values)
    return sizes * (sizes >= _NOISE * np.max(sizes, where=sizes < FAR, initial=0))


def _largest_by_block(design: Design, blocks: Indices) -> tuple[Indices, Indices, Array]:
    """For each row and each block of columns in it, the largest magnitude."""
    matrix = design.thin
    row, block = entry_rows(matrix), blocks[matrix.indices]
    starts = run_starts(row, block)
    row, block, size = row[starts], block[starts], np.maximum.reduceat(np.abs(matrix.data), starts)
    if len(size) and size.min() < _NOISE * size.max():
        # An entry that is small for its row alone, or for its column alone, only shows their units.
        in_row = extremes(np.maximum, row, size, 0.0, matrix.shape[0])[row]
        in_column = extremes(np.maximum, block, size, 0.0, blocks.max() + 1)[block]
        size = np.where(size < _NOISE * np.minimum(in_row, in_column), 0.0, size)
    if not design.full.size:
        return row, block, size
    starts = run_starts(blocks)
    # A sample of a dense matrix shows each block's median as well as the whole does.
    step = len(design.full) * len(starts) // 200_000 + 1
    rows, sizes = design.full_rows[::step], np.maximum.reduceat(np.abs(design.full[::step]), starts, axis=1)
    return (
        np.r_[row, np.repeat(rows, len(starts))],
        np.r_[block, np.tile(blocks[starts], len(rows))],
        np.r_[size, sizes.ravel()],
    )


def _cancelled(form: Form, row_block: Indices, column_block: Indices, logs: Array) -> Mask:
    """Mark the blocks of A, given by log₂ of their typical entries, that are only what cancellation has left.

    In M f(X), the offset's entries are M's row sums. If those should be 0, they are rounding beside f's own.
    """
    sizes = 2.0**logs
    if not len(sizes) or not form.components or sizes.min() >= _NOISE * sizes.max():
        return np.zeros(len(sizes), dtype=bool)
    of_functions = sum(absolute(component.B) @ component.gram.sizes for component in form.components)
    in_rows = extremes(np.maximum, form.row_blocks, np.asarray(of_functions), 0.0, form.row_blocks.max() + 1)
    in_columns = extremes(np.maximum, column_block, sizes, 0.0, column_block.max() + 1)
    return sizes < _NOISE * np.minimum(in_rows[row_block], in_columns[column_block])


class _Equations:
    """Weighted least squares in the logarithms of the units."""

    def __init__(self, unknowns: int) -> None:
        self.unknowns = unknowns
        self.count = 0
        self.entries: list[Array] = [np.zeros((3, 0))]
        self.targets: list[Array] = [np.zeros((2, 0))]

    def add(self, weight: float, target: Any, *terms: tuple[float, Any]) -> None:
        """Ask that Σ factor · unknown = target."""
        if not (count := np.broadcast(target, *(unknown for _, unknown in terms)).size):
            return
        targets, numbers = np.empty((2, count)), np.arange(self.count, self.count + count)
        targets[0], targets[1] = target, weight
        self.targets.append(targets)
        self.count += count
        for factor, unknown in terms:
            entries = np.empty((3, count))
            entries[0], entries[1], entries[2] = factor, numbers, unknown
            self.entries.append(entries)

    def solve(self) -> Array:
        """Reweighted towards least absolute deviations, so that one stray number cannot drag all the units."""
        entries, (target, stated) = np.concatenate(self.entries, axis=1), np.concatenate(self.targets, axis=1)
        (rows, columns), shape = entries[1:].astype(np.intp), (self.count, self.unknowns)
        weights = stated = stated**2
        if small := self.unknowns <= 200:
            matrix: Any = sums(rows * self.unknowns + columns, entries[0], math.prod(shape)).reshape(shape)
        else:
            matrix = from_entries(entries[0], rows, columns, shape)
        ridge = 1e-7 * (np.eye(self.unknowns) if small else sp.eye_array(self.unknowns))
        for _ in range(_REWEIGHTINGS):
            weighted = matrix.T * weights
            system = weighted @ matrix + ridge, weighted @ target
            logs = dense.solve(*system) if small else spsolve(*system)
            misfit = np.abs(matrix @ logs - target)
            if (misfit[stated > _OBJECTIVE**2] <= _HARMLESS).all():
                break
            weights = stated / np.where(stated > _OBJECTIVE**2, np.maximum(misfit / _HARMLESS, 1), 1)
        return logs.clip(-400, 400)


def natural_units(form: Form, rounding: float) -> Units:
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
    row_block, column_block = np.divmod(pairs, objective)
    real = ~_cancelled(form, row_block, column_block, logs)
    equations.add(_MATRIX, logs[real], (1, row_block[real]), (-1, column_block[real]))
    found, logs = median_logs(columns, _without_noise(form.cost))
    equations.add(_OBJECTIVE, logs, (1, objective), (-1, found))
    for component, unit in zip(form.components, components, strict=True):
        found, logs = median_logs(blocks, absolute(component.B) @ component.gram.sizes)
        equations.add(_MATRIX, logs, (1, found), (-1, unit))
        if component.role in (Role.SQUARED, Role.MKL):
            equations.add(_OBJECTIVE, np.log2(component.inverse_weight), (2, unit), (-1, objective))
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
    size = _without_noise(size)
    for weight, chosen in [(_DATA, ~is_bound), (_BOUND, is_bound)]:
        found, logs = median_logs(blocks[chosen], size[chosen])
        equations.add(weight, logs, (1, found))
    found, logs = median_logs(blocks, rows.smooth_scales)
    equations.add(_DATA, logs, (1, found))
    slopes = np.maximum(*(np.where(np.isinf(cap), 0, cap) for cap in (-rows.lower, rows.upper)))
    if rows.smooth_terms is not None:
        slopes = np.where(rows.smooth, ratio(rows.smooth_terms.weight, rows.smooth_scales), slopes)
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
