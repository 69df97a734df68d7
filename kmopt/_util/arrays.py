"""Checked, read-only copies of the caller's numbers, and the guard on memory."""

import numbers
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kmopt._util.memory import available_memory
from kmopt.errors import InputError

Array = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(float).eps)

# The large arrays that `as_numbers` has made, by id. Samples pass through it several times, and need one copy only.
_checked: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
_WORTH_REMEMBERING = 10_000


def frozen(array: Any) -> Any:
    """Return a copy that nobody can write to."""
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def read_only(array: Array) -> Array:
    """Lock an array that the solvers and the checker share, so that neither can change it for the other."""
    array.flags.writeable = False
    return array


def as_numbers(value: Any, name: str) -> Array:
    """Return `value` as finite floats of any shape."""
    if value is None:
        raise InputError(f"{name} is None; pass numbers.")
    known = _checked.get(id(value))
    if known is not None and known is value and not known.flags.writeable:
        return known
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; remove or fill them.")
    if sp.issparse(value):
        require_memory(2.0 * np.prod(value.shape, dtype=float), f"A dense copy of {name}")
    try:
        array = np.asarray(value.toarray() if sp.issparse(value) else value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(float, order="C")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}); convert it first.") from None
    if not np.isfinite(array).all():
        first = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0])
        kind = "NaN" if np.isnan(np.atleast_1d(array)[first]) else "infinity"
        where = f" in row {first[0]}" if array.ndim else ""
        raise InputError(f"{name} holds {kind}{where}; remove or replace it with a finite number.")
    array += 0.0  # this turns -0.0 into 0.0, so equal arrays have equal bytes
    array.flags.writeable = False
    if array.size >= _WORTH_REMEMBERING:
        _checked[id(array)] = array
    return array


def as_points(value: Any, name: str = "X") -> Array:
    """Return samples as an (n, d) array; a 1-D array is n samples of one feature."""
    array = as_numbers(value, name)
    if array.ndim > 2:
        raise InputError(f"{name} has shape {array.shape}; reshape it to (samples, features).")
    if array.size == 0:
        missing = "rows" if len(array) == 0 else "columns"
        raise InputError(f"{name} has no {missing}; pass at least one sample with one feature.")
    return array if array.ndim == 2 else array.reshape(-1, 1)


def as_vector(value: Any, name: str, size: int, per: str = "row of X") -> Array:
    """Return `value` with shape (size,); a single column is accepted."""
    array = as_numbers(value, name)
    if array.shape not in [(size,), (size, 1)] and not (array.ndim == 0 and size == 1):
        raise InputError(f"{name} has shape {array.shape}, not ({size},); pass one entry for each {per}.")
    return array.reshape(size)


def as_shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return `value` with that shape, from which it may differ in axes of length 1."""
    array = as_numbers(value, name)
    if np.squeeze(array).shape != tuple(n for n in shape if n != 1):
        raise InputError(f"{name} has shape {array.shape}; pass shape {shape}.")
    return array.reshape(shape)


def as_scalar(value: Any, name: str, *, zero: bool = False) -> float:
    """Return a finite positive number, or a nonnegative one if `zero` is allowed."""
    if isinstance(value, float | int) and 0 < value < 1e300:
        return float(value)
    array = as_numbers(value, name)
    if array.ndim or array < 0 or (array == 0 and not zero):
        wanted = "nonnegative" if zero else "positive"
        raise InputError(f"{name} is {value!r}; pass one {wanted} number.")
    return float(array)


def as_count(value: Any, name: str, least: int = 0) -> int:
    """Return a whole number that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < least:
        raise InputError(f"{name} is {value!r}; pass a whole number, {least} or more.")
    return int(float(value))


def require_memory(entries: float, what: str, way_out: str = "use fewer rows or centres") -> None:
    """Refuse, before it is allocated, work that needs `entries` floats and would not fit."""
    needed = 8 * entries
    if needed > 1e8 and needed > (available := available_memory()):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is free; {way_out}."
        )


def marked(count: int, places: Indices) -> Mask:
    mask = np.zeros(count, dtype=bool)
    mask[places] = True
    return mask


def all_but(count: int, removed: Indices) -> Indices:
    """The numbers below `count`, without some. It is far quicker than a difference of sets."""
    return (~marked(count, removed)).nonzero()[0]


def sums(labels: Indices, values: Array, count: int) -> Array:
    """The sum of the values that have each label below `count`."""
    return np.bincount(labels, values, count).astype(float, copy=False)  # of no values, it would be integers


def extremes(reduce: np.ufunc, labels: Indices, values: Array, start: float, count: int) -> Array:
    """The least or greatest value that has each label, or `start` if that lies beyond."""
    result = np.full(count, start)
    reduce.at(result, labels, values)
    return result


def has_ties(values: Array) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def row_labels(table: Array) -> Indices:
    """A label for each row, from 0 up, that equal rows share. It is several times quicker than `np.unique`."""
    order = np.lexsort(table.T[::-1])
    table, labels = table[order], np.zeros(len(table), dtype=np.intp)
    labels[order[1:]] = np.cumsum((table[1:] != table[:-1]).any(axis=1))
    return labels


def row_labels_within(groups: Indices, table: Array) -> Indices:
    """A label for each row, from 0 up, that equal rows of one group share. Groups are numbered from 0 up."""
    return _split(groups, lambda rows: row_labels(np.column_stack([groups[rows], table[rows]])))


def wide_row_labels(table: Array) -> Indices:
    """As `row_labels`, in no particular order. Rows are compared as strings of bytes, which suits many columns."""

    def by_bytes(rows: Indices) -> Indices:
        strings = np.ascontiguousarray(table[rows]).view(np.dtype((np.void, table.shape[1] * table.itemsize)))
        return np.unique(strings.ravel(), return_inverse=True)[1]

    # Rows that differ in a weighted sum of a few spread columns need no further look.
    some = np.ascontiguousarray(table[:, :: table.shape[1] // 32 + 1])
    with np.errstate(all="ignore"):
        fingerprints = (some * np.sqrt(np.pi + np.arange(some.shape[1]))).sum(axis=1)
    return _split(np.unique(fingerprints, return_inverse=True)[1], by_bytes)


def _split(groups: Indices, labels_of: Callable[[Indices], Indices]) -> Indices:
    """Give a row that is alone in its group a label of its own, and leave the other rows to `labels_of`."""
    others = np.flatnonzero(np.bincount(groups)[groups] > 1)
    labels = np.arange(len(groups))
    labels[others] = len(groups) + labels_of(others)
    return ranks(labels)


def run_starts(first: NDArray[Any], second: NDArray[Any] | None = None) -> Indices:
    """Where each run of equal keys, or of equal pairs of keys, begins."""
    begins = np.ones(len(first), dtype=bool)
    begins[1:] = first[1:] != first[:-1]
    if second is not None:
        begins[1:] |= second[1:] != second[:-1]
    return begins.nonzero()[0]


def ranks(labels: Indices) -> Indices:
    """The labels renumbered from 0 in their order, without gaps. Their range must be short."""
    places = labels - labels.min(initial=0)
    return (np.bincount(places) > 0).cumsum()[places] - 1


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def ratio(top: Any, bottom: Any) -> Any:
    """Divide, with 0/0 = 0 and x/0 = ±inf."""
    if isinstance(top, float) and isinstance(bottom, float):
        return np.float64(top) / bottom if top else np.float64(0)
    return np.where(np.equal(top, 0), 0.0, np.divide(top, bottom))
