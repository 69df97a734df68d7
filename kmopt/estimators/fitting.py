"""Solving all the problems of one fit, such as a problem for each pair of classes, within one time and memory."""

import math
import time
import warnings
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Indices
from kmopt._util.deadline import NO_TIME, Deadline
from kmopt._util.progress import progress
from kmopt._util.table_file import TableFile
from kmopt._util.threads import cores, on_one_core
from kmopt.errors import NotCertifiedWarning
from kmopt.kernels.functionals import Functionals
from kmopt.kernels.shared_blocks import Groups, recurring_groups
from kmopt.model.statement import Statement
from kmopt.problem import Problem, adopt, statement_of
from kmopt.solution import Solution, solved_statement
from kmopt.solvers.parallel import Job, Pool
from kmopt.solvers.series import Series
from kmopt.solvers.settings import Settings

# The seconds that a worker takes to start. None is asked for until fits that could use one add up to as much.
_STARTING_SECONDS = 2.0
# Nor is one used for problems that together take less than this.
_LEAST_SECONDS = 0.2
# One process states all the problems, and cannot keep more workers than this busy.
_MOST_WORKERS = 4
# A problem with more rows keeps the cores busy by itself.
_MOST_ROWS_IN_PARALLEL = 5_000
# From this many features on, sending a problem's samples to a worker would show in its time.
_FEATURES_FOR_A_FILE = 100
# A template costs about two compilations, so it needs this many problems. It pays only for small ones.
_FEWEST_FOR_A_TEMPLATE, _MOST_ROWS_IN_A_TEMPLATE = 6, 5_000
# A problem may take this multiple of an equal share of the time that is left, since some are harder than others.
_SHARE_OF_TIME = 4


@dataclass(frozen=True)
class _Task:
    """A problem, with its place among the others and its rows of the table."""

    number: int
    rows: Indices
    problem: Problem
    statement: Statement
    """The problem's, at the values that its parameters had when it was stated."""
    on_table: list[Functionals]
    """Those of its functionals that are the values at exactly these rows."""


