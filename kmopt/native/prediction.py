"""From the optimum of one program to a guess at that of the next, along the tangent."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lstsq, orth
from scipy.sparse.linalg import LinearOperator, cg

from kmopt.arrays import Array, ratio
from kmopt.blas import matmul
from kmopt.forms.form import Iterate, Role
from kmopt.forms.scaling import Balanced
from kmopt.forms.units import Units
from kmopt.native.active_set import ActiveSet
from kmopt.native.assembly import Assembly
from kmopt.native.methods import Method, method_of
from kmopt.native.newton_systems import NewtonSystems, Solve
from kmopt.native.program import Program, State
from kmopt.native.storage import Storage, storage_for
from kmopt.native.watch import Watch

# The gap is the square of the residual.
_RESIDUAL = 1e-7
_STALE, _MOST_STEPS = 12, 100


class Predictor:
    """It keeps one set of units, and one factorization as a preconditioner for as long as that helps."""

    def __init__(self) -> None:
        self._units: Units | None = None
        self._preconditioner: Solve | None = None

    def guess(self, balanced: Balanced, start: Iterate, watch: Watch) -> tuple[Iterate, bool]:
        """The guess, and whether no row has left its piece, so that it should be the optimum."""
        form = balanced.original
        if not form.piecewise or form.with_role(Role.SHARED) or start.errors is None:
            return start, False
        if self._preconditioner is not None and self._units is not None and self._units.fit(form):
            balanced = Balanced(form, self._units)
        assembly, guess = Assembly(balanced.form, storage_for(form, watch)), balanced.convert(start)
        assert guess.errors is not None
        with np.errstate(all="ignore"):
            program = assembly.program(guess.shares)
            state = assembly.state(program, guess)
            s: Array = program.rows.centre + guess.errors[assembly.main]
            if method_of(program) is Method.DIRECT:
                if assembly.storage is Storage.ON_DEMAND and not watch.holds(3 * len(s) ** 2):
                    return start, False
                self._units = balanced.units
                state = self._by_conjugate_gradients(program.stored(state), state, watch)
                s = program.s(state)
            else:
                self._preconditioner = None
                point = ActiveSet(program, state.alpha, state.u, s, assembly.beta(program, guess))
                if not watch.holds(2 * point.homotopy.size * len(point.lines)):
                    return start, False
                state, s = point.extrapolated()
            errors = np.zeros(len(form.rows))
            errors[assembly.main] = s - program.rows.centre
            iterate = balanced.restore(assembly.iterate(program, state, guess.shares))
        return (
            (replace(iterate, errors=errors * balanced.units.rows), state.exact)
            if iterate.finite
            else (start, False)
        )

    def _by_conjugate_gradients(self, program: Program, state: State, watch: Watch) -> State:
        """(H + softness + the penalised columns' part) α + P u = y, on the α that balance the free columns P."""
        rows, own, A, curvature = program.rows, program.own, program.A, program.curvature
        live, free = rows.lower < rows.upper, own.lower == own.upper
        P = A[:, free] * live[:, None]
        Q = orth(P) if P.size else P

        def projected(vector: Array) -> Array:
            return vector * live - matmul(Q, matmul(vector, Q))

        def times(alpha: Array) -> Array:
            columns = matmul(A, own.softness * matmul(alpha, A))
            return projected(curvature.image(curvature.lift(alpha)) + rows.softness * alpha + columns)

        def at(alpha: Array) -> tuple[State, Array]:
            found = State(alpha, own.centre - own.softness * program.beta(alpha), curvature.at(alpha))
            return found, (rows.centre - rows.softness * alpha - program.s(found)) * live

        try:
            solve = self._preconditioner or NewtonSystems(program, watch).factor(
                live / (rows.softness + 1e-30), ratio(~free, own.softness + 1e-30)
            )
        except FloatingPointError:
            return state
        alpha, before = state.alpha * live, watch.steps
        alpha += lstsq(P.T, program.beta(alpha)[free])[0] if P.size else 0
        shape, no_imbalance = (len(alpha),) * 2, np.zeros(len(own))
        step, failed = cg(
            LinearOperator(shape, times, dtype=float),
            projected(at(alpha)[1]),
            rtol=_RESIDUAL,
            maxiter=_MOST_STEPS,
            M=LinearOperator(shape, lambda r: projected(solve(r, no_imbalance)[0]), dtype=float),
            callback=lambda _: watch.step(),
        )
        self._preconditioner = solve if watch.steps - before <= _STALE else None
        state, residual = at(alpha + step)
        state.u[free] += lstsq(P, residual)[0] if P.size else 0
        return replace(state, exact=not failed)
