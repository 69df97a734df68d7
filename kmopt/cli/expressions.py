"""Kernel expressions and `--set` values. They are parsed, never run as Python."""

import ast
import operator
from typing import Any

from kmopt import kernels
from kmopt.errors import InputError

KERNELS = {name: getattr(kernels, name) for name in kernels.__all__ if name not in ("Kernel", "Precomputed")}
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def parse_kernels(text: str) -> list[kernels.Kernel]:
    """The kernels in text such as "2 * Gaussian(0.5) + Linear()", or a list of such."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        found = [_value(node) for node in (tree.elts if isinstance(tree, ast.List | ast.Tuple) else [tree])]
        if not found or not all(isinstance(kernel, kernels.Kernel) for kernel in found):
            raise ValueError("it is not a kernel")
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read --kernel {text[:80]!r} ({error}); combine numbers and {', '.join(KERNELS)} "
            'with + and *, as in "Gaussian(0.5) + 2 * Linear()".'
        ) from None
    return found


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in KERNELS:
            return KERNELS[name](
                *map(_value, args), **{str(keyword.arg): _value(keyword.value) for keyword in keywords}
            )
        case ast.Name(id=name) if name in KERNELS:
            return KERNELS[name]()
    raise ValueError(f"{ast.unparse(node)[:40]} is not allowed")


def parse_settings(pairs: list[str]) -> dict[str, float | None]:
    settings: dict[str, float | None] = {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.partition("="))
        try:
            settings[name] = None if value.lower() == "none" else float(value)
        except ValueError:
            raise InputError(f"Cannot read --set {pair!r}; write NAME=NUMBER, as in --set C=10.") from None
    return settings
