"""Solving statements in worker processes, while the calling process solves others.

A small solve spends most of its time in the interpreter, so threads would not help. Only the solve and its
certificate move. The user's code has already run here, and the solution comes back attached to the user's objects.
"""

import gc
import io
import pickle
import queue
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.deadline import NO_TIME, Deadline
from kmopt._util.threads import on_one_core
from kmopt._util.worker import Remote, WorkerCrashedError, WorkerUnavailableError
from kmopt.kernels import Gaussian
from kmopt.kernels.shared_blocks import Groups
from kmopt.model.cvxpy_internals.transfer import pickled_whole
from kmopt.model.functions.norms import sqnorm
from kmopt.model.functions.unknown import Function
from kmopt.model.statement import Statement
from kmopt.solution import Solution, solved_statement
from kmopt.solvers.series import Series
from kmopt.solvers.settings import Settings

# Jobs that wait for each worker, so that it is never idle while the caller solves one of its own.
_WAITING = 3


@dataclass
class Job:
    """A statement at fixed parameter values, on its way to a worker."""

    statement: Statement
    settings: Settings
    deadline: Deadline
    """That of all the jobs together."""
    reply: "Future[bytes | None]" = field(default_factory=Future)
    """The pickled solution, or None if the worker failed."""

    @property
    def timely_settings(self) -> Settings:
        """The settings, with no more time than is left now."""
        if (left := self.deadline.remaining) is None:
            return self.settings
        return replace(self.settings, time_limit=max(min(left, self.settings.time_limit or left), NO_TIME))

    def solution(self) -> Solution | None:
        """Wait for the worker. None means that none had begun, or that it failed."""
        pickled = None if self.reply.cancel() else self.reply.result()
        return None if pickled is None else _Unpickler(pickled, _owned(self.statement)).load()


class Pool:
    """A thread for each worker process, which hands it the jobs. A worker gets none until it has started up.

    Each worker solves its jobs as one `Series`, for which `most_samples` is meant.
    """

    def __init__(self, workers: int, most_samples: int) -> None:
        self._jobs: queue.SimpleQueue[tuple[Job, bytes] | None] = queue.SimpleQueue()
        self._ready: set[int] = set()
        self._workers, self._most_samples = workers, most_samples
        self._closing = Deadline()
        for number in range(workers):
            threading.Thread(target=self._serve, args=(number,), daemon=True).start()

    @property
    def has_room(self) -> bool:
        return self._jobs.qsize() < _WAITING * len(self._ready)

    def submit(self, job: Job, groups: Mapping[int, Groups], recipes: Mapping[int, Any]) -> bool:
        """Queue a job, unless it cannot travel, as when its kernel holds a lambda. Say whether it was queued.

        `groups` is as in `Series.share_blocks`, and `recipes` as in `pickled_whole`.
        """
        if job.statement.shapes:  # its solution would belong to a statement on other grids
            return False
        try:
            self._jobs.put((job, pickled_whole((job.statement, _owned(job.statement), groups), recipes)))
        except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
            self._ready.clear()  # the jobs of one pool are alike, so none of the others is tried
            return False
        return True

    def close(self) -> None:
        """Drop all jobs, as after Ctrl-C. A busy worker is killed, and an idle one stays for the next pool."""
        self._closing.expire()
        with suppress(queue.Empty):
            while item := self._jobs.get_nowait():
                item[0].reply.cancel()
        for _ in range(self._workers):
            self._jobs.put(None)

    def _serve(self, number: int) -> None:
        remote = Remote(lambda: pickle.dumps(partial(_answer, Series(self._most_samples))), number)
        with suppress(WorkerCrashedError, WorkerUnavailableError):
            remote(None, None, deadline=Deadline())
            self._ready.add(number)
        while number in self._ready and (item := self._jobs.get()):
            job, pickled = item
            if not job.reply.set_running_or_notify_cancel():
                continue
            try:
                job.reply.set_result(remote(pickled, job.timely_settings, deadline=self._closing))
            except Exception:  # the caller solves it again, and meets the error itself if it is the problem's
                self._ready.discard(number)
                job.reply.set_result(None)


def _owned(statement: Statement) -> list[Any]:
    """List the caller's objects to which a solution refers. They come back by their positions, not as copies."""
    parts: list[Any] = [statement]
    for function, layout in statement.layouts.items():
        parts += [function, layout.kernel, layout.centres, layout.unpenalised]
    return parts


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, owned: list[Any]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._positions = {id(part): position for position, part in enumerate(owned)}

    def persistent_id(self, obj: Any) -> int | None:
        return self._positions.get(id(obj))


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, owned: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._owned = owned

    def persistent_load(self, position: int) -> Any:
        return self._owned[position]


# What follows runs in a worker process.


def _answer(series: Series, pickled: bytes | None, settings: Settings) -> bytes | None:
    """Solve a pickled statement. Without one, only get ready."""
    with on_one_core():
        if pickled is None:
            return _warm_up()
        statement, owned, groups = pickle.loads(pickled)
        series.share_blocks(statement, groups)
        solution = series.solve(statement, settings)
    stream = io.BytesIO()
    _Pickler(stream, [solved_statement(solution), *owned[1:]]).dump(solution)
    statement.release()
    return stream.getvalue()


@cache
def _warm_up() -> None:
    """Load the compiled loops, so that no job waits for them."""
    X = np.random.default_rng(0).normal(size=(1_100, 12))
    f = Function(Gaussian(12), degree=0)
    objective = cp.Minimize(sqnorm(f) + cp.sum(cp.pos(1 - cp.multiply(np.sign(X[:, 0]), f(X)))))
    Series().solve(Statement(objective, []), Settings())
    gc.freeze()  # so that collections need not scan the compiler of those loops
