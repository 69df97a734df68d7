"""Following a program's optimum for any distance, corner by corner, while its data move along a line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kmopt.arrays import EPS, Array, Indices, ratio
from kmopt.blas import length
from kmopt.native.active_set import LEAST_DAMPING, ActiveSet
from kmopt.native.homotopy import Homotopy, Motion, Velocity
from kmopt.native.program import Program, State
from kmopt.native.watch import Watch
from kmopt.native.working_sets import data_scale

# What counts as rounding in a pair's coordinate. It must exceed the effect of the damping.
_ROUNDING = 256 * EPS
# Floating point has run out when that is this fraction of the data.
_NOISIEST = 2e-5
_TURNS_PER_STAGE, _STALLS = 400, 20


@dataclass(frozen=True)
class Stop:
    """The optimum x = (α, u) at t. Each pair lies on its pieces from `first` to `last`; at a corner they differ."""

    t: float
    x: Array
    first: Indices
    last: Indices


class _Rounding:
    """The rounding in each pair's moving coordinate, or in its rate, which is linear in the size of x."""

    def __init__(self, homotopy: Homotopy) -> None:
        coupling = homotopy.coupling
        self._count, self._sizes = len(coupling.rows), np.sqrt(np.abs(homotopy.stiffness))
        self._across, self._coupling = coupling.reaches, coupling

    def of_data(self, data: Velocity) -> Array:
        """By the parity of the piece, as `of_x`."""
        rows, count = data.rows, self._count
        bounds = np.nan_to_num(rows.upper, posinf=0) - np.nan_to_num(rows.lower, neginf=0)
        bounds = np.abs(bounds) + np.r_[np.zeros(count), np.abs(data.cost)]
        return _ROUNDING * np.array([np.abs(rows.centre) + np.abs(rows.width), bounds])

    def of_x(self, x: Array) -> Array:
        """Of s − centre in the first row, and of the multiplier in the second."""
        count, noise, weighted = self._count, np.empty((2, len(x))), self._sizes * x
        alpha, u = _ROUNDING * length(x[:count]), _ROUNDING * length(x[count:])
        noise[1, :count], noise[0, count:] = alpha, u
        noise[0, :count] = self._sizes[:count] * (_ROUNDING * length(weighted[:count])) + self._across[:count] * u
        noise[1, count:] = self._sizes[count:] * (_ROUNDING * length(weighted[count:]))
        noise[1, count:] += self._across[count:] * alpha
        return noise


