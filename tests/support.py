"""Data and helpers that several test files share."""

import json
import warnings
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from hypothesis import Phase, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import kmopt as km

ROOT = Path(__file__).parent.parent
REFERENCE = Path(__file__).parent / "reference"
CONIC_SOLVERS = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]
FORMS = ["primal", "dual"]
CORE = ["interpolation", "smoothing_spline", "l1_spline", "k_lasso", "k_dantzig", "svr", "mkl"]

seeds = st.integers(0, 2**32 - 1)


def seeded(examples):
    return settings(max_examples=examples, phases=[Phase.generate], derandomize=True, deadline=None, database=None)


def grid(n):
    return np.linspace(0, 1, n)


def sample(seed=0, n=30, features=1):
    random = np.random.default_rng(seed)
    X = random.uniform(size=(n, features))
    return X, np.sin(5 * X[:, 0]) + 0.2 * random.normal(size=n)


def quietly(solve, *args, **kwargs):
    """Call something that may end without a certificate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", km.NotCertifiedWarning)
        return solve(*args, **kwargs)


def plain_value(problem, solver=None):
    """The optimum of a plain cvxpy problem, solved tightly. SCS steps in where Clarabel breaks down."""
    clarabel = ("CLARABEL", dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-10))
    path = [solver] if solver else [clarabel, ("SCS", {"eps_abs": 1e-10, "eps_rel": 1e-10})]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # parameters outside DPP, and digits beyond those compared
        problem.solve(solver_path=path)
    assert problem.status == cp.OPTIMAL
    return problem.value


def shape(dual):
    metrics = dual.size_metrics
    return metrics.num_scalar_variables, metrics.num_scalar_leq_constr, metrics.num_scalar_eq_constr


def root(K):
    """An L with L Lᵀ = K that owes nothing to kmopt."""
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-14 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def core_arguments(name, seed, n=14):
    """Random, well-conditioned arguments for a core criterion."""
    random = np.random.default_rng(seed)
    X, y = sample(seed, n, features=2)
    kernels = [km.kernels.Laplacian(0.7), km.kernels.Gaussian(0.05), km.kernels.ThinPlate()]
    in_rkhs = name not in ("k_lasso", "k_dantzig")
    kernel = kernels if name == "mkl" else kernels[random.integers(2 + in_rkhs)]
    size = 10 ** random.uniform(-1.5, 0)
    keywords = {
        "interpolation": {},
        "k_dantzig": {"t": size / 4},
        "svr": {"C": 1 / size, "epsilon": 0.1},
        "mkl": {"C": 1 / size, "epsilon": 0.1},
    }.get(name, {"lam": size / 4})
    keywords["degree"] = [None, 0, 1][random.integers(3)]
    if name != "interpolation" and random.random() < 0.5:
        keywords["weights"] = np.r_[np.ones(5), random.integers(0, 3, n - 5)]
    return X, y, kernel, keywords


def family(seed=0, n=14):
    """A builder for every named criterion, on random data. Keywords override the defaults."""
    X, y = sample(seed, n, features=2)
    labels, kernel = np.where(y > np.median(y), 1.0, -1.0), km.kernels.Laplacian(0.7)
    tube = {"C": 3.0, "epsilon": 0.1}
    criteria = {
        **{name: ((X, y, kernel), {"lam": 0.1}) for name in ["smoothing_spline", "l1_spline", "k_lasso"]},
        **{name: ((X, y, kernel), {"lam": 0.3}) for name in ["coefficient_ridge", "k_lad_lasso"]},
        **dict.fromkeys(["svr", "lp_svr"], ((X, y, kernel), tube)),
        **{name: ((X, labels, kernel), {"C": 3.0}) for name in ["svm", "l1_svm", "logistic"]},
        **{name: ((X, y, kernel), {"bound": 0.5}) for name in ["residual_bounded_spline", "norm_bounded_spline"]},
        "interpolation": ((X, y, kernel), {}),
        "tube_interpolation": ((X, y, kernel), {"epsilon": 0.1}),
        "k_dantzig": ((X, y, kernel), {"t": 0.1}),
        "mkl": ((X, y, [kernel, km.kernels.Gaussian(0.05)]), tube),
        "huber_spline": ((X, y, kernel), {"lam": 0.1, "t": 0.05}),
        "quantile": ((X, y, kernel), {"C": 3.0, "tau": 0.7}),
        "one_class_svm": ((X, kernel), {"nu": 0.4}),
    }
    return {name: partial(getattr(km.formulations, name), *data, **keys) for name, (data, keys) in criteria.items()}


def reference_cases(*problems):
    cases = json.loads((REFERENCE / "cases.json").read_text())
    return {case["name"]: case for case in cases if case["problem"] in problems}


def reference_data(case):
    table = pd.read_csv(REFERENCE / case["data"])
    return table[case["features"]].to_numpy(), table[case["target"]].to_numpy() if case["target"] else None


def reference_kernel(case):
    spec, kernels = case["kernel"], km.kernels
    if spec["type"] == "affine":
        return kernels.Polynomial(spec["p"], spec["b"])
    if "b" in spec:
        return {"gaussian": kernels.Gaussian, "laplacian": kernels.Laplacian}[spec["type"]](spec["b"])
    return {"cubic": kernels.Cubic, "thin_plate": kernels.ThinPlate}[spec["type"]]()


def failing(certificate):
    return {name for name, condition in certificate.conditions.items() if not condition.ok}


def hints(certificate):
    return " ".join(certificate.hints)


def svr_gap(solution, X, y, bandwidth, C):
    K, alpha = np.exp(-cdist(X, X, "sqeuclidean") / bandwidth), solution.coef
    assert np.abs(alpha).max() <= C * (1 + 1e-12)
    assert abs(alpha.sum()) < 1e-9 * C
    primal = alpha @ K @ alpha / 2 + C * np.maximum(np.abs(solution.predict(X) - y) - 0.1, 0).sum()
    return abs(1 - (y @ alpha - 0.1 * np.abs(alpha).sum() - alpha @ K @ alpha / 2) / primal)
