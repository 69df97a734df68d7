"""Named criteria. `NAME(X, y, kernel, ...)` is a `km.Problem`; `NAME_dual(...)` is its dual, written by hand.

Each hyper-parameter becomes a named parameter in `param_dict`; it, `y` and `weights` may also be the
caller's own `cp.Parameter`. `degree` and `basis` give the unpenalised part. An integer weight acts as
repetition, and 0 as removal. Losses are sums, not means.
"""

from kmopt.formulations._interpolation import interpolation, interpolation_dual
from kmopt.formulations._k_dantzig import k_dantzig, k_dantzig_dual
from kmopt.formulations._k_lasso import k_lasso, k_lasso_dual, k_lasso_second_dual
from kmopt.formulations._l1_spline import l1_spline, l1_spline_dual, l1_spline_split_dual
from kmopt.formulations._mkl import mkl, mkl_dual
from kmopt.formulations._smoothing_spline import smoothing_spline, smoothing_spline_dual
from kmopt.formulations._svr import svr, svr_dual

__all__ = [
    "interpolation",
    "interpolation_dual",
    "k_dantzig",
    "k_dantzig_dual",
    "k_lasso",
    "k_lasso_dual",
    "k_lasso_second_dual",
    "l1_spline",
    "l1_spline_dual",
    "l1_spline_split_dual",
    "mkl",
    "mkl_dual",
    "smoothing_spline",
    "smoothing_spline_dual",
    "svr",
    "svr_dual",
]
