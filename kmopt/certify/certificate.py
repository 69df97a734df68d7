"""The verdict on a point, as data that also prints well."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from textwrap import fill
from types import MappingProxyType

FEASIBILITY = "primal feasibility"
DUAL_FEASIBILITY = "dual feasibility"
GAP = "gap"


@dataclass(frozen=True)
class Condition:
    """One optimality condition. Apart from feasibility, its residual is its share of the relative gap."""

    residual: float
    tolerance: float
    worst: tuple[int, ...] = ()
    """The rows that offend most, worst first, numbered within the term or constraint `where`."""
    where: str = ""

    @property
    def ok(self) -> bool:
        return bool(self.residual <= self.tolerance)


@dataclass(frozen=True)
class Certificate:
    """True if the point is feasible and its value is within the tolerance of a proven bound."""

    primal_value: float
    dual_value: float
    gap: float
    """Relative to the larger of the two values, additive constants left out."""
    _conditions: Mapping[str, Condition]
    hints: tuple[str, ...] = ()
    allowance: float = 0.0
    """The part of the absolute gap that the rounding of the data explains, and that `gap` leaves out."""
    distance: float | None = None
    """A bound on ‖f − f*‖, where the objective holds the squared norm of each function."""

    @property
    def conditions(self) -> Mapping[str, Condition]:
        """Feasibility and the gap decide `ok`; the others explain it."""
        return MappingProxyType(self._conditions)

    @property
    def ok(self) -> bool:
        return all(
            self.conditions[name].ok for name in (FEASIBILITY, DUAL_FEASIBILITY, GAP) if name in self.conditions
        )

    def __bool__(self) -> bool:
        return self.ok

    def with_hints(self, *hints: str) -> "Certificate":
        return replace(self, hints=(*hints, *self.hints))

    def __repr__(self) -> str:
        lines = [
            f"Certificate: {'optimal' if self.ok else 'NOT certified'} at tol {self.conditions[GAP].tolerance:g}",
            f"  primal value  {self.primal_value:.10g}",
            f"  dual value    {self.dual_value:.10g}",
            f"  allowance     {self.allowance:.1e} for the data's rounding",
        ]
        if self.distance is not None:
            lines.append(f"  distance      {self.distance:.1e} at most from the optimal f, in its norm")
        for name, condition in self.conditions.items():
            line = f"  {name:<25}{condition.residual:8.1e}  {'ok' if condition.ok else 'FAILS'}"
            if not condition.ok and condition.worst:
                line += f"  worst rows {', '.join(map(str, condition.worst))}"
            if not condition.ok and condition.where:
                line += f" in {condition.where}"
            lines.append(line)
        lines += [fill(hint, 100, initial_indent="  hint: ", subsequent_indent=" " * 8) for hint in self.hints]
        return "\n".join(lines)
