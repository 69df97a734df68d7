"""Cutting a large matrix into tiles that fit a cache, and copying or combining its parts."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from kmopt._util.arrays import Array, Indices
from kmopt._util.threads import cores, in_threads

Result = TypeVar("Result")

# Smaller arrays do not repay loading the compiled loops.
WORTH_COMPILED = 30_000
# Copying or adding fewer entries does not repay starting threads.
_WORTH_THREADS = 1_000_000
# This many entries fit a core's cache.
_BAND_ENTRIES = 50_000


def cuts(count: int, most: int) -> list[slice]:
    """Cut a range into nearly equal parts of at most that length."""
    parts = max(math.ceil(count / most), 1)
    return [slice(*ends) for ends in pairwise(count * k // parts for k in range(parts + 1))]


def bands(table: Any, rows: int) -> list[slice]:
    """Cut that many rows of a table into parts that fit a cache, if it is a dense array. Others stay whole."""
    return cuts(rows, math.ceil(_BAND_ENTRIES / table.shape[1])) if isinstance(table, np.ndarray) else [slice(rows)]


@dataclass(frozen=True)
class Tiling:
    """The number of entries in a tile, and whether several threads may compute tiles at once."""

    entries: int
    threaded: bool
    is_square: bool = False
    """Whether a thin matrix gets small tiles, and not long ones, so that each tile's samples fit a cache too."""

    @property
    def side(self) -> int:
        return math.isqrt(self.entries)

    def map(self, work: Callable[[slice, slice], Result], rows: int, columns: int) -> Iterator[Result]:
        """Yield work(rows, columns) for each tile of a matrix, in order."""
        height = width = self.side
        if not self.is_square:
            height, width = max(height, self.entries // max(columns, 1)), max(width, self.entries // max(rows, 1))
        tiles = [(band, part) for band in cuts(rows, height) for part in cuts(columns, width)]
        return in_threads(lambda tile: work(*tile), tiles, self.threaded)


def _by_cores(work: Callable[[slice], None], count: int, entries: int) -> None:
    """Call `work` on parts of a range, with one part for each core if there are many entries."""
    parts = cores() if entries >= _WORTH_THREADS else 1
    list(in_threads(work, cuts(count, math.ceil(count / parts) or 1)))


def submatrix(matrix: Array, rows: Indices, columns: Indices) -> Array:
    """Copy those entries. NumPy would first copy the whole rows."""
    if len(rows) * matrix.shape[1] < WORTH_COMPILED:
        return matrix[rows].take(columns, axis=1)
    part = np.empty((len(rows), len(columns)), dtype=matrix.dtype)
    copy_entries(matrix, rows, columns, part, np.arange(len(rows)))
    return part


def copy_entries(matrix: Array, rows: Indices, columns: Indices, target: Array, places: Indices) -> None:
    """Set target[places] to those entries of the matrix."""
    from kmopt._util import gather

    def copy(band: slice) -> None:
        gather.copy_entries(matrix, rows[band], columns, target, places[band])

    _by_cores(copy, len(rows), len(rows) * len(columns))


def combined_rows(matrix: Array, rows: Indices, weights: Array) -> Array:
    """Return weights @ matrix[rows], without a copy of the rows."""
    if len(rows) * matrix.shape[1] < WORTH_COMPILED:
        return weights @ matrix[rows]
    from kmopt._util import gather

    total = np.zeros(matrix.shape[1])

    def add(part: slice) -> None:
        gather.add_rows(matrix, rows, weights, total[part], part.start)

    _by_cores(add, len(total), len(rows) * len(total))
    return total
