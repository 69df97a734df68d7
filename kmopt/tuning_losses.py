"""The scores of held-out predictions, and their gradients in those predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import approx_fprime
from scipy.special import expit

from kmopt._util.arrays import Array, as_vector
from kmopt.errors import InputError
from kmopt.model.statement import Statement

Scorer = Callable[[Any, Array], float]

# The stand-in for the error rate falls from ½ to under 1% as a margin grows to their root mean square.
_STEEPNESS = 5.0
# The step of a forward difference through the user's loss, relative to the predictions.
_STEP = 1e-7


def classes_of(y: Any, statement: Statement) -> Array | None:
    """Return the labels, if y holds ±1 or the model has a column for each of its values."""
    if np.ndim(y) > 1 and np.shape(y)[1] > 1:
        return None
    labels = np.unique(np.asarray(y))
    several = statement.columns == len(labels) and np.ndim(y) == 1
    return labels if several or set(labels.tolist()) == {-1, 1} else None


def _residuals(y: Any, predictions: Array) -> Array:
    if predictions.ndim == 2 and np.shape(y) != predictions.shape:
        raise InputError("The model has several columns, so there is no default score; pass loss=.")
    return predictions - (
        np.asarray(y, dtype=float) if predictions.ndim == 2 else as_vector(y, "y", len(predictions))
    )


def squared_error(y: Any, predictions: Array) -> float:
    return float(np.mean(_residuals(y, predictions) ** 2))


@dataclass(frozen=True)
class ErrorRate:
    """The fraction of the rows whose highest score, or whose sign, names the wrong class."""

    classes: Array

    def __call__(self, y: Any, scores: Array) -> float:
        chosen = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)
        return float(np.mean(self.classes[chosen] != np.ravel(y)))

    def smoothed(self, y: Any, scores: Array) -> tuple[float, Array]:
        """The mean of a sigmoid of each margin over their root mean square, and its gradient.

        That division keeps larger scores from passing for better ones. The source is that of `tuning_descent.py`.
        """
        if (scores.shape[1] if scores.ndim == 2 else 2) != len(self.classes):
            raise InputError("A training fold lacks one of the classes; pass a cv whose folds each hold them all.")
        is_own = self.classes == np.ravel(y)[:, None]
        if scores.ndim == 1:
            signs = np.where(is_own[:, 1], 1.0, -1.0)
        else:
            signs = is_own - np.eye(scores.shape[1])[np.where(is_own, -np.inf, scores).argmax(axis=1)]
        margins = (signs * scores).reshape(len(scores), -1).sum(axis=1)
        size = np.sqrt(np.mean(margins**2)) or 1.0
        relative = margins / size
        errors = expit(-_STEEPNESS * relative)
        slopes = -_STEEPNESS * errors * (1 - errors)
        in_margins = (slopes - relative * np.mean(slopes * relative)) / (size * len(margins))
        return float(errors.mean()), (signs.T * in_margins).T


def for_fold(loss: Scorer, y: Any, statement: Statement) -> Scorer:
    """The score for a fit to the labels y. If they lack a class, its columns may stand for the others alone."""
    if isinstance(loss, ErrorRate) and statement.columns == len(labels := np.unique(np.asarray(y))):
        return ErrorRate(labels)
    return loss


def with_gradient(loss: Scorer, y: Any, predictions: Array) -> tuple[float, Array]:
    """Return a smooth score and its gradient. The error rate is replaced by its stand-in."""
    if isinstance(loss, ErrorRate):
        return loss.smoothed(y, predictions)
    if loss is squared_error:
        return squared_error(y, predictions), 2 * _residuals(y, predictions) / predictions.size

    def value(flat: Array) -> float:
        found = loss(y, flat.reshape(predictions.shape))
        return float(getattr(found, "value", found))  # it may be written with cvxpy's atoms

    gradient = approx_fprime(predictions.ravel(), value, _STEP * (np.abs(predictions).max() or 1.0))
    return value(predictions), gradient.reshape(predictions.shape)
