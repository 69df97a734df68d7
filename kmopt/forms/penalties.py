"""Recognising how each norm enters a system: squared, shared among kernels, bounded, or not at all."""

from dataclasses import dataclass, replace

import numpy as np

from kmopt.arrays import Array, Indices, all_but, marked
from kmopt.forms.cones import QuadraticCones
from kmopt.forms.form import Role
from kmopt.forms.sparse import entry_rows
from kmopt.forms.system import Multipliers, System


@dataclass(frozen=True)
class KernelWeights:
    """The variables d of Σ ‖f_m‖²/d_m under one budget. The form holds them as shares of that budget."""

    norms: Indices
    columns: Indices
    per_share: Array
    budget_ramp: int
    budget: float
    floor_ramps: Indices
    floor_members: Indices
    floor_slopes: Array


@dataclass(frozen=True)
class Penalties:
    """The role and gain of each norm column, and the way back to the system that still held them."""

    roles: dict[int, tuple[Role, float]]
    weights: KernelWeights | None
    kept_ramps: Indices
    kept_conic: Indices
    sizes: tuple[int, int]

    def restore_multipliers(self, multipliers: Multipliers, merits: dict[int, float]) -> Multipliers:
        """`merits` holds gain · ‖g‖²/2 for each shared norm column."""
        ramps, conic = np.zeros(self.sizes[0]), np.zeros(self.sizes[1])
        ramps[self.kept_ramps], conic[self.kept_conic] = multipliers.ramps, multipliers.conic
        if (weights := self.weights) is not None:
            merit = np.array([merits[column] for column in weights.norms])
            ramps[weights.budget_ramp] = merit.max() / weights.budget
            shortfall = (merit.max() - merit) / weights.per_share
            ramps[weights.floor_ramps] = shortfall[weights.floor_members] / weights.floor_slopes
        return Multipliers(ramps, conic)


@dataclass(frozen=True)
class _Sharing:
    gains: dict[int, float]
    columns: Indices
    cone_rows: Indices
    weights: KernelWeights | None


def extract_penalties(system: System, norm_columns: Indices) -> tuple[System, Penalties]:
    """Take the squared and shared norms out of the system. Bounded ones stay as columns."""
    ramps = system.ramps
    entry_row, counts = entry_rows(ramps.matrix), ramps.matrix.counts
    on_norms = np.flatnonzero(marked(system.width, norm_columns)[ramps.matrix.indices])
    in_cones = system.in_cones()
    roles: dict[int, tuple[Role, float]] = {}
    for column in norm_columns.tolist():
        entries = on_norms[ramps.matrix.indices[on_norms] == column]
        rows, slopes = entry_row[entries], ramps.matrix.data[entries]
        alone = (counts[rows] == 1).all()
        # Ramps that act only on negative values never touch a norm.
        acts = (ramps.cap[rows] > 0) & ((slopes > 0) | (ramps.offset[rows] > 0))
        rows, slopes = rows[acts], slopes[acts]
        squares = np.isinf(ramps.cap[rows]) & (ramps.softness[rows] > 0) & (ramps.offset[rows] == 0)
        if in_cones[column] or system.cost[column] or not alone or not squares.all():
            roles[column] = (Role.BOUNDED, 1.0)
        elif len(rows):
            roles[column] = (Role.SQUARED, 1 / np.sum(slopes**2 / ramps.softness[rows]))
        else:
            roles[column] = (Role.FREE, 1.0)

    bounded = np.array([column for column in roles if roles[column][0] is Role.BOUNDED], dtype=np.intp)
    sharing = (_weighted_squares(system, bounded) or _squared_sum(system, bounded)) if len(bounded) else None
    gone = [column for column in roles if roles[column][0] is not Role.BOUNDED]
    kept_conic, cones = np.arange(system.conic.size), system.cones
    if sharing is not None:
        roles |= {column: (Role.SHARED, gain) for column, gain in sharing.gains.items()}
        gone += sharing.columns.tolist()
        kept_conic = np.setdiff1d(kept_conic, sharing.cone_rows)
        cones = tuple(
            replace(batch, rows=np.searchsorted(kept_conic, batch.rows))
            for batch in cones
            if batch.rows[0, 0] not in sharing.cone_rows
        )
    columns = np.array(gone, dtype=np.intp)
    kept = all_but(len(ramps), _ramps_on(system, columns))
    cost = system.cost.copy()
    cost[columns] = 0
    conic = system.conic if sharing is None else system.conic.take(kept_conic)
    reduced = system.without_columns(columns, cost=cost, ramps=ramps.take(kept), conic=conic, cones=cones)
    weights = sharing.weights if sharing else None
    return reduced, Penalties(roles, weights, kept, kept_conic, (len(ramps), system.conic.size))


