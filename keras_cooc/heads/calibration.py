"""Choosing the softmax's temperature and the threshold of doubt, on photos held out of a fit."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_cooc.layers import Decision

# The share of held-out photos to flag. Users are promised a tenth at most; this leaves a margin.
DOUBTED_SHARE = 0.07
# With fewer held-out photos, even the lowest threshold would flag more than a tenth.
_FEWEST_PHOTOS = 9
# A class's typical score leans on the mean of all classes with the weight of this many photos.
_PRIOR_PHOTOS = 3


# Pairs of rows to train on and rows to score.
HeldOut = list[tuple[np.ndarray, np.ndarray]]


def scored(labels: np.ndarray, held_out: HeldOut) -> np.ndarray:
    """Return the labels of all rows to score, in their order."""
    return np.concatenate([labels[:0], *(labels[score] for _, score in held_out)])


def softened_targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return one-hot rows, softened by half an error in all, as in Platt scaling.

    A few photos that happen to be all right do not prove certainty.
    """
    softening = 0.5 / (len(labels) + 1)
    targets = np.full((len(labels), classes), softening / (classes - 1), np.float32)
    targets[np.arange(len(labels)), labels] = 1 - softening
    return targets


def temperature(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the scale that best turns held-out `scores` into probabilities, and its log loss."""
    spread = scores.std(axis=1).mean() + 1e-12
    targets = softened_targets(labels, scores.shape[1])

    def loss(log_scale: float) -> float:
        logs = log_softmax(scores * float(np.exp(log_scale) / spread), 1)
        return -(targets * logs).sum(dtype=np.float64) / len(labels)

    best = minimize_scalar(loss, bounds=(-4, 5), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x) / spread), float(best.fun)


def calibrate(held: np.ndarray, labels: np.ndarray, class_scores: np.ndarray) -> Decision:
    """Return the decision layer for a scorer.

    Args:
        held: Scores (photos, classes) of photos that the scorer had not learned from.
        labels: Their classes.
        class_scores: Scores of some training photos. With one photo a class nothing can be held
            out; these then set a cautious scale, and no photo is ever flagged.
    """
    classes = class_scores.shape[1]
    if not len(held):
        lead = (class_scores.max(1) - class_scores.mean(1)).mean() + 1e-12
        return Decision(float(2 * np.log(classes + 1) / lead), [1.0] * classes, None)

    best, winners = held.max(1) - held.mean(1) + 1e-12, held.argmax(1)
    totals = np.bincount(winners, best, classes) + _PRIOR_PHOTOS * best.mean()
    typical = totals / (np.bincount(winners, minlength=classes) + _PRIOR_PHOTOS)
    scale = temperature(held, labels)[0]
    confidence = Decision(scale, typical.tolist(), None).confidence(held.astype(np.float32))
    # Weibull's positions give the share of new photos below the threshold, not that of these.
    threshold = float(np.quantile(confidence, DOUBTED_SHARE, method="weibull"))
    return Decision(scale, typical.tolist(), threshold if len(held) >= _FEWEST_PHOTOS else None)


def extend(decision: Decision, old: list[str], new: list[str]) -> Decision:
    """Return `decision` for another list of classes.

    A class that it has not met gets the lower quartile of the typical scores, since a class
    learned from few photos fits its members less well.
    """
    known = dict(zip(old, decision.typical, strict=True))
    usual = float(np.quantile(decision.typical, 0.25))
    return Decision(decision.scale, [known.get(name, usual) for name in new], decision.threshold)