class Walk:
    """The stops from an exact point at t to `end`, or as far as there is an optimum that floating point can hold.

    `velocity` is that of the data for a rising t. After an endless walk, `ray` is x's velocity from the last stop on.
    """

    def __init__(
        self, program_at: Callable[[float], Program], velocity: Velocity, start: ActiveSet, t: float, end: float
    ) -> None:
        self._program_at, self._point, self._t, self._end = program_at, start, t, end
        self._coupling, self._sign = start.coupling, 1.0 if end >= t else -1.0
        self._velocity = velocity if end >= t else velocity.reversed()
        self._x = np.r_[start.alpha[start.coupling.rows], start.u]
        self._pieces, self._all = start.pieces.copy(), np.arange(len(self._x))
        self.ray: Array | None = None
        self.sound = self._begin_stage()
        """Whether floating point can hold the present point."""

    def _begin_stage(self) -> bool:
        """Measure the point afresh, refine it if it has drifted, and factor anew."""
        program, coupling, count = self._program_at(self._t), self._coupling, len(self._coupling.rows)
        alpha, u = coupling.all_alphas(self._x, program.rows.centre), self._x[count:]
        s = program.s(State(alpha, u, program.curvature.at(alpha)))
        point = ActiveSet(program, alpha, u, s, pieces=self._pieces, coupling=coupling)
        lines, beta = point.lines, program.own.clip(program.beta(alpha))
        values = np.abs(np.r_[s, u, lines.centre, lines.width]).max()
        rate = float(ratio(values, np.abs(np.r_[alpha, beta]).max()))
        self._homotopy = Homotopy(coupling, lines, point.pieces, rate if 0 < rate < np.inf else None)
        self._rounding = rounding = _Rounding(self._homotopy)
        self._noise = rounding.of_x(self._x) + rounding.of_data(Velocity(lines, coupling.cost_sizes(program)))
        measured = self._noise[(self._all >= count).astype(int), self._all]
        spans = (lines.upper - lines.lower)[count:]
        scales = np.r_[
            np.where(lines.hard & (lines.width > 0), lines.width, data_scale(program.rows))[:count], spans
        ]
        if (measured > _NOISIEST * np.where(scales > 0, scales, np.inf)).any():
            return False
        if (np.abs(point.defects()) > measured).any() and not point.solve(Watch(), 200 + len(lines)):
            return False
        self._x, self._homotopy.pieces = np.r_[point.alpha[coupling.rows], point.u], point.pieces
        self._pieces = point.pieces
        self._homotopy.damp(LEAST_DAMPING)
        self._motion = Motion(self._homotopy, point.here, self._velocity)
        self._data_noise = rounding.of_data(self._velocity)
        self._pace = max(abs(self._t), _pace(Velocity(lines, program.cost), self._velocity)) or 1.0
        return True

    def stop(self) -> Stop:
        pieces, exists = self._pieces, self._homotopy.exists
        first, last = pieces.copy(), pieces.copy()
        near = self._motion.rooms <= 2 * np.where(pieces & 1, self._noise[1], self._noise[0])
        for place in np.flatnonzero(near).tolist():
            end, k = divmod(place, len(pieces))
            piece = int(pieces[k])
            step = 1 if end != piece % 2 else -1
            piece += step
            while not exists[piece, k]:
                piece += step
            # At the end of a range, such as C = 0, the next piece may have shrunk to a point.
            if 0 < piece < 4 and self._motion.length_of(piece, k) <= 2 * self._noise[piece % 2, k]:
                piece += step * exists[piece + step, k]
            (last if step > 0 else first)[k] = piece
        return Stop(self._t + self._sign * self._motion.time, self._x + self._motion.change, first, last)

    def __iter__(self) -> Iterator[Stop]:
        stalls = 0
        while self.sound:
            motion, remaining = self._motion, abs(self._end - self._t)
            stage = 0.75 * remaining if abs(self._end) < abs(self._t) / 1e3 else 3 * self._pace
            for _ in range(_TURNS_PER_STAGE):
                if not motion.aim() or stalls > 100 + 20 * len(self._x):
                    return
                noise = self._rounding.of_x(motion.dx) + self._data_noise
                if (corner := self._next_corner(noise, remaining - motion.time, stalls > _STALLS)) is None:
                    continue
                distance, end, k = corner
                if distance > 1e-6 * self._pace and self._held_by_damping():
                    return  # the problem is infeasible or unbounded from here on
                if distance == np.inf:
                    self.ray = self._sign * motion.dx * (np.abs(motion.dx) > self._x_noise(noise))
                    distance = self._pace
                if cut := k >= 0 and distance > stage - motion.time:
                    distance = stage - motion.time
                motion.advance(distance)
                self._noise += distance * noise
                stalls = stalls + 1 if distance * np.abs(motion.closing[end, k]) <= self._noise[:, k].min() else 0
                if cut:
                    break
                if k >= 0:
                    motion.turn(end, k)
                yield self.stop()
                if k < 0:
                    return
            self._t, self._x = self._t + self._sign * motion.time, self._x + motion.change
            self.sound = self._begin_stage()
            if self.sound:
                yield self.stop()

    def _x_noise(self, noise: Array) -> Array:
        return noise[(self._all < len(self._coupling.rows)).astype(int), self._all]

    def _held_by_damping(self) -> bool:
        """Whether the system is singular and inconsistent, so that x jumps while t stands still."""
        members = self._homotopy.members[self._pieces, self._all]
        pull = LEAST_DAMPING * np.abs(self._homotopy.stiffness * self._motion.dx * members)
        return bool(pull.max(initial=0) > 1e-4 * self._motion.push)

    def _next_corner(self, noise: Array, remaining: float, stalled: bool) -> tuple[float, int, int] | None:
        """The distance, the end and the pair, which is −1 if the walk ends first. None asks for another aim.

        Among corners that rounding cannot tell apart it takes the one that is met most squarely. Once the
        walk has stalled it takes the first pair instead, a rule that cannot cycle.
        """
        motion, odd = self._motion, (self._pieces & 1).astype(bool)
        floor, tolerated = np.where(odd, noise[1], noise[0]), np.where(odd, self._noise[1], self._noise[0])
        net = motion.closing - floor
        hits = (net > 0) & (motion.rooms < np.inf)
        if not motion.confirm(hits):
            return None
        places = np.flatnonzero(hits)
        pairs, rooms, net = places % len(odd), motion.rooms.ravel()[places], net.ravel()[places]
        latest = ((rooms + tolerated[pairs]) / net).min(initial=np.inf)
        if latest >= remaining:
            return remaining, 0, -1
        distances = rooms / motion.closing.ravel()[places]
        tied = np.flatnonzero(distances <= latest)
        merits = -pairs[tied] if stalled else net[tied] / (floor[pairs[tied]] + 1e-300)
        chosen = tied[merits.argmax()]
        return float(distances[chosen]), int(places[chosen] // len(odd)), int(pairs[chosen])


def _pace(data: Velocity, velocity: Velocity) -> float:
    """The change of t in which some kind of datum changes by its own size."""

    def sizes(of: Velocity) -> Array:
        kinds = [np.r_[of.rows.centre, of.rows.width], np.r_[of.rows.lower, of.rows.upper, of.cost]]
        return np.array([np.max(np.abs(kind), where=np.isfinite(kind), initial=0) for kind in kinds])

    moving = sizes(velocity) > 0
    return float(min(sizes(data)[moving] / sizes(velocity)[moving], default=0))
