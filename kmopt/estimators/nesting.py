"""scikit-learn's nested parameters, such as kernel__bandwidth, for kernels, which cannot be changed in place."""

import inspect
from collections.abc import Mapping
from typing import Any

from kmopt.errors import InputError
from kmopt.kernels import Kernel
from kmopt.kernels.algebra import Product, Sum


def _children(value: Any) -> dict[str, Any]:
    """The parts of a sum, a product or a list are k1, k2, …"""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sum | Product) or (
        isinstance(value, list | tuple) and all(isinstance(k, Kernel) for k in value)
    ):
        return {
            f"k{number}": part for number, part in enumerate(value.parts if isinstance(value, Kernel) else value, 1)
        }
    if not isinstance(value, Kernel):
        return {}
    arguments = list(inspect.signature(type(value).__init__).parameters.values())[1:]
    defaults = {a.name: a.default for a in arguments if a.kind is a.POSITIONAL_OR_KEYWORD}
    return defaults | dict(zip(defaults, value._arguments(), strict=False))


def nested(name: str, value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, child in _children(value).items():
        found |= {f"{name}__{key}": child} | nested(f"{name}__{key}", child)
    return found


def replaced(value: Any, path: str, new: Any) -> Any:
    (key, _, rest), children = path.partition("__"), _children(value)
    if key not in children and (rest or not isinstance(value, Mapping)):
        raise InputError(f"{value!r} has no parameter {key!r}; it has {', '.join(children) or 'none'}.")
    children[key] = replaced(children[key], rest, new) if rest else new
    if isinstance(value, Mapping):
        return children
    return type(value)(*children.values()) if isinstance(value, Kernel) else type(value)(children.values())
