"""The decomposition method: descent on a large program's dual, one block of multipliers at a time. Each round

1. chooses a block: the free rows, and rows that violate the optimality conditions;
2. lowers the objective in those multipliers by `block_descent.py`, while the others stay as they are;
3. updates s on all the rows.

Only blocks of H are stored, and the rows of K that `kernels/caches.py` has room for.

The rounds end once the violations are small and few rows still change their piece, since polishing then needs few
factorizations. If the free rows are too many to factor, the rounds go on until the duality gap is within the
tolerance. They *stall* if a block is too ill-conditioned, or if nothing improves, as when the dual has no optimum.
On some hundred rows the method is only a trial, which also stalls if its first block shows a large support.

Source: Joachims, "Making large-scale SVM learning practical", in Advances in Kernel Methods (MIT Press, 1999).
"""

import numpy as np

from kmopt._util.arrays import Array, Indices, Mask, marked
from kmopt._util.threads import serial_blas
from kmopt.solvers.monitor import Monitor
from kmopt.solvers.native.block_descent import AugmentedLagrangian
from kmopt.solvers.native.polishing import ROUGH, can_afford_polishing, shuffled, top
from kmopt.solvers.native.program import Program, State, Stop
from kmopt.solvers.native.subdifferential import Ascents, ascents, is_free, violations

# Beside the free rows, a block takes this fraction of the support's size, and at least this many rows.
_EXTRA_FRACTION, _LEAST_EXTRA = 1 / 8, 192
# It takes at most this many, or this many for each free row, since rows that end on a bound need no large block.
_MOST_EXTRA, _MOST_PER_FREE = 512, 2
# A block aims to take the worst violation down by the first factor; once that is below `ROUGH`, by the second.
_REDUCTION, _LATE_REDUCTION = 10, 3
# While the support is small, steps cost less than the rest of a round, so a block aims for this factor instead.
_SMALL_REDUCTION = 50
# A block that needs more steps than this for each row is ill-conditioned.
_SLOW_STEPS = 3
# The pieces have settled once a round changes no more than this fraction of the free rows, and this many.
_SETTLED_FRACTION, _SETTLED_ROWS = 0.03, 20
# With fewer free rows and quick steps, polishing is cheap, and starts at violations this many times larger.
_FEW_FREE, _EASY_FACTOR = 500, 30
# Without polishing, the gap is taken to this fraction of the tolerance, or the violations to this much of the data.
_GAP_FRACTION, _FINEST = 0.1, 1e-11
# A round is idle unless the support is the largest so far, or the worst violation is this fraction of the least.
_PROGRESS = 0.9
# The idle rounds in a row that are allowed; and of those, the rounds in a row in which no row changes its piece.
_MOST_IDLE, _MOST_STILL = 200, 10
# As fractions of all the rows or of a block: few of them, many, and most.
_FEW, _MANY, _MOST = 1 / 8, 1 / 3, 1 / 2
# If this fraction of the support is free, the rows that join it will be free too.
_NEARLY_ALL = 0.9


def is_crowded(program: Program, state: State) -> bool:
    """Whether so many rows are free that working sets would be little smaller than the program."""
    free = np.count_nonzero(is_free(program.rows, state.alpha))
    growing = free > _NEARLY_ALL * np.count_nonzero(state.alpha)
    return bool(free > (_FEW if growing else _MANY) * len(state.alpha))


def has_large_support(program: Program, state: State) -> bool:
    """Whether so many rows have or need a multiplier that working sets would take many large rounds."""
    violated = violations(program.rows, state.alpha, program.s(state) - program.rows.centre) > 0
    return bool(np.mean((state.alpha != 0) | violated) > _FEW)


class _Progress:
    """What the rounds have achieved so far."""

    def __init__(self, program: Program, state: State) -> None:
        self._rows = program.rows
        self.free = is_free(self._rows, state.alpha)
        self.changes = 0
        """The rows that the last round made free or fixed."""
        self._least_violation, self._largest_support = np.inf, 0
        self._idle = self._still = 0

    def record(self, alpha: Array, violation: float) -> None:
        was_free, self.free = self.free, is_free(self._rows, alpha)
        self.changes = int(np.count_nonzero(self.free != was_free))
        support = int(np.count_nonzero(alpha))
        if violation < _PROGRESS * self._least_violation or support > self._largest_support:
            self._least_violation = min(self._least_violation, violation)
            self._largest_support = max(self._largest_support, support)
            self._idle = self._still = 0
        else:
            self._idle += 1
            self._still = 0 if self.changes else self._still + 1

    @property
    def has_settled(self) -> bool:
        return bool(self.changes <= _SETTLED_FRACTION * self.free.sum() + _SETTLED_ROWS)

    @property
    def has_stopped(self) -> bool:
        return self._idle > _MOST_IDLE or self._still > _MOST_STILL


