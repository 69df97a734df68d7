"""The residuals of the KKT conditions at an answer as it was given, in the problem's own units.

Its part of the gap says how much a condition matters. These say what is wrong, in numbers that the
author of a solver can print from their own code.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmopt._util.arrays import Array, Mask
from kmopt.compile.form import Role
from kmopt.compile.reduction import Reduction
from kmopt.losses.loss import Loss
from kmopt.model.text import brief

# A multiplier this close to 0 or to its bound, relative to the largest, may count as being there.
_ON_BOUND = 1e-3
# Multipliers that agree to this fraction of the largest differ by rounding alone.
_SAME = 1e-9


@dataclass(frozen=True)
class Residual:
    """A condition's largest residual. `relative` is free of units, where the condition has such a measure."""

    absolute: float | None
    detail: str
    relative: float = 0.0


def term_of(reduction: Reduction, row: int) -> tuple[int, str]:
    """Return a paired row's number within its term or constraint, and the name of that."""
    node, entry = reduction.describe_row(row)
    return entry, "" if node is None else reduction.statement.labels.get(node.id) or brief(node)


def coefficient_unit(reduction: Reduction) -> float | None:
    """Return the c with coef = c α, if the multipliers of the rows on f are its coefficients up to a factor."""
    form = reduction.form
    if reduction.verbatim or not (len(form.components) == 1 or reduction.shares_one_expansion):
        return None
    first, pool = form.components[0], reduction.pools[0]
    first = first.in_features.stated if first.in_features else first
    same_weights = all(c.inverse_weight == first.inverse_weight for c in form.components[1:])
    if first.role not in (Role.SQUARED, Role.MKL) or not same_weights:
        return None
    if first.combination is not None:
        return None
    one_row_each = first.B.nnz == np.count_nonzero(reduction.on_values) <= len(first.gram)
    if not one_row_each or first.cost.any() or pool.known.any() or pool.mixing.size > 1:
        return None
    return first.inverse_weight / abs(pool.mixing.item())


def curved_rows(rows: Loss) -> Mask:
    """The rows whose loss is differentiable, so that s determines the multiplier."""
    return (rows.softness > 0) | rows.smooth


class Residuals:
    """Compares the paired rows' multipliers `alpha` with those rows' values `s`, where they are `known`.

    Each method measures one condition. Given `where`, the term that the condition already names or "", it
    describes the worst row; given None it only says what it measures, which is quicker.
    """

    def __init__(self, reduction: Reduction, s: Array, known: Mask, alpha: Array) -> None:
        self.reduction = reduction
        self.s = s
        self.rows = rows = reduction.paired_rows
        self.alpha = alpha[: len(rows)]
        self.clipped = rows.clip(self.alpha)
        self.errors, curved = s - rows.centre, curved_rows(rows)
        self.smooth, self.kinked = known & curved, known & ~curved
        self.kinked_losses = self.kinked & ~rows.hard
        self.unit = coefficient_unit(reduction)

    @cached_property
    def _units(self) -> Array:
        """What turns each row's multiplier into the user's terms."""
        return np.where(self.reduction.on_values, self.unit or 1.0, 1.0)

    def _is_coef(self, row: int) -> bool:
        return self.unit is not None and bool(self.reduction.on_values[row])

    def _place(self, row: int, where: str) -> str:
        entry, term = term_of(self.reduction, row)
        return f"row {entry}" if term in (where, "") else f"row {entry} of {term}"

    def _multiplier(self, row: int) -> str:
        value = self.alpha[row] * self._units[row] + 0.0
        return f"α = {value:.4g}" if self._is_coef(row) else f"the multiplier {value:.4g}"

    @cached_property
    def gaps(self) -> Array:
        """Each row's term of the duality gap."""
        return self.rows.gaps(self.s, self.clipped)

    def gaps_at(self, alpha: Array) -> Array:
        """Return `gaps` for other multipliers, which mostly differ by rounding alone."""
        alpha = alpha[: len(self.rows)]
        is_same = np.abs(alpha - self.clipped).max(initial=0) <= _SAME * np.abs(alpha).max(initial=0)
        return self.gaps if is_same else self.rows.gaps(self.s, alpha)

    @cached_property
    def excess(self) -> Array:
        """By how much each multiplier lies outside its bounds."""
        return np.abs(self.alpha - self.clipped) * self._units

    def bounds(self, where: str | None) -> Residual:
        """Measure dual feasibility: each multiplier lies within its bounds, and has the right sign."""
        largest = float(self.excess.max(initial=0))
        relative = self.excess.sum() / np.abs(self.alpha * self._units).sum() if largest else 0.0
        if where is None or not largest:
            return Residual(largest, "a multiplier's excess over its bounds", relative)
        row = int(self.excess.argmax())
        place = self._place(row, where)
        bound = abs(self.clipped[row]) * self._units[row]
        if bound:
            subject = "|α|" if self._is_coef(row) else "the multiplier"
            detail = f"{subject} exceeds its bound {bound:.4g} by {largest:.4g} in {place}"
        elif self.rows.lower[row] == self.rows.upper[row]:
            detail = f"{self._multiplier(row)} must be 0 in {place}"
        else:
            detail = f"{self._multiplier(row)} has the wrong sign in {place}"
        return Residual(largest, detail, relative)

    def slopes(self, where: str | None) -> Residual:
        """Measure stationarity: each multiplier equals its loss's slope."""
        asked = self.rows.multipliers_at(self.s) * self._units
        misses = np.where(self.smooth, np.abs(self.alpha * self._units - asked), 0)
        row = int(misses.argmax())
        if where is None or not misses[row]:
            return Residual(float(misses[row]), "a multiplier's distance from its loss's slope")
        place = self._place(row, where)
        detail = f"{self._multiplier(row)} in {place}, where the loss's slope asks for {asked[row] + 0.0:.4g}"
        return Residual(float(misses[row]), detail)

    def products(self, where: str | None) -> Residual:
        """Measure complementary slackness: each multiplier times its slack is 0."""
        products = np.where(self.kinked, self.gaps, 0)
        row = int(products.argmax())
        if where is None or not products[row]:
            return Residual(float(products[row]), "multiplier × slack")
        place = self._place(row, where)
        what = "the residual" if self.reduction.on_values[row] else "the argument"
        detail = f"multiplier × slack in {place}, with {self._multiplier(row)} and {what} {self.errors[row]:.4g}"
        return Residual(float(products[row]), detail)

    def pattern(self, where: str | None) -> Residual:
        """Measure the support pattern: each residual lies where its multiplier allows, as SMO tests."""
        rows, alpha = self.rows, self.clipped
        near = _ON_BOUND * np.abs(alpha).max()
        least = np.where(alpha >= rows.upper - near, -np.inf, np.where(alpha < -near, rows.width, -rows.width))
        most = np.where(alpha <= rows.lower + near, np.inf, np.where(alpha > near, -rows.width, rows.width))
        misses = np.where(self.kinked_losses, np.maximum(np.maximum(least - self.errors, self.errors - most), 0), 0)
        row = int(misses.argmax())
        if where is None or not misses[row]:
            return Residual(float(misses[row]), "a residual's distance from where its multiplier puts it")
        low, high = least[row] + 0.0, most[row] + 0.0
        if low == high:
            allowed = f"of {low:.4g}"
        elif self.errors[row] < low:
            allowed = f"of at least {low:.4g}"
        else:
            allowed = f"of at most {high:.4g}"
        place = self._place(row, where)
        detail = f"{self._multiplier(row)} in {place} needs a residual {allowed}, not {self.errors[row]:.4g}"
        return Residual(float(misses[row]), detail)
