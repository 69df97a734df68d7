"""Solving the small forms that kmopt poses for itself. Whoever uses the answer verifies it."""

import cvxpy as cp

from kmopt.deadline import Deadline
from kmopt.forms.form import Form, Iterate
from kmopt.forms.scaling import Balanced
from kmopt.native import engine
from kmopt.native.storage import Storage
from kmopt.native.watch import Watch
from kmopt.solvers.backends import backend_named
from kmopt.solvers.session import PRIMAL, Request, Session


def solve_auxiliary(form: Form, deadline: Deadline) -> Iterate | None:
    balanced = Balanced(form)
    if engine.suits(form) and not form.components:
        native, status = engine.solve(balanced, None, Watch(deadline), Storage.FACTOR)
        if status == cp.OPTIMAL:
            return native
    iterate = Session().run(balanced, Request(backend_named("CLARABEL"), PRIMAL, 1e-11), deadline).iterate
    return engine.finish(balanced, iterate or Iterate.zero(form), Watch(deadline)) or iterate
