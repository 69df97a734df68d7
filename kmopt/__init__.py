"""kmopt: state a kernel criterion as on paper, solve it, and get its dual and a certificate."""

from kmopt import formulations, kernels, plots
from kmopt.audit import audit
from kmopt.certify.certificate import Certificate
from kmopt.checking.check import check
from kmopt.compare import compare
from kmopt.errors import InputError, KmoptError, NotCertifiedWarning
from kmopt.functions.known import KnownFunction
from kmopt.functions.losses import epsilon_insensitive, hinge, pinball
from kmopt.functions.norms import inner, norm, sqnorm
from kmopt.functions.unknown import Expansion, Function
from kmopt.loading import load
from kmopt.parametric.path import Path
from kmopt.problem import Problem
from kmopt.solution import Solution
from kmopt.tuning import sweep, tune

__all__ = [
    "Certificate",
    "Expansion",
    "Function",
    "InputError",
    "KmoptError",
    "KnownFunction",
    "NotCertifiedWarning",
    "Path",
    "Problem",
    "Solution",
    "audit",
    "check",
    "compare",
    "epsilon_insensitive",
    "formulations",
    "hinge",
    "inner",
    "kernels",
    "load",
    "norm",
    "pinball",
    "plots",
    "sqnorm",
    "sweep",
    "tune",
]
