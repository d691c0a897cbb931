"""Weighing several heads by their scores of held-out photos: stacking (Wolpert, 1992)."""

from collections.abc import Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from keras_cooc.heads.calibration import softened_targets

Key = TypeVar("Key", bound=Hashable)

# The cost of straying from the usual shares, against the log loss summed over the photos. It
# decides when photos are few, and hardly counts when they are hundreds.
SHARE_COST = 20.0
# The same for favouring the large classes.
FREQUENCY_COST = 10.0
# Enough to settle a dozen weights.
_PHOTOS = 2000
_START_SCALE = 20.0


class Stack(NamedTuple, Generic[Key]):
    """The logits `sum(weights[key] * scores[key]) + frequency * log_counts`.

    Attributes:
        weights: None is negative.
        frequency: From 0, for classes that are equally likely, to 1, for as likely as in training.
        loss: The log loss summed over the photos, with the costs above.
    """

    weights: dict[Key, float]
    frequency: float
    loss: float

    def logits(self, scores: Mapping[Key, np.ndarray], log_counts: np.ndarray) -> np.ndarray:
        total = sum(weight * scores[key] for key, weight in self.weights.items())
        return total + self.frequency * log_counts


def fit(
    scores: Mapping[Key, np.ndarray],
    usual: Mapping[Key, float],
    labels: np.ndarray,
    log_counts: np.ndarray,
) -> Stack[Key]:
    """Return the weights with the least log loss.

    Args:
        scores: Each head's, (photos, classes), of photos that it was not trained on.
        usual: Each head's share of the weight when nothing is known, in proportion.
        labels: The photos' classes.
        log_counts: The logarithm of each class's size.
    """
    prior = np.array([usual[key] for key in scores]) + 1e-6
    prior /= prior.sum()
    # A class of one photo is never scored, so whatever favours it could only ever seem to harm.
    scored, labels = np.unique(labels, return_inverse=True)
    if len(scored) < 2:
        return Stack(dict(zip(scores, prior.tolist(), strict=True)), 0.0, 0.0)

    rows = np.linspace(0, len(labels) - 1, min(len(labels), _PHOTOS)).astype(int)
    shape = (len(rows), len(scored))
    # At this scale all of the unknowns are near 1, which the solver likes.
    columns = [
        *(_START_SCALE * x[np.ix_(rows, scored)] for x in scores.values()),
        np.broadcast_to(log_counts[scored], shape),
    ]
    terms = np.stack(columns).reshape(len(columns), -1).astype(np.float32)
    targets = softened_targets(labels[rows], len(scored))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax((x.astype(np.float32) @ terms).reshape(shape), axis=1)
        gradient = (terms @ (np.exp(logs) - targets).ravel()).astype(np.float64)
        total = x[:-1].sum() + 1e-9
        shares = x[:-1] / total
        gap = shares - prior
        gradient[:-1] += 2 * SHARE_COST * (gap - gap @ shares) / total
        gradient[-1] += 2 * FREQUENCY_COST * x[-1]
        costs = SHARE_COST * gap @ gap + FREQUENCY_COST * x[-1] ** 2
        return costs - (targets * logs).sum(dtype=np.float64), gradient

    # No weight is quite 0, so that shares exist even if every head is worse than chance.
    bounds = [(1e-5, 100)] * len(prior) + [(0, 1)]
    best = minimize(objective, np.r_[prior, 0], jac=True, bounds=bounds, options={"ftol": 1e-6})
    weights = (_START_SCALE * best.x[:-1]).tolist()
    return Stack(dict(zip(scores, weights, strict=True)), float(best.x[-1]), float(best.fun))
