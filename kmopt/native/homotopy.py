"""Following a program's optimum while its data move along a straight line.

Each pair slides along its polyline. The motion is linear until one of them turns a corner, and then
the linear system gains or loses an unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kmopt.arrays import Array, Indices, Mask, ratio
from kmopt.forms.rows import Rows
from kmopt.native.bordered import Bordered
from kmopt.native.coupling import Coupling
from kmopt.native.polylines import FLAT, existing_pieces, fixed_alphas, ranges


@dataclass(frozen=True)
class Velocity:
    """How fast the data change: the rows and then the own rows, with their softness as it is, and the cost."""

    rows: Rows
    cost: Array


class Homotopy:
    """The pairs are those of `lines`: the coupling's rows, then its own rows.

    A little damping keeps each system solvable when rows or columns are dependent. It changes no
    data: it slows the steps, by an amount that a later refinement removes.
    """

    def __init__(self, coupling: Coupling, lines: Rows, pieces: Indices, exists: Mask | None = None) -> None:
        self.coupling, self.lines, self.pieces = coupling, lines, pieces
        self.exists = existing_pieces(lines) if exists is None else exists
        self._all = np.arange(len(lines))
        self._is_row = is_row = self._all < len(coupling.rows)
        diagonal = coupling.program.curvature.diagonal[coupling.rows]
        curvature = diagonal.max(initial=0) or 1.0
        across = np.maximum(coupling.column_curvatures, 1 / max(curvature, lines.softness.max(initial=0)))
        self._stiffness = np.r_[np.where(diagonal > 0, diagonal, curvature), -across]
        odd = (np.arange(5) % 2 == 1)[:, None]
        self._members = np.where(is_row, odd, ~odd | (lines.softness > 0))
        self._give = np.where(is_row, lines.softness, -ratio(lines.softness > 0, lines.softness) * odd)
        self.damping = 0.0
        self._system: Bordered | None = None

    @property
    def size(self) -> int:
        """The number of unknowns in the linear system."""
        return int(np.count_nonzero(self._members[self.pieces, self._all]))

    def damp(self, damping: float) -> None:
        if damping != self.damping:
            self.damping = damping
            members = np.flatnonzero(self._members[self.pieces, self._all])
            extra = self._give[self.pieces, self._all] + damping * self._stiffness
            scale = np.abs(self._stiffness).max(initial=0)
            self._system = Bordered(self.coupling.rows_of, members, extra, len(self.coupling.rows), scale)

    def _tables(self, velocity: Velocity) -> Array:
        """By piece and pair: x's velocity off the system, the system's right-hand side, and the moving coordinate's
        velocity as weights on x's, on M x's and on 1; then the velocities of that coordinate's two ends."""
        moving, is_row, members = velocity.rows, self._is_row, self._members
        odd = (np.arange(5) % 2 == 1)[:, None]
        cost = np.r_[np.zeros(len(self.coupling.rows)), velocity.cost]
        fixed, sloped = fixed_alphas(moving), moving.centre + (np.arange(5) - FLAT)[:, None] * moving.width
        by_x = odd == is_row
        return np.array(
            [
                np.where(members, 0, np.where(is_row, fixed, sloped)),
                np.where(is_row, sloped, cost + np.where(odd, self._give * sloped, -fixed)),
                by_x,
                np.where(by_x, 0, np.where(is_row, 1, -1)),
                np.where(odd, cost, -moving.centre),
                *ranges(moving, self.exists, far=0.0),
            ]
        )

    def follow(
        self,
        here: Array,
        velocity: Velocity,
        slack: Array,
        proceed: Callable[[], bool],
        record: Callable[[float, Array, int], None] | None = None,
    ) -> tuple[Array, float]:
        """Move for a unit of time from the moving coordinates `here`; return x's change and the time reached.

        An overshoot within `slack`, by piece parity and pair, is rounding and turns no corner. `record` gets the
        length of each leg, x's velocity on it, and the pair that turns at its end or −1.
        """
        system, pieces, tables = self._system, self.pieces, self._tables(velocity)
        assert system is not None
        low, high = ranges(self.lines, self.exists)
        now = tables[:, pieces, self._all]
        known, target, on_x, on_image, constant, *_ = now
        rooms = np.maximum([here - low[pieces, self._all], high[pieces, self._all] - here], 0)
        tolerated, closing = slack[pieces % 2, self._all], np.empty(rooms.shape)
        drive = self.coupling.times(known) if known.any() else np.zeros(len(known))
        change, time, last = np.zeros(len(known)), 0.0, None
        while proceed():
            dx, image = system.solve(target - drive)
            dx += known
            rate = on_x * dx + on_image * (image + drive) + constant
            np.subtract(now[5], rate, out=closing[0])
            np.subtract(rate, now[6], out=closing[1])
            if not np.isfinite(rate.sum()):
                break
            hits = closing * (1 - time) > rooms + tolerated
            if last is not None and hits[last]:
                if not system.fresh:
                    system.refresh()
                    continue
                hits[last] = False  # a pair that has just turned can seem to turn straight back only by rounding
            ends, pairs = np.nonzero(hits.T)[::-1]
            lengths = rooms[ends, pairs] / closing[ends, pairs]
            first = int(lengths.argmin()) if len(pairs) else -1
            length = float(lengths[first]) if len(pairs) else 1 - time
            change += length * dx
            if record:
                record(length, dx, int(pairs[first]) if len(pairs) else -1)
            if not len(pairs):
                return change, 1.0
            time += length
            rooms -= length * closing
            np.maximum(rooms, 0, out=rooms)

            k, old = int(pairs[first]), int(pieces[pairs[first]])
            step = 1 if ends[first] != old % 2 else -1
            new = old + step
            while not self.exists[new, k]:
                new += step
            row, before = system.row(k), known[k]
            if self._members[old, k]:
                system.remove(k)
            if self._members[new, k]:
                system.add(k, row, self._give[new, k] + self.damping * self._stiffness[k])
            pieces[k], now[:, k], tolerated[k] = new, tables[:, new, k], slack[new % 2, k]
            if known[k] != before:
                drive += (known[k] - before) * row
            last = (int((step > 0) == bool(new % 2)), k)
            rooms[:, k] = max(high[new, k] - low[new, k] + time * (now[6, k] - now[5, k]), 0)
            rooms[last] = 0
        return change, time
