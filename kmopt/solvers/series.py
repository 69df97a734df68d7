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
    """Solves statements that share kernel blocks and a template. A `most_samples` of 0 means no template."""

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
        """Solve a statement at fixed parameter values: through the template if that serves, or else by itself."""
        deadline = Deadline(settings.time_limit)
        if self._template and (subset := self._template.reduce(statement)):
            solution = exchange.solve(subset, Session(), settings)
            if solution.status == cp.OPTIMAL or subset.has_the_form_of(subset.compiled_alone):
                return solution
            self._template = None  # so that no other statement is solved twice
            if (left := deadline.remaining) is not None:
                settings = replace(settings, time_limit=max(left, NO_TIME))
        reduction = Reduction(statement, combine=not statement.shapes)
        if self._wants_template:
            self._template, self._wants_template = Template.like(reduction, self._most_samples), False
        return exchange.solve(reduction, Session(), settings)
