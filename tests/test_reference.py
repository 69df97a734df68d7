"""Against the results of other programs."""

import numpy as np
import pytest

import kmopt as km
from tests.support import (
    CONIC_SOLVERS,
    CORE,
    FORMS,
    quietly,
    reference_cases,
    reference_data,
    reference_kernel,
)

CASES = reference_cases(*CORE, "k_lad_lasso", "svm", "one_class", "quantile")


def problem_of(case):
    keywords = dict(case["params"])
    if case["problem"] == "svr":
        keywords["epsilon"] = keywords.pop("t")
    if case["problem"] == "one_class":
        return km.formulations.one_class_svm(reference_data(case)[0], reference_kernel(case), **keywords)
    return getattr(km.formulations, case["problem"])(*reference_data(case), reference_kernel(case), **keywords)


def optimum(case):
    return case["verification"]["objective"]


@pytest.mark.parametrize("solver", [None, "NATIVE"])
@pytest.mark.parametrize("name", CASES)
def test_a_solve_matches_the_peer(name, solver):
    case = CASES[name]
    solution = problem_of(case).solve(solver)
    expected, tolerance = case["expected"], case["tolerance"]
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(expected["objective"], rel=tolerance["objective_rel"])
    assert solution.predict(case["query"]) == pytest.approx(
        expected["predictions"], abs=tolerance["predictions_abs"]
    )
    if "rho" in expected:
        assert solution["rho"] == pytest.approx(expected["rho"], abs=tolerance["predictions_abs"])
    if "intercept" in expected:
        assert solution.offset == pytest.approx([expected["intercept"]], abs=tolerance["predictions_abs"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", CONIC_SOLVERS)
@pytest.mark.parametrize("name", reference_cases(*CORE))
def test_both_forms_certify_on_each_conic_solver(name, solver, form):
    case = CASES[name]
    solution = problem_of(case).solve(solver, form)
    assert (solution.status, solution.solver, solution.form) == ("optimal", solver, form)
    assert solution.value == pytest.approx(optimum(case), rel=1e-6)
    error = np.abs(solution.predict(case["query"]) - case["expected"]["predictions"]).max()
    assert error <= case["tolerance"]["predictions_abs"]


@pytest.mark.parametrize("name", reference_cases(*CORE))
def test_no_back_end_is_called_optimal_wrongly(name):
    """Unaided and cut short, the solvers give answers of every quality."""
    case = CASES[name]
    problem = problem_of(case)
    sloppy = {
        "SCS, 1e-2": ("SCS", {"eps_abs": 1e-2, "eps_rel": 1e-2}),
        "OSQP, 1e-2": ("OSQP", {"eps_abs": 1e-2, "eps_rel": 1e-2, "polishing": False}),
        "OSQP, 3 steps": ("OSQP", {"max_iter": 3}),
        "CLARABEL, 3 steps": ("CLARABEL", {"max_iter": 3}),
    }
    rows = km.compare(problem, time_limit=2).rows + km.compare(problem, sloppy).rows
    solutions = [row.solution for row in rows if row.solution] + [
        quietly(problem.solve, "OSQP", form) for form in FORMS
    ]
    assert {solution.status == "optimal" for solution in solutions} == {True, False}
    for solution in solutions:
        if solution.status == "optimal":
            assert solution.value == pytest.approx(optimum(case), rel=1e-6)
