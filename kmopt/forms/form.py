"""The finite form of a criterion: numbers only, ready for a solver or a certificate."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from kmopt.arrays import Array, Indices, Mask
from kmopt.forms.affine import Sparse
from kmopt.forms.cones import Cones
from kmopt.forms.rows import Rows
from kmopt.functions.gram import Gram


class Role(Enum):
    """How a component's norm enters the criterion."""

    SQUARED = "the objective holds ‖h‖²/(2 gain)"
    SHARED = "the objective holds ½(Σ ‖h‖/√gain)², summed over all the shared components"
    BOUNDED = "‖h‖ ≤ s − centre on the row `bound_row`"
    FREE = "nothing penalises or bounds ‖h‖"


@dataclass(frozen=True, eq=False)
class Component:
    """One unknown h of a Hilbert space. With z its functionals' values, it adds B z to the rows."""

    gram: Gram
    B: Sparse
    cost: Array
    role: Role
    gain: float = 1.0
    bound_row: int = -1

    def pull(self, alpha: Array) -> Array:
        """The coefficients g of the function towards which the multipliers pull h."""
        return self.B.T @ alpha - self.cost

    @cached_property
    def G(self) -> Array:
        """B L: the rows as functions of w, where z = L w and ‖h‖ = ‖w‖."""
        return self.B @ self.gram.L


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise Ω(h) + Σ_m cost_mᵀz_m + costᵀu + Σ_i ψ_i(s_i) + constant, where s = Σ_m B_m z_m + A u.

    The components' roles make up Ω. The dual maximises

        constant + Σ_i rows.dual_terms(α)_i − Ω*(g),   subject to Aᵀα = cost,

    with each α_i within its row's bounds and the rows of each cone in its dual cone.
    """

    components: tuple[Component, ...]
    A: Sparse
    cost: Array
    rows: Rows
    cones: tuple[Cones, ...]
    constant: float
    own: Indices
    """For each column u_j, a row outside the cones that is exactly s = u_j, or −1."""
    row_blocks: Indices
    column_blocks: Indices
    """Labels of the rows and columns that share a unit."""
    auxiliary: Mask
    """The columns that only bound an atom."""

    def with_role(self, *roles: Role) -> list[int]:
        return [m for m, component in enumerate(self.components) if component.role in roles]

    @property
    def separable(self) -> bool:
        """Whether the rows are independent of one another, given s."""
        return not self.cones and not self.with_role(Role.BOUNDED)

    @property
    def piecewise(self) -> bool:
        """Whether it is separable and each row is piecewise linear or quadratic."""
        return self.separable and not self.rows.logistic.any()

    @cached_property
    def stated_bounds(self) -> Mask:
        """The inequalities that the user stated. Unlike data, their bounds may lie far from the solution."""
        rows = self.rows
        inequality = rows.hard & ((rows.lower == 0) | (rows.upper == 0) | (rows.width > 0))
        return inequality & (np.diff(self.A[:, self.auxiliary].indptr) == 0)

    @cached_property
    def in_cone(self) -> Mask:
        """The rows that a cone or a norm's bound governs."""
        mask = np.zeros(len(self.rows), dtype=bool)
        for cones in self.cones:
            mask[cones.rows] = True
        mask[[self.components[m].bound_row for m in self.with_role(Role.BOUNDED)]] = True
        return mask


@dataclass(frozen=True)
class Iterate:
    """A solver's answer to a form."""

    alpha: Array
    u: Array
    w: tuple[Array, ...]
    shares: Array
    """For each component, its weight on the simplex if it is shared, and otherwise 1."""

    @classmethod
    def zero(cls, form: Form) -> "Iterate":
        shares, shared = np.ones(len(form.components)), form.with_role(Role.SHARED)
        shares[shared] = 1 / max(len(shared), 1)
        w = tuple(np.zeros(component.gram.factor.rank) for component in form.components)
        return cls(np.zeros(len(form.rows)), np.zeros(len(form.cost)), w, shares)

    @classmethod
    def prescribed(cls, form: Form, alpha: Array, u: Array, shares: Array) -> "Iterate":
        """The iterate whose components are those that α prescribes."""
        pairs = zip(form.components, shares, strict=True)
        return cls(alpha, u, tuple(c.gain * share * (c.gram.L.T @ c.pull(alpha)) for c, share in pairs), shares)

    def fits(self, form: Form) -> bool:
        ranks = [component.gram.factor.rank for component in form.components]
        return (len(self.alpha), len(self.u)) == form.A.shape and list(map(len, self.w)) == ranks

    @property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in (self.alpha, self.u, self.shares, *self.w))
