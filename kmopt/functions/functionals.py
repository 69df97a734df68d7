"""Linear functionals, and the Gram block between two sets of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmopt.arrays import Array, Indices, frozen
from kmopt.kernels.base import Kernel


@dataclass(frozen=True, eq=False)
class Functionals:
    """The maps f ↦ f(points[i]), one a row."""

    points: Array

    def __len__(self) -> int:
        return len(self.points)

    @property
    def features(self) -> int:
        return self.points.shape[1]

    @cached_property
    def key(self) -> bytes:
        """Equal exactly for equal functionals in equal order."""
        return hashlib.sha256(repr(self.points.shape).encode() + self.points.tobytes()).digest()

    @cached_property
    def sites(self) -> Indices:
        """A label for each row, from 0 up, shared by the rows that are the same functional."""
        return np.unique(self.points, axis=0, return_inverse=True)[1].ravel()

    def take(self, rows: Indices | slice) -> "Functionals":
        return Functionals(self.points[rows])

    @staticmethod
    def join(parts: Sequence["Functionals"]) -> "Functionals":
        if len(parts) == 1:
            return parts[0]
        return Functionals(frozen(np.vstack([part.points for part in parts] or [np.zeros((0, 1))])))


def gram_block(kernel: Kernel, left: Functionals, right: Functionals) -> Array:
    """Apply `left` to the kernel's first argument and `right` to its second."""
    if not len(left) or not len(right):
        return np.zeros((len(left), len(right)))
    return kernel(left.points, right.points)
