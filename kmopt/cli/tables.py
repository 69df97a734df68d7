"""Numbers from a table with a header row."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from kmopt.arrays import Array
from kmopt.errors import InputError
from kmopt.extras import optional

_WAYS_OUT = ", remove the row, or choose columns with --features"


@dataclass(frozen=True)
class Dialect:
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    sheet: str | None = None


def read_cells(path: Path, dialect: Dialect) -> Any:
    """The file's cells as stripped text, indexed by row number, without its empty rows and columns."""
    try:
        cells = (_from_workbook if path.suffix.lower() == ".xlsx" else _from_text)(path, dialect)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    cells = cells.fillna("").map(str.strip)
    filled = cells != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _from_text(path: Path, dialect: Dialect) -> Any:
    try:
        text = path.read_text(dialect.encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as {dialect.encoding} text ({error}); name its --encoding.") from None
    # pandas judges the separator from the first line that it reads, so that must be the header, and must hold one.
    start, header = next(
        ((k, line) for k, line in enumerate(text.split("\n")) if k >= dialect.skip_rows and line.strip()), (0, "")
    )
    separator = dialect.separator or (None if set(header) & set(",;\t") else ",;"[dialect.decimal == ","])
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            engine="python",
            skiprows=start,
            skip_blank_lines=False,
            skipinitialspace=True,
            header=None,
            dtype=str,
            keep_default_na=False,
        )
    except (ValueError, csv.Error, re.error) as error:
        raise InputError(
            f"Cannot split {path} into columns ({str(error).strip()}); it needs a header and rows of equal length. "
            "Use --skip-rows for lines above the header, --separator if it was misjudged, or --decimal , for "
            "decimal commas."
        ) from None
    return cells.set_axis(cells.index + 1 + start)


def _from_workbook(path: Path, dialect: Dialect) -> Any:
    """pandas would give nothing for an error or for a formula without a result, and so lose their rows."""
    load = optional("openpyxl", "xlsx").load_workbook
    try:
        results, formulas = (
            {sheet.title: pd.DataFrame(sheet.values, dtype=object) for sheet in load(path, data_only=computed)}
            for computed in (True, False)
        )
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}); save it again as .xlsx or .csv.") from None
    names = [
        name for name, cells in formulas.items() if cells.notna().any(axis=None) and dialect.sheet in (None, name)
    ]
    if len(names) != 1:
        raise InputError(f"{path} has the sheets {list(formulas)}; choose one that holds data with --sheet.")
    cells = results[names[0]].where(results[names[0]].notna(), formulas[names[0]]).map(str, na_action="ignore")
    return cells.set_axis(cells.index + 1).iloc[dialect.skip_rows :].astype(object)


def as_floats(cells: Any, dialect: Dialect, where: str, otherwise: str = "") -> Array:
    """A column of cells as finite numbers."""
    swapped = cells.str.translate(str.maketrans(",.", ".,")) if dialect.decimal == "," else cells
    wrong = ~np.isfinite(pd.to_numeric(swapped, errors="coerce").to_numpy(dtype=float))
    if wrong.any():
        row, text = cells.index[wrong][0], cells[wrong].iloc[0]
        found = f"holds {text!r}, not a finite number" if text else "is empty"
        way_out = (
            "pass --decimal , if that comma is a decimal mark"
            if "," in text and dialect.decimal == "."
            else "save the workbook from a spreadsheet, which computes its formulas"
            if text.startswith("=")
            else "correct it"
        )
        raise InputError(f"Row {row} of {where} {found}; {way_out}{otherwise}.")
    return swapped.to_numpy().astype(float)  # to_numeric may lose the last digit


class Table:
    """Columns are found by name, whatever its letter case."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path, self._dialect = path, dialect
        cells = read_cells(path, dialect)
        if len(cells) < 2:
            raise InputError(f"{path} has no rows of data; it needs a header and at least one row.")
        self.names: list[str] = cells.iloc[0].tolist()
        self._cells = cells.iloc[1:]

    def position(self, name: str) -> int:
        exact = [k for k, own in enumerate(self.names) if own == name.strip()]
        found = exact or [k for k, own in enumerate(self.names) if own.casefold() == name.strip().casefold()]
        if len(found) > 1:
            raise InputError(f"{self._path} has {len(found)} columns named {name!r}; rename all but one.")
        if not found:
            raise InputError(
                f"{self._path} has no column {name!r}; its header reads {self.names}. If that is not its header, "
                "add one, or use --skip-rows, --separator or --encoding."
            )
        return found[0]

    def others(self, taken: Sequence[int]) -> list[int]:
        """The remaining columns, which all need a name of their own: a nameless one is often a row index."""
        positions = [k for k in range(len(self.names)) if k not in taken]
        for k in positions:
            if not self.names[k]:
                raise InputError(
                    f"Column {k + 1} of {self._path} has no name; name it, or choose columns with --features."
                )
            self.position(self.names[k])
        if not positions:
            raise InputError(f"{self._path} has no column left for the features; check --separator.")
        return positions

    @property
    def cells(self) -> Any:
        return self._cells.set_axis(self.names, axis=1)

    def signs(self, position: int, positive: str) -> Array:
        """+1 for that label, and −1 for the one other."""
        cells = self._cells.iloc[:, position]
        labels, where = sorted(set(cells)), f"column {self.names[position]!r} in {self._path}"
        if "" in labels:
            raise InputError(f"Row {cells.index[cells == ''][0]} of {where} is empty; fill it or remove the row.")
        if len(labels) != 2 or positive not in labels:
            raise InputError(f"--positive {positive} must be one of two labels, but {where} holds {labels[:6]}.")
        return np.where(cells == positive, 1.0, -1.0)

    def numbers(self, positions: Sequence[int]) -> Array:
        return np.column_stack(
            [
                as_floats(
                    self._cells.iloc[:, k], self._dialect, f"column {self.names[k]!r} in {self._path}", _WAYS_OUT
                )
                for k in positions
            ]
        )
