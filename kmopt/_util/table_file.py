"""A table in a temporary file, from which other processes read its rows. That is quicker than sending them."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from kmopt._util.arrays import Array, Indices, read_only


class TableFile:
    """Writes the table to a file that only its owner can read. `close` removes it."""

    def __init__(self, table: Array) -> None:
        self._folder = TemporaryDirectory(prefix="kmopt-", ignore_cleanup_errors=True)
        self._path = str(Path(self._folder.name) / "table.npy")
        try:
            np.save(self._path, table)
        except OSError:
            self.close()
            raise

    def recipe(self, rows: Indices) -> tuple[Callable[..., Array], tuple[Any, ...]]:
        """A function that reads those rows, and its arguments, as `__reduce__` gives them."""
        return _read, (self._path, rows)

    def close(self) -> None:
        self._folder.cleanup()


def _read(path: str, rows: Indices) -> Array:
    return read_only(np.asarray(np.load(path, mmap_mode="r"))[rows])
