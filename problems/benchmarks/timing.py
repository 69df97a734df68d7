"""Timing one workload."""

import resource
import sys
import time
import warnings

import numpy as np

from problems.benchmarks.workloads import WORKLOADS

ENOUGH_SECONDS = 3


def timed(run):
    """The median time of up to five runs, and the last result."""
    times = []
    while len(times) < 5 and sum(times) < ENOUGH_SECONDS:
        result = None  # so that two results are never in memory together
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
    return float(np.median(times)), result


def measure(name, seed):
    """kmopt goes first, in a process of its own, so that the peak memory is that of one run."""
    workload = WORKLOADS[name](seed=seed)
    workload.run()  # loads the compiled loops
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    seconds, result = timed(workload.run)
    gap = workload.gap(result)
    own = [f"`{name}`", f"{seconds:.3g}", f"{gap:.0e}", f"{peak:.2f}"]
    lines = [] if workload.peers else [" | ".join(["", *own, *[""] * 6]).strip()]
    for peer in workload.peers:
        with warnings.catch_warnings(action="ignore"):
            theirs, answer = min(
                (pair for pair in map(timed, peer.runs) if pair[1] is not None), key=lambda pair: pair[0]
            )
        ratio = theirs / seconds
        verdict = f"{peer.target:.3g}" + " **missed**" * (ratio < peer.target)
        cells = [*own, peer.name, f"{theirs:.3g}"]
        lines.append(" | ".join(["", *cells, f"{peer.gap(answer):.0e}", f"{ratio:.3g}", verdict, ""]).strip())
    return "\n".join(lines)