class Fitting:
    """One fit. `parts` holds each problem's rows and their labels.

    `table` holds all the samples, if they are numbers, and the solutions then refer to it.
    """

    _seconds_alone: ClassVar[float] = 0.0
    """The time that this process has spent on problems that a worker could have taken."""

    def __init__(self, settings: Settings, parts: Sequence[tuple[Indices, Any]], table: Any) -> None:
        self._settings, self._count, self._table = settings, len(parts), table
        self._rows = [rows for rows, _ in parts]
        self._groups = None if table is None else recurring_groups(parts, table)
        largest = max(map(len, self._rows))
        has_template = self._count >= _FEWEST_FOR_A_TEMPLATE and largest <= _MOST_ROWS_IN_A_TEMPLATE
        self._template_rows = largest if has_template else 0
        self._series = Series(self._template_rows)
        self._deadline = Deadline(settings.time_limit)
        self._solutions: dict[int, Solution] = {}
        self._stopped: list[_Task] = []
        """The tasks that ran out of their share of the time."""
        self._away: deque[tuple[_Task, Job]] = deque()
        """The tasks that have gone to workers."""
        self._pool: Pool | None = None
        self._file: TableFile | None = None
        """The table, for the workers to read."""
        self._last: Statement | None = None
        """The statement solved last in this process, whose Gram matrix may serve again."""

    def solve(self, problems: Iterable[Problem]) -> list[Solution]:
        """Solve the problem of each part. No solution keeps a Gram matrix."""
        shown = progress(problems, "problems", self._count) if self._count > 1 else problems
        self._solve_each(self._task(number, problem) for number, problem in enumerate(shown))
        for task in list(self._stopped):
            if (left := self._deadline.remaining) is not None and left > 0:
                start = self._solutions[task.number]
                self._solve_here(task, replace(self._settings, time_limit=left, warm_start=start))
        if self._last is not None:
            self._last.release()
        return [self._solutions[number] for number in range(self._count)]

    def _task(self, number: int, problem: Problem) -> _Task:
        rows, statement = self._rows[number], statement_of(problem).at()
        if self._table is None:
            return _Task(number, rows, problem, statement, [])
        layouts = statement.layouts.values()
        used = {layout.centres for layout in layouts}
        used |= {call.functionals for layout in layouts for call in layout.evaluations}
        on_table = [each for each in used if each.are_values_at(self._table, rows)]
        return _Task(number, rows, problem, statement, on_table)

    def _groups_of(self, task: _Task) -> dict[int, Groups]:
        """The task's groups of rows, by the position of each space whose Gram matrix is on exactly those rows."""
        if self._groups is None:
            return {}
        spaces = enumerate(task.statement.spaces)
        return {k: self._groups[task.number] for k, space in spaces if space.gram.functionals in task.on_table}

    def _solve_each(self, tasks: Iterable[_Task]) -> None:
        quickest = math.inf
        with ExitStack() as stack:
            for task in tasks:
                started = time.perf_counter()
                settings = self._with_share_of_time(task)
                if not self._send(task, settings):
                    self._solve_here(task, settings)
                while self._away and self._away[0][1].reply.done():
                    self._collect(*self._away.popleft())
                quickest = min(quickest, time.perf_counter() - started)
                # The first solve may have loaded code, so its time says little. Running workers are worth a try.
                is_known = task.number > 0 or math.isinf(Fitting._seconds_alone)
                if is_known and self._pool is None and self._can_travel(task):
                    Fitting._seconds_alone += quickest
                    self._consider_workers(quickest * (self._count - task.number - 1), stack)
            while self._away:
                self._collect(*self._away.pop())  # the latest, which no worker has begun, is solved here

    def _can_travel(self, task: _Task) -> bool:
        is_small = len(task.rows) <= _MOST_ROWS_IN_PARALLEL
        return is_small and cores() > 1 and self._settings.may_be_native and type(task.problem) is Problem

    def _consider_workers(self, seconds_left: float, stack: ExitStack) -> None:
        """If workers would pay, start them, and divide the cores and the memory with them."""
        if seconds_left < max(_LEAST_SECONDS, _STARTING_SECONDS - Fitting._seconds_alone):
            return
        Fitting._seconds_alone = math.inf
        workers = min(cores() - 1, _MOST_WORKERS)
        self._settings = self._settings.shared_among(workers + 1)
        if isinstance(self._table, np.ndarray) and self._table.shape[1] >= _FEATURES_FOR_A_FILE:
            with suppress(OSError):  # the samples then travel with each job
                self._file = stack.enter_context(closing(TableFile(self._table)))
        self._pool = Pool(workers, self._template_rows)
        stack.callback(self._pool.close)
        stack.enter_context(on_one_core())

    def _with_share_of_time(self, task: _Task) -> Settings:
        if (left := self._deadline.remaining) is None:
            return self._settings
        share = min(_SHARE_OF_TIME / (self._count - task.number), 1)
        return replace(self._settings, time_limit=max(share * left, NO_TIME))

    def _send(self, task: _Task, settings: Settings) -> bool:
        """Give the task to a worker, if one has room."""
        if self._pool is None or not self._pool.has_room or not self._can_travel(task):
            return False
        job, file = Job(task.statement, settings, self._deadline), self._file
        recipes = {} if file is None else {id(each.points): file.recipe(task.rows) for each in task.on_table}
        if is_sent := self._pool.submit(job, self._groups_of(task), recipes):
            self._away.append((task, job))
        return is_sent

    def _solve_here(self, task: _Task, settings: Settings) -> None:
        problem, statement = task.problem, task.statement
        self._reuse_grams(statement)
        self._series.share_blocks(statement, self._groups_of(task))
        if self._count > 1 and type(problem) is Problem:
            adopt(problem, solution := self._series.solve(statement, settings))
        else:
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                solution = problem.solve(
                    settings.solver, tol=settings.tol, time_limit=settings.time_limit, **settings.options
                )
        self._last = solved_statement(solution)
        self._keep(task, solution)

    def _reuse_grams(self, statement: Statement) -> None:
        """Pass on the last Gram matrices that are needed again, as when each class is fitted against the rest."""
        if self._last is None or self._last.spaces is statement.spaces:
            return
        for space in statement.spaces:
            for old in self._last.spaces:
                space.gram.take_over(old.gram)
        self._last.release()

    def _collect(self, task: _Task, job: Job) -> None:
        if (solution := job.solution()) is None:
            self._solve_here(task, job.timely_settings)  # an error of the problem's own is then raised here
            return
        adopt(task.problem, solution)
        solved_statement(solution).release()
        self._keep(task, solution)

    def _keep(self, task: _Task, solution: Solution) -> None:
        """Keep the task's best solution, and let it refer to the table."""
        earlier = self._solutions.get(task.number)
        if earlier is None or solution.certificate.gap <= earlier.certificate.gap:
            self._solutions[task.number] = solution
        if solution.status == cp.USER_LIMIT and self._count > 1:
            self._stopped.append(task)
        for functionals in task.on_table:
            functionals.share(self._table, task.rows)
