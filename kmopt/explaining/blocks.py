"""The rows of a form, grouped by the term that they come from and turned the way it was stated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from kmopt._util.arrays import Indices, ratio
from kmopt.compile.lowering.affine import Affine
from kmopt.compile.recovery.multipliers import orientation
from kmopt.compile.reduction import Reduction
from kmopt.compile.row_matrix import RowMatrix
from kmopt.explaining.matching import Map, Matcher
from kmopt.explaining.notation import Math, prose
from kmopt.explaining.tables import shape_of_inequalities
from kmopt.losses.family import Family


@dataclass
class Block:
    """Rows s = Σ maps[j](unknown j), with coefficients as in `Loss` that are None where zero or infinite.

    The curvature is 1/softness. With `labels`, the bounds are on labels ∘ α, and `margin` is labels ∘ centre.
    Smooth rows have a `family` φ, and α = height · φ′(∓(s − centre)/scale), with the sign opposite to the height's.
    """

    source: Math
    matrix: RowMatrix
    centre: Any
    width: Any = None
    half_softness: Any = None
    curvature: Any = None
    lower: Any = None
    upper: Any = None
    family: Family | None = None
    scale: Any = None
    height: Any = None
    labels: Any = None
    margin: Any = None
    alpha: Any = None
    shape: tuple[int, ...] | None = None
    """That of α, if it is printed as a matrix (`tables.py`)."""
    maps: dict[int, tuple[Map, Map]] | None = None

    @property
    def size(self) -> int:
        return len(self.matrix)

    @property
    def unsigned(self) -> Any:
        return self.alpha if self.labels is None else cp.multiply(self.labels, self.alpha)


def groups(reduction: Reduction) -> Iterator[tuple[Any, Indices]]:
    """Each atom or constraint with its rows, split further where their bounds differ in kind."""
    rows, terms = reduction.paired_rows, reduction.lowering.term_of[reduction.pairing.origin]
    unlimited = np.isinf(rows.lower).astype(int) + np.isinf(rows.upper)
    kinds = 8 * terms + 2 * unlimited + (((rows.softness > 0) | rows.smooth) & (unlimited > 0))
    # A row of weight 0 has no multiplier, and would seem to be of another kind than the rest of its term.
    kinds[(rows.lower == rows.upper) & np.isin(terms, terms[unlimited > 0])] = -1
    for kind in np.unique(kinds[kinds >= 0]):
        yield reduction.lowering.terms[kind // 8].node, np.flatnonzero(kinds == kind)


def paired_block(reduction: Reduction, matcher: Matcher, node: Any, rows: Indices, source: Math) -> Block:
    """The block of the paired rows that come from one node."""
    shape = shape_of_inequalities(reduction, node, rows)
    # Without a node, the rows are turned as constraints are, so that α ≥ 0.
    factor, sides = orientation(reduction, None if shape else node, rows)
    turned = reduction.paired_rows.take(rows).rescaled(factor)
    unsigned = turned.rescaled(sides)

    def named(array: Any, what: str) -> Any:
        return matcher.vector(array, prose(f"the {what} in @", source))

    def bound(array: Any) -> Any:
        if np.isinf(array).any():
            return None
        found = named(array, "greatest slopes")
        return cp.Constant(0.0) if found is None else found

    block = Block(
        source,
        reduction.pairing.matrix.take(rows).scaled(factor),
        centre=matcher.table(turned.centre, shape, prose("the data in @", source)),
        shape=shape,
        width=named(turned.width, "half widths"),
        half_softness=named(turned.softness / 2, "weights of the squares"),
        curvature=named(ratio(turned.softness > 0, turned.softness), "curvatures"),
        lower=bound(unsigned.lower),
        upper=bound(unsigned.upper),
    )
    if (terms := unsigned.smooth_terms) is not None and unsigned.smooth.any():
        (block.family,) = unsigned.families
        block.scale = named(np.abs(terms.scale), "scales")
        size = named(ratio(terms.weight, np.abs(terms.scale)), "weights")
        block.height = -size if (terms.scale < 0).any() else size
    if (sides < 0).any():
        block.labels, block.margin = named(sides, "signs"), named(unsigned.centre, "margins")
    return block


def conic_block(matcher: Matcher, part: Affine, source: Math, shape: tuple[int, ...] | None = None) -> Block:
    centre = matcher.table(-part.offset, shape, prose("the constants in @", source))
    return Block(source, part.matrix, centre, shape=shape)
