"""Parts of a Gram matrix that are kept within a budget of memory, when the whole is too large or not needed.

A cache computes its own entries from the kernel, and hands out only copies and products. So no solver can change
what the checker reads, and a result differs from an uncached one only in its rounding.
"""

import numpy as np

from kmopt._util.arrays import Array, Indices
from kmopt._util.threads import in_threads
from kmopt._util.tiles import combined_rows, copy_entries, cuts
from kmopt.kernels import hooks
from kmopt.kernels.base import Kernel, require_finite
from kmopt.kernels.functionals import Functionals, gram_block, gram_tile, gram_times

# The fraction of the rows from which symmetry saves more than the copy of their samples costs.
_LARGE_SUPPORT = 1 / 4


def uncached_times(kernel: Kernel, functionals: Functionals, coef: Array) -> Array:
    """Return K coef without keeping any entry. A large support's own block is computed as one triangle."""
    is_used = coef != 0
    if is_used.mean() < _LARGE_SUPPORT or not functionals.only_values:  # derivatives have their own triangle
        return gram_times(kernel, functionals, functionals, coef)
    support, others = np.flatnonzero(is_used), np.flatnonzero(~is_used)
    product = np.empty(len(coef))
    product[support] = TileCache(kernel, functionals.take(support), 0).times(coef[support])
    product[others] = gram_times(kernel, functionals.take(others), functionals, coef)
    return product


class RowCache:
    """The most recently used rows of K, for products with sparse coefficients."""

    def __init__(self, kernel: Kernel, functionals: Functionals, entries: float) -> None:
        self.kernel, self.functionals, self.allowed = kernel, functionals, entries
        order = len(functionals)
        capacity = int(min(order, entries // order))
        self._table = np.empty((capacity, order))  # takes memory only as it is filled
        self._slots = np.full(order, -1)
        """Each row's place in the table, or −1."""
        self._places = np.arange(order)
        """Each column's place in the table."""
        self._owners = np.full(capacity, -1)
        self._last_used = np.zeros(capacity, dtype=np.intp)
        self._clock = 0

    @property
    def entries(self) -> int:
        """How many it may come to hold."""
        return self._table.size

    def times(self, coef: Array) -> Array:
        """Return K coef, and keep as many rows of its support as fit."""
        support = np.flatnonzero(coef)
        self._load(support)
        held = support[self._slots[support] >= 0]
        product = combined_rows(self._table, self._slots[held], coef[held])[self._places]
        if len(held) < len(support):
            product += uncached_times(self.kernel, self.functionals, coef * (self._slots < 0))
        return require_finite(self.kernel, product)

    def block(self, rows: Indices, columns: Indices) -> Array:
        """Return entries of K, in a new array. Rows that are not held are computed on these columns alone."""
        slots = self._slots[rows]
        held, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        if not len(held):
            return self._computed(rows, columns)
        block = np.empty((len(rows), len(columns)))
        copy_entries(self._table, slots[held], self._places[columns], block, held)
        if np.array_equal(rows, columns):
            # By symmetry, the held rows also give their own columns of the others.
            others = np.empty((len(columns), len(missing)))
            copy_entries(self._table, slots[held], self._places[rows[missing]], others, held)
            others[missing] = self._computed(rows[missing], rows[missing])
            block[missing] = others.T
        else:
            block[missing] = self._computed(rows[missing], columns)
        return block

    def _computed(self, rows: Indices, columns: Indices) -> Array:
        left = self.functionals.take(rows)
        right = left if np.array_equal(rows, columns) else self.functionals.take(columns)
        return gram_block(self.kernel, left, right)

    def _load(self, rows: Indices) -> None:
        """Compute those of the rows that are missing, in place of the least recently used others."""
        self._clock += 1
        slots = self._slots[rows]
        self._last_used[slots[slots >= 0]] = self._clock
        spare = len(self._table) - np.count_nonzero(slots >= 0)
        missing = rows[slots < 0][:spare]
        if not len(missing):
            return
        slots = np.argsort(self._last_used, kind="stable")[: len(missing)]
        evicted = self._owners[slots]
        self._slots[evicted[evicted >= 0]] = -1
        self._owners[slots] = -1
        self._compute(missing, slots)
        # Only now are the rows entered, since Ctrl-C may have left them half computed.
        self._slots[missing], self._owners[slots], self._last_used[slots] = slots, missing, self._clock

    def _compute(self, rows: Indices, slots: Indices) -> None:
        self._fill(self._table, slots, self.functionals.take(rows), self.functionals)

    def _fill(self, target: Array, slots: Indices, left: Functionals, right: Functionals) -> None:
        """Write the block between two sets of functionals into those rows of the target."""

        def fill(band: slice, part: slice) -> None:
            target[slots[band], part] = gram_tile(self.kernel, left.take(band), right.take(part))

        list(hooks.tiling(self.kernel, right.points).map(fill, len(left), len(right)))


class TileCache:
    """The tiles of one triangle of K, for products with dense coefficients. Those beyond it are recomputed."""

    def __init__(self, kernel: Kernel, functionals: Functionals, entries: float) -> None:
        self.kernel, self.functionals, self.allowed = kernel, functionals, entries
        self._tiling = hooks.tiling(kernel, functionals.points)
        self._parts = cuts(len(functionals), self._tiling.side)
        count = len(self._parts) * (len(self._parts) + 1) // 2
        size = max(part.stop - part.start for part in self._parts) ** 2
        self._table = np.empty((min(count, int(max(entries, 0) // size)), size))
        """A row for each tile that is kept. They are numbered along the bands of the lower triangle."""
        self._is_filled = np.zeros(len(self._table), dtype=bool)

    @property
    def entries(self) -> int:
        """How many it may come to hold."""
        return self._table.size

    def times(self, coef: Array) -> Array:
        """Return K coef. Each tile serves for its mirror image too."""

        def from_band(i: int) -> Array:
            band = self._parts[i]
            product = np.zeros(band.stop)
            for j, part in enumerate(self._parts[: i + 1]):
                tile = self._tile(i, j)
                product[band] += tile @ coef[part]
                if j < i:
                    product[part] = coef[band] @ tile
            return product

        total = np.zeros(len(coef))
        # The longest bands go first, so that the threads end together.
        for product in in_threads(from_band, range(len(self._parts))[::-1], self._tiling.threaded):
            total[: len(product)] += product
        return require_finite(self.kernel, total)

    def _tile(self, i: int, j: int) -> Array:
        band, part, number = self._parts[i], self._parts[j], i * (i + 1) // 2 + j
        if number >= len(self._table):
            return self._computed(band, part)
        height, width = band.stop - band.start, part.stop - part.start
        tile = self._table[number, : height * width].reshape(height, width)
        if not self._is_filled[number]:
            tile[:] = self._computed(band, part)
            self._is_filled[number] = True
        return tile

    def _computed(self, band: slice, part: slice) -> Array:
        return gram_tile(self.kernel, self.functionals.take(band), self.functionals.take(part))
