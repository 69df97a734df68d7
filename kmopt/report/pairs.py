"""The residuals and multipliers that `plots.kkt` draws."""

from dataclasses import dataclass

import numpy as np

from kmopt._util.arrays import Array, Mask, marked
from kmopt.certify.verdict import Verdict
from kmopt.compile.reduction import Reduction
from kmopt.losses.loss import Loss


@dataclass(frozen=True)
class Pairs:
    """The rows of the criterion's largest term: each one's s − centre and α, and whether that pair is at fault."""

    rows: Loss
    errors: Array
    alpha: Array
    violating: Mask


@np.errstate(all="ignore")
def pairs_of(reduction: Reduction, s: Array, known: Mask, alpha: Array, failed: Verdict | None) -> Pairs | None:
    """Return the pairs of the largest term. Pairs are marked as at fault only under a verdict that `failed`."""
    form = reduction.form
    blocks = form.row_blocks[: len(s)]
    if not known.any():
        return None
    # Of two terms of one size, a loss says more than the penalty on its coefficients.
    own = form.own[(form.own >= 0) & (form.own < len(s))]
    weights = known * np.where(marked(len(s), own), 0.99, 1)
    in_term = known & (blocks == np.bincount(blocks, weights).argmax())
    chosen = slice(len(s)) if in_term.all() else np.flatnonzero(in_term)
    rows, alpha, s = reduction.paired_rows.take(chosen), alpha[chosen], s[chosen]
    faults = np.zeros(len(s), dtype=bool)
    if failed is not None:
        faults = rows.gaps(s, rows.clip(alpha)) > failed.tol * failed.scale / len(s)
        faults |= rows.violation(s) > failed.tol * np.abs(s).max()
        faults |= np.abs(rows.clip(alpha) - alpha) > failed.tol * np.abs(alpha).max()
    return Pairs(rows, s - rows.centre, alpha, faults)
