"""Moving a cvxpy problem to another process, and its solution back."""

import copyreg
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import ID_COUNTER


def pickled(holder: Any) -> bytes:
    """Pickle an object that holds cvxpy problems. Their parameters arrive as plain ones, without values."""
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(_AfterIds(holder))
    return stream.getvalue()


def pickled_whole(holder: Any, recipes: Mapping[int, Any]) -> bytes:
    """Pickle an object that holds cvxpy expressions, with their parameters as they are.

    An array whose id is in `recipes` is not stored, but made again as that result of `__reduce__` says.
    """
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | {
        np.ndarray: lambda array: recipes.get(id(array)) or array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    }
    pickler.dump(_AfterIds(holder))
    return stream.getvalue()


def solution_values(problem: Any) -> list[Any]:
    """Return the values of a solved problem's variables and multipliers."""
    return [leaf.value for leaf in _unknowns(problem)]


def store_solution(problem: Any, values: Sequence[Any]) -> None:
    """Give a problem the `solution_values` of its copy, as a solve would."""
    for leaf, value in zip(_unknowns(problem), values, strict=True):
        leaf.save_value(value)


def _unknowns(problem: Any) -> list[Any]:
    multipliers = [dual for constraint in problem.constraints for dual in constraint.dual_variables]
    return [*problem.variables(), *multipliers]


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # A parameter may compute its value by a callback, which cannot travel.
        if isinstance(obj, cp.Parameter):
            return _plain_parameter, (obj.shape, obj.id, obj.is_nonneg(), obj.is_nonpos())
        return NotImplemented


def _plain_parameter(shape: tuple[int, ...], key: int, nonneg: bool, nonpos: bool) -> Any:
    return cp.Parameter(shape, id=key, nonneg=nonneg, nonpos=nonpos)


class _AfterIds:
    """Unpickles as its content, and moves the receiving process's counter of ids past the sender's.

    Otherwise the variables that cvxpy adds in compiling would take the ids of the problem's own.
    """

    def __init__(self, content: Any) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _skip_ids, (ID_COUNTER.count, self._content)


def _skip_ids(count: int, content: Any) -> Any:
    ID_COUNTER.count = max(ID_COUNTER.count, count)
    return content
