"""Changing a form's origin and units so that its numbers are near 1 before any solver sees it."""

from dataclasses import replace

import numpy as np

from kmopt._util.arrays import EPS, Array
from kmopt._util.sparse import scaled
from kmopt.compile.form import Form, Iterate
from kmopt.compile.units import Units, natural_units
from kmopt.linalg.dense import least_squares

_MOST_FITTED_COLUMNS = 500
# A box this many half-widths from 0 only marks its column's origin.
_FAR_FROM_ZERO = 1e3


class Scaling:
    """A form in other units, with the data's fit by the unpenalised columns subtracted."""

    def __init__(self, original: Form, units: Units | None = None, like: "Scaling | None" = None) -> None:
        """`like` lends its units and its origin; `units` lends only those."""
        self.original = original
        self.units: Units
        self.shift: Array
        if like is None:
            self.shift, centre = _fit_by_free_columns(original)
        elif original.rows.centre is like.original.rows.centre:
            units, self.shift, centre = like.units, like.shift, like.form.rows.centre * like.units.rows
        else:
            units, self.shift, centre = (
                like.units,
                like.shift,
                original.rows.centre - original.design.times(like.shift),
            )
        centred = replace(original, rows=replace(original.rows, centre=centre))
        self.units = units = units or natural_units(centred, 8 * EPS * np.abs(original.rows.centre - centre).max())
        self.constant = original.constant + original.cost @ self.shift
        """What the original's value adds to `units.objective` times this form's."""
        components = tuple(
            replace(
                component,
                B=scaled(component.B, unit / units.rows),
                cost=component.cost * (unit / units.objective),
                inverse_weight=component.inverse_weight * units.objective / unit**2,
            )
            for component, unit in zip(original.components, units.components, strict=True)
        )
        self.form: Form = replace(
            original,
            components=components,
            design=original.design.scaled(1 / units.rows, units.columns),
            cost=original.cost * units.columns / units.objective,
            rows=centred.rows.rescaled(1 / units.rows, 1 / units.objective),
            constant=0.0,
        )

    def restore(self, iterate: Iterate) -> Iterate:
        units = self.units
        w = iterate.w and tuple(w * unit for w, unit in zip(iterate.w, units.components, strict=True))
        alpha = iterate.alpha * (units.objective / units.rows)
        return Iterate(alpha, iterate.u * units.columns + self.shift, w, iterate.mkl_weights, iterate.factors)

    def convert(self, iterate: Iterate) -> Iterate:
        units = self.units
        w = iterate.w and tuple(w / unit for w, unit in zip(iterate.w, units.components, strict=True))
        alpha = iterate.alpha * (units.rows / units.objective)
        errors = None if iterate.errors is None else iterate.errors / units.rows
        return Iterate(
            alpha, (iterate.u - self.shift) / units.columns, w, iterate.mkl_weights, iterate.factors, errors
        )


def _fit_by_free_columns(form: Form) -> tuple[Array, Array]:
    """The least-squares fit of the rows' centres by the columns that may have an origin, and the residual."""
    rows, shift = form.rows, np.zeros(len(form.cost))
    # A column's own row mostly ties it to 0 or to a bound, but it may instead hold a datum that is far from 0.
    holds_datum = (rows.lower < 0) & (rows.upper > 0) & (np.abs(rows.centre) > _FAR_FROM_ZERO * rows.width)
    free = np.flatnonzero(((form.own < 0) | holds_datum[form.own]) & ~form.auxiliary)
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
    centre, largest = rows.centre, np.abs(rows.centre[used]).max()
    for _ in range(2):  # if little is left, a second pass recovers the last digits
        shift[free] += least_squares(block / sizes, centre[used], cutoff=1e-6) / sizes
        centre = rows.centre - A.times(shift[free])
        if (left := np.abs(centre[used]).max()) > 1e-3 * largest:
            break
    if left <= 8 * EPS * largest:
        centre[used] = 0  # the fit is exact, and its rounding must not pass for data
    return shift, centre
