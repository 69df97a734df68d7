import pytest

import kmopt as km
from kmopt.formulations import interpolation, mkl, svr
from kmopt.kernels import Cubic, Gaussian, Linear
from tests.support import CONIC_SOLVERS, sample

X, Y = sample()
PROBLEM = svr(X, Y, Gaussian(0.1), C=5, epsilon=0.1)


def test_a_row_for_each_solver_and_form():
    table = km.compare(PROBLEM, repeats=2)
    assert {(row.solver, row.form) for row in table.rows} >= {
        (s, f) for s in [*CONIC_SOLVERS, "OSQP"] for f in ("primal", "dual")
    }
    assert PROBLEM.status is None
    row = table.rows[0]
    assert (
        row.value == row.solution.value == pytest.approx(svr(X, Y, Gaussian(0.1), C=5, epsilon=0.1).solve().value)
    )
    assert min(row.build_time, row.solve_time, row.iterations) > 0
    assert row.version in repr(table).splitlines()[1]


def test_runs_are_unaided_and_a_solvers_claim_is_not_believed():
    loose = {"loose": ("SCS", {"eps_abs": 1e-2, "eps_rel": 1e-2})}
    for row in km.compare(PROBLEM, loose).rows:
        assert (row.solver, row.solver_status, row.status) == ("loose", "optimal", "optimal_inaccurate")
        assert row.gap > 1e-6


def test_failures_are_rows():
    solvers = {
        "unfit": ("OSQP", {}),
        "absent": ("NONE", {}),
        "misspelt": ("SCS", {"nonsense": 1}),
        "fine": ("CLARABEL", {}),
    }
    table = km.compare(mkl(X, Y, [Gaussian(0.1), Linear()], C=1, epsilon=0.1), solvers, forms=["dual"])
    assert [row.status for row in table.rows] == ["solver_error"] * 3 + ["optimal"]
    assert "OSQP cannot take" in repr(table)
    assert {row.status for row in km.compare(interpolation([0, 0], [0, 1], Cubic()), ["SCS"]).rows} == {
        "infeasible"
    }


def test_timeouts_are_rows():
    assert {row.status for row in km.compare(PROBLEM, time_limit=1e-9).rows} == {"user_limit"}


def test_parallel_runs_give_the_serial_rows():
    serial, parallel = (km.compare(PROBLEM, ["CLARABEL", "NATIVE"], n_jobs=n).rows for n in (None, 2))
    assert [row.value for row in parallel] == pytest.approx([row.value for row in serial])
