"""A cheaper program with nearly the same optimum, on which to search before finishing on the true one.

Bounded multipliers hardly move s through the smallest eigenvalues of H, so a search can do without those.
"""

from dataclasses import replace

import numpy as np

from kmopt.arrays import Array
from kmopt.blas import length
from kmopt.kernels.cholesky import factor_within
from kmopt.native.curvature import Dense, Factored
from kmopt.native.program import Program

# The error in s that is aimed at, relative to the data.
_UNSEEN = 1e-4
_FEWEST_ROWS, _MOST_RANK = 250, 0.4


def coarsened(program: Program, caps: Array) -> Program:
    """For multipliers whose ranges have these lengths. It is the program itself if little can be left out."""
    curvature, rows = program.curvature, program.rows
    if len(rows) < _FEWEST_ROWS or not np.isfinite(caps).all() or not caps.any():
        return program
    loss = _UNSEEN * program.scale / length(caps)
    if isinstance(curvature, Factored):
        tails = curvature.scale**2 * np.einsum("ij,ij->j", curvature.L, curvature.L)[::-1].cumsum()
        if (rank := max(int(np.count_nonzero(tails > loss * len(rows))), 1)) < 0.8 * len(tails):
            leading = replace(curvature, L=np.asfortranarray(curvature.L[:, :rank]), q=curvature.q[:rank])
            return replace(program, curvature=leading)
    elif isinstance(curvature, Dense):
        # Samples show a high rank at a fraction of the cost.
        for step in (4, 2, 1):
            L = factor_within(curvature.K[::step, ::step], 10 * loss / curvature.weight)
            if not 0 < L.shape[1] <= min(_MOST_RANK * len(rows), 0.95 * len(L)):
                return program
        factored = Factored(L, np.zeros(L.shape[1]), np.sqrt(curvature.weight))
        return replace(program, curvature=factored, rows=replace(rows, centre=rows.centre + curvature.h))
    return program