@serial_blas()
def decompose(program: Program, state: State, monitor: Monitor, needs_small_support: bool = False) -> Stop:
    """Descend from a state until polishing should take over, the gap is closed, or the time is up.

    With `needs_small_support`, it also stalls if most rows of the first block take a multiplier.
    """
    rows, rough = program.rows, ROUGH * program.scale
    lagrangian, progress = AugmentedLagrangian(program, monitor), _Progress(program, state)
    random = np.random.default_rng(0)
    steps_per_row = np.inf
    while monitor.step():
        slopes = ascents(rows, state.alpha, program.s(state) - rows.centre)
        worst = max(float(slopes.steepest.max()), lagrangian.violation(program.beta(state.alpha)))
        progress.record(state.alpha, worst)
        free = int(progress.free.sum())
        monitor.report("decomposition", rows=len(rows), free=free, changes=progress.changes, violation=worst)
        can_polish = can_afford_polishing(free, monitor)
        if can_polish:
            is_easy = free < _FEW_FREE and steps_per_row <= _SLOW_STEPS
            is_done = progress.has_settled and worst <= rough * (_EASY_FACTOR if is_easy else 1)
        else:
            is_done = worst <= rough and _has_no_gap(program, state, worst, monitor)
        if is_done:
            break

        support = int(np.count_nonzero(state.alpha))
        reduction = _SMALL_REDUCTION if support < _LEAST_EXTRA else _REDUCTION
        target = max(worst / reduction, min(worst / _LATE_REDUCTION, rough / 2))
        chosen = choose_block(slopes, progress.free, support, monitor, random)
        small = program.restricted(chosen, state)
        block = lagrangian.descend(small.program, small.state, target)
        if needs_small_support and not state.alpha.any() and np.mean(block.state.alpha != 0) > _MOST:
            return Stop(state, stalled=True)
        state, steps_per_row = program.extended(state, chosen, block.state), block.steps_per_row
        if progress.has_stopped or (can_polish and _is_better_factored(program, state, block, monitor)):
            return Stop(state, stalled=True)
    return Stop(state, stalled=False)


def _has_no_gap(program: Program, state: State, worst: float, monitor: Monitor) -> bool:
    if worst <= _FINEST * program.scale:
        return True
    aim = _GAP_FRACTION * monitor.tol
    # A violated constraint whose multiplier is 0 adds nothing to the gap.
    is_feasible = not program.rows.hard.any() or worst <= aim * program.scale
    return is_feasible and program.relative_gap(state) <= aim


def _is_better_factored(program: Program, state: State, block: Stop, monitor: Monitor) -> bool:
    """Whether the last block stalled, or was slow while most rows are free and all can be factored at once."""
    if block.stalled:
        return True
    is_slow = block.steps_per_row > _SLOW_STEPS
    return is_slow and monitor.can_factor(len(program.rows)) and is_crowded(program, state)


def choose_block(
    slopes: Ascents, free: Mask, support: int, monitor: Monitor, random: np.random.Generator
) -> Indices:
    """Choose the free rows, and others by their violations. `support` counts the multipliers that are not zero.

    As many of the others would rise as fall, since a row among similar ones moves only against another.
    """
    free_count = int(free.sum())
    extra = int(np.clip(_EXTRA_FRACTION * support, _LEAST_EXTRA, max(_MOST_PER_FREE * free_count, _MOST_EXTRA)))
    largest = free_count + extra
    if not monitor.holds(4 * largest**2):  # two arrays of the block's size, in the half that a cache leaves
        largest = int(np.sqrt(monitor.memory / (4 * 8)))
        extra = min(extra, largest // 3)
    # The free rows keep the block's equalities easy to meet, and would otherwise be upset.
    chosen = free & marked(len(free), top(np.where(free, slopes.steepest, -np.inf), largest - extra))
    for scores in (slopes.up, slopes.down):
        if 0 < free_count < _FEW * (free_count + extra):
            # The worst violations then lie together and cannot balance one another, so any will do.
            scores = np.where(scores > 0, 1, scores)
        chosen[top(np.where(chosen, -np.inf, shuffled(scores, random)), extra // 2)] = True
    return np.flatnonzero(chosen)
