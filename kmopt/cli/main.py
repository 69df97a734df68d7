"""The subcommands."""

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmopt.checking.check import check
from kmopt.cli import reports, sources
from kmopt.cli.vectors import read_vector
from kmopt.compare import compare
from kmopt.errors import InputError, KmoptError, NotCertifiedWarning
from kmopt.problem import Problem

_EXIT_CODES = "Exit codes: 0 certified, 1 not certified, 2 bad input."
_EXAMPLE = 'svr data.csv --target accel --kernel "Gaussian(50)" --set C=100 --set epsilon=5'


@dataclass(frozen=True)
class Outcome:
    certified: bool
    text: str
    data: dict[str, Any]


def _solve(problem: Problem, arguments: argparse.Namespace) -> Outcome:
    solution = problem.solve(
        arguments.solver,
        arguments.form,
        arguments.tol,
        time_limit=arguments.time_limit,
        verbose=arguments.verbose,
    )
    lines = [
        f"status   {solution.status}",
        f"value    {solution.value:.10g}",
        f"solver   {solution.solver} on the {solution.form}, {solution.iterations} iterations",
    ]
    with suppress(KmoptError):  # there may be no point, or no single expansion
        lines.append(f"support  {len(solution.support)} of {len(solution.coef)} coefficients")
    text = "\n".join([*lines, repr(solution.certificate)])
    return Outcome(solution.certificate.ok, text, reports.solution_data(solution))


def _compare(problem: Problem, arguments: argparse.Namespace) -> Outcome:
    solvers = [name.strip() for names in arguments.solver or [] for name in names.split(",")] or None
    forms = [arguments.form] if arguments.form else ["primal", "dual"]
    table = compare(problem, solvers, forms, arguments.tol, arguments.time_limit, arguments.repeats)
    best = min(table.rows, key=lambda row: (row.status != "optimal", row.gap))
    data = {
        "status": best.status,
        "value": best.value,
        "gap": best.gap,
        "rows": [reports.row_data(row) for row in table.rows],
    }
    return Outcome(best.status == "optimal", repr(table), data)


def _check(problem: Problem, arguments: argparse.Namespace) -> Outcome:
    def read(path: Path) -> Any:
        return read_vector(path, arguments.column, sources.dialect_of(arguments))

    if not (arguments.coef or arguments.dual) or len(arguments.dual) > 2:
        raise InputError("check needs an answer; pass --coef FILE, --dual FILE, or --dual twice for a pair.")
    duals = [read(path) for path in arguments.dual]
    certificate = check(
        problem,
        coef=read(arguments.coef) if arguments.coef else None,
        offset=arguments.offset,
        dual=duals[0] if len(duals) == 1 else duals or None,
        tol=arguments.tol,
    )
    status = "optimal" if certificate.ok else "not_certified"
    return Outcome(certificate.ok, repr(certificate), {"status": status} | reports.certificate_data(certificate))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kmopt", description="Solve and certify kernel criteria.", epilog=_EXIT_CODES
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str, run: Callable[[Problem, argparse.Namespace], Outcome], summary: str, extra: str = ""
    ) -> Any:
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=f"Example: kmopt {name} {_EXAMPLE} {extra}"
        )
        sub.set_defaults(run=run)
        sources.add_arguments(sub)
        sub.add_argument("--tol", type=float, default=1e-6, help="the certificate's tolerance (default: 1e-6)")
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    solve = command("solve", _solve, "solve a criterion and print its certificate")
    solve.add_argument("--solver", help="an installed solver (default: the first route that certifies)")
    solve.add_argument("--verbose", action="store_true", help="show progress on standard error")
    side_by_side = command("compare", _compare, "run solvers side by side; exits with 0 if any is certified")
    side_by_side.add_argument(
        "--solver", "--solvers", action="append", metavar="A,B", help="default: all that can take it"
    )
    side_by_side.add_argument("--repeats", type=int, default=1, help="report the median times of this many runs")
    for sub in (solve, side_by_side):
        sub.add_argument("--form", choices=["primal", "dual"])
        sub.add_argument("--time-limit", type=float, metavar="SECONDS")
    judge = command("check", _check, "judge a vector that another program saved", "--dual alpha.npy")
    judge.add_argument("--coef", type=Path, metavar="FILE", help="a function's coefficients: .npy, .csv or .mat")
    judge.add_argument(
        "--dual", type=Path, action="append", default=[], metavar="FILE", help="the signed α; or twice, α⁺ then α⁻"
    )
    judge.add_argument("--offset", type=float, nargs="+", metavar="B", help="default: the best for the function")
    judge.add_argument("--column", metavar="NAME", help="the column of a .csv, or the variable of a .mat")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack ‖ or α
    arguments = _parser().parse_args(argv)
    try:
        # Standard output is for the result alone. That holds the certificate, which a warning would repeat.
        with (
            warnings.catch_warnings(action="ignore", category=NotCertifiedWarning),
            redirect_stdout(sys.stderr),
        ):
            outcome = arguments.run(sources.problem_of(arguments), arguments)
    except KmoptError as error:
        print(f"kmopt: {error}", file=sys.stderr)
        return 2
    print(reports.as_json(outcome.data) if arguments.json else outcome.text)
    return 0 if outcome.certified else 1
