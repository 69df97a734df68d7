"""Results as plain data, for `--json`."""

import json
import math
from dataclasses import fields
from typing import Any

import numpy as np

from kmopt.certify.certificate import Certificate
from kmopt.compare import Row
from kmopt.solution import Solution


def certificate_data(certificate: Certificate) -> dict[str, Any]:
    conditions = {
        name: {**vars(condition), "ok": condition.ok} for name, condition in certificate.conditions.items()
    }
    return {
        "ok": certificate.ok,
        "value": certificate.primal_value,
        "dual_value": certificate.dual_value,
        "gap": certificate.gap,
        "conditions": conditions,
        "hints": certificate.hints,
    }


def solution_data(solution: Solution) -> dict[str, Any]:
    names = ("status", "solver", "form", "solver_status", "iterations", "parameters")
    return {name: getattr(solution, name) for name in names} | certificate_data(solution.certificate)


def row_data(row: Row) -> dict[str, Any]:
    return {field.name: getattr(row, field.name) for field in fields(row) if field.name != "solution"}


def as_json(data: Any) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(_plain(data), allow_nan=False)


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple | np.ndarray):
        return [_plain(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
