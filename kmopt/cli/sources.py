"""The problem that a command line names: a criterion on a table, or a problem file."""

import argparse
import inspect
import runpy
from pathlib import Path

from kmopt import formulations
from kmopt.cli.expressions import parse_kernels, parse_settings
from kmopt.cli.tables import Dialect, Table
from kmopt.errors import InputError
from kmopt.problem import Problem

CRITERIA = {name: getattr(formulations, name) for name in formulations.__all__ if not name.endswith("_dual")}
_NOT_SETTABLE = ("X", "y", "kernel", "basis", "weights")
_TABLE_OPTIONS = ("table", "target", "features", "weights", "kernel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("criterion", help=f"a problem file (.py), or one of: {', '.join(CRITERIA)}")
    parser.add_argument("table", nargs="?", type=Path, help="a CSV file with a header, for a named criterion")
    parser.add_argument("--target", metavar="COLUMN", help="the column to fit")
    parser.add_argument("--features", metavar="A,B", help="the input columns (default: all the others)")
    parser.add_argument("--weights", metavar="COLUMN", help="a column of sample weights")
    parser.add_argument("--kernel", action="append", help='such as "Gaussian(50) + Linear()"; repeat it for mkl')
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a hyper-parameter, or degree"
    )
    table = parser.add_argument_group("reading the table")
    table.add_argument("--separator", help="between cells (default: judged from the header)")
    table.add_argument(
        "--decimal", choices=[".", ","], default=".", metavar="MARK", help="the decimal mark, . or ,"
    )
    table.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: UTF-8)")
    table.add_argument("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")


def dialect_of(arguments: argparse.Namespace) -> Dialect:
    return Dialect(arguments.separator, arguments.decimal, arguments.encoding, arguments.skip_rows)


def problem_of(arguments: argparse.Namespace) -> Problem:
    if arguments.criterion.endswith(".py"):
        return _from_file(arguments)
    name = arguments.criterion.replace("-", "_").lower()
    if name not in CRITERIA:
        raise InputError(
            f"There is no criterion {arguments.criterion!r}; pass a .py file or one of {', '.join(CRITERIA)}."
        )
    return _from_table(name, arguments)


def _from_table(name: str, arguments: argparse.Namespace) -> Problem:
    accepted = inspect.signature(CRITERIA[name]).parameters
    settings: dict[str, object] = {**parse_settings(arguments.set)}
    settable = [key for key in accepted if key not in _NOT_SETTABLE]
    for key in settings.keys() - settable:
        raise InputError(f"{name} has no hyper-parameter {key!r}; --set takes {', '.join(settable)}.")
    missing = [
        f"--set {key}=..."
        for key in settable
        if accepted[key].default is inspect.Parameter.empty and key not in settings
    ]
    missing += ["a table"] * (not arguments.table) + ["--kernel"] * (not arguments.kernel)
    missing += ["--target"] * ("y" in accepted and not arguments.target)
    if missing:
        raise InputError(f"{name} also needs {', '.join(missing)}; see kmopt {arguments.command} --help.")
    kernels = [kernel for text in arguments.kernel for kernel in parse_kernels(text)]
    if len(kernels) > 1 and name != "mkl":
        raise InputError(f"{name} takes one kernel; add them with +, or use mkl.")

    table, taken = Table(arguments.table, dialect_of(arguments)), []
    for key, column in [("y", arguments.target), ("weights", arguments.weights)]:
        if column is not None:
            if key not in accepted:
                raise InputError(f"{name} takes no {key}; leave that option out.")
            taken.append(table.position(column))
            settings[key] = table.numbers(taken[-1:])[:, 0]
    chosen = (
        [table.position(column) for column in arguments.features.split(",")]
        if arguments.features
        else table.others(taken)
    )
    return CRITERIA[name](table.numbers(chosen), kernel=kernels if name == "mkl" else kernels[0], **settings)


def _from_file(arguments: argparse.Namespace) -> Problem:
    path = Path(arguments.criterion)
    for option in _TABLE_OPTIONS:
        if getattr(arguments, option):
            raise InputError(f"{path} holds its own data and kernel; leave out the {option} argument.")
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file. Check the path.")
    try:
        names = runpy.run_path(str(path))
        problem = names["build"]() if "build" in names else names.get("problem")
    except Exception as error:
        raise InputError(f"{path} failed with {type(error).__name__}: {error}") from None
    if not isinstance(problem, Problem):
        raise InputError(f"{path} gives no km.Problem; define build() to return one, or name one `problem`.")
    for name, value in parse_settings(arguments.set).items():
        if name not in problem.param_dict:
            raise InputError(f"{path} has no parameter {name!r}; it has {', '.join(problem.param_dict) or 'none'}.")
        try:
            problem.param_dict[name].value = value
        except ValueError as error:
            raise InputError(f"--set {name}={value} does not suit the parameter: {error}") from None
    return problem
