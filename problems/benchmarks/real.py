"""The workloads on real data: kmopt's estimators against libsvm and oneDAL."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from matplotlib.figure import Figure
from sklearn.kernel_ridge import KernelRidge

import kmopt as km
from problems.benchmarks import tables
from problems.benchmarks.timing import TOO_LONG, peak_memory, timed

COLUMNS = [
    "Workload",
    "Rows × features",
    "Seconds",
    "First fit",
    "Gap",
    "Peak GB",
    "libsvm",
    "oneDAL",
    "Ratio",
    "Target",
]
MOST_GB = 3
PEER_MODULES = {"libsvm": "sklearn.svm", "oneDAL": "sklearnex.svm"}


@dataclass(frozen=True)
class Case:
    """`data` gives X and y. Without a `target`, it is 1.5, or twice the time plus 0.2 s against a quick peer."""

    data: Callable
    estimator: str
    keywords: dict
    peers: tuple[str, ...] = ("libsvm", "oneDAL")
    target: float | None = None
    test_data: Callable | None = None
    shows_products: bool = False


@dataclass
class Row:
    name: str
    cells: list[str]
    ratio: float | None = None
    notes: list[str] = field(default_factory=list)


def svc(data, C, gamma="scale", **options):
    return Case(data, "SVC", {"C": C, "gamma": gamma}, **options)


def svr(data, C):
    return Case(data, "SVR", {"C": C, "gamma": "scale"})


def ridge(data, **options):
    return Case(data, "SmoothingSpline", {"lam": 0.1, "gamma": "scale"}, **options)


def uci(name):
    return lambda seed: tables.uci(name)


def first_rows(read, count=None):
    return lambda seed=0: tuple(np.array(part[:count]) for part in read())


def logarithm(*source, **options):
    def data(seed):
        X, y = tables.from_r(*source, **options, seed=seed)
        return X, tables.standardised(np.log(y))

    return data


diamonds = partial(logarithm, "ggplot2", "diamonds", "price")
CASES = {
    "magic-1": svc(uci("magic"), 1),
    "magic-100": svc(uci("magic"), 100),
    "spambase": svc(uci("spambase"), 10),
    "penbased": svc(uci("penbased"), 10),
    "optdigits": svc(uci("optdigits"), 10),
    "texture": svc(uci("texture"), 10),
    "letter": svc(uci("letter"), 10),
    "diamonds-1": svr(diamonds(rows=20_000), 1),
    "diamonds-10": svr(diamonds(rows=20_000), 10),
    "fashion-10k": svc(first_rows(tables.fashion, 10_000), 10),
    "fashion": svc(
        first_rows(tables.fashion),
        10,
        peers=("oneDAL",),
        test_data=partial(tables.fashion, "t10k"),
        shows_products=True,
    ),
    "mnist": svc(first_rows(tables.mnist), 10, 1 / 40, peers=("oneDAL",), test_data=partial(tables.mnist, "t10k")),
    "diamonds-ridge": ridge(diamonds(rows=15_000), peers=("KernelRidge",), target=4, shows_products=True),
    "diamonds-ridge-all": ridge(diamonds(), peers=()),
    "magic-logistic": Case(uci("magic"), "LogisticClassifier", {"C": 10, "gamma": "scale"}, ("libsvm",), 0.5),
    # No method was tuned on these three.
    "jobs": svc(lambda seed: tables.from_r("modeldata", "hpc_data", "class", seed=seed), 10),
    "wages": svr(logarithm("AER", "CPS1988", "wage"), 10),
    "hotels": svr(
        logarithm(
            "modeldata", "hotel_rates", "avg_price_per_room", ["arrival_date", "agent", "company", "country"]
        ),
        10,
    ),
}


def peer_fit(name, case, X, y):
    """The peer's fit of the same problem. Logistic regression is compared with an SVC at the same C."""
    if name == "KernelRidge":
        return KernelRidge(case.keywords["lam"], kernel="rbf", gamma=1 / (X.shape[1] * X.var())).fit(X, y)
    estimator = getattr(import_module(PEER_MODULES[name]), "SVR" if case.estimator == "SVR" else "SVC")
    return estimator(**case.keywords, cache_size=2000).fit(X, y)


def seconds_of(run):
    started = time.perf_counter()
    result = run()
    return time.perf_counter() - started, result


