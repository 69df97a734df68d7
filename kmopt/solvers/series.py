"""Solving a series of like statements in one process, such as those for the pairs of classes of one fit."""

from collections.abc import Mapping
from dataclasses import replace

import cvxpy as cp

from kmopt._util.deadline import NO_TIME, Deadline
from kmopt.compile.reduction import Reduction
from kmopt.compile.templates.template import Template
from kmopt.kernels.shared_blocks import Groups, SharedBlocks
from kmopt.model.statement import Statement
from kmopt.solution import Solution
from kmopt.solvers import exchange
from kmopt.solvers.backends.session import Session
from kmopt.solvers.settings import Settings


class Series:
    """The statements share kernel blocks, and a template for up to `most_samples` samples, unless that is 0."""

    def __init__(self, most_samples: int = 0) -> None:
        self._most_samples = most_samples
        self._blocks = SharedBlocks()
        self._template: Template | None = None
        self._wants_template = most_samples > 0

    def share_blocks(self, statement: Statement, groups: Mapping[int, Groups]) -> None:
        """Let the spaces at these positions keep their groups' own blocks for later, and use those already kept."""
        for position, own in groups.items():
            statement.spaces[position].gram.caching.share(own, self._blocks)

    def solve(self, statement: Statement, settings: Settings) -> Solution:
        """Solve through the template if it serves, and otherwise compile the statement by itself."""
        statement, deadline = statement.at(), Deadline(settings.time_limit)
        if self._template and (subset := self._template.reduce(statement)):
            solution = exchange.solve(subset, Session(), settings)
            if solution.status in (cp.OPTIMAL, cp.USER_LIMIT):
                return solution
            self._template = None  # it may be the cause, and no other statement should be solved twice
            if (left := deadline.remaining) is not None:
                settings = replace(settings, time_limit=max(left, NO_TIME))
        reduction = Reduction(statement, combine=not statement.shapes)
        if self._wants_template:
            self._template, self._wants_template = Template.like(reduction, self._most_samples), False
        return exchange.solve(reduction, Session(), settings)
