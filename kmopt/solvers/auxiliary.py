"""Solving the small forms that kmopt poses for itself. Whoever uses the answer verifies it."""

import numpy as np

from kmopt.forms.form import Form, Iterate
from kmopt.forms.scaling import Balanced
from kmopt.solvers.active_set import Budget
from kmopt.solvers.backends import backend_named
from kmopt.solvers.deadline import Deadline
from kmopt.solvers.finish import finish
from kmopt.solvers.session import PRIMAL, Request, Session

_FINISH_FLOPS = 2e11


def finish_budget(form: Form, deadline: Deadline) -> Budget:
    return Budget(deadline, _FINISH_FLOPS, 200 + 10 * len(form.rows) * max(1, np.sqrt(len(form.components))))


def solve_auxiliary(form: Form, deadline: Deadline) -> Iterate | None:
    balanced = Balanced(form)
    iterate = Session().run(balanced, Request(backend_named("CLARABEL"), PRIMAL, 1e-11), deadline).iterate
    if form.piecewise:
        return finish(balanced, iterate or Iterate.zero(form), finish_budget(form, deadline)) or iterate
    return iterate