def _ramps_on(system: System, columns: Indices) -> Indices:
    matrix = system.ramps.matrix
    return np.flatnonzero(marked(len(matrix), entry_rows(matrix)[marked(system.width, columns)[matrix.indices]]))


def _squared_sum(system: System, norms: Indices) -> _Sharing | None:
    """(Σ ω_m ‖f_m‖)², with these norms nowhere else."""
    norms = norms[(system.in_cones()[norms] == 0) & (system.cost[norms] == 0)]
    ramps = system.ramps.take(_ramps_on(system, norms))
    if len(ramps) != 2 or ramps.offset.any() or not (np.isinf(ramps.cap) & (ramps.softness > 0)).all():
        return None
    slopes = ramps.matrix.csr(system.width)[:, norms].toarray()
    if ramps.matrix.nnz != slopes.size or (slopes[0] <= 0).any() or (slopes[1] >= 0).any():
        return None
    gains = ramps.softness[0] / slopes[0] ** 2
    return _Sharing(dict(zip(norms.tolist(), gains, strict=True)), norms, np.zeros(0, dtype=np.intp), None)


def _weighted_squares(system: System, norms: Indices) -> _Sharing | None:
    """Σ k_m ‖f_m‖²/d_m with d ≥ 0 and aᵀd = b or ≤ b, and these norms and weights nowhere else."""
    matrix = system.conic.matrix
    single = (matrix.counts == 1) & (system.conic.offset == 0)
    batches = [
        batch.rows
        for batch in system.cones
        if isinstance(batch, QuadraticCones) and batch.rows.shape[1] == 3 and single[batch.rows].all()
        if np.isin(matrix.indices[matrix.indptr[batch.rows[:, 2]]], norms).all()
    ]
    if not batches:
        return None
    rows = np.vstack(batches)
    columns, factors = matrix.indices[matrix.indptr[rows]], matrix.data[matrix.indptr[rows]]
    p, d, r = columns.T
    if (system.in_cones()[columns] != 1).any() or (factors[:, :2] <= 0).any() or (system.cost[p] <= 0).any():
        return None
    if system.cost[np.r_[d, r]].any() or len(_ramps_on(system, np.r_[p, r])) or not system.plain[d].all():
        return None

    numbers = _ramps_on(system, d)
    ramps = system.ramps.take(numbers)
    slopes = ramps.matrix.csr(system.width)[:, d].toarray()
    budgets = np.flatnonzero((slopes > 0).all(axis=1) & (ramps.offset < 0))
    if len(budgets) != 1 or not ramps.hard.all() or ramps.matrix.nnz != np.count_nonzero(slopes):
        return None
    a, b = slopes[budgets[0]], -ramps.offset[budgets[0]]
    implied = (slopes <= 0).all(axis=1) & (ramps.offset <= 0)
    other_side = (slopes == -a).all(axis=1) & (ramps.offset == b)
    if np.count_nonzero(implied | other_side) != len(ramps) - 1:
        return None

    floors = np.flatnonzero(implied & (ramps.offset == 0) & (np.count_nonzero(slopes, axis=1) == 1))
    members, first = np.unique(slopes[floors].argmin(axis=1), return_index=True)
    floors = floors[first]
    weights = KernelWeights(r, d, b / a, numbers[budgets[0]], b, numbers[floors], members, -slopes[floors, members])
    k = system.cost[p] * factors[:, 2] ** 2 / (factors[:, 0] * factors[:, 1])
    return _Sharing(dict(zip(r.tolist(), b / (2 * k * a), strict=True)), columns.ravel(), rows.ravel(), weights)