def measure(name, seed):
    """Time one workload. This needs a process of its own, so that the peak memory is that of one fit."""
    case = CASES[name]
    try:
        X, y = case.data(seed)
    except tables.Missing as error:
        return Row(name, [], notes=[f"skipped; {error}"])
    notes, peers = [], list(case.peers)
    if "oneDAL" in peers and find_spec("sklearnex") is None:
        notes.append("oneDAL is skipped; run `pip install scikit-learn-intelex`")
        peers.remove("oneDAL")

    def fit(X=X, y=y):
        return getattr(km.estimators, case.estimator)(**case.keywords).fit(X, y)

    # A small fit loads the code. With two classes it starts no worker, so the first real fit pays for that.
    few = np.random.default_rng(0).choice(len(X), 1_200, replace=False)
    small = X[few], y[few] if case.estimator in ("SVR", "SmoothingSpline") else y[few] == y[0]
    fit(*small)
    first, fitted = seconds_of(fit)
    peak = peak_memory()
    with warnings.catch_warnings(action="ignore"):
        for peer in peers:
            peer_fit(peer, case, *small)
        runs = [partial(peer_fit, peer, case, X, y) for peer in peers]
        ours, *theirs = timed([fit, *runs]) if first < TOO_LONG else [(first, fitted), *map(seconds_of, runs)]

    seconds, times = ours[0], {peer: timing[0] for peer, timing in zip(peers, theirs, strict=True)}
    ratio, target = None, ""
    if times:
        best = min(times.values())
        ratio, aim = best / seconds, case.target or (1.5 if best > 1 else best / (2 * best + 0.2))
        target = f"{aim:.2g}" + " **missed**" * (ratio < aim)
    if "KernelRidge" in times:
        notes.append(f"KernelRidge takes {times['KernelRidge']:.3g} s")
    if case.test_data:
        notes += predictions(case, {"kmopt": fitted} | {p: t[1] for p, t in zip(peers, theirs, strict=True)})
    if case.shows_products:
        notes.append(f"the unavoidable products take {unavoidable_seconds(fitted, X) / seconds:.0%} of the time")
    certificate = fitted.certificate_
    cells = [
        f"{len(X):,} × {X.shape[1]}",
        f"{seconds:.3g}",
        f"{first:.3g}",
        f"{certificate.gap:.0e}" + " **not certified**" * (not certificate.ok),
        f"{peak:.2f}" + " **missed**" * (peak > MOST_GB),
        *(f"{times[peer]:.3g}" if peer in times else "" for peer in PEER_MODULES),
        "" if ratio is None else f"{ratio:.3g}",
        target,
    ]
    return Row(name, cells, ratio, notes)


def predictions(case, machines):
    """Each machine's test error, and its time for 5,000 rows."""
    X, y = case.test_data()
    timings = timed([partial(machine.predict, X[:5_000]) for machine in machines.values()])
    return [
        f"{name} has a test error of {1 - machine.score(X, y):.2%}, and predicts 5,000 rows in {seconds:.3g} s"
        for (name, machine), (seconds, _) in zip(machines.items(), timings, strict=True)
    ]


def unavoidable_seconds(fitted, X):
    """The time that the fit's large products would take, each at the best speed that this machine shows.

    A certificate needs each problem's Gram matrix between its rows and its support. For conjugate gradients, each
    step also reads one triangle of that matrix.
    """
    block = np.ascontiguousarray(X[:4_000])
    other, product = block.copy(), np.empty((len(block), len(block)))
    per_entry = min(seconds_of(partial(np.matmul, block, other.T, out=product))[0] for _ in range(3)) / product.size
    sizes = [(len(solution.coef), len(solution.support)) for solution in fitted.solutions_]
    entries = sum(rows * support - support**2 / 2 for rows, support in sizes)
    if not isinstance(fitted, km.estimators.SmoothingSpline):
        return per_entry * entries
    matrix = np.ones((len(X) // 2, len(X)))
    per_step = min(seconds_of(partial(np.matmul, matrix, matrix[0]))[0] for _ in range(3))
    return per_entry * entries + fitted.n_iter_ * per_step


def draw(path, ratios):
    """A bar for each workload, from a ratio of 1."""
    figure = Figure(figsize=(7, 0.9 + 0.27 * len(ratios)), layout="constrained")
    ax, names = figure.subplots(), sorted(ratios, key=ratios.get)
    values = np.array([ratios[name] for name in names])
    bars = ax.barh(names, values - 1, left=1, color=np.where(values >= 1, "tab:blue", "tab:orange"))
    ax.bar_label(bars, [f"{value:.2g}" for value in values], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(
        xlim=(min(values.min(), 1) / 1.4, values.max() * 1.4), xlabel="the fastest peer's time divided by kmopt's"
    )
    figure.savefig(path, dpi=90)
